"""An edge's condition: an expression, a bare label or a template, over its source's result.

    either     := both ("||" both)*
    both       := comparison ("&&" comparison)*
    comparison := operand (("===" | "!==" | "==" | "!=" | "<" | "<=" | ">" | ">=") operand)?
    operand    := "!" operand | "(" either ")" | literal | path | path ".includes(" either ")"

A missing field is null. Values of unlike types are unequal, and neither is the greater.
"""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from lcdata.catalog import checked_template
from lcdata.config.documents import Place
from lcdata.engine import holds, label_of
from lcdata.templates import truthy

Result = dict[str, Any]
_Getter = Callable[[Result], Any]

LONGEST = 1000
_DEEPEST = 32
_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|-?\d*\.?\d+|\w+(?:\.\w+)*|[=!]==?|[<>]=?|&&|\|\||\S"""
)
_LABEL = re.compile(r"\w[\w /-]*")
_WORDS = {"true": True, "false": False, "null": None, "undefined": None}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EQUALS = {"===": True, "==": True, "!==": False, "!=": False}


class Condition(NamedTuple):
    written: str = ""
    holds: Callable[[Result], bool] = lambda result: True
    labels: tuple[str, ...] = ()  # the intents that it names
    fields: tuple[str, ...] = ()  # the fields of the result that it reads


def compile_condition(written: str, place: Place) -> Condition:
    text = written.strip()
    if not text:
        return Condition()
    if "{{" in text:
        template = checked_template(text, place)
        fields = tuple(read[0] for read in template.references if read)
        return Condition(text, lambda result: holds(template.value({"result": result} | result)), (), fields)
    if _LABEL.fullmatch(text) and text not in _WORDS:
        return Condition(text, lambda result: _is_labelled(result, text), (text,))
    try:
        if len(text) > LONGEST:
            raise ValueError(f"it is longer than {LONGEST} characters")
        parser = _Parser(text)
        get = parser.either()
        parser.expect("")
    except ValueError as error:
        place.error(
            f"is no valid condition: {error}. One looks like: intent === 'search' && confidence > 0.7"
        )
        return Condition(text)
    return Condition(text, lambda result: truthy(get(result)), tuple(parser.labels), tuple(parser.fields))


def dig(value: Any, path: str) -> Any:
    for name in path.split("."):
        if isinstance(value, dict):
            value = value.get(name)
        elif isinstance(value, list | str) and name == "length":
            value = len(value)
        elif isinstance(value, list) and name.isdecimal() and len(name) < 10 and int(name) < len(value):
            value = value[int(name)]
        else:
            return None
    return value


def _is_labelled(result: Result, label: str) -> bool:
    if isinstance(flag := result.get(label), bool):
        return flag
    said = (label_of(result), label_of(result.get("response")))
    return label.casefold() in (text.casefold().rstrip(".") for text in said)


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def _compare(sign: str, left: Any, right: Any) -> bool:
    alike = _kind(left) is _kind(right)
    if sign in _EQUALS:
        return (alike and left == right) == _EQUALS[sign]
    return alike and _kind(left) in (float, str) and bool(_ORDERS[sign](left, right))


def _includes(whole: Any, part: Any) -> bool:
    return (isinstance(whole, list) or (isinstance(whole, str) and isinstance(part, str))) and part in whole


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens, self._at, self._depth = [*_TOKEN.findall(text), ""], 0, 0
        self.labels: list[str] = []
        self.fields: list[str] = []

    def either(self) -> _Getter:
        return self._joined("||", any, lambda: self._joined("&&", all, self._comparison))

    def expect(self, token: str) -> None:
        if not self._take(token):
            found = self._tokens[self._at]
            hint = {"=": '; compare with "==="', "and": '; write "&&"', "or": '; write "||"'}.get(found, "")
            raise ValueError(f'unexpected "{found}"{hint}' if found else f'"{token}" is missing')

    def _take(self, token: str) -> bool:
        found: bool = self._tokens[self._at] == token
        self._at += found
        return found

    def _joined(self, sign: str, join: Callable[[Any], bool], part: Callable[[], _Getter]) -> _Getter:
        parts = [part()]
        while self._take(sign):
            parts.append(part())
        return parts[0] if len(parts) == 1 else lambda result: join(truthy(get(result)) for get in parts)

    def _comparison(self) -> _Getter:
        start, left = self._at, self._operand()
        sign = self._tokens[self._at]
        if sign not in _ORDERS and sign not in _EQUALS:
            return left
        self._at += 1
        right = self._operand()
        sides = self._tokens[start : self._at : 2]
        if self._at - start == 3 and _EQUALS.get(sign) and {"intent", "result.intent"} & set(sides):
            self.labels += [_unquoted(side) for side in sides if side[0] in "'\""]
        return lambda result: _compare(sign, left(result), right(result))

    def _operand(self) -> _Getter:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        token = self._tokens[self._at]
        self._at += 1
        get = self._from(token)
        self._depth -= 1
        return get

    def _from(self, token: str) -> _Getter:
        if token == "!":
            inner = self._operand()
            return lambda result: not truthy(inner(result))
        if token == "(":
            inner = self.either()
            self.expect(")")
            return inner
        if len(token) > 1 and token[0] in "'\"":
            return lambda _: _unquoted(token)
        if re.fullmatch(r"-?\d*\.?\d+", token) or token in _WORDS:
            return lambda _: _WORDS[token] if token in _WORDS else float(token)
        if not re.match(r"\w", token):
            quote = "; use straight quotes, in pairs" * (token in "'\"‘’“”")
            raise ValueError(f'unexpected "{token}"{quote}' if token else "it ends too early")
        path = token.removeprefix("result.")
        self.fields.append(path.partition(".")[0])
        if path.endswith(".includes") and self._take("("):
            part = self._from("(")
            return lambda result: _includes(dig(result, path.removesuffix(".includes")), part(result))
        return lambda result: dig(result, path)


def _unquoted(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1])
