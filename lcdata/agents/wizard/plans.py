"""A plan is what a model fills in: members, their jobs and a shape. It is checked against the request."""

import re
from typing import Any, Literal

from msgspec import Struct

from lcdata.agents.wizard.wording import has, options_in, parts_of, purpose_of, stems, words

MAX_MEMBERS = 8
Shape = Literal["sequence", "choice", "parallel"]

_TEXT = {"type": "string"}
_MEMBER = {"type": "object", "properties": {"name": _TEXT, "job": _TEXT}, "required": ["name", "job"]}
PLAN_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "members": {
            "type": "array",
            "items": _MEMBER | {"additionalProperties": False},
            "minItems": 1,
            "maxItems": MAX_MEMBERS,
        },
        "shape": {"type": "string", "enum": ["sequence", "choice", "parallel"]},
    },
    "required": ["members", "shape"],
    "additionalProperties": False,
}

_AT_ONCE = r"parallel|same time|at once|simultaneous\w*|independent\w*|concurrent\w*|side by side"
_TOGETHER = r"(?<!for )(?<!to )each|both|panel|debate|combin\w+|merg\w+"
_IN_ORDER = r"then|after\w*|finally|followed by"
_CHOOSES = (
    r"rout(?:e|es|er|ing)|triag\w+|dispatch\w*|depending|whether|either|(?:anything|everything) else"
    r"|accordingly|(?:decides?|(?:figures?|works?) out) (?:if|which)|otherwise|the right \w+|go(?:es)? to"
    r"|(?:send|direct|forward|pass|hand|sort)s? .* (?:to|into) .* (?:or|and .* to)"
)
_DIVIDES = r"specialists?|departments?|desks?|handles? .*, .* (?:and|or)|(?:sort|classif)\w* .* (?:into|as)"
_ONLY_ROUTES = (
    r"^(?:rout|triag|dispatch|decid|classif|sort|send|direct|forward|hand|pass|determin)(?:e|es|s|y|ies)?"
)
_SENDS_ON = re.compile(r"(?:send|route|direct|forward|pass|hand)s? (.+?) to ", re.IGNORECASE)
_ANY_MESSAGE = (
    r"(?:question|message|request|customer|caller|call|user|ticket|e?mail|issue)s?|incoming|queries"
)
_A_ROUTER = r"router|dispatcher|triage|classifier|sorter"
_ANYONE = r"^(?:expert|specialist|department|team|tutor|handler|responder)s?$"
_AN_ASIDE = r"^(?:it|they|i|we|please|keep|be|but|so|thanks?|nothing|no|not|just|only|all|in|at|with|using)"


class Role(Struct, frozen=True):
    name: str
    job: str

    @property
    def text(self) -> str:
        return f"{self.name} {self.job}"


class Plan(Struct, frozen=True):
    members: list[Role] = []
    shape: Shape = "sequence"


def corrected(plan: Plan, request: str, examples: list[Plan]) -> Plan:
    """Return a plan with at least one member, whatever `plan` holds.

    Members that repeat each other or come from the prompt's `examples` go, and those that the model missed
    are taken from the request's own words.
    """
    members = _distinct([member for member in plan.members if words(member.text)])
    members = [member for member in members if not _is_copied(member, request, examples)]
    shape = _shape(plan.shape, request)
    if shape == "choice" and len(routes := _routes(members, request)) > 1:
        return Plan(routes[:MAX_MEMBERS], shape)
    members = _with_missed_parts(members, request)[:MAX_MEMBERS] or [Role("helper", purpose_of(request))]
    return Plan(members, shape if shape == "parallel" and len(members) > 1 else "sequence")


def _shape(proposed: Shape, request: str) -> Shape:
    """The request's words come first. A small model calls most things parallel, so they must agree."""
    if has(_AT_ONCE, request):
        return "parallel"
    if has(_CHOOSES, request):
        return "choice"
    if has(_IN_ORDER, request) and not has("both|panel", request):
        return "sequence"
    if has(_DIVIDES, request) and not has(r"both|panel|combin\w+|merg\w+", request):
        return "choice"
    return "sequence" if proposed == "parallel" and not has(_TOGETHER, request) else proposed


def _distinct(members: list[Role]) -> list[Role]:
    first: dict[tuple[str, ...], Role] = {}
    for member in members:
        first.setdefault(tuple(member.text.casefold().split()), member)
    return list(first.values())


def _is_copied(member: Role, request: str, examples: list[Plan]) -> bool:
    """Return whether most of the job's words are an example's, and not the request's."""
    own = stems(member.job)
    foreign = own - stems(request)
    roles = [role for example in examples for role in example.members]
    return any(2 * len(foreign & stems(role.job)) > len(own) for role in roles) or any(
        member.job == role.job and foreign for role in roles
    )


def _routes(members: list[Role], request: str) -> list[Role]:
    """Return the members that a router chooses among. The router itself is not one of them."""
    options = options_in(request)
    routes = []
    for member in members:
        named = [option for option in options if stems(option) & stems(member.name)]
        only_routes = has(_ONLY_ROUTES, member.job)
        if not options and (subject := _subject_sent_on(member.job)):
            routes.append(_helps_with(subject))
            continue
        if not named and (has(_A_ROUTER, member.name) or (only_routes and options)):
            continue
        passes_on = only_routes or has("go(?:es)? to", member.job)
        routes.append(_helps_with(named[0] if named else member.name) if passes_on else member)
    if options:  # "the right expert" is not an expert of its own
        routes = [
            one for one in routes if stems(one.text) & stems(" ".join(options)) or not has(_ANYONE, one.name)
        ]
    for option in options:
        own = stems(option) - stems(" ".join(other for other in options if other != option))
        if own and not any(own & stems(route.text) for route in routes):
            routes.append(_helps_with(option))
    return _distinct(routes)


def _subject_sent_on(job: str) -> str:
    """Return "billing" for "Send billing questions to one helper", and "" for a job of another kind."""
    found = _SENDS_ON.match(job)
    return " ".join(word for word in words(found[1]) if not has(_ANY_MESSAGE, word)) if found else ""


def _helps_with(subject: str) -> Role:
    return Role(subject, f"Help with {' '.join(words(subject))}")


def _with_missed_parts(members: list[Role], request: str) -> list[Role]:
    parts, result = parts_of(request), list(members)
    for index, part in enumerate(parts):
        is_covered = any(stems(part) & stems(member.text) for member in members)
        is_aside = has(_AN_ASIDE, part) or (index == 0 and members and purpose_of(request) == request)
        if len(result) < len(parts) and not is_covered and not is_aside:
            result.insert(index, Role(" ".join(words(part)[:2]), part))
    return _distinct(result)
