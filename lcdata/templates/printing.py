"""How a value looks as text, as JSON and in a message."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec


class JsonText(str):
    """Text that is JSON already, so that JSON mode does not encode it twice."""

    __slots__ = ()


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be printed; use a JSON value")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_MAYBE_WHOLE = re.compile(r"\.0[,\]}]")
_STRING_OR_POINT_ZERO = re.compile(r'("(?:[^"\\]++|\\.)*+")|\.0(?![0-9])')
_KINDS = {bool: "a boolean", int: "a number", float: "a number", str: "a string", list: "a list"}


def to_json(value: Any) -> str:
    if type(value) is float and value.is_integer() and abs(value) < 1e21:
        return f"{value:.0f}" if value else "0"
    text = _encode(value).decode()
    if text[0] in "[{" and _MAYBE_WHOLE.search(text):
        return _STRING_OR_POINT_ZERO.sub(r"\1", text)
    return text


def to_text(value: Any) -> str:
    """A string as it is, null as nothing, and all else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value)


def truthy(value: Any) -> bool:
    """Go's rule, which is Python's too: false, 0, null and whatever is empty are false."""
    return bool(value)


def describe(value: Any) -> str:
    """Only the kind: the value itself may be a secret."""
    if value is None:
        return "null"
    return next((kind for cls, kind in _KINDS.items() if isinstance(value, cls)), "an object")
