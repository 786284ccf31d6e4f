"""A Druid's mind: how its cycles are written to a knowledge graph, and read back.

    goal -led to-> observation -led to-> thought -led to-> action -led to-> the next observation
    observation -supports or contradicts-> belief

Nodes are addressed by name and evidence is relative, so cycles of two runs can be committed in any order.
"""

import re
from typing import Any

from msgspec import Struct

from lcdata.store.graphs.operations import (
    MAX_DESCRIPTION_LENGTH,
    MAX_NAME_LENGTH,
    AddEdge,
    AddNode,
    Evidence,
    Operation,
)
from lcdata.store.graphs.rows import Node, Rows, key_of

RECALLED_TYPES = ("belief", "observation")
_MAX_MEMORY_LENGTH = 300
_CHAIN_LABEL = "led to"


class Cycle(Struct, kw_only=True):
    id: str = ""  # twelve random characters
    goal: str
    after: str = ""  # the name of the graph node that this cycle's chain continues from
    observation: str
    source: str  # "user", or the tool
    thought: str = ""
    beliefs: dict[str, bool] = {}
    action: str = ""
    outcome: str = ""
    status: str = "open"  # of the goal


def cycle_operations(cycle: Cycle) -> list[Operation]:
    goal = f"Goal: {' '.join(cycle.goal.split())}"[:MAX_NAME_LENGTH]
    observation = f"Observation {cycle.id}"
    chain = {
        observation: ("observation", cycle.observation, {"source": cycle.source}),
        f"Thought {cycle.id}": ("thought", cycle.thought, {}),
        f"Action {cycle.id}": ("action", cycle.outcome, {"action": cycle.action}),
    }
    text = cycle.goal[:MAX_DESCRIPTION_LENGTH]
    operations: list[Operation] = [
        AddNode(name=goal, type="goal", description=text, data={"status": cycle.status})
    ]
    before = cycle.after or goal
    for name, (kind, text, data) in chain.items():
        operations.append(AddNode(name=name, type=kind, description=text[:MAX_DESCRIPTION_LENGTH], data=data))
        # The earlier node is added too, since an undo may have removed it.
        operations += [AddNode(name=before), AddEdge(source=before, target=name, label=_CHAIN_LABEL)]
        before = name
    statements = ((" ".join(s.split())[:MAX_NAME_LENGTH], holds) for s, holds in cycle.beliefs.items())
    for statement, holds in {key_of(claim): (claim, holds) for claim, holds in statements}.values():
        reserved = re.match(r"goal:|(observation|thought|action) \w{12}$", key_of(statement))
        if re.search(r"\w", statement) and not reserved:
            operations += [
                AddNode(name=statement, type="belief"),
                Evidence(name=statement, supports=holds),
                AddEdge(source=observation, target=statement, label="supports" if holds else "contradicts"),
            ]
    return operations


def stored_revision(rows: Rows, cycle: Cycle) -> int | None:
    """Return the mind's revision if it has this cycle already."""
    return rows.graph.revision if rows.find(f"Thought {cycle.id}") else None


def as_memory(node: Node) -> str:
    """Format a belief or an observation as one prompt line of bounded length."""
    if node.type == "belief":
        confidence = node.confidence or 0
        return f"{node.name} ({'doubtful, ' * (confidence < 0.5)}{confidence:.0%} sure)"
    source = node.data.get("source", "user")
    prefix = "The user said" if source == "user" else f"{source:.100} gave"
    return f"{prefix}: {' '.join(node.description[:_MAX_MEMORY_LENGTH].split())}"


def introspect(rows: Rows, limit: int) -> dict[str, Any]:
    """Return the mind's latest `limit` goals, beliefs and thoughts, newest first."""

    def newest(kind: str) -> list[Node]:
        return rows.nodes("AND type = ? ORDER BY id DESC LIMIT ?", kind, limit)

    def neighbours(node: Node, incoming: bool) -> list[tuple[str, Node]]:
        edges = rows.edges(f"AND {'target' if incoming else 'source'} = ? ORDER BY id DESC LIMIT 10", node.id)
        ends = [(edge.label, edge.source if incoming else edge.target) for edge in edges]
        others = rows.by_id(id for _, id in ends)
        return [(label, others[id]) for label, id in ends]

    def thought(node: Node) -> dict[str, Any]:
        before, after = (next((n for _, n in neighbours(node, side)), Node(0, "")) for side in (True, False))
        return {
            "observation": before.description[:1000],
            "thought": node.description[:1000],
            "action": after.data.get("action", ""),
            "outcome": after.description[:1000],
        }

    def belief(node: Node) -> dict[str, Any]:
        evidence = [
            {"observation": other.description[:1000], "supports": label == "supports"}
            for label, other in neighbours(node, True)
            if label in ("supports", "contradicts")
        ]
        return {"belief": node.name, "confidence": node.confidence, "evidence": evidence}

    return {
        "name": rows.name,
        "revision": rows.graph.revision,
        "nodes": rows.graph.nodes,
        "goals": [
            {"goal": n.description[:1000] or n.name, "status": n.data.get("status", "open")}
            for n in newest("goal")
        ],
        "beliefs": [*map(belief, newest("belief"))],
        "thoughts": [*map(thought, newest("thought"))],
    }
