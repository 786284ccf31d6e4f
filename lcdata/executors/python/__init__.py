"""The `python` node type: calls a function in the node's folder."""
