"""Changes several files of a nodes folder as one, even if the process is killed. All of it blocks.

- A writer holds the folder's lock alone, and readers share it, so no reader sees a change in progress.
- A writer stages the new files and copies of the old ones, writes a journal, and only then renames.
  Deleting the journal commits the change.
- So a journal found under the lock is that of a writer that died. Whoever finds it rolls the change back.
  That takes only renames, which work on a full disk, and it may itself be interrupted.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Concatenate, Literal, ParamSpec, TypeVar

import msgspec
from msgspec import Meta, Struct

from lcdata._core.reraising import reraise
from lcdata.errors import ConfigError

P = ParamSpec("P")
T = TypeVar("T")

FORMAT = 1
WORK_FOLDER, JOURNAL = ".lcdata-change", "journal.json"


class _Step(Struct):
    action: Literal["add", "replace", "delete"]
    path: Annotated[str, Meta(pattern=r"^(?!/|(.*/)?\.\.(/|\Z)).+\Z")]  # inside the nodes folder
    digest: str = ""  # of what the step puts there


class _Journal(Struct):
    format_version: int
    stage: Annotated[str, Meta(pattern=r"^\w+\Z")]  # holds "new-N" and "old-N" for step N
    steps: list[_Step]


class _Version(Struct):
    format_version: int


class _HeldLocks(threading.local):
    def __init__(self) -> None:
        self.roots: set[Path] = set()


_held = _HeldLocks()


def consistent_read(read: Callable[Concatenate[Path, P], T]) -> Callable[Concatenate[Path, P], T]:
    """Decorate a function that reads the nodes folder, its first argument, so that it sees one version.

    The call waits for a change in progress, and rolls back one that was interrupted. It raises ConfigError
    if that fails.
    """

    @wraps(read)
    def locked_read(root: Path, /, *arguments: P.args, **options: P.kwargs) -> T:
        if not os.access(root, os.R_OK):
            result = read(root, *arguments, **options)
            if not os.access(root, os.R_OK):  # otherwise a first install has begun meanwhile
                return result
        with _locked(root, fcntl.LOCK_SH):
            return read(root, *arguments, **options)

    return locked_read


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Keep all other readers and writers out of the nodes folder, which is made if it is missing.

    This thread may read and write inside the block. It must not enter the block from a `consistent_read`.
    """
    root.mkdir(parents=True, exist_ok=True)
    with _locked(root, fcntl.LOCK_EX):
        yield


def commit(root: Path, changes: Mapping[str, bytes | Path | None]) -> None:
    """Write each path under `root`, in order, or delete it for None.

    A Path is a folder to copy to a new name directly under `root`. Later changes may edit that copy.
    If anything raises, nothing has changed.
    """
    with exclusive(root):
        try:
            (work := root / WORK_FOLDER).mkdir(exist_ok=True)
            stage = Path(tempfile.mkdtemp(dir=work))
            steps = _stage(root, changes, stage)
            (stage / JOURNAL).write_bytes(msgspec.json.encode(_Journal(FORMAT, stage.name, steps)))
            _sync(*stage.rglob("*"), stage)
            (stage / JOURNAL).rename(work / JOURNAL)
            _sync(work, root)
            for number, step in enumerate(steps):
                if step.action == "delete":
                    (root / step.path).rename(stage / f"old-{number}")
                else:
                    (stage / f"new-{number}").replace(root / step.path)
            _delete_journal(root, steps)
        finally:
            _recover(root)


def write_file(target: Path, content: bytes) -> None:
    """Write a node's file, with any missing folders. A script is made executable."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    if content.startswith(b"#!"):
        target.chmod(0o755)


def copy_folder(source: Path, target: Path) -> Path:
    """Copy a node's folder with its hidden files, links and modes, but not Python's caches."""
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    return target


@contextmanager
def _locked(root: Path, mode: int) -> Iterator[None]:
    """Lock the folder itself, so that a reader needs no write permission. A thread may nest the lock."""
    if root in _held.roots:
        yield
        return
    with ExitStack() as stack:
        with reraise(OSError, ConfigError, f"cannot lock the nodes folder {root}"):
            descriptor = os.open(root, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, mode)
            if os.path.lexists(root / WORK_FOLDER):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                _recover(root)
        stack.callback(_held.roots.discard, root)
        _held.roots.add(root)
        yield


def _stage(root: Path, changes: Mapping[str, bytes | Path | None], stage: Path) -> list[_Step]:
    """Write the new files and copy the old ones to `stage`. A missing folder is added in one step."""
    steps: list[_Step] = []
    added: dict[Path, Path] = {}
    copies: dict[str, Path] = {}
    for name, content in changes.items():
        path, number = Path(name), len(steps)
        if isinstance(content, Path):
            copies[name] = copy_folder(content, stage / f"new-{number}")
            steps.append(_Step("add", name))
        elif path.parts[0] in copies:
            (file := copies[path.parts[0]].joinpath(*path.parts[1:])).unlink(missing_ok=True)
            if content is not None:
                write_file(file, content)
        elif content is None:
            if os.path.lexists(root / path):
                steps.append(_Step("delete", name))
        elif os.path.lexists(root / path):
            shutil.copy2(root / path, stage / f"old-{number}", follow_symlinks=False)
            write_file(stage / f"new-{number}", content)
            steps.append(_Step("replace", name))
        else:
            top = next(part for part in (*path.parents[::-1], path) if not os.path.lexists(root / part))
            if top not in added:
                added[top] = stage / f"new-{number}"
                steps.append(_Step("add", top.as_posix()))
            write_file(added[top] / path.relative_to(top), content)
    for number, step in enumerate(steps):
        step.digest = _digest(stage / f"new-{number}")
    return steps


def _recover(root: Path) -> None:
    """Roll back the change that has a journal, if any, and delete the staged files."""
    work = root / WORK_FOLDER
    try:
        if os.path.lexists(work / JOURNAL):
            content = (work / JOURNAL).read_bytes()
            if (version := msgspec.json.decode(content, type=_Version).format_version) > FORMAT:
                raise ValueError(f"a newer lcdata made it (format {version}); upgrade lcdata")
            journal = msgspec.json.decode(content, type=_Journal)
            for number, step in reversed(list(enumerate(journal.steps))):
                _undo(step, root / step.path, work / journal.stage, number)
            _delete_journal(root, journal.steps)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(
            f"a change to the nodes was interrupted, and cannot be rolled back from {work}: {cause}"
        ) from None
    shutil.rmtree(work, ignore_errors=True)


def _undo(step: _Step, target: Path, stage: Path, number: int) -> None:
    """Undo a step, unless it was not taken, is already undone, or its path has been edited since."""
    old, new = stage / f"old-{number}", stage / f"new-{number}"
    if os.path.lexists(new) or _digest(target) != step.digest or not target.parent.is_dir():
        return
    if step.action == "add":
        target.rename(new)
    elif os.path.lexists(old):
        old.replace(target)


def _delete_journal(root: Path, steps: list[_Step]) -> None:
    _sync(*{(root / step.path).parent for step in steps})
    (root / WORK_FOLDER / JOURNAL).unlink()
    _sync(root / WORK_FOLDER)


def _digest(path: Path) -> str:
    """Hash a file, or the files in a folder. Returns an empty string if the path does not exist."""
    if not os.path.lexists(path):
        return ""
    digest = hashlib.sha256()
    for file in (path, *sorted(path.rglob("*"))):
        if file.is_file():
            digest.update(os.fsencode(file.relative_to(path)) + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def _sync(*paths: Path) -> None:
    """Flush files and folders to the disk, so that a power cut keeps the order of the writes."""
    for path in paths:
        if path.is_dir() or (path.is_file() and not path.is_symlink()):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
