"""Live conversations. A turn is a run, so an interruption is a cancel."""
