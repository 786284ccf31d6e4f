"""The built-in node types. Each has a module or a folder with its keys, its checks and its `execute`."""
