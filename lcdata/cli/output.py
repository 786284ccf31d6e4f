"""The command line's output: results on stdout, notes on stderr, and the exit status.

Text from files, users and models never reaches a terminal with its control characters. Writes are unbuffered
and block, so under Trio they belong in a thread.
"""

import os
import re
import select
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lcdata.errors import LcdataError

STDOUT, STDERR = 1, 2
FAILED, USAGE, SUSPENDED, INTERRUPTED = 1, 2, 3, 130

# All controls but tab and line feed, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Replace control characters by their JSON escapes, so that JSON text keeps its meaning."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    """Collapse white space, and escape control characters."""
    return escape_controls(" ".join(text.split()))


def json_text(value: Any, *, indent: int = 0) -> str:
    import msgspec  # `lcdata version` has no use for it

    encoded = msgspec.json.encode(value)
    return escape_controls((msgspec.json.format(encoded, indent=indent) if indent else encoded).decode())


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.000001:
        return "<$0.000001"
    return f"${cost:.6f}" if 0 < cost < 0.01 else f"${cost:.4f}"


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Align rows into lines of text. A column that is empty in every row is left out."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width] for row in cells]
    return [(indent + "  ".join(row)).rstrip() for row in padded]


def result(*lines: str) -> None:
    """Print lines on stdout. Raises BrokenPipeError, or LcdataError for any other write error."""
    try:
        write(STDOUT, escape_controls("".join(f"{line}\n" for line in lines)))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LcdataError(f"cannot write the result: {error.strerror}") from None


def json_result(value: Any) -> None:
    result(json_text(value, indent=2))


def note(text: str) -> None:
    """Print a message on stderr, and ignore a write error."""
    with suppress(OSError):
        write(STDERR, f"{escape_controls(text)}\n")


def confirm(question: str) -> bool:
    """Ask on stderr, and return whether the line on standard input says yes."""
    write(STDERR, f"{question} [y/N] ")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def write(descriptor: int, text: str) -> None:
    rest = memoryview(text.encode(errors="backslashreplace"))
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # the parent process left the pipe non-blocking
            select.select([], [descriptor], [])
