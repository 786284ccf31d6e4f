"""The `http` node type."""
