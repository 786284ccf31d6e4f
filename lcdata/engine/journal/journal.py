"""One activation of a durable run: what it adds to the journal, and what it waits for.

- Entries and events are committed in order, by one task. A node starts only once all before it is committed.
- Nothing new starts until the replay is over.
- Once the journal is frozen it takes nothing more, so the cancel that suspends a run leaves no trace.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from math import inf

import msgspec
import trio

from lcdata.config.documents import is_large
from lcdata.engine.journal.entries import (
    Answer,
    Batch,
    Ended,
    Entry,
    Intent,
    JournalStorage,
    Retried,
    SavedWrites,
    Started,
)
from lcdata.engine.journal.log import JournalLog
from lcdata.engine.journal.replay import JournalStep, ReplayOrder, read_steps
from lcdata.engine.notes import Note, Notes
from lcdata.engine.records import Waiting

_COMMIT_DELAY = 0.005  # for what no node is waiting for, such as chunks
# A task that goes from one step to the next passes far fewer checkpoints than this.
_QUIET_TICKS = 16


class Journal:
    def __init__(self, max_log_bytes: int, batches: Sequence[Batch] = ()) -> None:
        """`batches` are those that earlier activations committed. With many, call this in a thread."""
        self.restored = [entry for batch in batches for entry in batch.entries]
        self.steps = read_steps(self.restored)  # the engine empties both once it has read them
        # What the run's record needs is picked out here, so that the event loop need not.
        self.run_entries = [e for e in self.restored if not isinstance(e, (Started, Ended, Intent))]
        self.records = [step.record for step in self.steps.values() if step.record is not None]
        self.large_paths = {step.path for step in self.records if is_large([step.input, step.output])}
        notes = [note for batch in batches for note in batch.notes]
        self.notes = Notes(notes) if notes else None
        self.log = JournalLog(max_log_bytes, [bytes(e) for b in batches for e in b.events], self._add_event)
        self.storage: JournalStorage | None = None  # set once the run is stored
        self.is_replaying = bool(self.steps)
        self.is_handing_over = self.is_lost = False
        self.outwaits_writes = False  # the hand-over has no time limit yet
        self.final_event = b""  # `run_suspended`, which is committed before it is sent
        self.waits: dict[str, Waiting] = {}
        self.writing: set[JournalStep] = set()
        self.computing: set[object] = set()  # the run's work in threads
        self.progress = 0  # grows whenever a task of the run goes on
        self.changed = trio.Event()  # a step has ended or begun to wait, or the run is to be handed over
        self._batch, self._batches = Batch(), len(batches)
        self._late_entries: deque[Entry] = deque()
        self._wait_changes: dict[str, Waiting | None] = {}
        self._delay, self._committed = trio.CancelScope(), trio.Event()
        self._in_flight: trio.Event | None = None
        self._needed = trio.Event()
        self._answers: dict[str, Answer] = {}
        self._answered: dict[str, trio.Event] = {}
        self._replayed = trio.Event()
        self._overdue: OrderedDict[str, tuple[float, trio.Event]] = OrderedDict()  # when each came due
        self._after_replay: list[Callable[[], None]] = []
        self._count = max(self.steps, default=0)
        self.root = self.steps.get(0) or JournalStep(0, None, now := time.time(), now)
        self.open_steps = {self.root}
        self.order = ReplayOrder(self.root)
        if not self.steps:
            self._batch.entries.append(Started(0, -1, "", self.root.started_at))

    @property
    def is_frozen(self) -> bool:
        return self.log.is_frozen

    def add(self, entry: Entry) -> None:
        if not self.is_frozen:
            self._batch.entries.append(entry)
            self._commit_soon()

    def note(self, note: Note) -> None:
        """Add a note, which goes with the next commit."""
        if not self.is_frozen:
            self._batch.notes.append(note)

    def add_from_any_thread(self, entry: Entry) -> None:
        """Add an entry that may wait for the next commit."""
        self._late_entries.append(entry)

    def _add_event(self, encoded: bytes) -> None:
        self._batch.events.append(msgspec.Raw(encoded))
        self._commit_soon()

    def _commit_soon(self) -> None:
        if self._delay.deadline == inf:
            self._delay.deadline = trio.current_time() + _COMMIT_DELAY

    def freeze(self, final_event: bytes) -> None:
        self._add_event(final_event)
        self.final_event, self.log.is_frozen = final_event, True

    def drop_uncommitted(self) -> None:
        """Keep from readers the events that the store lacks, since others may get their `seq`."""
        if self.is_lost or self._batch.events or self._in_flight is not None:
            self.final_event = b""
            self.log.drop_uncommitted()

    async def flush(self) -> None:
        """Wait until all that has been added is committed, or the run is lost."""
        if self.is_lost:
            return
        if self._batch.entries or self._batch.events or self._wait_changes:
            self._needed.set()
            await self._committed.wait()
        elif self._in_flight is not None:
            await self._in_flight.wait()

    async def commit(self) -> None:
        """Do as `flush` for a node that is about to start, which it may not in a frozen journal."""
        await self.flush()
        if self.is_frozen:
            await trio.sleep_forever()

    async def write_until_lost(self) -> None:
        """Commit the batches. Returns if another process has taken the run over."""
        assert self.storage is not None
        while not self.is_lost:
            with self._delay:
                await self._needed.wait()
            while self._late_entries:
                self._batch.entries.append(self._late_entries.popleft())
            batch, waits, committed, events = self._batch, self._wait_changes, self._committed, self.log.count
            self._batch, self._wait_changes, self._in_flight = Batch(), {}, committed
            self._delay, self._needed, self._committed = trio.CancelScope(), trio.Event(), trio.Event()
            if await self.storage.append(self._batches, batch, waits):
                self._batches += 1
                self.log.release(events)
            else:
                self.is_lost = self.log.is_frozen = True
                self._committed.set()
            self._in_flight = None
            committed.set()

    async def find(self, parent: JournalStep, name: str) -> tuple[str, JournalStep | None]:
        """Return the full name of the parent's next child, and that child if the journal has it."""
        parent.counts[name] = count = parent.counts.get(name, 0) + 1
        name = f"{name} {count}"
        if (step := parent.unclaimed.pop(name, None)) is None:
            await self.wait_for_replay(parent)
        else:
            self.order.mark_passed(step.start_position)
        return name, step

    def start(
        self, parent: JournalStep, name: str, label: tuple[str, str | None, str] | None, optional: bool
    ) -> JournalStep:
        self._count += 1
        now = time.time()
        self.add(Started(self._count, parent.number, name, now, label, optional))
        return JournalStep(self._count, parent, now, now, optional, awaits_text=parent.awaits_text)

    def enter(self, step: JournalStep) -> None:
        assert step.parent is not None
        self.open_steps.add(step)
        step.parent.open_children += 1

    def end(self, step: JournalStep, ended: Ended) -> None:
        assert step.parent is not None
        self.add(ended)
        self.open_steps.remove(step)
        self.writing.discard(step)
        step.parent.open_children -= 1
        self._note_change()

    def retry(self, step: JournalStep, delay: float, writes: SavedWrites | None) -> None:
        step.attempt, step.attempt_at, step.intents = step.attempt + 1, time.time() + delay, 0
        step.counts, step.deadline = {}, None
        self.writing.discard(step)
        self.add(Retried(step.number, step.attempt_at, writes))
        self._note_change()

    async def intend_to_write(self, step: JournalStep) -> None:
        if self.is_handing_over and not any(outer.is_cleaning_up for outer in step.lineage()):
            await trio.sleep_forever()
        step.intents += 1
        self.writing.add(step)
        self.add(Intent(step.number))

    async def result_of(self, step: JournalStep) -> Ended:
        """Return how a step had ended, when that is due in the replay."""
        assert step.ended is not None and step.parent is not None
        with self._blocking(step.parent):
            await self.order.wait_for(step.end_position)
        return step.ended

    async def wait_for_replay(self, step: JournalStep) -> None:
        if self.is_replaying:
            with self._blocking(step):
                await self._replayed.wait()

    def after_replay(self, callback: Callable[[], None]) -> None:
        if self.is_replaying:
            self._after_replay.append(callback)
        else:
            callback()

    def end_replay(self) -> None:
        self.is_replaying = False
        while self._after_replay:
            self._after_replay.pop()()
        self._overdue = OrderedDict(sorted(self._overdue.items(), key=lambda item: item[1][0]))
        self._replayed.set()

    async def wait(self, step: JournalStep, waiting: Waiting, until: float = inf) -> Answer | None:
        """Return the step's answer, or None at the time `until`. The run may be suspended meanwhile."""
        id = step.wait_id
        try:
            if self.is_replaying:
                await self._catch_up(step, until)
            if id not in self._answers and until > time.time():
                deadline = min([until, *(s.deadline for s in step.lineage() if s.deadline is not None)])
                waiting.deadline = None if deadline == inf else datetime.fromtimestamp(deadline, UTC)
                self.waits[id] = self._wait_changes[id] = waiting
                self._answered[id] = answered = trio.Event()
                self._commit_soon()
                self._note_change()
                with self._blocking(step), trio.move_on_after(max(0, until - time.time())):
                    await answered.wait()
            return self._answers.get(id)
        finally:
            self.close_wait(id)

    async def _catch_up(self, step: JournalStep, until: float) -> None:
        """Wait for the replay, and then for the waits that came due earlier, since they may be in a race."""
        answer = self._answers.get(id := step.wait_id)
        if (due := until if answer is None else answer.at) > time.time() and answer is None:
            return await self.wait_for_replay(step)
        self._overdue[id] = due, (turn := trio.Event())
        try:
            # An answer that came in time counts, even if a timeout has passed since.
            with trio.CancelScope(shield=answer is not None):
                await self.wait_for_replay(step)
            if next(iter(self._overdue)) != id:
                with trio.CancelScope(shield=True):
                    await turn.wait()
        finally:
            del self._overdue[id]
            if self._overdue and not self.is_replaying:
                next(iter(self._overdue.values()))[1].set()

    def close_wait(self, id: str) -> None:
        if not self.is_frozen:
            self.waits.pop(id, None)
            self._answered.pop(id, None)
            self._wait_changes[id] = None

    def answer(self, id: str, answer: Answer) -> None:
        """Give a wait the answer that has been stored for it."""
        self._answers[id] = answer
        if id in self._answered:
            self._answered[id].set()
            self.progress += 1

    def hand_over(self, outwait_writes: bool = False) -> None:
        """Have the run suspended as soon as it has no write under way, for any process to go on with.

        A write gets `WRITE_GRACE`. With `outwait_writes`, that begins only with a later call without it.
        """
        self.is_handing_over, self.outwaits_writes = True, outwait_writes
        self._note_change()

    async def is_idle(self) -> bool:
        """Return whether every task of the run waits for the replay or for an answer, directly or not."""
        progress = self.progress
        for _ in range(_QUIET_TICKS):
            await trio.lowlevel.checkpoint()
            if self.progress != progress or self.computing:
                return False
        return all(step.is_idle for step in self.open_steps)

    @contextmanager
    def _blocking(self, step: JournalStep) -> Iterator[None]:
        step.blocked += 1
        self.progress += 1
        try:
            yield
        finally:
            step.blocked -= 1
            self.progress += 1

    def _note_change(self) -> None:
        self.progress += 1
        if self.waits or self.is_handing_over:
            self.changed.set()
