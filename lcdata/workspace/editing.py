"""Node folders as data: reading them, loading drafts of them, and writing them. All of it blocks."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lcdata._core.reraising import reraise
from lcdata.catalog import NODE_NAME, Catalog, NodeTypes
from lcdata.config.documents import Place, read_json
from lcdata.config.settings import Settings, state_folder
from lcdata.errors import InputError
from lcdata.workspace import journal
from lcdata.workspace.loading import load_nodes

Files = Mapping[str, bytes]  # by their path inside a node's folder
Drafts = Mapping[str, Files | None]  # by node; None deletes it

KEPT_VERSIONS = 20
# No part is hidden, so none is "..". It has nothing that another system would read as a separator.
_FILE_PATH = re.compile(r"(?:\w[\w .+-]{0,99}/){0,5}\w[\w .+-]{0,199}")


def check_name(name: str) -> str:
    """Return `name`. Raises InputError if it is not a valid node name."""
    if not NODE_NAME.fullmatch(name) or name.startswith("__") or name == "env.json":
        raise InputError(f'"{name:.100}" cannot name a node; use letters, digits, "_", "-" and "."')
    return name


def check_paths(files: Files) -> None:
    for path in files:
        if not _FILE_PATH.fullmatch(path):
            raise InputError(f'"{path:.100}" is no plain path inside a node\'s folder')


def node_file(config: Any) -> bytes:
    """Encode a node's configuration as the content of its file."""
    return f"{json.dumps(config, indent=2, ensure_ascii=False)}\n".encode()


def files_of(folder: Path) -> dict[str, bytes]:
    """Read a node's regular files by relative path, skipping hidden files, Python's caches and links."""
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    return {
        name: path.read_bytes()
        for name, path in found.items()
        if _FILE_PATH.fullmatch(name)
        and "__pycache__" not in name
        and path.is_file()
        and not path.is_symlink()
    }


def load_with_drafts(root: Path, types: NodeTypes, drafts: Drafts) -> Catalog:
    """Compile the nodes folder with the drafts in place of its nodes. The folder is not changed."""
    with tempfile.TemporaryDirectory() as stage:
        instead = {}
        for name, files in drafts.items():
            instead[check_name(name)] = None if files is None else Path(stage, name)
            if files is not None:
                if f"{name}.json" not in files:
                    raise InputError(f'the node "{name}" has no {name}.json')
                check_paths(files)
                with reraise(OSError, InputError, f'cannot write the files of "{name}"'):
                    _write_files(Path(stage, name), files)
        return load_nodes(root, types, instead=instead)


def replace(settings: Settings, drafts: Drafts, records: Mapping[str, bytes | None] = {}) -> None:
    """Write the drafts, and keep the versions that they replace. It is all or nothing.

    `records` are other files of the nodes folder to write, or for None to delete, in the same change.
    """
    root = Path(settings.nodes_path)
    with journal.exclusive(root):
        changes: dict[str, bytes | None] = {}
        archived = []
        try:
            for name, files in drafts.items():
                if (old := files_of(root / name)) != files:
                    changes |= _changes(root / name, old, files)
                    if old:
                        archived.append(_archive_version(settings, name, old))
            journal.commit(root, {**changes, **records})
        except Exception:  # not an interrupt, which may come after the commit
            for folder in archived:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        for name in drafts:
            for folder in earlier_versions(settings, name)[:-KEPT_VERSIONS]:
                shutil.rmtree(folder, ignore_errors=True)


def _changes(folder: Path, old: Files, files: Files | None) -> Mapping[str, bytes | None]:
    """Return the writes that turn a node's `old` files into `files`, by path in the nodes folder."""
    if files is None:
        return {folder.name: None}
    changed = [path for path in files if files[path] != old.get(path)]
    for path in changed:
        if not (folder / path).parent.resolve().is_relative_to(folder.resolve()):
            raise InputError(f'"{path}" leads out of the folder of "{folder.name}" by a link')
    return {f"{folder.name}/{path}": files.get(path) for path in (*changed, *old.keys() - files.keys())}


def earlier_versions(settings: Settings, name: str) -> list[Path]:
    """Return the folders of a node's archived versions, oldest first."""
    return sorted(Path(settings.state_path, "versions", check_name(name)).glob("[0-9]*"))


def read_version(folder: Path, name: str) -> dict[str, Any] | None:
    """Return the node's config in an archived version, or None if it does not parse."""
    return read_json(folder / f"{name}.json", Place(name))


def archive_folder(settings: Settings, name: str) -> Path:
    """Store all of a node's folder as its newest earlier version. Returns that version's folder."""
    stage, folder = _next_version(settings, name)
    journal.copy_folder(Path(settings.nodes_path, name), stage).touch()  # its time is that of the archiving
    return stage.rename(folder)


def move_versions(settings: Settings, old: str, new: str) -> None:
    """Make the archived versions of a node that was renamed the newest ones of its new name."""
    for version in earlier_versions(settings, old):
        times = version.stat()
        moved = version.rename(_next_version(settings, new)[1])
        if (file := moved / f"{old}.json").exists():
            file.rename(moved / f"{new}.json")
        os.utime(moved, (times.st_atime, times.st_mtime))


def _archive_version(settings: Settings, name: str, files: Files) -> Path:
    """Store `files` as the node's newest earlier version. Returns its folder."""
    stage, folder = _next_version(settings, name)
    _write_files(stage, files)
    return stage.rename(folder)


def _next_version(settings: Settings, name: str) -> tuple[Path, Path]:
    """Return where to write a new version, and the folder to rename that to, so that it appears whole."""
    earlier = earlier_versions(settings, name)
    number = int(earlier[-1].name) + 1 if earlier else 1
    folder = state_folder(settings) / "versions" / name / f"{number:06}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(stage := folder.with_name("partial"), ignore_errors=True)
    return stage, folder


def _write_files(folder: Path, files: Files) -> None:
    for path, content in files.items():
        journal.write_file(folder / path, content)
