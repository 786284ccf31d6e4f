"""The functions of Go templates. Each takes the render's budget first, and charges its work to it."""

import inspect
import operator
import re
import time
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import quote_plus

import msgspec

from lcdata._core.offload import PIECE
from lcdata.config.documents import decode_json
from lcdata.templates.budget import CHARACTERS_PER_STEP, Budget, check_number
from lcdata.templates.globals import NOW, read_secret
from lcdata.templates.printing import JsonText, describe, in_pieces, split_in_pieces, to_json, to_text

Function = Callable[..., Any]

_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,1300}+(\.[0-9]*+)?|(\.[0-9]++))([eE][-+]?[0-9]{1,3})?")
_VERB = re.compile(r"%([-+# 0]*+)([0-9]{0,9})(?:\.([0-9]{0,9}))?(.?)", re.DOTALL)
_HTML = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&#34;", "'": "&#39;", "\0": "\ufffd"}
_JS = {"\\": "\\\\", "'": "\\'", '"': '\\"'} | {
    chr(code): f"\\u{code:04X}" for code in (*range(32), *b"<>&=", 0x2028, 0x2029)
}


def _number(budget: Budget, value: Any) -> Any:
    if type(value) in (int, float):
        return check_number(value)
    if isinstance(value, str) and (match := _NUMBER.fullmatch(budget.read(value).strip())):
        return check_number(float(match[0]) if match.lastindex else int(match[0]))
    if value is None:
        raise ValueError("null is not a number; give it a fallback, as in default .x 0")
    found = "this string" if isinstance(value, str) else describe(value)
    raise ValueError(f"{found} is not a number; pass a number, or text such as 3 or 0.5")


def _to_float(budget: Budget, value: Any) -> float:
    return float(value if type(value) is bool else _number(budget, value))


def _to_int(budget: Budget, value: Any) -> int:
    number = value if type(value) is bool else _number(budget, value)
    # Text does not go through a float, which would round a long id.
    return int(Decimal(value.strip()) if isinstance(value, str) else number)


def _arithmetic(combine: Function) -> Function:
    def calculate(budget: Budget, first: Any, second: Any, *more: Any) -> Any:
        result = _number(budget, first)
        for value in (second, *more):
            result = check_number(combine(result, _number(budget, value)))
        return result

    return calculate


def _divide(a: Any, b: Any) -> Any:
    if not b:
        raise ValueError("division by zero; test the divisor with if")
    return a // b if type(a) is type(b) is int and a % b == 0 else a / b


def _check_comparable(budget: Budget, a: Any, b: Any) -> None:
    if isinstance(a, str) and isinstance(b, str):
        budget.spend(min(len(a), len(b)) // CHARACTERS_PER_STEP)
    elif type(a) not in (int, float) or type(b) not in (int, float):
        raise ValueError(
            f"cannot compare {describe(a)} with {describe(b)}; convert with toFloat, toJSON or default"
        )


def _eq(budget: Budget, value: Any, other: Any, *more: Any) -> bool:
    for candidate in (other, *more):
        if not (value is None or candidate is None or type(value) is type(candidate) is bool):
            _check_comparable(budget, value, candidate)
        if value == candidate:
            return True
    return False


def _ordering(compare: Function) -> Function:
    def ordered(budget: Budget, a: Any, b: Any) -> Any:
        _check_comparable(budget, a, b)
        return compare(a, b)

    return ordered


def _len(budget: Budget, value: Any) -> int:
    if value is not None and not isinstance(value, str | list | Mapping):
        raise ValueError(f"{describe(value)} has no length; pass a string, list or object")
    return len(value or ())


def _position(key: Any, end: int) -> int:
    if type(key) not in (int, float) or key != int(key):
        raise ValueError(f"a position must be a whole number, and this is {describe(key)}; use toInt")
    if not 0 <= key < end:
        raise ValueError(f"position {to_text(key)} is out of range; check it against len first")
    return int(key)


def _index(budget: Budget, value: Any, *keys: Any) -> Any:
    if isinstance(value, str) and len(keys) == 1 and isinstance(keys[0], Mapping):
        value, keys = keys[0], (value,)  # as in `.text | fromJSON | index "name"`
    for key in keys:
        if isinstance(value, list | str):
            value = value[_position(key, len(value))]
        elif isinstance(value, Mapping):
            value = value.get(budget.read(key))
        elif value is not None:
            raise ValueError(f"{describe(value)} has no items; pass a list or an object")
    return value


def _slice(budget: Budget, value: Any, start: Any = 0, stop: Any = None) -> Any:
    if value is None:
        return None
    if not isinstance(value, str | list):
        raise ValueError(f"{describe(value)} cannot be sliced; pass a string or a list")
    stop = len(value) if stop is None else _position(stop, len(value) + 1)
    start = _position(start, stop + 1)
    if isinstance(value, list):
        budget.spend((stop - start) // 8)
    return value[start:stop]


def _concatenate(budget: Budget, separator: str, texts: list[str]) -> str:
    budget.require_room(sum(map(len, texts)) + len(separator) * len(texts))
    return separator.join(texts)


def _print(budget: Budget, *values: Any) -> str:
    texts = []
    for position, value in enumerate(values):
        if position and not isinstance(value, str) and not isinstance(values[position - 1], str):
            texts.append(" ")
        texts.append(budget.read(value))
    return _concatenate(budget, "", texts)


def _printf(budget: Budget, template: Any, *values: Any) -> str:
    """Go's printf, for JSON values. A verb that does not fit its value is an error, not `%!d(...)`."""
    remaining = list(reversed(values))

    def fill(match: re.Match[str]) -> str:
        flags, digits, decimals, verb = match.groups()
        budget.spend(4)
        if verb == "%":
            return verb
        if not remaining:
            raise ValueError("the format has more verbs than values; write a percent sign as %%")
        width, precision = int(digits or 0), None if decimals is None else int(decimals or 0)
        budget.spend(0, width + (precision or 0))
        text = _format_verb(budget, verb, flags, precision, remaining.pop())
        budget.spend(0, len(text))
        if "-" in flags:
            return text.ljust(width)
        return text.zfill(width) if "0" in flags else text.rjust(width)

    text = _VERB.sub(fill, budget.read(template))
    if remaining:
        raise ValueError("the format has fewer verbs than values; add a %v for each")
    return text


def _format_verb(budget: Budget, verb: str, flags: str, precision: int | None, value: Any) -> str:
    sign = "+" if "+" in flags else " " if " " in flags else ""
    if verb in ("s", "v", "q") or (verb == "t" and type(value) is bool):
        if verb == "v" and type(value) is float and precision is not None:
            return format(value, f"{sign}.{precision}g")
        text = budget.read(value)[:precision]
        return to_json(text) if verb == "q" else text
    if verb in ("x", "X") and isinstance(value, str):
        text = in_pieces(lambda piece: piece.encode().hex(), budget.read(value))
        return text.upper() if verb == "X" else text
    if type(value) in (int, float):
        if verb in ("g", "G") and precision is None:
            return (sign if value >= 0 else "") + to_json(value)
        if verb in ("e", "E", "f", "F", "g", "G"):
            return format(value, f"{sign}.{6 if precision is None else precision}{verb}")
        if verb == "c" and value == int(value):
            return chr(int(value)).encode().decode()  # the round trip refuses a surrogate
        if verb in ("d", "b", "o", "x", "X") and value == int(value):
            prefix = {"d": "", "o": "0"}.get(verb, "0" + verb) if "#" in flags else ""
            return ("-" if value < 0 else sign) + prefix + format(abs(int(value)), verb).zfill(precision or 0)
    raise ValueError(f"%{verb} cannot print {describe(value)}; use %v, or convert it with toInt or toFloat")


def _join(budget: Budget, items: Any, separator: Any) -> str:
    if isinstance(items, str) and not isinstance(separator, str):
        items, separator = separator, items
    if items is not None and not isinstance(items, list):
        raise ValueError(f'{describe(items)} cannot be joined; pass a list, as in join .list ", "')
    return _concatenate(budget, budget.read(separator), [budget.read(item) for item in items or ()])


def _split(budget: Budget, value: Any, separator: Any) -> list[str]:
    text, separator = budget.read(value), budget.read(separator)
    budget.spend(text.count(separator), len(text))
    if not text or not separator:
        return [char for start in range(0, len(text), PIECE) for char in text[start : start + PIECE]]
    return [part for parts in split_in_pieces(text, separator) for part in parts]


def _replace(budget: Budget, value: Any, old: Any, new: Any) -> str:
    text, target, replacement = budget.read(value), budget.read(old), budget.read(new)
    budget.require_room(len(text) + text.count(target) * (len(replacement) - len(target)))
    if not target:
        return in_pieces(lambda piece: piece.replace("", replacement, len(piece)), text) + replacement
    return replacement.join([replacement.join(parts) for parts in split_in_pieces(text, target)])


def _contains(budget: Budget, whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        budget.spend((1 + len(whole) // 4) * (1 + len(budget.read(part)) // CHARACTERS_PER_STEP))
        return part in whole
    return budget.read(part) in (whole if isinstance(whole, Mapping) else budget.read(whole))


def _escaper(table: dict[str, str]) -> Function:
    def escape(budget: Budget, *values: Any) -> str:
        text = _print(budget, *values)
        for old, new in table.items():
            if old in text:
                text = _replace(budget, text, old, new)
        return text

    return escape


def _urlquery(budget: Budget, *values: Any) -> str:
    text = _print(budget, *values)
    budget.spend(len(text) // 8)
    return in_pieces(quote_plus, text)


def _from_json(budget: Budget, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = budget.read(value)
    budget.spend(sum(map(text.count, ",[{")), len(text))
    try:
        return decode_json(text)
    except msgspec.DecodeError as error:
        raise ValueError(f"the text is not usable JSON: {error}") from None


def _lower(text: str) -> str:
    # Only a capital sigma depends on its neighbours.
    return text.lower() if "Σ" in text else in_pieces(str.lower, text)


def _default(budget: Budget, value: Any, fallback: Any) -> Any:
    # Zero and false are real values, so they are kept.
    return value if value or isinstance(value, int | float) else fallback


def _clock(layout: str) -> Function:
    return lambda budget: time.strftime(layout, time.gmtime(NOW.get()))


FUNCTIONS: dict[str, Function] = {
    "not": lambda budget, value: not value,
    "len": _len,
    "index": _index,
    "slice": _slice,
    "eq": _eq,
    "ne": lambda budget, a, b: not _eq(budget, a, b),
    "lt": _ordering(operator.lt),
    "le": _ordering(operator.le),
    "gt": _ordering(operator.gt),
    "ge": _ordering(operator.ge),
    "print": _print,
    "printf": _printf,
    "println": lambda budget, *values: _concatenate(budget, " ", list(map(budget.read, values))) + "\n",
    "html": _escaper(_HTML),
    "js": _escaper(_JS),
    "urlquery": _urlquery,
    "toJSON": lambda budget, value: JsonText(to_json(value)),
    "fromJSON": _from_json,
    "toFloat": _to_float,
    "toInt": _to_int,
    "default": _default,
    "join": _join,
    "now": _clock("%Y-%m-%dT%H:%M:%SZ"),
    "date": _clock("%Y-%m-%d"),
    "datetime": _clock("%Y-%m-%d %H:%M:%S"),
    "unix": lambda budget: int(time.time()),
    "add": _arithmetic(operator.add),
    "sub": _arithmetic(operator.sub),
    "mul": _arithmetic(operator.mul),
    "div": _arithmetic(_divide),
    "lower": lambda budget, value: _lower(budget.read(value)),
    "upper": lambda budget, value: in_pieces(str.upper, budget.read(value)),
    "trim": lambda budget, value: budget.read(value).strip(),
    "split": _split,
    "replace": _replace,
    "contains": _contains,
    "secret": lambda budget, name: read_secret(name),
}

# Go pipes a value in as the last argument. These take it as their first.
SUBJECT_FIRST = frozenset({"default", "join", "split", "replace", "contains"})
# These return text that exists already, so it is not charged again.
PASS_THROUGH = frozenset({"index", "default"})


def _arity(function: Function) -> tuple[int, int | None]:
    code = function.__code__
    named = code.co_argcount - 1
    return named - len(function.__defaults__ or ()), None if code.co_flags & inspect.CO_VARARGS else named


# `and` and `or` stop early, so the compiler builds them itself.
ARITY = {name: _arity(function) for name, function in FUNCTIONS.items()} | {"and": (1, None), "or": (1, None)}
