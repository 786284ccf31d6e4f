"""Lengths of time, written as in Go (`1m30s`, `250ms`) or as seconds."""

import re

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_PART = re.compile(rf"({_NUMBER}) ?({'|'.join(_UNITS)}) ?")
_MAX_SECONDS = 100 * 365 * 86400


class Duration(float):
    """A number of seconds. A struct field of this type accepts a number or text such as "1m30s"."""


def parse_duration(value: object) -> Duration:
    seconds = -1.0
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif isinstance(value, str):
        text = value.strip()
        if re.fullmatch(_NUMBER, text):
            seconds = float(text)
        elif text and not _PART.sub("", text):
            seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    if not 0 <= seconds <= _MAX_SECONDS:
        raise ValueError(f'{value!r:.60} is not a duration; write one like "250ms", "30s" or "1m30s"')
    return Duration(seconds)
