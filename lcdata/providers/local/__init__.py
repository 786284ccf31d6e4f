"""Models that run inside this process. Heavy packages are imported on first use, off the event loop."""
