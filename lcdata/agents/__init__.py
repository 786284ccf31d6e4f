"""Agents: graphs of members that work on a task together, and the Druid."""
