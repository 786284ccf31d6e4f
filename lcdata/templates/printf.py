"""Go's printf, for JSON values. A verb that does not fit its value is an error, not `%!d(...)`."""

import re
from typing import Any

from lcdata.templates.budget import Budget
from lcdata.templates.printing import describe, in_pieces, to_json

_VERB = re.compile(r"%([-+# 0]*+)([0-9]{0,9})(?:\.([0-9]{0,9}))?(.?)", re.DOTALL)


def printf(budget: Budget, template: Any, *values: Any) -> str:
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
        text = _format(budget, verb, flags, precision, remaining.pop())
        budget.spend(0, len(text))
        if "-" in flags:
            return text.ljust(width)
        return text.zfill(width) if "0" in flags else text.rjust(width)

    text = _VERB.sub(fill, budget.read(template))
    if remaining:
        raise ValueError("the format has fewer verbs than values; add a %v for each")
    return text


def _format(budget: Budget, verb: str, flags: str, precision: int | None, value: Any) -> str:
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
