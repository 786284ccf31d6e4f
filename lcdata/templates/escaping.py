"""Escapes a value for its context in JSON, a URL, a form or a header.

The context is a state that starts as "" and that literal text advances. It is tracked while rendering, not
computed beforehand, so it is right whichever branches and loops have run.
"""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, quote_plus

from lcdata._core.offload import charge
from lcdata.templates.printing import JsonText, in_pieces, to_json, to_text

Escape = Literal["none", "json", "url", "form", "header"]


class Escaper(NamedTuple):
    write: Callable[[str, Any], tuple[str, str]]  # (state, value) -> (text, next state)
    advance: Callable[[str, str], str] = lambda state, literal: state


def opens_json(source: str) -> bool:
    return re.match(r'\s*\{\s*"', source) is not None


def _json_advance(state: str, literal: str) -> str:
    """The state is "" outside a string, a quote inside one, and a backslash straight after one."""
    charge(len(literal))
    for character in literal:
        if state == "\\":
            state = '"'
        elif character == '"':
            state = "" if state else '"'
        elif character == "\\" and state:
            state = "\\"
    return state


def _json_write(state: str, value: Any) -> tuple[str, str]:
    if state == "\\":
        raise ValueError("an action follows a backslash in a JSON string; double the backslash")
    if state:
        return to_json(to_text(value))[1:-1], state
    return (value if type(value) is JsonText else to_json(value)), state


# The state of a URL is the shortest URL that ends in the same part.
_SCHEME, _HOST_START, _HOST_GAP, _HOST, _PATH = "s", "s://", "s://h.", "s://h", "s://h/"


def _url_advance(state: str, literal: str) -> str:
    url = state + literal
    if "?" in url or "#" in url:
        return "?"
    _, found, rest = url.partition("://")
    if not found:
        return url and _SCHEME
    if "/" in rest:
        segment = rest.rpartition("/")[2]
        return _PATH + (segment if segment in ("", ".", "..") else "x")
    if not rest:
        return _HOST_START
    return _HOST_GAP if rest[-1] in ".-:@" else _HOST


def _quote(text: str, safe: str) -> str:
    return in_pieces(lambda piece: quote(piece, safe=safe), text)


def _url_write(state: str, value: Any) -> tuple[str, str]:
    text = to_text(value)
    if not state:
        state = _url_advance(_SCHEME, text)
        return text, _HOST if state == _HOST_GAP else state
    if state == "?":
        return _quote(text, safe=""), state
    if state in (_HOST_START, _HOST_GAP):
        return _quote(text, safe=":[]" if state == _HOST_START else ""), _HOST
    if state == _SCHEME:
        raise ValueError("the URL has no scheme before this action; start it with http:// or https://")
    if state == _HOST and text[:1] not in ("", "/"):
        raise ValueError('this value would change the host of the URL; put a "/" before the action')
    text = _quote(text, safe="/" if state == _HOST else "")
    if re.search(r"/\.\.?(?:/|$)", state + text):
        raise ValueError('a value in the path of a URL cannot be "." or ".."; pass a name')
    return text, _url_advance(state, text)


VALUE, BLOCK = "\0", "\1"
# A value straight after a whole host name can only start the path.
_FIXED_HOST = re.compile(r"[^/?#\0\1]+://[^/?#\0\1]+(?:[/?#]|(?<![-.:@])\0+(?:[/?#]|$))")


def has_fixed_host(outline: str) -> bool:
    """Return whether no action can change the host. In `outline`, VALUE and BLOCK stand for actions."""
    return not (VALUE in outline or BLOCK in outline) or _FIXED_HOST.match(outline) is not None


def _header_write(state: str, value: Any) -> tuple[str, str]:
    text = to_text(value)
    if "\n" in text or "\r" in text or "\0" in text:
        raise ValueError("a header value cannot hold a line break or a NUL; remove it, or use trim")
    return text, state


ESCAPERS: dict[Escape, Escaper] = {
    "none": Escaper(lambda state, value: (to_text(value), state)),
    "json": Escaper(_json_write, _json_advance),
    "url": Escaper(_url_write, _url_advance),
    "form": Escaper(lambda state, value: (in_pieces(quote_plus, to_text(value)), state)),
    "header": Escaper(_header_write),
}
