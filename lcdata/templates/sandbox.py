"""A Jinja2 environment that charges every operation to the render's budget.

Jinja's own sandbox guards attributes, but neither time nor memory. Here an operation is charged the full size
of its input and output, and one that can multiply its input is first checked against the budget. Outside a
render there is no budget and every operation fails, so none can run as a folded constant.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, MappingView, Sized
from contextvars import ContextVar
from functools import wraps
from string import Formatter
from typing import Any

from jinja2 import ChainableUndefined, Undefined
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from lcdata._core.offload import ITEM_COST, charge
from lcdata.config.documents import decode_json
from lcdata.templates.budget import CHARACTERS_PER_STEP, MAX_BITS, TOO_LARGE, Budget, check_number
from lcdata.templates.printing import JsonText, to_json

BUDGET: ContextVar[Budget] = ContextVar("budget")

_METHODS = {
    dict: re.compile("get|items|keys|values"),
    list: re.compile("count|index"),
    str: re.compile(
        "capitalize|center|count|(ends|starts)with|find|format|is[a-z]+|join|[lr]just|lower|remove(pre|suf)fix"
        "|replace|r?split|splitlines|[lr]?strip|title|upper|zfill"
    ),
}
# These take the same time whatever the size of their input.
_CONSTANT_TIME = re.compile(
    "count|d|default|first|last|length|(un)?defined|none|string|mapping|sequence|iterable|number"
)
# These pass over a string at C speed. Any other is taken to cost a step for each character.
_FAST = re.compile(
    "capitalize|count|(ends|starts)with|find|format|in|eq|ne|lower|upper|replace|[lr]?strip|trim|tojson|truncate"
    "|e|escape|safe|string|indent|r?split|splitlines|[-+*/%]+"
)


def charge_size(value: Any) -> int:
    """Charge for traversing `value`, counting a shared part each time, and return its rough size."""
    budget, size, stack = BUDGET.get(), 0, [value]
    while stack:
        item = stack.pop()
        if len(stack) % 1024 == 1023:  # a long list is charged at once, but must stay cancellable
            charge(1024 * ITEM_COST)
        if isinstance(item, str):
            size += len(item)
        elif isinstance(item, int | float):
            size += 1 + int(abs(check_number(item))).bit_length() // 3
        elif isinstance(item, Namespace):
            stack.append(object.__getattribute__(item, "_Namespace__attrs"))
            budget.spend(1)
        elif isinstance(item, list | tuple | range | Mapping | MappingView):
            budget.spend(2 * len(item))
            stack.extend(item.items() if isinstance(item, Mapping) else item)  # type: ignore[arg-type]
            size += 2 * len(item)
    budget.spend(size // CHARACTERS_PER_STEP)
    charge(size)
    return size


def _pad_growth(value: Any, width: int = 80, *fill: Any) -> int:
    return width


def _replace_growth(s: Any, old: Any, new: Any, count: Any = None) -> int:
    return str(s).count(str(old)) * len(str(new))


def _join_growth(value: Any, d: Any = "", attribute: Any = None) -> int:
    return len(value) * len(str(d))


def _indent_growth(s: Any, width: Any = 4, *rest: Any, **options: Any) -> int:
    BUDGET.get().spend(lines := _count_parts(s, None))
    return lines * (len(width) if isinstance(width, str) else int(width))


def _wrap_growth(
    s: str, width: int = 79, break_long_words: Any = True, wrapstring: Any = "\n", **_: Any
) -> int:
    # Breaking a long word copies the rest of it for every line.
    longest = max(map(len, re.findall(r"\S+|\s+", s)), default=0)
    return len(s) * len(wrapstring or "") + longest**2 // max(width, 1)


def _percent_growth(template: Any, /, *values: Any, **named: Any) -> int:
    template = str(template)
    BUDGET.get().spend(template.count("%"))
    # A key with a parenthesis in it would hide the width that follows.
    specs = re.findall(r"%(?:%|(?:\([^()]*+\))?([-+# *.0-9(]*+))", template)
    return _fields_growth(specs, [values, named])


def _format_growth(template: str, /, *values: Any, **named: Any) -> int:
    BUDGET.get().spend(8 * template.count("{"))
    return _fields_growth([spec or "" for _, _, spec, _ in Formatter().parse(template)], [values, named])


def _fields_growth(specs: list[str], values: Any) -> int:
    widths = " ".join(specs)
    if re.search(r"[({]|\*(?![<>^=])", widths):
        raise ValueError("a width in a format cannot come from a value; write it as a number")
    return len(specs) * charge_size(values) + sum(map(int, re.findall(r"\d+", widths)))


def _count_parts(s: Any, sep: Any = None, maxsplit: Any = -1) -> int:
    return 1 + sum(map(str(s).count, [sep] if sep else "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"))


def _split_growth(s: str, sep: Any = None, maxsplit: Any = -1) -> int:
    return 64 * (_count_parts(s, sep) if isinstance(sep, str) else len(s) // 2)


def _strip_growth(value: Any, chars: Any = None) -> int:
    return len(str(value)) * len(chars or "") // CHARACTERS_PER_STEP


def _repeat_growth(a: Any, b: Any) -> int:
    items, count = (a, b) if isinstance(a, Sized) else (b, a)
    if not isinstance(items, Sized) or not isinstance(count, int):
        return 0
    return len(items) * count * (1 if isinstance(items, str) else 64)


def _check_power(a: Any, b: Any) -> int:
    if isinstance(a, int) and isinstance(b, int) and (abs(a).bit_length() - 1) * b > MAX_BITS:
        raise ValueError(TOO_LARGE)
    return 0


def _sum_growth(iterable: Any, attribute: Any = None, start: Any = 0) -> int:
    return len(iterable) * (charge_size(iterable) + charge_size(start)) if isinstance(start, Sized) else 0


# An upper bound, in characters, on what an operation adds to its input. A list item counts as 64.
_GROWTH: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), _pad_growth),
    **dict.fromkeys(("trim", "strip", "lstrip", "rstrip"), _strip_growth),
    **dict.fromkeys(("split", "rsplit"), _split_growth),
    "splitlines": lambda s, keepends=False: 64 * _count_parts(s),
    "replace": _replace_growth,
    "join": _join_growth,
    "indent": _indent_growth,
    "wordwrap": _wrap_growth,
    "format": _percent_growth,
    "str.format": _format_growth,
    "sum": _sum_growth,
    "batch": lambda value, linecount, fill_with=None: 64 * linecount,
    "slice": lambda value, slices, fill_with=None: 256 * slices,
    "round": lambda value, precision=0, method=None: _check_power(10, abs(precision)),
    "*": _repeat_growth,
    "**": _check_power,
    "%": _percent_growth,
}


def _metered(name: str, run: Callable[[], Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    budget = BUDGET.get()
    budget.spend(12)
    charge_size([*arguments, *options.values()])
    if arguments and isinstance(arguments[0], str) and not _FAST.fullmatch(name):
        budget.spend(len(arguments[0]))
    if name in _GROWTH:
        budget.spend(0, max(_GROWTH[name](*arguments, **options), 0))
    result = run()
    if isinstance(result, Iterator):
        result = list(result)
    elif isinstance(result, complex):
        raise ValueError("the result is not a real number; check the sign")
    elif isinstance(result, str) and type(result) is not JsonText:
        result = str.__str__(result)  # Markup has rules of its own for escaping
    budget.spend(0, charge_size(result))
    return result


def _with_metering(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skip = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def metered(*arguments: Any, **options: Any) -> Any:
        return _metered(name, lambda: function(*arguments, **options), arguments[skip:], options)

    return metered


def undefined_to_null(value: Any) -> Any:
    """Return the value with undefined parts replaced by None, and other sequences by lists."""
    charge(ITEM_COST)
    if isinstance(value, Mapping):
        return {key: undefined_to_null(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | MappingView):
        return [undefined_to_null(item) for item in value]  # type: ignore[union-attr]
    return None if isinstance(value, Undefined) else value


def _to_json(value: Any, indent: int | None = None) -> JsonText:
    text = to_json(undefined_to_null(value))
    if indent:
        budget, chunks = BUDGET.get(), []
        budget.require_room(indent)
        for chunk in json.JSONEncoder(indent=indent, ensure_ascii=False).iterencode(decode_json(text)):
            budget.spend(2, len(chunk))
            chunks.append(chunk)
        text = "".join(chunks)
    return JsonText(text)


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    absent = value is None or isinstance(value, Undefined)
    return default_value if absent or (boolean and not value) else value


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "/", "//", "%", "**"})

    def __init__(self, finalize: Callable[[Any], str]) -> None:
        super().__init__(
            undefined=ChainableUndefined,
            finalize=finalize,
            keep_trailing_newline=True,
            optimized=False,
            extensions=["jinja2.ext.loopcontrols"],
        )
        # The cost of these cannot be predicted from the size of their input.
        del self.globals["lipsum"], self.filters["urlize"], self.filters["pprint"], self.filters["striptags"]
        self.filters.update(tojson=_to_json, default=_default, d=_default, attr=self.getattr)
        tables: tuple[dict[str, Any], ...] = (self.filters, self.tests)
        for table in tables:
            for name, function in table.items():
                if not _CONSTANT_TIME.fullmatch(name) or (name == "string" and table is self.filters):
                    table[name] = _with_metering(name, function)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up a key before a method, so that `order.items` is the data."""
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        for kind, methods in _METHODS.items():
            if isinstance(obj, kind) and methods.fullmatch(attribute):
                return super().getattr(obj, attribute)
        # Loops, namespaces, cyclers and groups are Jinja's own objects.
        if type(obj).__module__.startswith("jinja2.") and not attribute.startswith("_"):
            return super().getattr(obj, attribute)
        return self.undefined(obj=obj, name=attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Mapping | list | tuple | range | str) and isinstance(argument, str | int):
            try:
                return obj[argument]  # type: ignore[index]
            except (LookupError, TypeError):
                pass
        if isinstance(obj, tuple | Namespace) and isinstance(argument, str):
            return self.getattr(obj, argument)
        return self.undefined(name="item")

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and type(left) is type(right) is list:  # the usual way to collect in a loop
            BUDGET.get().spend(12 + (len(left) + len(right)) // 8)
            return left + right
        return _metered(operator, lambda: self.binop_table[operator](left, right), (left, right), {})

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        def run() -> Any:
            return super(Sandbox, self).call(context, function, *arguments, **options)

        if isinstance(function, Macro | LoopContext):  # their bodies are metered separately
            BUDGET.get().spend(12 + len(arguments) + len(options))
            return run()
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        name, owner = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        named = {key: value for key, value in options.items() if key not in ("_loop_vars", "_block_vars")}
        if isinstance(owner, str) and name == "format":
            name = "str.format"
        if isinstance(owner, str) and name == "join":
            return _metered(name, run, (*arguments, owner), named)
        inputs = (owner, *arguments) if isinstance(owner, str | list | tuple) else arguments
        return _metered(name, run, inputs, named)
