"""Converts values between JSON and the database drivers."""

import base64
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

_WHOLE_HOURS = re.compile(r"(:[\d.]+[+-]\d\d)$")


def to_json_value(value: Any) -> Any:
    """Convert a driver's value to JSON. Drivers leave decimals and times as the database's own text."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    return value


def iso_time(text: str) -> str:
    """Rewrite a time as ISO 8601, as text, since `datetime` lacks -infinity, 24:00 and years 0 and 10000."""
    return _WHOLE_HOURS.sub(r"\1:00", text.replace(" ", "T", 1))


def parse_json(text: str | bytes) -> Any:
    """Return a JSON column's value, or its text if it cannot be represented, such as 1e999."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return text if isinstance(text, str) else text.decode()


def json_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def by_name(values: Sequence[Any]) -> dict[str, Any]:
    """Return the values as `p1`, `p2` and so on, with lists and objects encoded as JSON."""
    return {f"p{n}": json_text(v) if isinstance(v, list | dict) else v for n, v in enumerate(values, 1)}


def unique_names(columns: Iterable[str]) -> list[str]:
    """Number repeated column names, so that a join's second `id` becomes `id_2` and no value is lost."""
    names: dict[str, None] = {}
    for column in columns:
        name, number = column, 1
        while name in names:
            number += 1
            name = f"{column}_{number}"
        names[name] = None
    return list(names)
