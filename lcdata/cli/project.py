"""Reads the project that a command was pointed at."""

from pathlib import Path

from lcdata.catalog import NodeType
from lcdata.cli.options import project_root
from lcdata.runtime import ProjectFiles, read_project


def load(project: Path) -> ProjectFiles:
    return read_project(project_root(project))


def load_for_node(project: Path, name: str) -> ProjectFiles:
    """Load only the named node if it is instant, since it then calls no other. Else load every node."""
    files = read_project(project_root(project), only=name)
    node = files.catalog.nodes.get(name)
    return files if node and isinstance(node.body, NodeType) and node.body.instant else load(project)
