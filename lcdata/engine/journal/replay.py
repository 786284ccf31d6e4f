"""The tree of steps that a journal describes, and the order in which a replay hands out their results.

A replay runs the node from its top. A step that had ended gives its result in one piece, and one that had not
is entered again. Results are handed out in the journal's order, so that whatever depended on timing, such as
a race or an agent's schedule, comes out as before.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import trio
from msgspec import Struct

from lcdata.engine.journal.entries import Ended, Entry, Intent, Metered, Retried, SavedWrites, Started
from lcdata.engine.records import StepRecord


class JournalStep(Struct, eq=False):
    """A step, or a value that a node type remembers. Number 0 is the run itself."""

    number: int
    parent: "JournalStep | None"
    started_at: float
    attempt_at: float
    optional: bool = False
    attempt: int = 1
    intents: int = 0  # in this attempt
    # From the journal, if an earlier process began it.
    is_restored: bool = False
    start_position: int = 0
    end_position: int = 0
    ended: Ended | None = None
    record: StepRecord | None = None
    writes: SavedWrites | None = None  # of its earlier attempts
    unclaimed: "dict[str, JournalStep]" = {}  # the children of this attempt that the replay has not reached
    meters: list[Metered] = []  # of the steps under it too
    # While it runs.
    counts: dict[str, int] = {}  # how often this attempt has started a child of each name
    earlier_values: list[Any] = []  # in a retry: what its first attempt remembers, without doing the work
    deadline: float | None = None
    open_children: int = 0
    blocked: int = 0  # how many of its tasks wait for the replay or for an answer
    awaits_text: Callable[[], bool] | None = None  # if it started early: whether its text is unfinished
    is_cleaning_up: bool = False  # its `on_cancel` is running

    def lineage(self) -> "Iterator[JournalStep]":
        step: JournalStep | None = self
        while step is not None:
            yield step
            step = step.parent

    @property
    def wait_id(self) -> str:
        return f"{self.number}.{self.attempt}.{self.intents}"

    @property
    def has_written(self) -> bool:
        """Whether the journal shows a write of it, or of a step under it that has not been replayed."""
        if self.ended is not None:
            return self.ended.writes is not None
        return bool(self.intents or self.writes) or any(c.has_written for c in self.unclaimed.values())

    @property
    def is_idle(self) -> bool:
        return self.blocked > 0 or self.open_children > 0 or bool(self.awaits_text and self.awaits_text())


def read_steps(entries: Iterable[Entry]) -> dict[int, JournalStep]:
    """Return every step by number, in the order of their starts."""
    steps: dict[int, JournalStep] = {}
    for position, entry in enumerate(entries):
        if isinstance(entry, Started):
            parent = steps.get(entry.parent)
            step = steps[entry.step] = JournalStep(entry.step, parent, entry.at, entry.at, entry.optional)
            step.is_restored, step.start_position = True, position
            if entry.label is not None:
                step.record = StepRecord(*entry.label, "running", datetime.fromtimestamp(entry.at, UTC))
            if parent is not None:
                parent.unclaimed[entry.name] = step
        elif isinstance(entry, Ended):
            step = steps[entry.step]
            step.ended, step.end_position, step.record, step.unclaimed = entry, position, entry.record, {}
        elif isinstance(entry, Retried):
            step = steps[entry.step]
            step.attempt, step.attempt_at, step.writes = step.attempt + 1, entry.at, entry.writes
            step.intents, step.unclaimed = 0, {}
        elif isinstance(entry, Intent):
            steps[entry.step].intents += 1
        elif isinstance(entry, Metered):
            for step in steps[entry.step].lineage():
                step.meters.append(entry)
    return steps


class ReplayOrder:
    """The starts and ends that a replay has yet to pass, by their positions in the journal."""

    def __init__(self, root: JournalStep) -> None:
        self._pending = dict(_positions(root))
        self._order = sorted(self._pending, reverse=True)
        self._waiting: dict[int, trio.Event] = {}

    def mark_passed(self, position: int) -> None:
        self._pending.pop(position, None)
        if (first := self._first()) in self._waiting:
            self._waiting[first].set()

    async def wait_for(self, position: int) -> None:
        """Return when all before it have been passed. What has happened cannot be cancelled."""
        if position in self._pending and self._first() != position:
            self._waiting[position] = event = trio.Event()
            with trio.CancelScope(shield=True):
                await event.wait()
            del self._waiting[position]
        self.mark_passed(position)

    def skip(self) -> JournalStep | None:
        """Give up on the step that the replay is waiting for, and return it. None means that it is over."""
        if (position := self._first()) < 0:
            return None
        step = self._pending[position]
        self.mark_passed(position)
        return step

    def _first(self) -> int:
        while self._order and self._order[-1] not in self._pending:
            self._order.pop()
        return self._order[-1] if self._order else -1


def _positions(parent: JournalStep) -> Iterator[tuple[int, JournalStep]]:
    for step in parent.unclaimed.values():
        if not step.optional:
            yield step.start_position, step
            if step.ended is None:
                yield from _positions(step)
            elif not step.ended.interrupted:
                yield step.end_position, step
