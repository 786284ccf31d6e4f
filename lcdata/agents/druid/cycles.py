"""How the cycles of a run with a message are written to the mind.

    goal -led to-> observation -led to-> thought -led to-> action -led to-> the next observation
    observation -supports or contradicts-> belief

Nodes are addressed by name and evidence is relative, so cycles of two runs can be committed in any order.
"""

import re
from typing import Any

from msgspec import Struct

from lcdata.agents.druid import long_term
from lcdata.store.database import Connection
from lcdata.store.graphs.operations import (
    MAX_DESCRIPTION_LENGTH,
    MAX_NAME_LENGTH,
    AddEdge,
    AddNode,
    Evidence,
    Operation,
)
from lcdata.store.graphs.rows import key_of

_CHAIN_LABEL = "led to"

Chain = dict[str, tuple[str, str, dict[str, Any]]]


class Cycle(Struct, kw_only=True):
    id: str = ""  # twelve random characters
    goal: str
    after: str = ""  # the name of the graph node that this cycle's chain continues from
    observation: str
    source: str  # "user", or the tool
    recalled: list[str] = []
    used: list[str] = []  # the names of the recalled nodes
    thought: str = ""
    beliefs: dict[str, bool] = {}
    action: str = ""
    outcome: str = ""
    status: str = "open"  # of the goal


def store_cycle(mind: str, size: int | None, cycle: Cycle, number: int, db: Connection) -> int:
    """Write the cycle, unless an earlier process did so just before it stopped. Return the revision."""
    if (rows := long_term.existing(db, mind)) and long_term.has_node(rows, f"Thought {cycle.id}"):
        return rows.graph.revision
    return long_term.commit(db, mind, size, _operations(cycle), cycle.used, f"cycle {number}: {cycle.action}")


def chain_operations(before: str, chain: Chain) -> list[Operation]:
    """Add nodes, given by name with their type, text and data, so that each follows the one before it."""
    operations: list[Operation] = []
    for name, (kind, text, data) in chain.items():
        operations.append(AddNode(name=name, type=kind, description=text[:MAX_DESCRIPTION_LENGTH], data=data))
        # The earlier node is added too, since an undo may have removed it.
        operations += [AddNode(name=before), AddEdge(source=before, target=name, label=_CHAIN_LABEL)]
        before = name
    return operations


def _operations(cycle: Cycle) -> list[Operation]:
    goal = f"Goal: {' '.join(cycle.goal.split())}"[:MAX_NAME_LENGTH]
    observation = f"Observation {cycle.id}"
    chain: Chain = {
        observation: ("observation", cycle.observation, {"source": cycle.source}),
        f"Thought {cycle.id}": (
            "thought",
            cycle.thought,
            {"goal": cycle.goal[:1000], "recalled": cycle.recalled},
        ),
        f"Action {cycle.id}": ("action", cycle.outcome, {"action": cycle.action}),
    }
    text = cycle.goal[:MAX_DESCRIPTION_LENGTH]
    operations: list[Operation] = [
        AddNode(name=goal, type="goal", description=text, data={"status": cycle.status})
    ]
    operations += chain_operations(cycle.after or goal, chain)
    statements = ((" ".join(s.split())[:MAX_NAME_LENGTH], holds) for s, holds in cycle.beliefs.items())
    for statement, holds in {key_of(claim): (claim, holds) for claim, holds in statements}.values():
        reserved = long_term.OWN_KEY.match(key_of(statement)) or key_of(statement) == key_of(long_term.LINK)
        if re.search(r"\w", statement) and not reserved:
            operations += [
                AddNode(name=statement, type="belief"),
                Evidence(name=statement, supports=holds),
                AddEdge(source=observation, target=statement, label="supports" if holds else "contradicts"),
            ]
    return operations
