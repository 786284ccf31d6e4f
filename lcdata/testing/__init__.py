"""Test cases for nodes, and load runs."""
