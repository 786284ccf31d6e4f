"""Knowledge graphs. Every function here blocks, and works inside one transaction of the store."""
