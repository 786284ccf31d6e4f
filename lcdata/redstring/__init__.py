"""Redstring's files, as agents or as knowledge graphs. Only `storage` does I/O.

bytes  --reading-->  Space  --agent_import, graphs-->  node files, or batches for the writer
bytes  <--writing--  Space  <--agent_export, graphs--  agent nodes, or rows
"""
