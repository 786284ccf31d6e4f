"""Compares what happened with what a case expects. Each function yields the differences, in words."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from lcdata.engine import Record
from lcdata.templates import to_text
from lcdata.testing.case_file import Expectation, ExpectedCall, Texts, listed

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class Observed(Struct, frozen=True, kw_only=True):
    """A part of a conversation, and how things stood after it."""

    messages: list[dict[str, Any]]
    state: dict[str, Any]
    node: str
    ended: str | None
    transfer: str | None

    def words_of(self, role: str) -> str:
        return " ".join(to_text(m["content"]) for m in self.messages if m["role"] == role and m["content"])


def unmet_by_run(expect: Expectation, record: Record, prefix: str, kind: str) -> Iterator[str]:
    """`kind` is the node's type. Unless that is a pipeline, `prefix` begins the paths of its own steps."""
    status = expect.status or ("failed" if expect.error else "completed")
    if record.status != status:
        yield f"the run {record.status}" + (f": {record.error}" if record.error else ", and was to fail")
        return
    if _fold(expect.error) not in _fold(record.error or ""):
        yield f"the error lacks {excerpt(expect.error)}: {record.error}"
    yield from differences("output", expect.output, record.output or {})
    for name, text in expect.contains.items():
        if _fold(text) not in _fold(to_text(found := (record.output or {}).get(name))):
            yield f"output.{name} lacks {excerpt(text)}: it is {excerpt(found)}"
    if expect.route is not None:
        route = _route(record, prefix, kind)
        normalize = list if kind == "agent" else sorted  # steps that run side by side start in any order
        if normalize(expect.route) != normalize(route):
            yield f"the route is {excerpt(route)}, and not {excerpt(expect.route)}"


def unmet_by_conversation(expect: Expectation, observed: Observed) -> Iterator[str]:
    said = observed.words_of("assistant")
    yield from _lacking("the agent said", said, expect.said)
    yield from _lacking("the agent heard", observed.words_of("user"), expect.heard)
    for text in listed(expect.not_said):
        if _holds(said, text):
            yield f"the agent was not to say {excerpt(text)}, and said {excerpt(said)}"
    if expect.tools is not None:
        calls = [call for message in observed.messages for call in message.get("tool_calls") or ()]
        yield from _unmet_calls(expect.tools, calls)
    for name in sorted((expect.state or {}).keys() - observed.state.keys()):
        yield f"the state has no field {excerpt(name)}: it is {excerpt(observed.state)}"
    declared = {name: value for name, value in (expect.state or {}).items() if name in observed.state}
    yield from differences("state", declared, observed.state)
    if expect.node not in (None, observed.node):
        yield f"the node that answers is {excerpt(observed.node)}, and not {excerpt(expect.node)}"
    if expect.transfer not in (None, observed.transfer):
        actual = f"transferred to {excerpt(observed.transfer)}" if observed.transfer else "not transferred"
        yield f"the caller was {actual}, and was to go to {excerpt(expect.transfer)}"
    if expect.ended not in (None, observed.ended, observed.ended is not None):
        actual = f"ended with {excerpt(observed.ended)}" if observed.ended else "goes on"
        wanted = f"end with {excerpt(expect.ended)}" if isinstance(expect.ended, str) else "end"
        yield f"the conversation {actual}, and was to {wanted if expect.ended else 'go on'}"


def differences(path: str, wanted: Any, found: Any) -> Iterator[str]:
    """An object that is found may have more fields than the wanted one."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key, value in wanted.items():
            yield from differences(f"{path}.{key}", value, found.get(key))
    elif isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        for index, pair in enumerate(zip(wanted, found, strict=True)):
            yield from differences(f"{path}[{index}]", *pair)
    elif wanted != found or isinstance(wanted, bool) != isinstance(found, bool):
        yield f"{path} is {excerpt(found)}, and not {excerpt(wanted)}"


def excerpt(value: Any) -> str:
    return f"{msgspec.json.encode(value).decode():.300}"


def _route(record: Record, prefix: str, kind: str) -> list[str]:
    """Return an agent's members in the order they ran, or else the nodes that its own steps called."""
    if kind == "agent" and record.output:
        return list(record.output["route"])
    calls = [step for step in record.steps if step.node and step.path.startswith(prefix)]
    paths = tuple(f"{step.path}/" for step in calls)
    direct = [step for step in calls if not step.path.startswith(paths)]
    return [step.id if prefix and kind != "pipeline" else step.node or "" for step in direct]


def _fold(text: str) -> str:
    """Models and editors differ in how they write quotes and accents."""
    return unicodedata.normalize("NFC", text.casefold()).translate(_STRAIGHT_QUOTES)


def _holds(text: str, part: str) -> bool:
    return " ".join(_fold(part).split()) in " ".join(_fold(text).split())


def _lacking(subject: str, text: str, parts: Texts | None) -> Iterator[str]:
    for part in listed(parts):
        if not _holds(text, part):
            yield f"{subject} {excerpt(text) if text else 'nothing'}, which lacks {excerpt(part)}"


def _unmet_calls(expected: list[ExpectedCall], calls: list[dict[str, Any]]) -> Iterator[str]:
    made = "".join(
        f"\n  {call['name']} {excerpt(call['arguments'])} {'failed with' if call.get('failed') else 'gave'} "
        f"{to_text(call.get('result')):.300}"
        for call in calls
    )
    if calls and not expected:
        yield f"no tool was to be called. The calls:{made}"
    for wanted in expected:
        if (count := sum(_matches(wanted, call) for call in calls)) != wanted.times:
            described = wanted.name + f" {excerpt(wanted.arguments)}" * bool(wanted.arguments)
            outcome = "fail" if wanted.failed else "succeed" if wanted.times else "be called"
            outcome += f" with a result that holds {excerpt(wanted.result)}" * bool(wanted.result)
            times = f"{wanted.times} time{'s' * (wanted.times != 1)}, not {count}"
            yield f"{described} was to {outcome} {times}. " + (f"The calls:{made}" if made else "No tool ran")


def _matches(wanted: ExpectedCall, call: dict[str, Any]) -> bool:
    # A call that was never to be made counts even if it failed.
    outcome_fits = bool(call.get("failed")) == wanted.failed or not (wanted.times or wanted.failed)
    return (
        call["name"] == wanted.name
        and outcome_fits
        and not any(differences("", wanted.arguments, call["arguments"]))
        and _holds(to_text(call.get("result")), wanted.result)
    )
