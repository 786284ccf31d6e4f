"""One run: its state, its record, its event log, and the steps that are running.

- A run moves only along `_TRANSITIONS`, and only through its own methods.
- Every started step ends exactly once, before its parent does. The final event comes last.
- Nothing here waits for a reader, and nothing leaves unmasked.
- An interruption is a cancel that waits for the writes that have begun.
- `cancel_step` returns only when the work under the cancelled scope has ended.
"""

import copy
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from time import perf_counter
from typing import Any, Literal, Protocol, TypeVar, TypeVarTuple, cast

import msgspec
import trio
from msgspec import Struct

from lcdata._core.masking import MASK, MAX_SECRET_LENGTH, MAX_SECRETS
from lcdata._core.offload import AllowanceSpent, compute_in_thread, compute_on_loop
from lcdata.catalog import Catalog, Node, Step, misspelt_inputs
from lcdata.config.credentials import Environment
from lcdata.config.documents import TooLargeError, encode_json, is_large
from lcdata.config.settings import MB
from lcdata.engine.digests import node_digests
from lcdata.engine.encoding import (
    DEEPEST,
    SMALL_STEP_BYTES,
    check_nesting,
    encode,
    masked_record,
    masked_struct,
    masked_value,
)
from lcdata.engine.events import Event, EventLog
from lcdata.engine.journal import Journal, JournalStep
from lcdata.engine.journal.entries import Failure, Secret, Stopping, Warned
from lcdata.engine.live import LiveText, Subscriptions
from lcdata.engine.notes import MAX_ERROR_CHARS, FailedAttempt, Note, Notes
from lcdata.engine.records import Record, Status, StepRecord, Waiting
from lcdata.engine.spec import RunSpec, Services
from lcdata.engine.usage import Spending, Usage, add_costs
from lcdata.engine.writes import Recovery, Writes
from lcdata.errors import ConflictError, InputError, NotFoundError, StepError, did_you_mean, encodable

# How long a run may compute before it yields to other tasks, timers and cancels.
TIME_SLICE = 0.0005
# How long an interruption waits for a write that has no timeout of its own.
WRITE_GRACE = 15.0

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def concealed(value: Any) -> Any:
    """Return the placeholder that an event shows for a value that may be a secret."""
    return dict.fromkeys(islice(value, 1000), MASK) if isinstance(value, dict) else MASK


RunState = Literal["prepared", "queued", "running", "concluded", "finished"]
# A concluded run has its result, which is stored before the final event makes it "finished".
_TRANSITIONS: dict[RunState, tuple[RunState, ...]] = {
    "prepared": ("queued", "running", "concluded"),
    "queued": ("running", "concluded"),
    "running": ("concluded",),
    "concluded": ("finished",),
    "finished": (),
}
# In a test case: returns the output that replaces the call at a path, or None to make the call.
Mock = Callable[[str], dict[str, Any] | None]
OnInterrupt = Literal["finish", "cancel"]
StepBody = Callable[["Frame", Any, dict[str, Any]], Awaitable[Any]]


class Frame(Struct, eq=False):
    """A step while it runs. The root node has a frame too, and so has a call that a node type makes."""

    run: "Run"
    parent: "Frame | None"
    path: str
    subscriptions: Subscriptions
    # These are inherited by the steps under it.
    bodies: Mapping[type[Step], StepBody]  # what each kind of step does
    catalog: Catalog
    depth: int = 0
    awaited: LiveText | None = None  # the unfinished text on which it started early
    concealed: bool = False  # it is in a node with a secret output, which cannot be masked until that ends
    muted: bool = False  # its chunks are dropped
    recovery: Recovery | None = None
    # These are its own.
    record: StepRecord = cast(StepRecord, None)  # `Run.start_step` sets it; other frames have none
    started: float = 0
    scope: trio.CancelScope | None = None
    token_budget: int | None = None  # what it and the steps under it may still spend
    spending: Spending | None = None  # only if it has a `max_cost`
    streamed: bool = False  # text or chunks have left this step, or one under it
    restreams: bool = False  # another attempt would send some of them again
    retry_forbidden: bool = False
    writes: Writes | None = None
    has_timeout: bool = False
    tool_interrupts: OnInterrupt | None = None  # set if the step under it is a tool call
    journal_step: JournalStep | None = None  # in a durable run, unless it has no record and is not the root
    is_cleaning_up: bool = False  # the step under it is an `on_cancel`
    replays: bool = True  # False if a node type makes the call under it, and may not make it in a replay
    # For `.step.key`, and filled only when a template reads it.
    call_key: str = ""  # its key, if a node type made this call
    call_counts: dict[str, int] | None = None  # how often this attempt has made each call

    def child(
        self, path: str, subscriptions: Subscriptions = (), record: Any = None, started: float = 0
    ) -> "Frame":
        return Frame(
            self.run,
            self,
            path,
            subscriptions,
            self.bodies,
            self.catalog,
            self.depth,
            self.awaited,
            self.concealed,
            self.muted,
            self.recovery,
            record,
            started,
        )

    def below(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    def lineage(self) -> "Iterator[Frame]":
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    async def compute(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """As `documents.compute`, but the work can be cancelled even if the step has no cancel scope."""
        try:
            return compute_on_loop(function, *arguments)
        except AllowanceSpent:
            pass
        return await self.compute_in_thread(function, *arguments)

    async def compute_in_thread(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if self.scope is not None:
            return await compute_in_thread(function, *arguments)
        with trio.CancelScope() as self.scope:
            try:
                return await compute_in_thread(function, *arguments)
            finally:
                if not self.scope.cancel_called:
                    self.scope = None
        raise StepError("the step was cancelled", "step_cancelled")

    def limit_cost(self, max_cost: float) -> None:
        """Limit what this step, in all its attempts, and the steps under it may cost."""
        self.spending = Spending(max_cost)
        for spent in self.journal_step.meters if self.journal_step else ():
            self.spending.add(spent.usage, spent.cost, spent.source)

    def add_writes(self, key: object, part: Writes) -> None:
        self.writes = self.writes or Writes(self.path)
        self.writes.add(key, part)

    def forget_writes(self) -> None:
        """Drop the record of an idempotent node's writes, so that another attempt starts from its top."""
        self.writes, self.restreams = None, self.streamed

    def mark_streamed(self) -> None:
        self.restreams = True
        frame: Frame | None = self
        while frame is not None and not frame.streamed:
            frame.streamed, frame = True, frame.parent


class StepObserver(Protocol):
    """Is notified of each step, in the task that runs the step."""

    def step_started(self, frame: Frame) -> None: ...

    def step_ended(self, frame: Frame) -> None: ...


class Run:
    # Past 30 attributes in a dictionary, CPython 3.11 looks up each method and attribute the slow way.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_aborted_by",
        "_before_write",
        "_cancel_requested_at",
        "_cancelled_steps",
        "_confirmation",
        "_effects_resumed",
        "_encoded_output",
        "_frames",
        "_interrupted",
        "_journalled_secrets",
        "_large_steps",
        "_max_output",
        "_max_steps",
        "_observer",
        "_record_room",
        "_repeats",
        "_started",
        "_state",
        "_writing",
        "active_seconds",
        "allows_immediate_steps",
        "cancel_durations",
        "catalog",
        "env",
        "finished",
        "id",
        "journal",
        "log",
        "mask",
        "mock",
        "node",
        "notes",
        "now",
        "on_held",
        "output_size",
        "record",
        "scope",
        "services",
        "slice_end",
        "spec",
        "spending",
    )

    def __init__(
        self,
        spec: RunSpec,
        catalog: Catalog,
        env: Environment,
        services: Services,
        *,
        mock: Mock | None = None,
        before_write: Callable[[], Awaitable[None]] | None = None,
        waited: float = 0,
        root: Node | None = None,
    ) -> None:
        """`before_write` is awaited before each write begins, until it has returned once.

        `waited` is how many seconds ago another process accepted the run, and counts towards its duration.
        `root` is run in place of the catalog's node. Raises `InputError` if the input holds too many secrets.
        """
        self.spec, self.id, self.node = spec, spec.id, root or catalog.node(spec.node)
        self.catalog, self.env, self.services, self.mock = catalog, env, services, mock
        self.mask = copy.copy(services.mask)
        self.journal: Journal | None = None  # only a durable run has one
        self.notes: Notes | None = None  # until a step has one
        self.active_seconds = 0.0  # before it was last suspended
        self._journalled_secrets: set[str] = set()
        if spec.reuse is not None:
            self.mask.add(spec.reuse.secrets)
        self.register_secrets(spec.input, self.node.secret_inputs)
        self.record = Record(
            run_id=spec.id,
            node=spec.node,
            env=spec.env,
            input=spec.input,
            started_at=spec.accepted_at,
            cost=0.0,
            conversation_id=spec.conversation_id,
            retry_of=spec.retry_of,
            warnings=[self.mask.text(warning) for warning in misspelt_inputs(self.node, spec.input)],
        )
        self.log = EventLog(int(services.settings.event_buffer_mb * MB))
        self.scope = trio.CancelScope()
        self.finished = trio.Event()
        self.output_size = 0
        self.spending = Spending(services.settings.max_cost)
        self.cancel_durations: list[tuple[str, float]] = []  # of the "run" or a "step", in seconds
        self.slice_end = 0.0
        self.allows_immediate_steps = mock is None and spec.reuse is None  # see `immediate.py`
        self.on_held: Callable[[], None] | None = None  # a provisional run has begun to wait
        self._state: RunState = "prepared"
        self._confirmation: trio.Event | None = None
        self._before_write = before_write
        self._effects_resumed: trio.Event | None = None
        self._writing: dict[Frame, None] = {}  # the steps that an interruption would wait for
        self._interrupted = False
        self._observer: StepObserver | None = None
        self.now = trio.lowlevel.current_clock().current_time  # quicker than `trio.current_time`
        self._started = self.now() - waited
        self._max_output = int(services.settings.max_output_mb * MB)
        self._record_room = int(services.settings.max_record_mb * MB)
        self._max_steps = services.settings.max_steps
        self._frames: dict[str, Frame | None] = {}  # every path so far; None once its step has ended
        self._large_steps: set[str] = set()  # their paths
        self._encoded_output: bytes | None = None  # the run's output, masked, if it is large
        self._cancel_requested_at: float | None = None
        self._aborted_by: StepError | None = None
        self._repeats: dict[str, int] = {}
        self._cancelled_steps: dict[str, tuple[trio.Event, float]] = {}  # by path, with when that was asked

    @property
    def state(self) -> RunState:
        return self._state

    @property
    def status(self) -> Status:
        return self.record.status

    @property
    def cancel_requested(self) -> bool:
        return self._cancel_requested_at is not None

    @property
    def provisional(self) -> bool:
        """Whether the run is held: it waits at its first side effect, and is not stored."""
        return self._confirmation is not None

    def hold(self, confirmation: trio.Event) -> None:
        """Make a prepared run provisional. `confirm` or `stop` sets the event."""
        assert self._state == "prepared"
        self._confirmation = confirmation

    def confirm(self) -> None:
        """Let a provisional run go on as an ordinary one."""
        assert self._confirmation is not None
        self._confirmation.set()
        self._confirmation = None

    async def wait_while_held(self) -> None:
        if (confirmation := self._confirmation) is not None:
            if self.on_held is not None:
                await trio.lowlevel.checkpoint()  # so that the steps beside this one have started
            if self.on_held is not None:  # unless it was confirmed meanwhile
                self.on_held()
            await confirmation.wait()

    def pause_effects(self) -> None:
        """Let no side effect begin until `resume_effects`, except in a tool call that has begun to write."""
        if self._effects_resumed is None:
            self._effects_resumed = trio.Event()

    def resume_effects(self) -> None:
        if self._effects_resumed is not None:
            self._effects_resumed.set()
            self._effects_resumed = None

    async def wait_while_paused(self, frame: Frame) -> None:
        while self._effects_resumed is not None and self._writing.keys().isdisjoint(frame.lineage()):
            if any(outer.is_cleaning_up for outer in frame.lineage()):  # an interrupted turn never resumes
                break
            await self._effects_resumed.wait()
        await trio.lowlevel.checkpoint_if_cancelled()

    def protect_write(self, frame: Frame) -> None:
        """Note that a step has begun to write. An interruption waits for it, or for its whole tool call."""
        protected = frame
        for step in frame.lineage():
            if step.parent is not None and step.parent.tool_interrupts == "cancel":
                return
            if step.parent is not None and step.parent.tool_interrupts == "finish":
                protected = step
        if protected not in self._writing:
            self._writing[protected] = None
            if self._interrupted:
                self._shield(protected)

    def _shield(self, frame: Frame) -> None:
        if frame.scope is not None and frame.record.status == "running":
            frame.scope.shield = True
            if not frame.has_timeout:
                frame.scope.relative_deadline = WRITE_GRACE

    @property
    def is_finishing_writes(self) -> bool:
        return self._interrupted and any(frame.record.status == "running" for frame in self._writing)

    async def wait_to_write(self) -> None:
        if self._before_write is not None:
            await self._before_write()
            self._before_write = None

    def observe(self, observer: StepObserver) -> None:
        self._observer, self.allows_immediate_steps = observer, False

    def enqueue(self) -> None:
        self._move_to("queued")

    def begin(self) -> None:
        """Mark the run as running, unless it is so already."""
        self._move_to("running")
        self.record.status = "running"

    def _move_to(self, state: RunState) -> None:
        assert state == self._state or state in _TRANSITIONS[self._state], f"{self._state} -> {state}"
        self._state = state

    def resume(self, earlier: EventLog) -> None:
        """Continue the log of a lost attempt, all of whose steps have been ended."""
        self.log = earlier
        self._frames = dict.fromkeys(event.path for event in earlier.decoded() if event.path)
        if self._frames:
            self.record.cost = None  # what those steps spent was lost with them

    def use_journal(self, journal: Journal) -> None:
        """Make a prepared run durable, with the steps of its earlier activations."""
        self.journal, self.log, self.allows_immediate_steps = journal, journal.log, False
        self.scope.shield = True  # a process that stops hands the run over, and does not cancel it
        self.record.durable, self.record.steps = True, journal.records
        self._frames = dict.fromkeys(step.path for step in journal.records)
        self._large_steps, self.notes = journal.large_paths, journal.notes
        self._record_room -= min(journal.log.size, self._record_room)

    def journal_secret(self, value: str) -> None:
        """Have a value masked in later activations too, when the environment may have another."""
        if self.journal is not None and value not in self._journalled_secrets:
            self._journalled_secrets.add(value)
            self.journal.add_from_any_thread(Secret(value))

    def warn(self, masked: str) -> None:
        """Add a warning to the record, unless it has that one already."""
        if masked not in self.record.warnings:
            self.record.warnings.append(masked)
            if self.journal is not None:
                self.journal.add(Warned(masked))

    def note(self, frame: Frame, note: Note) -> None:
        self.notes = self.notes or Notes()
        self.notes.add(note, frame.record and frame.record.input)
        if self.journal is not None:
            self.journal.note(note)

    def noted_error(self, frame: Frame, message: str) -> str:
        """Return an error's text as a note of this step has it."""
        return MASK if frame.concealed else self.mask.text(encodable(message))[:MAX_ERROR_CHARS]

    def announce_retry(self, frame: Frame, attempt: int, delay_ms: float, error: str, code: str) -> None:
        """Send a `retry` event, and note the attempt before it."""
        self.emit("retry", frame, attempt=attempt, delay_ms=delay_ms, error=error, error_code=code)
        noted = self.noted_error(frame, error)
        self.note(frame, FailedAttempt(frame.path, datetime.now(UTC), noted, code, delay_ms))

    def add_usage(self, usage: Usage, cost: float | None, source: str) -> None:
        record = self.record
        record.usage, record.cost = record.usage + usage, add_costs(record.cost, cost)
        record.input_tokens, record.output_tokens = record.usage.input_tokens, record.usage.output_tokens
        self.spending.add(usage, cost, source)
        if record.cost is None and self.spending.known:
            record.known_cost = self.spending.known

    def register_secrets(self, values: dict[str, Any], secret: frozenset[str]) -> None:
        """Add the `secret` members of `values` to the mask. Raises `InputError` past the limits."""
        names = sorted(secret.intersection(values))
        if self.journal is not None and names:
            self.journal.add(Secret([values[name] for name in names]))
        if refused := [name for name in names if not self.mask.add(values[name], bounded=True)]:
            values.update(dict.fromkeys(refused, MASK))
            raise InputError(
                f'"{refused[0]}": a run holds up to {MAX_SECRETS} secrets of {MAX_SECRET_LENGTH} characters; '
                'if this is none, declare it with "secret": false'
            )

    async def breathe(self) -> None:
        """Yield to other tasks once. All tasks of the run share the next time slice."""
        ended = self.slice_end
        await trio.lowlevel.checkpoint()
        if self.slice_end == ended:
            self.slice_end = perf_counter() + TIME_SLICE

    def emit(self, name: str, frame: Frame | None = None, masked: bool = False, **fields: Any) -> None:
        """Append an event to the log. With `masked`, its data is masked already."""
        if self.journal is not None and self.journal.is_replaying and frame is not None:
            return  # it was sent before
        seq, now = self.log.count + 1, datetime.now(UTC)
        if frame is None or not frame.path:
            event = Event(name, self.id, seq, now, None, self.node.name, **fields)
        else:
            event = Event(name, self.id, seq, now, frame.record.id, frame.record.node, frame.path, **fields)
        self.log.append(encode(event) if masked else masked_struct(event, self.mask))

    def start_step(
        self,
        parent: Frame,
        id: str,
        node: str | None,
        path: str,
        subscriptions: Subscriptions,
        earlier: StepRecord | None = None,
    ) -> Frame:
        """With `earlier`, go on with that record, which an earlier activation began."""
        if earlier is not None:
            started = self.now() - (datetime.now(UTC) - earlier.started_at).total_seconds()
            frame = self._frames[earlier.path] = parent.child(earlier.path, subscriptions, earlier, started)
            if self._observer is not None:
                self._observer.step_started(frame)
            return frame
        first = path
        while path in self._frames:
            self._repeats[first] = repeat = self._repeats.get(first, 1) + 1
            path = f"{first}#{repeat}"
        if len(self._frames) >= self._max_steps:
            raise StepError(f"the run has more than {self._max_steps} steps (max_steps)", "limit")
        now = datetime.now(UTC)
        record = StepRecord(id, node, path, "running", now)
        frame = self._frames[path] = parent.child(path, subscriptions, record, self.now())
        self.record.steps.append(record)
        self.log.append(encode(Event("step_started", self.id, self.log.count + 1, now, id, node, path)))
        if self._observer is not None:
            self._observer.step_started(frame)
        return frame

    def end_step(
        self,
        frame: Frame,
        status: Status,
        output: Any = None,
        error: StepError | None = None,
        large: bytes | None = None,
    ) -> None:
        """Record the end of a step. If the output is too large, raise `StepError` and leave it running.

        For an output that `is_large`, `large` is what `encode_output` gave.
        """
        step, path = frame.record, frame.path
        taken = int((self.now() - frame.started) * 1e6 + 0.5) / 1000
        seq, now = self.log.count + 1, datetime.now(UTC)
        event = Event("step_" + status, self.id, seq, now, step.id, step.node, path, output, taken)
        if error is not None:
            event.error = step.error = str(error)
            event.error_code = step.error_code = error.code
        if large is None:
            encoded = masked_struct(event, self.mask)
        else:
            event.output = msgspec.Raw(large)
            encoded = encode(event)
        if (size := len(encoded)) > SMALL_STEP_BYTES:
            self._large_steps.add(path)
        if output is not None:
            if size > self._max_output:
                self.check_size(size)
            if large is None and size > 2 * DEEPEST:
                check_nesting(output, encoded)
            if size > self._record_room:
                raise self._record_too_large()
            self._record_room -= size
            if frame.parent is not None and frame.parent.concealed:
                event.output = concealed(output)
                encoded = masked_struct(event, self.mask)
        self.log.append(encoded)
        step.status, step.duration_ms, step.output = status, taken, output
        self._frames[path] = None
        if self._observer is not None:
            self._observer.step_ended(frame)
        if path in self._cancelled_steps:
            stopped, asked = self._cancelled_steps.pop(path)
            self.cancel_durations.append(("step", self.now() - asked))
            stopped.set()

    def abandon_step(self, step: StepRecord) -> None:
        """End a step that an earlier activation began, and that this one did not enter."""
        step.status = "cancelled"
        fields = {"step_id": step.id, "node": step.node, "path": step.path}
        self.log.append(encode(self.log.next_event(self.id, "step_cancelled", **fields)))

    def add_completed_step(self, step: StepRecord, input_size: int) -> bool:
        """Do as `start_step`, `record_input` and `end_step` for a step that is done, and is not large.

        Where they would rename it or raise, this changes nothing, and returns False or raises.
        """
        id, node, path, log = step.id, step.node, step.path, self.log
        if path in self._frames or len(self._frames) >= self._max_steps:
            return False
        seq, now = log.count + 1, datetime.now(UTC)
        end = Event("step_completed", self.id, seq + 1, now, id, node, path, step.output, step.duration_ms)
        size = len(encoded := masked_struct(end, self.mask))
        if size > self._max_output or input_size + size > self._record_room:
            return False
        if size > 2 * DEEPEST:
            check_nesting(step.output, encoded)
        if size > SMALL_STEP_BYTES or input_size > SMALL_STEP_BYTES:
            self._large_steps.add(path)
        self._record_room -= input_size + size
        self._frames[path] = None
        self.record.steps.append(step)
        log.append(encode(Event("step_started", self.id, seq, step.started_at, id, node, path)))
        log.append(encoded)
        return True

    def encode_output(self, output: Any) -> bytes:
        """Return a large output as masked JSON. Raises `StepError` if it is too large or deep. Blocks."""
        try:
            encoded = masked_value(output, self.mask, self._max_output)
        except TooLargeError:
            raise self._output_too_large() from None
        check_nesting(output, encoded)
        return encoded

    async def check_output(self, output: Any) -> None:
        """Measure the run's own output, and encode a large one now, since `announce` cannot wait."""
        if is_large(output):
            self._encoded_output = await compute_in_thread(self.encode_output, output)
        self.output_size = len(self._encoded_output or encode(output))
        self.check_size(self.output_size)

    def encode_input(self, input: dict[str, Any]) -> bytes:
        """Return a step's input as JSON. Raises `StepError` if it is too large. Use it with `compute`."""
        try:
            return encode_json(input, encode, self._record_room)
        except TooLargeError:
            raise self._record_too_large() from None

    def record_input(self, frame: Frame, input: dict[str, Any], size: int, secret: frozenset[str]) -> None:
        """Put a step's input in the record, and its `secret` members in the mask."""
        if size > self._record_room:  # steps share values in memory, but not once encoded
            raise self._record_too_large()
        self._record_room -= size
        if size > SMALL_STEP_BYTES:
            self._large_steps.add(frame.path)
        try:
            if not secret.isdisjoint(input):
                self.register_secrets(input, secret)
        finally:  # only now, since a thread may be encoding the record
            frame.record.input = input

    def _record_too_large(self) -> StepError:
        limit = self.services.settings.max_record_mb
        return StepError(f"the run's record would be larger than {limit:g} MB (max_record_mb)", "limit")

    def _output_too_large(self) -> StepError:
        return StepError(f"the output is larger than {self._max_output / MB:g} MB (max_output_mb)", "limit")

    def check_size(self, size: int) -> None:
        if size > self._max_output:
            raise self._output_too_large()

    def conclude(self, status: Status, output: Any = None, error: StepError | None = None) -> None:
        """Set the run's result. The final event is not sent yet, so that the result can be stored first."""
        record = self.record
        if self._aborted_by is not None and self._state == "running" and not self.cancel_requested:
            status, output, error = "failed", None, self._aborted_by
        if self._state != "finished":  # a run that could not be stored is marked as failed afterwards
            self._move_to("concluded")
        if status != "completed":
            self._encoded_output = None
            if record.conversation_id is None:
                names = [record.node, *(step.node for step in record.steps)]
                record.node_digests = node_digests(self.catalog, names)
        record.status, record.output, record.ended_at = status, output, datetime.now(UTC)
        record.duration_ms = self.elapsed_ms()
        if self._cancel_requested_at is not None:
            self.cancel_durations.append(("run", self.now() - self._cancel_requested_at))
        if error is not None:
            record.error = f'step "{error.path}": {error}' if error.path else str(error)
            record.error_code = error.code

    def suspend(self, waiting: list[Waiting]) -> None:
        """Conclude this activation of a durable run, whose work has stopped."""
        self._move_to("concluded")
        self.record.status, self.record.waiting = "suspended", waiting
        for stopped, _ in self._cancelled_steps.values():
            stopped.set()

    def announce(self) -> None:
        """Close the log with the final event."""
        record = self.record
        if self.journal is not None and record.status == "suspended":
            if self.journal.final_event:
                self.log.close(self.journal.final_event)
            else:  # it is not committed, and the next `seq` is the next owner's
                self.journal.log.close_without_event()
            return
        event = self.log.next_event(self.id, f"run_{record.status}", node=record.node, output=record.output)
        event.duration_ms, event.error, event.error_code = record.duration_ms, record.error, record.error_code
        event.usage, event.cost = record.usage, record.cost
        if self._encoded_output is None:
            self.log.close(masked_struct(event, self.mask))
        else:
            event.output = msgspec.Raw(self._encoded_output)
            self.log.close(encode(event))

    def finish(self) -> None:
        """Wake those who wait for the run. Its log must have the final event."""
        self._state = "finished"  # from any state, since a fault may have prevented the conclusion
        self.finished.set()

    def elapsed_ms(self) -> float:
        return round((self.now() - self._started) * 1000, 3)

    def record_json(self) -> bytes:
        """Return the record as it stands, masked. On the event loop, call it through `compute`."""
        if self.journal is not None and self.record.status != "suspended":
            self.record.waiting = [*self.journal.waits.values()]
        output = self._encoded_output if self.record.output is not None else None
        return masked_record(self.record, self.mask, self._large_steps, output)

    def noted_record_json(self) -> bytes:
        """Do as `record_json`, with the notes. Only the store and the routes of steps may have those."""
        record = self.record_json()
        return record if self.notes is None else self.notes.added_to(record, self.mask)

    def stop(self) -> None:
        """Ask the run to stop, without waiting for it."""
        self._interrupted = False
        for frame in self._writing:
            if frame.scope is not None:
                frame.scope.shield = False
        self._request_cancel()

    def interrupt(self) -> None:
        """Do as `stop`, but let each write that has begun run to its end."""
        if not self.cancel_requested:
            self._interrupted = True
            for frame in self._writing:
                self._shield(frame)
            self._request_cancel()

    def _request_cancel(self) -> None:
        if self._cancel_requested_at is None:
            self._cancel_requested_at = self.now()
        self._cancel_scope(None)
        if self._confirmation is not None:
            self._confirmation.set()

    def abort(self, error: StepError) -> None:
        """Stop the run's work, past any error handler, and have it fail with `error`."""
        self._aborted_by = self._aborted_by or error
        self._cancel_scope(error)

    def _cancel_scope(self, error: StepError | None) -> None:
        if self.journal is None:
            self.scope.cancel()
        elif self._state != "concluded" and self._state != "finished":
            self.journal.add(Stopping(Failure.of(error)))
            self.journal.after_replay(self.scope.cancel)  # so that each step that had begun is cancelled

    async def cancel_step(self, path: str) -> None:
        if path not in self._frames:
            running = [known for known, frame in self._frames.items() if frame is not None]
            raise NotFoundError(f'the run has no step "{path:.200}"{did_you_mean(path, running[:100])}')
        frame = self._frames[path]
        if frame is None or frame.scope is None:
            raise ConflictError(f'step "{path}" has already ended')
        frame.scope.cancel()
        stopped, _ = self._cancelled_steps.setdefault(path, (trio.Event(), self.now()))
        await stopped.wait()
