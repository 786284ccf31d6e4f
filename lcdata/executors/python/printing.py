"""Collects what a node's function prints, so that it never mixes with lcdata's own output."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

_KEPT_BYTES = 65_536

_CURRENT: ContextVar[TextIO | None] = ContextVar("lcdata_python_prints", default=None)


class Printed(io.RawIOBase):
    """A stream that keeps the start of what is written to it."""

    def __init__(self) -> None:
        self.data = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.data += data[: _KEPT_BYTES - len(self.data)]
        return len(data)


class _Stdout:
    """Stands for `sys.stdout`, except in the tasks and threads of a function."""

    def __init__(self, original: TextIO) -> None:
        self.original, self.users = original, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(_CURRENT.get() or self.original, name)


@contextmanager
def capturing(printed: Printed) -> Iterator[None]:
    """Send this task's standard output to `printed`. `redirect_stdout` would take every other task's too."""
    current: Any = sys.stdout
    sys.stdout = stdout = current if isinstance(current, _Stdout) else _Stdout(current)
    stdout.users += 1
    stream: Any = printed
    token = _CURRENT.set(io.TextIOWrapper(stream, "utf-8", "backslashreplace", write_through=True))
    try:
        yield
    finally:
        _CURRENT.reset(token)
        stdout.users -= 1
        if not stdout.users and sys.stdout is stdout:
            sys.stdout = stdout.original
