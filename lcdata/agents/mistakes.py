"""Warnings about an agent that can run, but not as its author is likely to have meant.

The builder shows them on its canvas, so they speak of members and edges rather than of a file's keys.
"""

import re

from lcdata.agents.dead_edges import warn_of_dead_edges
from lcdata.agents.formats import DELEGATES, DEPENDS, FALLBACK, REPORTS, VALIDATES, edge_type
from lcdata.agents.graph import AgentGraph, Edge
from lcdata.agents.members import Member
from lcdata.agents.scheduling import Schedule

_CHOICE = re.compile(r"[\w-]+")
_WORDED_COMPARISON = re.compile(
    r"(\w+) +(contains|includes|has|equals|is|matches|does not|starts with|ends with) +(.+)", re.IGNORECASE
)
_USUAL_FIELDS = ("response", "result", "intent", "confidence", "error", "code")


def warn_of_mistakes(graph: AgentGraph, schedule: Schedule) -> None:
    for member in graph.members.values():
        _check_work(member)
        _check_branches(graph, member)
    for edge in graph.edges:
        _check_condition(graph, edge)
    warn_of_dead_edges(graph)
    _check_cycles(graph, schedule)


def _check_work(member: Member) -> None:
    if member.model is None:
        return
    if member.keys.node == "":
        member.place.warn(f'"{member.id}" has no node, so a model does its work; choose the node to run')
    elif not member.written_prompt.strip():
        config = member.keys.config
        if member.kind == "validator":
            member.place.warn(f'"{member.id}" has an empty prompt; write what it should accept')
        elif member.kind == "executor" and not (config.output_schema or config.tools):
            member.place.warn(f'"{member.id}" has an empty prompt; write what it should do')


def _check_branches(graph: AgentGraph, member: Member) -> None:
    if member.kind == "router":
        return
    names = dict.fromkeys(
        edge.name
        for edge in graph.edges_from(member.id, DELEGATES)
        if not edge.condition.written and _CHOICE.fullmatch(edge.name) and not edge_type(edge.name)
    )
    if len(names) > 1:
        listed = ", ".join(f'"{name:.60}"' for name in list(names)[:8])
        member.place.warn(
            f"the branches {listed} will all run, because the name of an edge is not a condition; to choose "
            f'one, make "{member.id}" a router or give each edge a condition; to run all, '
            'give each the condition "true"'
        )
    elif member.answers and member.model and len(ends := _competing_answers(graph, member)) > 1:
        listed = ", ".join(f'"{id}"' for id in ends[:8])
        member.place.warn(
            f"the branches to {listed} will all run, and only the last to finish gives the answer; to choose "
            f'one, make "{member.id}" a router; to use all, connect them to an aggregator'
        )


def _competing_answers(graph: AgentGraph, member: Member) -> list[str]:
    """Return the members that always follow this one, only write an answer, and pass it to nobody."""
    awaited = {edge.target for edge in graph.edges if edge.type == DEPENDS}
    always = [edge.target for edge in graph.edges_from(member.id, DELEGATES) if not edge.condition.written]
    return [
        id
        for id in dict.fromkeys(always)
        if (target := graph.members[id]).kind == "executor"
        and target.model
        and not (target.keys.config.tools or target.keys.config.output_schema)
        and not (id in awaited or graph.validations[id] or graph.edges_from(id, DELEGATES, REPORTS))
    ]


def _check_condition(graph: AgentGraph, edge: Edge) -> None:
    member, written = graph.members[edge.target if edge.type == VALIDATES else edge.source], edge.condition
    if member.kind == "router" and edge.type == DELEGATES:  # a router can choose a label of any wording
        return
    match = _WORDED_COMPARISON.fullmatch(written.written) if written.labels == (written.written,) else None
    if match is None:
        return
    field, verb, value = match.groups()
    if field not in (member.fields or ()) and (field := field.lower()) not in _USUAL_FIELDS:
        return
    example = f"{field}.includes('{value}')" if verb.lower() in ("contains", "includes", "has") else ""
    example = example or (f"{field} === '{value}'" if verb.lower() == "equals" else "")
    example = example or "response.includes('yes') or confidence > 0.7"
    (edge.place / "condition").warn(
        f'"{written.written:.100}" is read as a label, so it holds only if the answer is exactly those '
        f"words; write a comparison, such as {example:.200}"
    )


def _check_cycles(graph: AgentGraph, schedule: Schedule) -> None:
    """Warn at each edge that closes a cycle of edges that are always followed."""
    # A router, a validator and a fallback can each leave a cycle without a condition.
    onward: dict[str, set[str]] = {
        id: set() for id, m in graph.members.items() if m.answers and not graph.edges_from(id, FALLBACK)
    }
    for edge in graph.edges:
        if edge.type not in (DELEGATES, REPORTS) or edge.condition.written or schedule.target(edge).closing:
            continue
        if edge.source not in onward or edge.target not in onward:
            continue
        reached, queue = {edge.target}, [edge.target]
        for id in queue:
            queue += (new := onward[id] - reached)
            reached |= new
        if edge.source in reached:
            edge.place.warn(
                f'the edge from "{edge.source}" to "{edge.target}" closes a cycle that never ends, because '
                "none of its edges has a condition; give one of them a condition, or delete one"
            )
        else:
            onward[edge.source].add(edge.target)
