"""Every error that lcdata raises on purpose. Each message is fit to show to a user.

LcdataError
├── ConfigError        settings or credentials cannot be used
├── TemplateError      a template does not parse, or fails while it renders
├── InputError         a value does not fit its field
├── NotFoundError      no such node, run or step
├── BrokenNodeError    the node, or one that it calls, failed the checks at load
├── ConflictError      the run or step is not in a state that allows this
├── EventsLostError    a reader asked for events that have left the log
├── AuthError          no valid token
├── ForbiddenError     the token or the origin does not allow this
├── TooLargeError      a request is past a size limit
├── BusyError          too many runs or requests for now
├── ClosingError       no more runs are taken
├── StoreError         the store cannot be read or written
└── StepError          a step failed; `code` says how
"""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

_MAX_CHOICES = 2000


class LcdataError(Exception):
    code = "error"

    def __str__(self) -> str:
        # A message may quote a reply or a file name with a lone surrogate, which no event or record can hold.
        return encodable(super().__str__())


class ConfigError(LcdataError):
    code = "config"


class TemplateError(LcdataError):
    code = "template"

    def __init__(self, cause: str, line: int, column: int) -> None:
        super().__init__(f"{cause} (template line {line}, column {column})")
        self.cause = cause
        self.line = line
        self.column = column


class InputError(LcdataError):
    code = "input"


class NotFoundError(LcdataError):
    code = "not_found"


class BrokenNodeError(LcdataError):
    code = "broken_node"


class ConflictError(LcdataError):
    code = "conflict"


class EventsLostError(LcdataError):
    code = "events_lost"


class AuthError(LcdataError):
    code = "unauthorized"


class ForbiddenError(LcdataError):
    code = "forbidden"


class TooLargeError(LcdataError):
    code = "too_large"


class BusyError(LcdataError):
    code = "busy"

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ClosingError(LcdataError):
    code = "shutting_down"


class StoreError(LcdataError):
    code = "store"


class StepError(LcdataError):
    """A step failed. Only a `transient` fault is retried, and no sooner than `retry_after` seconds."""

    def __init__(
        self, message: str, code: str = "failed", *, transient: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.transient = transient
        self.retry_after = retry_after
        self.path: str | None = None  # the innermost step that failed; the engine fills it in


class Need(NamedTuple):
    """A missing requirement of a node, and how to supply it. Unless `fatal`, a run can fetch it itself."""

    message: str
    fatal: bool = True


def missing_extra(extra: str, needed_by: str) -> StepError:
    return StepError(
        f"{needed_by} needs lcdata's '{extra}' extra. In a clone of lcdata, run: pip install '.[{extra}]'",
        "missing_extra",
    )


def encodable(text: str) -> str:
    """Return `text` with each lone surrogate written as an escape, so that it can be encoded as UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def closest_name(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `name` most likely misspells, or None if none is close."""
    known = {choice.lower(): choice for choice in islice(choices, _MAX_CHOICES)}
    return next((known[near] for near in get_close_matches(name[:100].lower(), known, n=1)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a message's suffix that suggests the nearest choice to `word`, or lists the choices."""
    known = {choice.lower(): choice for choice in islice(choices, _MAX_CHOICES)}.values()
    if (near := closest_name(word, known)) is not None:
        return f'; did you mean "{near}"?'
    return f"; use one of: {', '.join(sorted(known))}" if 0 < len(known) <= 16 else ""
