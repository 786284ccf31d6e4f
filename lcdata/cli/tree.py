"""Draws the steps of `describe.detail` as a tree of text."""

from collections.abc import Iterator
from typing import Any

from lcdata.cli.output import one_line
from lcdata.templates import to_text

Step = dict[str, Any]

_TRUNCATION_LABELS = {"recursion": "recursive", "size": "not expanded"}


def heading(node: dict[str, Any]) -> str:
    return f"{node['name']} ({node['type']}{', durable' * node['durable']})"


def caption(step: Step) -> str:
    """Describe what the step does, in one line."""
    kind = step["kind"]
    if kind == "node":
        text = f"{step['node']} ({step['type']})"
        text += "".join(f", hands off to {name}" for name in step.get("hands_off_to", []))
    elif kind == "switch":
        text = f"switch {step['switch']}"
    elif kind == "loop":
        text = f"loop, at most {step['max_iterations']} times"
        if step["until"] is not None:
            text += f", until {to_text(step['until'])}"
    elif kind == "map":
        text = f"map {to_text(step['over'])} as {step['as']}, {step['concurrency']} at a time"
    elif kind == "wait":
        text = f"wait for {', '.join(step['input']) or 'an answer'}"
        text += f" from {', '.join(step['approvers'])}" * bool(step["approvers"])
    elif kind == "sleep":
        text = f"sleep {to_text(step['sleep'])}"
    else:
        text = kind
    if "cut" in step:
        text += f", {_TRUNCATION_LABELS[step['cut']]}"
    if "if" in step:
        text += f", if {to_text(step['if'])}"
    return one_line(text)


def member_caption(member: Step) -> str:
    return one_line(f"{member['id']}: {member['type']}" + f", runs {member['node']}" * bool(member["node"]))


def edge_caption(edge: Step) -> str:
    return one_line(edge["type"] + f", if {edge['condition']}" * bool(edge["condition"]))


def _member_lines(graph: Step) -> Iterator[str]:
    members = sorted(graph["members"], key=lambda member: member["id"] != graph["entry"])
    for member, branch, indent in _branches(members):
        yield branch + member_caption(member) + " (entry)" * (member["id"] == graph["entry"])
        outgoing = [edge for edge in graph["edges"] if edge["source"] == member["id"]]
        for edge, edge_branch, _ in _branches(outgoing):
            yield indent + edge_branch + one_line(f"→ {edge['target']}: {edge_caption(edge)}")


def _branches(items: list[Any]) -> Iterator[tuple[Any, str, str]]:
    """Yield each item with its own line's prefix, and the prefix for its children's lines."""
    for position, item in enumerate(items, 1):
        yield (item, "└─ ", "   ") if position == len(items) else (item, "├─ ", "│  ")


def step_lines(parent: Step, *, described: bool = False) -> Iterator[str]:
    beside = [(key, parent[key]) for key in ("on_error", "on_cancel") if key in parent]
    beside += parent.get("conversation_nodes", {}).items()
    if "graph" in parent:
        yield from _member_lines(parent["graph"])
        yield from (f"{key}: {caption(step)}" for key, step in beside)
        return
    each = parent.get("kind") == "map"
    children = [("each" if each else step["id"], step) for step in parent.get("steps", [])]
    children += [(f"case {label}", step) for label, step in parent.get("cases", {}).items()]
    children += [("may call", step) for step in parent.get("calls", [])]
    children += beside
    for (label, step), branch, indent in _branches(children):
        about = f" - {step['description']}" if described and step.get("description") else ""
        yield branch + one_line(f"{label}: {caption(step)}{about}")
        yield from (indent + line for line in step_lines(step, described=described))
