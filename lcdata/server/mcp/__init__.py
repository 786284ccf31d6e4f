"""Nodes as MCP tools, over HTTP and standard streams."""
