"""Agent graphs, knowledge graphs, the Druid, test cases and packages."""
