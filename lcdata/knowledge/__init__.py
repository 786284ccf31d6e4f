"""Knowledge graphs, and the node type that reads and changes them."""
