"""A node and all that it needs, as their files were at one time."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from lcdata.catalog.dependencies import with_dependencies
from lcdata.catalog.linking import link
from lcdata.catalog.loading import NodeTypes, compile_node
from lcdata.catalog.nodes import Catalog
from lcdata.config.documents import Place


class NodeSnapshot(Struct):
    """Part of the journal's stored format."""

    written: dict[str, Any]
    files: dict[str, bytes]  # the other files that it was compiled from, by their paths in its folder


Snapshot = dict[str, NodeSnapshot]


def take_snapshot(catalog: Catalog, name: str) -> Snapshot:
    return {
        node.name: NodeSnapshot(
            node.written,
            {path.relative_to(node.folder).as_posix(): data for path, data in node.files_read.items()},
        )
        for node in with_dependencies(catalog, catalog.node(name))
    }


def compile_snapshot(snapshot: Snapshot, root: Path, types: NodeTypes) -> Catalog:
    """Compile the nodes as if they were under `root`. Blocks."""
    nodes, places = {}, {}
    for name, saved in snapshot.items():
        folder = root / name
        places[name] = place = Place(str(folder / f"{name}.json"))
        files = {folder / path: data for path, data in saved.files.items()}
        if node := compile_node(saved.written, folder, place, types, files):
            nodes[name] = node
    return link(nodes, places, [])
