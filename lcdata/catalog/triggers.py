"""The `triggers` key, which any node may have: its keys as written, and their compiled form."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Meta, Struct

from lcdata.catalog.cron import Cron, parse_cron
from lcdata.catalog.fields import Field, input_checker
from lcdata.catalog.shapes import Shape, follow, having
from lcdata.catalog.values import Value, compile_value
from lcdata.config.documents import Place
from lcdata.errors import InputError, closest_name, did_you_mean

Scheme = Literal["standard", "github", "stripe", "hmac"]

_REQUEST = having({"json": "any", **dict.fromkeys(("form", "files", "query", "headers"), "object")})
_SCHEDULE = having({"time": "string", "date": "string"})


class WebhookKeys(Struct, kw_only=True):
    scheme: Annotated[Scheme, Meta(description="How the sender signs a delivery")]
    secret: Annotated[str, Meta(description="The name of one of the environment's secrets")]
    header: Annotated[str, Meta(description="For hmac, the header of the signature; else X-Signature")] = ""


class TriggerKeys(Struct, kw_only=True):
    webhook: Annotated[WebhookKeys | None, Meta(description="Start a run on POST /hooks/<node>")] = None
    schedule: Annotated[str | None, Meta(description='A cron line, such as "0 7 * * 1-5"')] = None
    timezone: Annotated[str, Meta(description="The schedule's zone, such as Europe/Berlin; else UTC")] = ""
    input: Annotated[dict[str, Any], Meta(description="The run's input; strings are templates")] = {}


class Webhook(Struct, frozen=True, kw_only=True):
    id: str  # names it in the store, among the node's triggers
    place: Place
    input: Value
    scheme: Scheme
    secret: str  # its name
    header: str


class Schedule(Struct, frozen=True, kw_only=True):
    id: str  # names it in the store, among the node's triggers
    place: Place
    input: Value
    cron: Cron

    @property
    def timezone(self) -> str:
        return self.cron.zone.key


Trigger = Webhook | Schedule


def compile_triggers(
    written: list[TriggerKeys], inputs: Mapping[str, Field], place: Place
) -> tuple[Trigger, ...]:
    """Compile the triggers of a node that has these `inputs`. Problems are reported at `place`."""
    triggers: dict[str, Trigger] = {}
    for index, keys in enumerate(written):
        at = place / index
        trigger: Trigger | None = None
        if keys.webhook is not None and keys.schedule is None:
            trigger = _webhook(keys, keys.webhook, at)
        elif keys.schedule is not None and keys.webhook is None:
            trigger = _schedule(keys, keys.schedule, at)
        elif at.clean:
            at.error('a trigger has either "webhook" or "schedule"')
        if trigger is None:
            continue
        if trigger.id in triggers:
            at.error("is the same as an earlier trigger; keep one, and have the node do the work of both")
        triggers[trigger.id] = trigger
        _check_input(trigger.input, inputs, at / "input")
    return tuple(triggers.values())


def _webhook(keys: TriggerKeys, hook: WebhookKeys, place: Place) -> Webhook:
    at = place / "webhook"
    if keys.timezone:
        (place / "timezone").error('belongs to a "schedule"; remove it')
    if at.clean and (not hook.secret or "{{" in hook.secret or hook.secret.startswith("whsec_")):
        (at / "secret").error('must be a name in the environment\'s "secrets", and not the secret itself')
    if hook.header and hook.scheme != "hmac":
        (at / "header").error(f'belongs to the scheme "hmac"; "{hook.scheme}" has headers of its own')
    elif not re.fullmatch(r"[\w-]*", hook.header, re.ASCII):
        (at / "header").error('must be the name of a header, such as "X-Signature"')
    input = _input(keys, "request", _REQUEST, place)
    for read, where in input.reads:
        if read[:2] == ("request", "headers") and (name := "".join(read[2:3])) != name.lower():
            where.error(f'the names of headers are in lower case; write "{name.lower()}"')
    header = hook.header or "X-Signature"
    id = f"webhook {hook.scheme} {hook.secret} {header.lower()}"
    return Webhook(id=id, place=place, input=input, scheme=hook.scheme, secret=hook.secret, header=header)


def _schedule(keys: TriggerKeys, line: str, place: Place) -> Schedule | None:
    input = _input(keys, "schedule", _SCHEDULE, place)
    try:
        zone = ZoneInfo(keys.timezone or "UTC")
    except (LookupError, ValueError, OSError):
        near = closest_name(keys.timezone, available_timezones())
        hint = f'did you mean "{near}"?' if near else 'write a name such as "Europe/Berlin"'
        (place / "timezone").error(f'unknown time zone "{keys.timezone:.60}"; {hint}')
        zone = ZoneInfo("UTC")
    try:
        cron = parse_cron(line, zone)
    except ValueError as error:
        (place / "schedule").error(str(error))
        return None
    return Schedule(id=f"schedule {cron.line} {zone.key}", place=place, input=input, cron=cron)


def _input(keys: TriggerKeys, name: str, shape: Shape, place: Place) -> Value:
    """Compile the trigger's input, whose templates see only `name`."""
    input = compile_value(keys.input, place / "input")
    for where in input.secret_places:
        where.error("a trigger's input may not use a secret; use it in the node that needs it")
    for read, where in input.reads:
        if read and read[0] != name:
            known = ", ".join(f".{name}.{member}" for member in shape.members or ())
            where.error(f".{read[0]} is unknown in this trigger, which sees {known}")
        else:
            follow(read, {name: shape}, where)
    return input


def _check_input(input: Value, inputs: Mapping[str, Field], place: Place) -> None:
    """Report now what would otherwise refuse every firing."""
    for name, field in inputs.items():
        if name not in input.members and field.required and field.default is None:
            place.error(f'the node\'s input "{name}" is required; give it here')
    for name, value in input.members.items():
        if inputs and name not in inputs:
            (place / name).warn(f'"{name}" is not a declared input{did_you_mean(name, inputs)}')
        elif name in inputs and not value.reads and not value.renders and (place / name).clean:
            try:
                input_checker("the node", {name: inputs[name]})({name: value.get({})}, True)
            except InputError as error:
                (place / name).error(str(error).removeprefix("the node: "))
