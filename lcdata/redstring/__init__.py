"""Redstring's files, as agents or as knowledge graphs. Nothing here does I/O.

bytes  --reading-->  Space  --agents, graphs-->  node files, or batches for the writer
bytes  <--writing--  Space  <--agents, graphs--  agent nodes, or rows
"""
