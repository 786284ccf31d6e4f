"""Finds where node files name another node, and changes that name. All of it blocks."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lcdata.catalog import NodeTypes, compile_node, dependencies_of
from lcdata.config.documents import Place, read_json


def read_config(root: Path, name: str) -> dict[str, Any] | None:
    """Return the content of a node's file, or None if there is no such file or it does not parse."""
    return read_json(root / name / f"{name}.json", Place(name))


def node_names(root: Path) -> list[str]:
    """Return the names of the folders that hold a node's file, valid or not."""
    folders = (folder for folder in root.glob("*/") if not folder.name.startswith((".", "__")))
    return sorted(folder.name for folder in folders if (folder / f"{folder.name}.json").is_file())


def callers_of(root: Path, types: NodeTypes, name: str) -> dict[str, dict[str, Any]]:
    """Return the config of each other node that calls, hands off to or otherwise names `name`.

    A broken node counts too, as far as its file compiles.
    """
    configs = {other: read_config(root, other) for other in node_names(root) if other != name}
    return {
        other: config
        for other, config in configs.items()
        if config is not None and _paths_naming(name, config, root / other, types)
    }


def retargeted(config: dict[str, Any], folder: Path, types: NodeTypes, old: str, new: str) -> dict[str, Any]:
    """Return a copy of the config of the node in `folder` that names `new` wherever it named the node `old`.

    Ids, prompts and other text that equals the old name stay as they are.
    """
    config = copy.deepcopy(config)
    # A node type reports one place for each node that it names, so the next shows once that is changed.
    while paths := _paths_naming(old, config, folder, types):
        found = [
            (parent, key)
            for parent, key, place in _values(config, Place(folder.name))
            if parent[key] == old and place.path.removesuffix(".node") in paths
        ]
        if not found:
            break
        for parent, key in found:
            parent[key] = new
    return config


def _paths_naming(name: str, config: dict[str, Any], folder: Path, types: NodeTypes) -> set[str]:
    """Return the JSON paths at which the config names a node. Each holds the name, or `{"node": name}`."""
    node = compile_node(config, folder, Place(folder.name), types)
    named = dependencies_of(node) if node else []
    return {place.path.removesuffix(".node") for other, place in named if other == name}


def _values(parent: Any, place: Place) -> Iterator[tuple[Any, str | int, Place]]:
    """Yield the container, key and place of every value inside `parent`."""
    keys = parent if isinstance(parent, dict) else range(len(parent)) if isinstance(parent, list) else ()
    for key in keys:
        yield parent, key, place / key
        yield from _values(parent[key], place / key)
