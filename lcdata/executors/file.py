"""The `file` node type: reads and writes text files under one folder."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import trio

from lcdata.catalog import Field, NodeKeys, NodeType, Source, about
from lcdata.engine import Context
from lcdata.errors import StepError

_WRITTEN = {"bytes_written": "integer"}
_OUTPUTS = {
    "read": {"content": "string", "size": "integer"},
    "write": _WRITTEN,
    "append": _WRITTEN,
    "exists": {"exists": "boolean", "size": "integer", "is_dir": "boolean"},
    "delete": {},
    "list": {"files": "[]object", "count": "integer"},
}


class FileKeys(NodeKeys, kw_only=True):
    operation: Literal["read", "write", "append", "exists", "delete", "list"]
    root: Annotated[str, about("The only folder that it can reach, from the project's folder")] = "./data"


class File(NodeType):
    Keys = FileKeys
    example = {"operation": "read", "input": {"path": {"type": "string", "required": True}}}

    def __init__(self, keys: FileKeys, source: Source) -> None:
        self._operation, self._root = keys.operation, keys.root
        self.inputs = {"path": Field(type="string", required=keys.operation != "list")}
        if keys.operation in ("write", "append"):
            self.inputs["content"] = Field(type="string", required=True)
        if keys.operation == "list":
            self.inputs["recursive"] = Field(type="boolean", description="Also list what subfolders hold")
        self.outputs = {"path": "string", "ok": "boolean"} | _OUTPUTS[keys.operation]
        self.pure = keys.operation in ("read", "exists", "list")

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        requested = input.get("path", "")
        try:
            output = await trio.to_thread.run_sync(self._run_operation, context, requested, input)
        except UnicodeError:
            raise StepError(f'"{requested:.200}" is not UTF-8 text; save it as UTF-8', "file") from None
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or "it is no usable path"
            verb = {"exists": "look for", "append": "append to"}.get(self._operation, self._operation)
            raise StepError(f'cannot {verb} "{requested:.200}" in {self._root}: {cause}', "file") from None
        if output.get("content"):
            context.emit("text", output["content"])
        return output

    def _run_operation(self, context: Context, requested: str, input: dict[str, Any]) -> dict[str, Any]:
        root, path = resolve_inside(context.services.root, self._root, requested)
        output = {"path": path.relative_to(root).as_posix(), "ok": True}
        if self._operation == "exists":
            size = path.stat().st_size if path.is_file() else 0
            return output | {"exists": path.exists(), "size": size, "is_dir": path.is_dir()}
        if self._operation == "list":
            missing = path == root and not path.exists()
            files = [] if missing else _listing(path, root, bool(input.get("recursive")))
            return output | {"files": files, "count": len(files)}
        if self._operation == "delete":
            return output | {"ok": _delete(root / requested, root)}
        if path == root or (path.exists() and not path.is_file()):  # a pipe or a device could block for ever
            raise StepError(f'"{requested:.200}" is not a file', "file")
        if self._operation == "read":
            context.check_size(path.stat().st_size)
            data = path.read_bytes()
            return output | {"content": data.decode(json.detect_encoding(data)), "size": len(data)}
        path.parent.mkdir(parents=True, exist_ok=True)
        save = _write if self._operation == "write" else _append
        return output | {"bytes_written": save(path, input.get("content", "").encode())}


def resolve_inside(project: Path, root: str, requested: str) -> tuple[Path, Path]:
    """Return the real paths of a node's `root` and of `requested`. Raises StepError if that is outside."""
    folder = (project / os.path.expanduser(root)).resolve()
    path = (folder / requested).resolve()
    if not path.is_relative_to(folder):
        raise StepError(f'"{requested:.200}" lies outside {root}, which is this node\'s "root"', "file")
    return folder, path


def _write(path: Path, data: bytes) -> int:
    """Replace the file atomically, and return the number of bytes written."""
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(data)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return len(data)


def _append(path: Path, data: bytes) -> int:
    if path.exists() and os.access(path, os.R_OK):
        with path.open("rb") as old:
            if not json.detect_encoding(old.read(4)).startswith("utf-8"):
                raise UnicodeError  # the file would hold two encodings, and be readable in neither
    with path.open("ab") as file:
        return file.write(data)


def _delete(path: Path, root: Path) -> bool:
    """Delete a file, a link (not its target) or an empty folder. Return whether anything was deleted."""
    if not os.path.lexists(path) or path.resolve() == root or not path.parent.resolve().is_relative_to(root):
        return False
    (path.rmdir if path.is_dir() and not path.is_symlink() else path.unlink)()
    return True


def _listing(folder: Path, root: Path, recursive: bool) -> list[dict[str, Any]]:
    entries = list(folder.iterdir())
    for entry in entries if recursive else ():  # the list grows as it is read
        trio.from_thread.check_cancelled()
        if entry.is_dir() and not entry.is_symlink() and not entry.name.startswith("."):
            try:
                entries.extend(entry.iterdir())
            except OSError as error:
                name = os.fsencode(entry.relative_to(root)).decode(errors="replace")
                raise StepError(f'cannot list "{name:.200}": {error.strerror}', "file") from None
    return [
        {
            "name": os.fsencode(entry.name).decode(errors="replace"),
            "path": os.fsencode(entry.relative_to(root)).decode(errors="replace"),
            "is_dir": entry.is_dir(),
            "size": entry.stat().st_size if entry.is_file() else 0,
        }
        for entry in sorted(entries)
    ]
