"""The `document` node type. Only `node` runs in the engine; `reader` runs the rest in a child process."""
