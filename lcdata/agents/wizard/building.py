"""Builds the file of an agent or a pipeline from a plan."""

from typing import Any

from msgspec import Struct

from lcdata.agents.formats import DELEGATES, VALIDATES
from lcdata.agents.wizard.plans import Plan, Role
from lcdata.agents.wizard.wording import has, identifier, parts_of, purpose_of, sentence, stems, words

Config = dict[str, Any]

_CHECKS = r"(?:check|review|verif|validat|approv)\w*|critic|(?:make|makes) sure|ensures?"
_REWRITES = r"(?:fix|correct|improv|rewrit|revis|polish|suggest|summar|edit)\w*"
_JOINS = r"(?:combin|merg|synthes|aggregat|consolidat|summar|judg|moderat)\w*"
_TAKES_THE_REST = r"general|else|other|fallback"


class Tool(Struct, frozen=True):
    """A node that a drafted pipeline can call with one text."""

    name: str
    description: str
    input: str
    output: str  # empty if the whole result is passed on


def checks(role: Role) -> bool:
    """Return whether the member accepts or rejects another's work, and writes nothing itself."""
    opening = " ".join(role.job.split()[:2])
    return has(_CHECKS, f"{role.name.replace('_', ' ')} {opening}") and not has(_REWRITES, role.job)


def member_for(role: Role, kind: str, taken: list[str], request: str = "") -> Config:
    id = identifier(role.name if words(role.name) else role.job, taken)
    job = sentence(role.job or role.name)
    lines = [f'You are the member "{id.replace("_", " ")}". Your job: {job}']
    # A model shortens, so the part of the request that the job comes from may say more.
    part = max(parts_of(request), key=lambda part: len(stems(part) & stems(role.text)), default="")
    if stems(part) & stems(role.text) and stems(part) - stems(role.text):
        lines.append(f"What was asked for: {sentence(part)}")
    if kind == "validator":
        lines.append("Accept the answer unless it clearly fails this check.")
    return {"id": id, "description": job, "agentConfig": {"type": kind, "prompt": "\n".join(lines)}}


def edge(source: str, target: str, type: str = DELEGATES) -> Config:
    return {"source": source, "target": target, "type": type}


def route_examples(member: Config) -> list[str]:
    return [member["id"].replace("_", " "), f"{member['id'].replace('_', ' ')}: {member['description']}"]


def build_agent(plan: Plan, request: str) -> Config:
    """Return an agent's file. The plan must have a member."""
    members: list[Config] = []
    for index, role in enumerate(plan.members):
        is_last = index == len(plan.members) - 1
        kind = "executor"
        may_check = {"sequence": index > 0, "choice": is_last and index > 1, "parallel": False}[plan.shape]
        if may_check and checks(role):
            kind = "validator"
        elif plan.shape == "parallel" and is_last and index > 1 and has(_JOINS, role.text):
            kind = "aggregator"
        members.append(member_for(role, kind, [member["id"] for member in members], request))
    connect = {"sequence": _in_sequence, "choice": _as_choice, "parallel": _in_parallel}[plan.shape]
    members, edges = connect(members)
    return _heading(request, "agent") | {
        "agentMeta": {"entryPoint": members[0]["id"]},
        "nodes": members,
        "edges": edges,
    }


def _heading(request: str, type: str) -> Config:
    name = identifier(" ".join(words(purpose_of(request))[:2]), otherwise="new")
    return {"name": f"{name}_{type}", "type": type, "description": sentence(purpose_of(request)[:200])}


def _of_kind(kind: str, members: list[Config]) -> list[Config]:
    return [member for member in members if member["agentConfig"]["type"] == kind]


def _added(id: str, members: list[Config], **config: Any) -> Config:
    return {"id": identifier(id, [member["id"] for member in members]), "agentConfig": config}


def _in_sequence(members: list[Config]) -> tuple[list[Config], list[Config]]:
    edges, last = [], members[0]["id"]
    for member in members[1:]:
        if member["agentConfig"]["type"] == "validator":
            edges.append(edge(member["id"], last, VALIDATES))
        else:
            edges.append(edge(last, member["id"]))
            last = member["id"]
    return members, edges


def _as_choice(members: list[Config]) -> tuple[list[Config], list[Config]]:
    routes = _of_kind("executor", members)
    router = _added(
        "router",
        members,
        type="router",
        prompt="Choose who should answer the message.",
        routes={route["id"]: route["id"] for route in routes},
        examples={route["id"]: route_examples(route) for route in routes},
    )
    if has(_TAKES_THE_REST, route_examples(routes[-1])[-1]):
        router["agentConfig"] |= {"defaultRoute": routes[-1]["id"], "minConfidence": 0.15}
    checkers = _of_kind("validator", members)
    return [router, *members], [
        edge(one["id"], route["id"], VALIDATES) for one in checkers for route in routes
    ]


def _in_parallel(members: list[Config]) -> tuple[list[Config], list[Config]]:
    start = _added("start", members, type="transformer", template="{{.task}}")
    workers = _of_kind("executor", members)
    [end] = _of_kind("aggregator", members) or [_added("results", members, type="aggregator", mode="list")]
    edges = [edge(start["id"], worker["id"]) for worker in workers]
    return [start, *workers, end], edges + [edge(worker["id"], end["id"]) for worker in workers]


def build_pipeline(plan: Plan, request: str, tools: list[Tool], general: str) -> Config:
    """Return a pipeline's file, in which each step gets the text of the one before it.

    A step calls the tool that it names, or else the node `general`, with its job as the instruction.
    """
    steps: list[Config] = []
    text = "{{.input.message}}"
    for role in plan.members:
        id = identifier(
            role.name, ["input", "run", "loop", "conversation", *(s["id"] for s in steps)], "work"
        )
        named = [tool for tool in tools if stems(tool.name) and stems(tool.name) <= stems(role.text)]
        if tool := max(named, key=lambda tool: (tool.name == role.name, len(tool.name)), default=None):
            steps.append({"id": id, "node": tool.name, "input": {tool.input: text}})
            text = f"{{{{.{id}.{tool.output}}}}}" if tool.output else f"{{{{toJSON .{id}}}}}"
        else:
            steps.append(
                {"id": id, "node": general, "input": {"instruction": sentence(role.job), "text": text}}
            )
            text = f"{{{{.{id}.response}}}}"
    return _heading(request, "pipeline") | {
        "steps": steps,
        "input": {"message": {"type": "string", "required": True}},
        "output": {"response": text},
    }
