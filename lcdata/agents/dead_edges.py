"""Warnings about edges that can never be followed."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from lcdata.agents.conditions import compile_condition
from lcdata.agents.formats import DELEGATES, DEPENDS, FALLBACK, VALIDATES
from lcdata.agents.graph import AgentGraph, Edge
from lcdata.agents.members import Member
from lcdata.errors import did_you_mean
from lcdata.templates import opens_json

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_NUMBER = r"-?\d*\.?\d+"
_EQUALITY = rf"[=!]==? *(?:(?P<text>{_QUOTED})|true|false)"
_TERM = re.compile(rf"(?P<field>\w+) *(?:{_EQUALITY}|(?:[=!]==?|[<>]=?) *(?P<number>{_NUMBER}))")
_INTENT_TEST = re.compile(rf"intent *===? *(?:{_QUOTED})")


def warn_of_dead_edges(graph: AgentGraph) -> None:
    for edge in graph.edges:
        if edge.type == DEPENDS or not edge.condition.written:
            continue
        member = graph.members[edge.target if edge.type == VALIDATES else edge.source]
        reason = _unknown_label(edge, member) or _unknown_field(edge, member) or _contradiction(edge, member)
        if reason:
            (edge.place / "condition").warn(f"can never hold, because {reason}")
    for member in graph.members.values():
        if member.kind == "router":
            _check_repeated_labels(graph.edges_from(member.id, DELEGATES))


def _is_bare_label(edge: Edge) -> bool:
    return edge.condition.labels == (edge.condition.written,)


def _unknown_label(edge: Edge, member: Member) -> str:
    if not _is_bare_label(edge):
        return ""
    label = edge.condition.written
    if edge.type == FALLBACK:
        return f"a failure has no label; write a comparison, such as code === '{label:.60}'"
    if member.kind == "validator" and member.model and label != "valid":
        return "a validator gives no label; write valid for an accepted answer, or !valid for a rejected one"
    chooses_freely = member.node or member.keys.config.template
    known = {known.casefold() for known in member.labels}
    if member.kind == "router" and not chooses_freely and label.casefold() not in known:
        return f'"{member.id}" has no route "{label:.60}"{did_you_mean(label, member.labels)}'
    return ""


def _unknown_field(edge: Edge, member: Member) -> str:
    """Check the fields of a transformer. The graph itself refuses an unknown field of a model."""
    config = member.keys.config
    if (
        member.kind != "transformer"
        or member.node
        or edge.type == FALLBACK
        or opens_json(config.template or "")
    ):
        return ""
    known = {"response", "result", *(config.field_mapping or ())}
    unknown = [name for name in edge.condition.fields if name not in known]
    # A missing field is null, so only a condition that needs a value is impossible.
    needed = [term["field"] for term in _terms(edge) if "!" not in term[0]]
    name = next((name for name in unknown if name in needed), "")
    return name and f'the result never has "{name}"{did_you_mean(name, known)}'


def _terms(edge: Edge) -> list[re.Match[str]]:
    """Return the condition's comparisons of a field with a constant, if all of them must hold."""
    written = edge.condition.written
    if _is_bare_label(edge) or "||" in written or "(" in written or "{{" in written:
        return []
    terms = (_TERM.fullmatch(part.strip()) for part in written.split("&&"))
    return [term for term in terms if term and term["field"] in edge.condition.fields]


def _contradiction(edge: Edge, member: Member) -> str:
    terms = _terms(edge)
    for field in dict.fromkeys(term["field"] for term in terms):
        own = [term for term in terms if term["field"] == field]
        holds = compile_condition(" && ".join(term[0] for term in own), edge.place).holds
        values = [value for value in _candidates(own) if holds({field: value})]
        if not values:
            return f'no value of "{field}" fits all of it; to accept either of two values, join them with ||'
        if member.model is None or edge.type == FALLBACK:
            continue
        if (member.kind, field) == ("validator", "valid") and not any(type(v) is bool for v in values):
            return '"valid" is true or false, with no quotes'
        if (member.kind, field) == ("router", "confidence") and not any(map(_is_confidence, values)):
            return '"confidence" is a number from 0 to 1'
    return ""


def _is_confidence(value: Any) -> bool:
    return value is None or (type(value) is float and -1 <= value <= 1)  # a similarity may be negative


def _candidates(terms: list[re.Match[str]]) -> Iterator[Any]:
    """Yield a value from each range that the terms can tell apart."""
    yield from (None, True, False)
    yield from (re.sub(r"\\(.)", r"\1", term["text"][1:-1]) for term in terms if term["text"])
    numbers = sorted({0.0, 1.0, *(float(term["number"]) for term in terms if term["number"])})
    yield from (numbers[0] - 1, *numbers, numbers[-1] + 1)
    yield from ((low + high) / 2 for low, high in pairwise(numbers))


def _check_repeated_labels(routes: list[Edge]) -> None:
    targets: dict[str, str] = {}
    for edge in routes:
        if not (_is_bare_label(edge) or _INTENT_TEST.fullmatch(edge.condition.written)):
            continue
        for label in edge.condition.labels:
            if (first := targets.setdefault(label, edge.target)) != edge.target:
                edge.place.warn(
                    f'is never followed, because the route to "{first}" also has the label "{label:.60}"; '
                    "give each route a label of its own"
                )
