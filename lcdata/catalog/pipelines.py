"""Compiles a pipeline's steps, with the checks that need no other node."""

import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from lcdata.catalog.binding import Binder
from lcdata.catalog.fields import Field, is_field_type, read_fields
from lcdata.catalog.formats import HandlerKeys, LimitKeys, MapKeys, PipelineKeys, StepKeys, WaitKeys
from lcdata.catalog.steps import (
    Call,
    Limits,
    Loop,
    Map,
    Parallel,
    Race,
    Sequence,
    Sleep,
    Step,
    Switch,
    Wait,
    combine,
)
from lcdata.catalog.values import Value, compile_value
from lcdata.config.documents import Place
from lcdata.config.durations import parse_duration

# Each kind of step, with the other keys that belong to it.
_KINDS = {
    "node": {"input"},
    "switch": {"cases"},
    "parallel": {"concurrency"},
    "race": {"concurrency"},
    "loop": set(),
    "map": set(),
    "steps": {"output"},
    "wait": set(),
    "sleep": set(),
}
ON_CANCEL_TIMEOUT = 5.0
_KIND_KEYS = sorted(set().union(*_KINDS.values()))
_NAME = re.compile(r"[\w-]{1,100}")
_INFIX = re.compile(r"\}\}\s*(==|!=|>|<|&&|\|\|)|(==|!=|[<>]=?)\s*\{\{")


def read_limits(keys: LimitKeys) -> Limits | None:
    max_cost = None if keys.max_cost is None or _has_own_max_cost(type(keys)) else keys.max_cost
    limits = Limits(keys.timeout or None, keys.retry_count, keys.retry_delay, max_cost)
    return None if limits == Limits() else limits


def _has_own_max_cost(keys: type[LimitKeys]) -> bool:
    """A plugin's node type may have a key of this name, with another meaning."""
    return any(cls is not LimitKeys and "max_cost" in inspect.get_annotations(cls) for cls in keys.__mro__)


def compile_pipeline(keys: PipelineKeys, place: Place, binder: Binder) -> Sequence:
    binder = binder.shadowed_by(_step_names(keys.steps))
    output = compile_value(keys.output, place / "output", binder) if _has_templates(keys.output) else None
    steps = _steps(keys.steps, place / "steps", place, binder)
    body = Sequence(id="", place=place, steps=steps, output=output, gives_all=True)
    if any(step.id == "loop" for step in body.walk()):
        for step in body.walk():
            if isinstance(step, Loop | Map):
                step.counts = False
    return body


def _step_names(listed: Iterable[StepKeys]) -> Iterator[str]:
    """Yield each `id` and `collect_as`, at any depth."""
    for keys in listed:
        yield keys.id
        if isinstance(keys, MapKeys):
            yield keys.collect_as
        cases, body = (keys.cases or {}).values(), keys.map and [keys.map]
        for inner in (cases, body, keys.parallel, keys.race, keys.steps, keys.loop and keys.loop.steps):
            yield from _step_names(inner or ())


def _has_templates(output: dict[str, Any] | None) -> bool:
    """Return whether a pipeline's `output` holds templates, rather than field declarations."""
    return not all(
        isinstance(value, dict)
        and value.keys() <= {*Field.__struct_fields__}
        and is_field_type(value.get("type"))
        and "{{" not in str(value)
        for value in (output or {}).values()
    )


def _steps(listed: list[StepKeys], place: Place, owner: Place, binder: Binder) -> list[Step]:
    if not listed and owner.clean:
        place.error("needs at least one step")
    steps = []
    for index, keys in enumerate(listed):
        if keys.id:
            _check_name(keys.id, place / index / "id")
        elif (place / index / "id").clean:
            (place / index).error('"id" is required')
        steps.append(_step(keys, keys.id, place / index, binder))
    return steps


def _check_name(name: str, place: Place) -> None:
    if name == "input":
        place.error('"input" is the name of the pipeline\'s own input; choose another')
    elif not _NAME.fullmatch(name):
        place.error(f'"{name:.100}" cannot be a name; use up to 100 letters, digits, "_" and "-"')


def _step(keys: StepKeys, id: str, place: Place, binder: Binder, outer: Limits | None = None) -> Step:
    common: dict[str, Any] = {
        "id": id,
        "place": place,
        "limits": combine(read_limits(keys), outer),
        "when": _condition(keys.when, place / "if", binder),
        "on_error": _handler(keys.on_error, place / "on_error", binder),
        "on_cancel": _handler(keys.on_cancel, place / "on_cancel", binder, "on_cancel"),
        "overlap": keys.overlap and not keys.on_cancel,
    }
    kinds = [kind for kind in _KINDS if getattr(keys, kind) is not None]
    if len(kinds) > 1:
        place.error(f'has both "{kinds[0]}" and "{kinds[1]}"; make them two steps')
    elif kinds:
        for key in _KIND_KEYS:
            if getattr(keys, key) is not None and key not in _KINDS[kinds[0]]:
                (place / key).error(f'"{key}" does not go with "{kinds[0]}"')
    elif place.clean:
        place.error(f"needs one of: {', '.join(_KINDS)}")

    if keys.node is not None:
        return Call(**common, node=keys.node, input=compile_value(keys.input or {}, place / "input", binder))
    if keys.switch is not None:
        return _switch(keys.switch, keys.cases or {}, common, place, binder)
    for key, listed, kind in (("parallel", keys.parallel, Parallel), ("race", keys.race, Race)):
        if listed is not None:
            branches = _steps(listed, place / key, place, binder)
            return kind(**common, branches=branches, concurrency=keys.concurrency or len(branches))
    if keys.loop is not None:
        steps = _steps(keys.loop.steps, place / "loop" / "steps", place, binder)
        until = _condition(keys.loop.until, place / "loop" / "until", binder)
        return Loop(**common, steps=steps, max_iterations=keys.loop.max_iterations, until=until)
    if keys.map is not None:
        return _map(keys.map, common, place / "map", binder)
    if keys.steps is not None:
        output = compile_value(keys.output, place / "output", binder) if keys.output else None
        return Sequence(**common, steps=_steps(keys.steps, place / "steps", place, binder), output=output)
    if keys.wait is not None:
        return _wait(keys.wait, common, place / "wait", binder)
    if keys.sleep is not None:
        if "{{" not in str(keys.sleep):
            try:
                parse_duration(keys.sleep)
            except ValueError as error:
                (place / "sleep").error(str(error))
        return Sleep(**common, duration=compile_value(keys.sleep, place / "sleep", binder))
    return Step(**common)


def _wait(keys: WaitKeys, common: dict[str, Any], place: Place, binder: Binder) -> Wait:
    # A field that is given by its type alone must be answered.
    declared = {k: Field(type=f, required=True) if isinstance(f, str) else f for k, f in keys.input.items()}
    prompt, fields = (
        compile_value(keys.prompt, place / "prompt", msgspec.structs.replace(binder, allows_secrets=False)),
        read_fields(declared, place / "input"),
    )
    return Wait(**common, prompt=prompt, fields=fields, approvers=keys.approvers)


def _switch(
    selector: str, cases: dict[str, StepKeys], common: dict[str, Any], place: Place, binder: Binder
) -> Switch:
    if not cases and place.clean:
        place.error('a switch needs "cases"')
    if "{{" not in selector:
        (place / "switch").error('has no action, so it never changes; write it like "{{.classify.intent}}"')
    steps = {
        label: _step(case, common["id"], place / "cases" / label, binder, common["limits"])
        for label, case in cases.items()
    }
    for step in steps.values():
        if step.on_cancel and common["on_cancel"]:
            step.on_cancel.place.error(
                'the switch has an "on_cancel" too; keep one, or put the switch in "steps"'
            )
        step.on_cancel = step.on_cancel or common["on_cancel"]
    common["limits"] = common["on_cancel"] = None
    return Switch(**common, selector=compile_value(selector, place / "switch", binder), cases=steps)


def _map(keys: MapKeys, common: dict[str, Any], place: Place, binder: Binder) -> Map:
    _check_name(keys.name, place / "as")
    if keys.collect_as:
        _check_name(keys.collect_as, place / "collect_as")
    templated = isinstance(keys.over, str) and ("{{" in keys.over or keys.over.startswith("["))
    if not templated and not isinstance(keys.over, list) and place.clean:
        (place / "over").error('must be a list, or a template such as "{{.input.items}}"')
    return Map(
        **common,
        over=compile_value(keys.over, place / "over", binder),
        name=keys.name,
        body=_step(
            msgspec.structs.replace(keys, concurrency=None),
            common["id"],
            place,
            binder.shadowed_by([keys.name]),
        ),
        collect_as=keys.collect_as,
        concurrency=keys.concurrency or 1,
        counts=keys.name != "loop",
    )


def _condition(written: str | bool | None, place: Place, binder: Binder) -> Value | None:
    if written is None:
        return None
    if isinstance(written, str) and written not in ("true", "false"):  # noqa: SIM102
        if "{{" not in written or _INFIX.search(written):
            place.error('the whole condition goes inside the braces, like "{{gt .evaluate.score 0.8}}"')
    return compile_value(written, place, binder)


def _handler(
    written: str | HandlerKeys | None, place: Place, binder: Binder, id: str = "on_error"
) -> Call | None:
    if not written:
        return None
    keys = HandlerKeys(node=written) if isinstance(written, str) else written
    given = compile_value(keys.input, place / "input", binder)
    limits = read_limits(keys)
    if id == "on_cancel" and not keys.timeout:
        limits = combine(limits, Limits(ON_CANCEL_TIMEOUT))
    return Call(id=id, place=place, limits=limits, node=keys.node, input=given)
