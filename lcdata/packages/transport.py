"""Bytes from and to files, URLs and git. No read takes more than a package may hold."""

import re
import tempfile
from contextlib import aclosing
from pathlib import Path

import trio

from lcdata._core.processes import process_tree
from lcdata.config.credentials import child_environment
from lcdata.config.settings import Settings
from lcdata.errors import InputError, LcdataError, StepError
from lcdata.net import Guard, Http
from lcdata.packages.formats import MAX_BYTES

PATIENCE = 300
# Other transports, such as ext::, run programs.
_PROTOCOLS = "file:git:http:https:ssh"
# Set inside a git hook, these would aim our commands at the user's own repository.
_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def is_url(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def public(text: str) -> str:
    """Without the login and the query of any HTTP address in it, which may be secret."""
    return re.sub(r"(?i)(https?://)(?:[^/\s]*@)?([^?\s]*)(?:\?\S*)?", r"\1\2", text)


def read_file(file: Path) -> bytes:
    """One byte past the limit, so that the reader of the format can refuse it."""
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def write_file(target: Path, content: bytes) -> None:
    """It appears whole or not at all, and replaces a link instead of following it."""
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as hidden:
            (stage := Path(hidden, target.name)).write_bytes(content)
            stage.replace(target)
    except OSError as error:
        raise LcdataError(f"cannot write {target}: {error.strerror}") from None


def download(url: str, settings: Settings) -> bytes:
    async def fetch() -> bytes:
        guard = Guard(tuple(settings.allow_private_hosts), trust_first=True)
        with trio.move_on_after(PATIENCE):
            async with (
                aclosing(Http()) as http,
                http.stream("GET", url, guard=guard, follow_redirects=True) as reply,
            ):
                if reply.status != 200:
                    raise StepError(f"the server answered HTTP {reply.status}")
                try:
                    return await reply.read(MAX_BYTES)
                except StepError as error:
                    if error.code == "limit":
                        raise StepError(f"it is larger than {MAX_BYTES // 1_000_000} MB") from None
                    raise
        raise StepError(f"it took more than {PATIENCE} s")

    try:
        return trio.run(fetch)
    except StepError as error:
        raise LcdataError(f"cannot fetch {public(url):.200}: {error}") from None


def git(folder: Path, *arguments: str) -> None:
    env = {name: value for name, value in child_environment().items() if name not in _REPOSITORY}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": _PROTOCOLS}

    async def run() -> str | None:
        said = bytearray()

        async def keep(stream: trio.abc.ReceiveStream | None) -> None:
            assert stream is not None
            async for piece in stream:
                said[:] = (said + piece)[-2000:]

        with trio.move_on_after(PATIENCE):
            async with process_tree(["git", *arguments], folder, env) as process:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(keep, process.stdout)
                    nursery.start_soon(keep, process.stderr)
                return said.decode(errors="replace").strip() if await process.wait() else None
        return f"it took more than {PATIENCE} s"

    try:
        complaint = trio.run(run)
    except OSError as error:
        raise LcdataError(f"cannot run git: {error.strerror}") from None
    if complaint is not None:
        raise LcdataError(f"git failed: {public(complaint)}")
