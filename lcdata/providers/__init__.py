"""One module per vendor or local runtime."""
