"""Reads a request to change a draft, with a model's answer to it, as one small edit."""

import re
from copy import deepcopy
from typing import Any, Literal, get_args

from msgspec import Struct

from lcdata.agents.wizard.building import Config, checks
from lcdata.agents.wizard.editing import AgentFile, UnclearError
from lcdata.agents.wizard.plans import Role
from lcdata.agents.wizard.tasks import is_question
from lcdata.agents.wizard.wording import has, identifier, stems, words

Action = Literal["add", "add_route", "add_check", "remove", "instruct", "none"]
CHANGE_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "action": {"type": "string", "enum": list(get_args(Action))},
        "member": {"type": "string"},
        "job": {"type": "string"},
    },
    "required": ["action", "member", "job"],
    "additionalProperties": False,
}
_START = r"^(?:(?:please|now|also|(?:can|could|would) you) )*"
_ADDS = _START + "(?:add|insert|include|append)"
_REMOVES = r"remove|delete|drop|get rid of|take out|no longer need|don't need"
_NEW_AGENT = (
    r"^(?:[\w' ]{0,30}\b(?:make|create|build|draft|design|need|want|like)(?: me)? )?an? (?:\w+ ){0,2}agent"
)
_HOW = (
    'Try "add a reviewer", "add a route for refunds", "remove" and a name, or "make the writer more formal".'
)
_BY_HAND = "To rename or connect members, or to set the greeting or the voice, use the canvas and its panel."
_EVERYONE = r"(?:make|have|tell|let) (?:it|them|both|all|every\w*|each|the (?:agent|answers|replies))"


class Change(Struct, frozen=True):
    action: Action = "none"
    member: str = ""
    job: str = ""


def asks_for_new_agent(request: str) -> bool:
    return has(_NEW_AGENT, request)


def apply_change(draft: Config, change: Change, request: str) -> tuple[Config, str]:
    """Return the changed file, and a sentence that says what changed. Raises UnclearError."""
    agent = AgentFile(deepcopy(draft))
    action = _action(change, request, agent)
    if action == "none":
        raise UnclearError(_HOW)
    if action in ("remove", "instruct"):
        member = agent.named_in(request)
        instruction = request
        if stems(change.job) & (stems(request) - stems(member["id"] if member else "")):
            instruction = change.job
        if not member and action == "instruct" and has(_EVERYONE, request):
            return agent.config, agent.instruct(agent.answering, instruction)
        if not member and action == "instruct":
            member = next(iter(agent.answering), None) if len(agent.answering) == 1 else None
            member = member or agent.named_in(change.member)
        if not member:
            raise UnclearError(f"Say which member you mean: {', '.join(agent.ids)}.")
        if action == "remove":
            return agent.config, agent.remove(member)
        return agent.config, agent.instruct([member], instruction)
    role = _new_role(change, request, action)
    if identifier(role.name) in agent.ids:
        raise UnclearError(f'There is a member "{identifier(role.name)}" already.')
    if action == "add_route":
        return agent.config, agent.add_route(role)
    place = re.search(r"\b(before|after|for|of|checks?|reviews?) (.*)", request, re.IGNORECASE)
    beside = agent.named_in(place[2]) if place else None
    if checks(role) or (action == "add_check" and has(r"accept\w*|reject\w*", request)):
        return agent.config, agent.add_check(role, beside)
    if place and beside and place[1].lower() == "before":
        return agent.config, agent.add_before(role, beside)
    return agent.config, agent.add_after(role, beside)


def _action(change: Change, request: str, agent: AgentFile) -> Action:
    """The request's own verb comes first, and nothing is removed unless the request says so."""
    if is_question(request):
        return "none"
    is_about_the_call = has("(?:a|the|its) (?:greeting|voice)", request) and not agent.named_in(request)
    if is_about_the_call or has(_START + "(?:rename|connect|disconnect)", request):
        raise UnclearError(_BY_HAND)
    if has(f"{_START}(?:{_REMOVES})", request):
        # In "remove the prices from Repairs", what goes is not the member.
        removed, *place = re.split(r" (?:from|in) ", request, maxsplit=1, flags=re.IGNORECASE)
        if place and not agent.named_in(removed) and agent.named_in(place[0]):
            return "instruct"
        if has(r"the (?:prompt|description|instructions|examples|tools?) of", request):
            return "none"
        is_about_a_member = len(stems(request) - stems(" ".join(agent.ids))) <= 3 and not has(
            "from .*'s", request
        )
        return "remove" if is_about_a_member else "instruct"
    if has(_ADDS, request):
        if has(r"route|branch|option|department", request):
            return "add_route"
        if has(r"prompt|instructions?", request) or has(f"{_ADDS} to .+ that", request):
            return "instruct"
        is_a_route = change.action == "add_route" and agent.routers
        return change.action if is_a_route or change.action == "add_check" else "add"
    if has(_START + _EVERYONE, request):
        return "instruct"
    if has(_START + "(?:make|have|tell|let) (?!an? )\\w+", request) and agent.named_in(request):
        return "instruct"
    return "none" if change.action == "remove" and not has(_REMOVES, request) else change.action


def _new_role(change: Change, request: str, action: Action) -> Role:
    """Use the model's name and job only where they have to do with the request."""
    subject = re.sub(rf"{_ADDS}\b|\b(?:before|after) .*|\b(?:new|branch|option)\b", "", request, flags=re.I)
    asked = stems(subject)
    name = change.member if stems(change.member) & asked else " ".join(words(subject)[:2])
    if not words(name):
        raise UnclearError(_HOW)
    if stems(change.job) & asked and not has(r"^(?:add|route)", change.job):
        return Role(name, change.job)
    return Role(name, f"Help with {name}" if action == "add_route" else f"Act as {subject.strip()}")
