"""What a template can read besides its data: `.run`, `.step`, `.conversation` and `secret`.

They come from a context variable, so a node type renders with its own data and knows nothing of them.
"""

from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from lcdata.templates.template import Data

T = TypeVar("T")

SECRET_TAKES_LITERAL = "secret takes one name in quotes, so that its uses are known at load"


class Globals(Protocol):
    """The source of these values. It may be asked from a worker thread."""

    def value(self, name: str) -> dict[str, Any]: ...

    def secret(self, name: str) -> str: ...


class _NoGlobals:
    def value(self, name: str) -> dict[str, Any]:
        return {}

    def secret(self, name: str) -> str:
        raise ValueError("a secret can be read only while a step runs")


_NO_GLOBALS = _NoGlobals()
GLOBALS: ContextVar[Globals] = ContextVar("template_globals", default=_NO_GLOBALS)
# The time that `now` and its like give. A durable run sets it from its journal, so that a replay agrees.
NOW: ContextVar[float | None] = ContextVar("template_time", default=None)


class _WithHidden(dict[str, Any]):
    """Data with further values that a lookup finds, but that are not printed, counted or ranged over."""

    __slots__ = ("hidden",)
    hidden: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.hidden[name]


def with_globals(function: Callable[[Data], T], names: Collection[str], hide: bool) -> Callable[[Data], T]:
    """Return `function` with the named globals added to its data. A key of the data takes precedence.

    Set `hide` if the function also reads the data as a whole, as `{{range .}}` does.
    """

    def call(data: Data) -> T:
        source = GLOBALS.get()
        added = {name: source.value(name) for name in names if name not in data}
        if not hide:
            return function({**data, **added})
        whole = _WithHidden(data)
        whole.hidden = added
        result: Any = function(whole)
        return data if result is whole else result  # type: ignore[return-value]

    return call


def read_secret(name: str) -> str:
    return GLOBALS.get().secret(name)
