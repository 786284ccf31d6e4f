"""The forms that values take between JSON and a database."""

import base64
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

_WHOLE_HOURS = re.compile(r"(:[\d.]+[+-]\d\d)$")


def plain(value: Any) -> Any:
    """A driver's value as a JSON value. Drivers leave decimals and times as the database's own text."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value


def iso_time(text: str) -> str:
    """Works on the text, because `datetime` cannot hold -infinity, 24:00, year 0 or year 10000."""
    return _WHOLE_HOURS.sub(r"\1:00", text.replace(" ", "T", 1))


def parsed(text: str | bytes) -> Any:
    """A JSON column's value; or its text, if that holds what cannot be sent on, such as 1e999."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return text if isinstance(text, str) else text.decode()


def json_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def by_name(values: Sequence[Any]) -> dict[str, Any]:
    """For the drivers that bind by name, and have no lists or objects."""
    return {f"p{n}": json_text(v) if isinstance(v, list | dict) else v for n, v in enumerate(values, 1)}


def distinct(columns: Iterable[str]) -> list[str]:
    """A join's second `id` becomes `id_2`, so that no value is lost."""
    names: dict[str, None] = {}
    for column in columns:
        name, number = column, 1
        while name in names:
            number += 1
            name = f"{column}_{number}"
        names[name] = None
    return list(names)
