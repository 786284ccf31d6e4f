"""Describes triggers, with their last and next firings, for `lcdata list` and the API."""

import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any

from lcdata.catalog import Node, Schedule, Trigger, Webhook
from lcdata.config.credentials import Credentials
from lcdata.errors import InputError, LcdataError
from lcdata.store.triggers import States, TriggerKey, TriggerState
from lcdata.triggers.signatures import SecretError, signing_key


async def describe_triggers(
    nodes: Iterable[Node], read_states: Callable[[], Awaitable[States]], credentials: Credentials, env: str
) -> dict[str, list[dict[str, Any]]]:
    """Return the triggers of those nodes that have any, by name. A store that fails is their `problem`."""
    triggered, fault = [node for node in nodes if node.triggers], None
    try:
        states = await read_states() if triggered else {}
    except LcdataError as error:
        states, fault = {}, f"its firings cannot be read: {error}"

    def describe(name: str, trigger: Trigger) -> dict[str, Any]:
        state, zone = states.get(TriggerKey(name, trigger.id), TriggerState()), _zone_of(trigger)
        if isinstance(trigger, Schedule):
            own = {"kind": "schedule", "schedule": trigger.cron.line, "timezone": trigger.timezone}
            following, problem = trigger.cron.next_after(time.time()), state.skipped
        else:
            own = {"kind": "webhook", "scheme": trigger.scheme, "path": f"/hooks/{name}"}
            following, problem = None, _secret_problem(trigger, credentials, env)
        return own | {
            "last_firing": _text(state.fired_at, zone),
            "last_run_id": state.run_id,
            "next_firing": _text(following, zone),
            "problem": fault or problem,
        }

    return {node.name: [describe(node.name, trigger) for trigger in node.triggers] for node in triggered}


def _secret_problem(webhook: Webhook, credentials: Credentials, env: str) -> str | None:
    try:
        signing_key(webhook, credentials.environment(env))
    except (SecretError, InputError) as error:
        return str(error)
    return None


def _zone_of(trigger: Trigger) -> tzinfo:
    return trigger.cron.zone if isinstance(trigger, Schedule) else UTC


def _text(moment: float | None, zone: tzinfo) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")
