"""Lasting goals: trees of nodes in the mind, each with its state in `data`.

- Subgoals are worked on in order. A parent is met when all are met, and given up when one is given up.
- A closed goal has no open subgoal, and is never opened again.
- The goal of a message ("Goal: ...") has no id in its name, and is never work, whatever its status.
"""

import re

import msgspec
from msgspec import Struct

from lcdata.errors import InputError
from lcdata.store.graphs.operations import MAX_NAME_LENGTH, AddEdge, AddNode, Operation
from lcdata.store.graphs.rows import Node, Rows

VERSION = 1
OPEN, MET, GIVEN_UP = "open", "met", "given up"
_NAME = re.compile(r"Goal [0-9a-f]{12}: ")


class PendingCall(Struct):
    """A call of a tool that may write. It is stored before the call, and removed with the call's result."""

    cycle: str
    tool: str
    run_id: str
    since: float


class Goal(Struct, kw_only=True):
    version: int = VERSION
    id: str
    text: str
    parent: str = ""
    status: str = OPEN
    reason: str = ""  # why it was closed
    closed_by: str = ""  # the id of the cycle or the edit
    cycles: int = 0  # stored ones; a run whose count is out of date has been overtaken
    stalls: int = 0  # cycles in a row without progress
    notes: list[str] = []  # its latest actions and their results, for the prompt
    digests: list[str] = []  # of the writes that were made for it, and the reads with their results
    wrote: bool = False  # a tool has, or may have
    call: PendingCall | None = None
    last_turn: int = 0  # of a root: the mind's revision when the latest cycle in its tree began

    @property
    def name(self) -> str:
        return f"Goal {self.id}: {self.text}"[:MAX_NAME_LENGTH].strip()

    def summary(self) -> str:
        return f"{self.status.capitalize()}: {self.text}" + f" ({self.reason})" * bool(self.reason)


class Goals:
    """A mind's lasting goals, oldest first. Change them in place, and then apply `operations`."""

    def __init__(self, rows: Rows | None) -> None:
        nodes = rows.nodes("AND type = 'goal' AND key LIKE ? ORDER BY id", "goal %") if rows else []
        self.by_id = {goal.id: goal for node in nodes if (goal := _read(node))}
        self._stored = {id: msgspec.to_builtins(goal) for id, goal in self.by_id.items()}

    def open_roots(self) -> list[Goal]:
        return [goal for goal in self.by_id.values() if not goal.parent and goal.status == OPEN]

    def subgoals(self, goal: Goal) -> list[Goal]:
        return [other for other in self.by_id.values() if other.parent == goal.id]

    def tree(self, goal: Goal) -> list[Goal]:
        return [goal, *(below for subgoal in self.subgoals(goal) for below in self.tree(subgoal))]

    def path_to_next(self, goal: Goal) -> list[Goal]:
        """Return the goals from this one down to the open one that is to be worked on next."""
        following = next((other for other in self.subgoals(goal) if other.status == OPEN), None)
        return [goal, *(self.path_to_next(following) if following else ())]

    def close(self, goal: Goal, status: str, reason: str, by: str) -> None:
        """Close the goal with its open subgoals, and the parents that follow from that."""
        goal.status, goal.reason, goal.closed_by = status, reason, by
        for below in self.tree(goal):
            if below.status == OPEN:
                below.status, below.reason = GIVEN_UP, "The goal that it served was closed."
        if (parent := self.by_id.get(goal.parent)) is None:
            return
        if status == GIVEN_UP:
            self.close(parent, GIVEN_UP, f'Its subgoal "{goal.text}" was given up.', by)
        elif all(other.status == MET for other in self.subgoals(parent)):
            self.close(parent, MET, "All of its subgoals were met.", by)

    def closed_by(self, id: str) -> list[Goal]:
        """Return the goals that a cycle or an edit closed, subgoals first."""
        return [goal for goal in reversed(self.by_id.values()) if goal.closed_by == id]

    def operations(self) -> list[Operation]:
        operations: list[Operation] = []
        for id, goal in self.by_id.items():
            if (data := msgspec.to_builtins(goal)) != self._stored.get(id):
                operations.append(AddNode(name=goal.name, type="goal", description=goal.text, data=data))
            if id not in self._stored and goal.parent:
                parent = self.by_id[goal.parent]
                operations.append(AddEdge(source=parent.name, target=goal.name, label="has subgoal"))
        return operations


def _read(node: Node) -> Goal | None:
    if not _NAME.match(node.name) or "version" not in node.data:
        return None
    if node.data["version"] != VERSION:
        raise InputError(f'"{node.name}" was stored by a newer lcdata; upgrade to use this mind')
    try:
        return msgspec.convert(node.data, Goal)
    except msgspec.ValidationError as error:
        raise InputError(f'"{node.name}" is damaged ({error}); undo its change, or delete the node') from None
