"""Reads and writes text files under one folder."""

import os
import shutil
import uuid
from collections.abc import Callable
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
        self.outputs = {"path": "string", "ok": "boolean"} | _OUTPUTS[keys.operation]
        self.pure = keys.operation in ("read", "exists", "list")

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        given = input.get("path", "")
        try:
            output = await trio.to_thread.run_sync(self._work, context, given, input.get("content", ""))
        except UnicodeError:
            raise StepError(f'"{given:.200}" is not UTF-8 text', "file") from None
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or "it is no usable path"
            verb = {"exists": "look for", "append": "append to"}.get(self._operation, self._operation)
            raise StepError(f'cannot {verb} "{given:.200}" in {self._root}: {cause}', "file") from None
        if output.get("content"):
            context.emit("text", output["content"])
        return output

    def _work(self, context: Context, given: str, content: str) -> dict[str, Any]:
        root = (context.services.root / os.path.expanduser(self._root)).resolve()
        path = (root / given).resolve()
        if not path.is_relative_to(root):
            raise StepError(f'"{given:.200}" lies outside {self._root}, which is this node\'s "root"', "file")
        output = {"path": path.relative_to(root).as_posix(), "ok": True}
        if self._operation == "exists":
            size = path.stat().st_size if path.is_file() else 0
            return output | {"exists": path.exists(), "size": size, "is_dir": path.is_dir()}
        if self._operation == "list":
            files = _listing(path, root) if path.exists() or path != root else []
            return output | {"files": files, "count": len(files)}
        if self._operation == "delete":
            return output | {"ok": _delete(root / given, root)}
        if path == root or (path.exists() and not path.is_file()):  # a pipe or a device could block for ever
            raise StepError(f'"{given:.200}" is not a file', "file")
        if self._operation == "read":
            return output | _read(path, context.check_size)
        path.parent.mkdir(parents=True, exist_ok=True)
        return output | {
            "bytes_written": (_write if self._operation == "write" else _append)(path, content.encode())
        }


def _read(path: Path, check_size: Callable[[int], None]) -> dict[str, Any]:
    check_size(path.stat().st_size)
    data = path.read_bytes()
    return {"content": data.decode("utf-8-sig"), "size": len(data)}


def _write(path: Path, data: bytes) -> int:
    """The old content stays until the new is whole."""
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return len(data)


def _append(path: Path, data: bytes) -> int:
    with path.open("ab") as file:
        return file.write(data)


def _delete(path: Path, root: Path) -> bool:
    """A link is deleted, and not what it leads to; a folder only if it is empty."""
    if not os.path.lexists(path) or path.resolve() == root or not path.parent.resolve().is_relative_to(root):
        return False
    (path.rmdir if path.is_dir() and not path.is_symlink() else path.unlink)()
    return True


def _listing(folder: Path, root: Path) -> list[dict[str, Any]]:
    return [
        {
            "name": os.fsencode(entry.name).decode(errors="replace"),
            "path": os.fsencode(entry.relative_to(root)).decode(errors="replace"),
            "is_dir": entry.is_dir(),
            "size": entry.stat().st_size if entry.is_file() else 0,
        }
        for entry in sorted(folder.iterdir())
    ]
