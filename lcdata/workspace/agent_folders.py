"""Lists, renames, duplicates, deletes and restores the folders of agents. All of it blocks.

Each change is one commit of the journal. It takes the whole folder, and works on a broken agent too.
"""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from msgspec import Struct

from lcdata.catalog import NodeTypes
from lcdata.config.settings import Settings
from lcdata.errors import ConflictError, InputError, NotFoundError, did_you_mean
from lcdata.workspace import editing, journal
from lcdata.workspace.callers import callers_of, node_names, read_config, retargeted
from lcdata.workspace.editing import check_name, earlier_versions, files_of, node_file
from lcdata.workspace.loading import load_nodes


class ListedAgent(Struct):
    name: str
    description: str
    changed: float  # when it was last written, or deleted, in seconds since the epoch
    problem: str | None = None  # the first reason why it cannot run


class Renaming(Struct):
    updated: list[str]  # the nodes whose files now have the new name where they had the old
    mentioned_in: list[str]  # their other files, such as tests and prompts, that still hold the old name


@journal.consistent_read
def list_agents(root: Path, types: NodeTypes) -> list[ListedAgent]:
    """Return the agents that are on disk now. A file that does not parse may be one, and is listed."""
    broken, agents = load_nodes(root, types).broken, []
    for name in node_names(root):
        if _may_be_agent(config := read_config(root, name)):
            problem = broken[name][0].message if broken.get(name) else None
            changed = (root / name / f"{name}.json").stat().st_mtime
            agents.append(ListedAgent(name, _description(config), changed, problem))
    return agents


def list_deleted(settings: Settings) -> list[ListedAgent]:
    """Return the agents that have an archived version and no folder, most recently deleted first."""
    agents = []
    for name in (folder.name for folder in Path(settings.state_path, "versions").glob("[!.]*/")):
        if not os.path.lexists(Path(settings.nodes_path, name)):
            for version in earlier_versions(settings, name)[-1:]:
                if _may_be_agent(config := editing.read_version(version, name)):
                    agents.append(ListedAgent(name, _description(config), version.stat().st_mtime))
    return sorted(agents, key=lambda agent: -agent.changed)


def rename(settings: Settings, types: NodeTypes, old: str, new: str) -> Renaming:
    """Move an agent and its versions to a new name, and update the nodes that name it.

    Raises ConflictError if the name is taken, or if a node that works would stop working.
    """
    root = Path(settings.nodes_path)
    with journal.exclusive(root):
        config = _parsed_agent(root, old)
        require_free_name(root, new, apart_from=old)
        callers = {
            name: node_file(retargeted(theirs, root / name, types, old, new))
            for name, theirs in callers_of(root, types, old).items()
        }
        own = _file_under_name(config, root / old, types, new)
        _require_nothing_breaks(root, types, old, new, {new: own, **callers})
        changes = {old: None} | _copy_of(root / old, new, own)
        journal.commit(root, changes | {f"{name}/{name}.json": file for name, file in callers.items()})
        editing.move_versions(settings, old, new)
        return Renaming(list(callers), _files_mentioning(root, [new, *callers], old))


def duplicate(settings: Settings, types: NodeTypes, name: str, new: str) -> list[str]:
    """Copy an agent. Returns the keys that the copy lacks: with `triggers`, a schedule would fire twice."""
    root = Path(settings.nodes_path)
    with journal.exclusive(root):
        config = _parsed_agent(root, name)
        require_free_name(root, new)
        left_out = ["triggers"] if config.pop("triggers", None) else []
        journal.commit(root, _copy_of(root / name, new, _file_under_name(config, root / name, types, new)))
    return left_out


def delete(settings: Settings, types: NodeTypes, name: str) -> None:
    """Archive an agent's folder and delete it. Raises ConflictError if another node needs the agent."""
    root = Path(settings.nodes_path)
    with journal.exclusive(root):
        _read_agent(root, name)
        if callers := ", ".join(f'"{caller}"' for caller in callers_of(root, types, name)):
            raise ConflictError(f'"{name}" is used by {callers}; take it out of there first')
        version = editing.archive_folder(settings, name)
        try:
            journal.commit(root, {name: None})
        except Exception:  # not an interrupt, which may come after the commit
            shutil.rmtree(version, ignore_errors=True)
            raise


def restore(settings: Settings, name: str) -> None:
    """Bring back a deleted agent as it was. Raises ConflictError if its name has been taken since."""
    root = Path(settings.nodes_path)
    with journal.exclusive(root):
        require_free_name(root, name)
        if name not in (deleted := [agent.name for agent in list_deleted(settings)]):
            raise NotFoundError(f'there is no deleted agent "{name}"{did_you_mean(name, deleted)}')
        journal.commit(root, {name: earlier_versions(settings, name)[-1]})


def require_free_name(root: Path, name: str, apart_from: str = "") -> None:
    """Raise ConflictError if the name is taken in any letter case, which many file systems ignore."""
    check_name(name)
    for taken in (entry.name for entry in root.iterdir()):
        if taken == name or (taken.casefold() == name.casefold() and taken != apart_from):
            raise ConflictError(f'there is a node "{taken}" already; choose another name')


def _may_be_agent(config: dict[str, Any] | None) -> bool:
    return config is None or config.get("type", "agent" if "nodes" in config else None) == "agent"


def _description(config: dict[str, Any] | None) -> str:
    return text if config and isinstance(text := config.get("description"), str) else ""


def _read_agent(root: Path, name: str) -> dict[str, Any] | None:
    if name not in (names := node_names(root)):
        raise NotFoundError(f'unknown agent "{name:.100}"{did_you_mean(name, names)}')
    if not _may_be_agent(config := read_config(root, check_name(name))):
        raise InputError(f'"{name}" is not an agent')
    return config


def _parsed_agent(root: Path, name: str) -> dict[str, Any]:
    if (config := _read_agent(root, name)) is None:
        raise InputError(f"{name}.json is not valid JSON; correct it in a text editor first")
    return config


def _file_under_name(config: dict[str, Any], folder: Path, types: NodeTypes, new: str) -> bytes:
    config = retargeted(config, folder, types, folder.name, new)
    return node_file(config | {"name": new} if "name" in config else config)


def _copy_of(folder: Path, new: str, file: bytes) -> dict[str, bytes | Path | None]:
    """Return the changes that copy a node's folder under a new name, with `file` as the node's file."""
    if f"{new}.json" in {entry.name for entry in folder.iterdir()} or new == "tests":
        raise ConflictError(f"{new}.json is the name of another file of an agent; choose another name")
    return {new: folder, f"{new}/{folder.name}.json": None, f"{new}/{new}.json": file}


def _require_nothing_breaks(
    root: Path, types: NodeTypes, old: str, new: str, node_files: dict[str, bytes]
) -> None:
    drafts = {
        name: files_of(root / (old if name == new else name)) | {f"{name}.json": file}
        for name, file in node_files.items()
    }
    after = editing.load_with_drafts(root, types, {old: None, **drafts})
    for name in load_nodes(root, types).nodes:
        if problems := after.broken.get(new if name == old else name):
            raise ConflictError(f'the new name would break "{name}": {problems[0].message}')


def _files_mentioning(root: Path, nodes: list[str], name: str) -> list[str]:
    word = re.compile(rb"(?<![\w-])(hand_off_to_)?%s(?![\w-])" % re.escape(name.encode()))
    return [
        f"{node}/{path}"
        for node in nodes
        for path, content in files_of(root / node).items()
        if path != f"{node}.json" and word.search(content)
    ]
