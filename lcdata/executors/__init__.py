"""One file per node type: its keys, its checks and its `execute`."""
