"""The `mcp` node type, and its client."""
