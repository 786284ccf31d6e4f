"""One run's state: its record, its log, and the steps that are alive.

- Every started step ends exactly once, before its parent does. The final event comes last.
- Nothing here waits for a reader, and nothing leaves unmasked.
- `cancel` returns only when the work under the cancelled scope has ended.
"""

import copy
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol, TypeVar, TypeVarTuple

import msgspec
import trio
from msgspec import Struct

from lcdata._core.masking import MASK, MAX_SECRET_LENGTH, MAX_SECRETS, Mask
from lcdata._core.offload import AllowanceSpent, compute_in_thread, compute_on_loop
from lcdata._core.resources import ResourceCache
from lcdata.audio.clips import ClipStore
from lcdata.catalog import Catalog, Node, misspelt_inputs
from lcdata.config.credentials import Environment
from lcdata.config.documents import TooLargeError, encode_json, is_large
from lcdata.config.settings import MB, Settings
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
from lcdata.engine.live import LiveText, OutputSubscription
from lcdata.engine.records import Record, Status, StepRecord
from lcdata.engine.session import Session, Utterance
from lcdata.engine.writes import Recovery, Writes
from lcdata.errors import ConflictError, InputError, NotFoundError, StepError, did_you_mean
from lcdata.workspace.versions import Workspace

# How long a run may compute before it lets other tasks, timers and cancels have a turn.
SLICE = 0.0005

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def concealed(value: Any) -> Any:
    """What an event shows of a value that may turn out to be a secret."""
    return dict.fromkeys(islice(value, 1000), MASK) if isinstance(value, dict) else MASK


class Services(Struct, frozen=True):
    """What all runs of one runtime share."""

    settings: Settings
    clips: ClipStore
    shared: ResourceCache
    mask: Mask
    root: Path  # the project's folder
    workspace: Workspace
    session: Session | None = None
    said: Utterance | None = None


class Frame:
    """A step while it runs. The run's root node has one too, without a record."""

    __slots__ = (
        "awaited",
        "catalog",
        "concealed",
        "depth",
        "parent",
        "path",
        "record",
        "recovery",
        "restreams",
        "retry_forbidden",
        "run",
        "scope",
        "started",
        "streamed",
        "subscriptions",
        "writes",
    )
    record: StepRecord
    started: float

    def __init__(
        self,
        run: "Run",
        parent: "Frame | None",
        path: str,
        subscriptions: tuple[OutputSubscription, ...] = (),
    ) -> None:
        self.run = run
        self.parent = parent
        self.path = path
        self.subscriptions = subscriptions
        self.catalog: Catalog = parent.catalog if parent else run.catalog
        self.depth: int = parent.depth if parent else 0
        self.awaited: LiveText | None = (
            parent.awaited if parent else None
        )  # the text that it started early on
        # It is, or is under, a node with a secret output, whose value is not known until that node has ended.
        self.concealed: bool = parent.concealed if parent else False
        self.scope: trio.CancelScope | None = None
        self.streamed = False  # text or chunks have left this step, or one under it
        self.restreams = False  # another attempt would send some of them again
        self.retry_forbidden = False
        self.writes: Writes | None = None
        self.recovery: Recovery | None = parent.recovery if parent else None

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
    """Is told of each step, in the task that runs it."""

    def step_started(self, frame: Frame) -> None: ...

    def step_ended(self, frame: Frame) -> None: ...


class Run:
    def __init__(
        self,
        *,
        id: str,
        catalog: Catalog,
        node: Node,
        input: dict[str, Any],
        env_name: str,
        env: Environment,
        services: Services,
        trusted: bool,
        timeout: float,
        client: str = "",
    ) -> None:
        self.id = id
        self.client = client
        self.output_size = 0
        self.catalog = catalog
        self.node = node
        self.env = env
        self.services = services
        self.trusted = trusted
        self.timeout = timeout
        self.mask = copy.copy(services.mask)
        self.register_secrets(input, node.secret_inputs)
        self.record = Record(
            run_id=id, node=node.name, env=env_name, input=input, started_at=datetime.now(UTC)
        )
        self.record.warnings = [self.mask.text(warning) for warning in misspelt_inputs(node, input)]
        self.log = EventLog(int(services.settings.event_buffer_mb * MB))
        self.scope = trio.CancelScope()
        self.cancel_requested = False
        # While this is there, the run is only a guess: it waits at its first side effect, and is not stored.
        self.hold: trio.Event | None = None
        # Awaited before each write begins, so that a cluster can record that the run must not start again.
        self.before_write: Callable[[], Awaitable[None]] | None = None
        # In a test case: gives the output that stands in for the call at a path, if there is one.
        self.mock: Callable[[str], dict[str, Any] | None] | None = None
        self.muted: set[Frame] = set()  # no text leaves the steps under these
        self.budgets: dict[Frame, int] = {}  # the tokens that the steps under these may still spend
        self.answering = False  # the text of its `response` is also sent as `answer` events, as it is written
        self.traceparent = ""  # the caller's, in W3C's form
        self.watcher: StepObserver | None = None
        self.stops: list[tuple[str, float]] = []  # each cancel, of the "run" or a "step", and its seconds
        self.finished = trio.Event()
        self.started = trio.current_time()
        self.slice_end = 0.0
        self._max_output = int(services.settings.max_output_mb * MB)
        self._room = services.settings.max_record_mb * MB
        self._frames: dict[str, Frame | None] = {}  # every path so far; None once its step has ended
        self._large_steps: set[str] = set()  # their paths
        self._encoded_output: bytes | None = None  # the run's output, masked, if it is large
        self._stop_asked: float | None = None
        self._repeats: dict[str, int] = {}
        self._watched: dict[str, tuple[trio.Event, float]] = {}  # steps asked to stop, and when

    @property
    def status(self) -> Status:
        return self.record.status

    def resume(self, earlier: EventLog) -> None:
        """Go on after the events of an attempt that was lost, all of whose steps have been ended."""
        self.log = earlier
        self._frames = dict.fromkeys(event.path for event in earlier.decoded() if event.path)

    def register_secrets(self, values: dict[str, Any], secret: frozenset[str]) -> None:
        names = sorted(secret.intersection(values))
        if refused := [name for name in names if not self.mask.add(values[name], bounded=True)]:
            values.update(dict.fromkeys(refused, MASK))
            raise InputError(
                f'"{refused[0]}": a run holds up to {MAX_SECRETS} secrets of {MAX_SECRET_LENGTH} characters; '
                'if this is none, declare it with "secret": false'
            )

    async def breathe(self) -> None:
        """Yield once. However many of the run's tasks do, they share one new slice."""
        ended = self.slice_end
        await trio.lowlevel.checkpoint()
        if self.slice_end == ended:
            self.slice_end = perf_counter() + SLICE

    def emit(self, name: str, frame: Frame | None = None, masked: bool = False, **fields: Any) -> None:
        """Append an event to the log. With `masked`, its data is masked already."""
        event = Event(name, self.id, self.log.count + 1, datetime.now(UTC), **fields)
        if frame is None or not frame.path:
            event.node = self.node.name
        else:
            event.step_id, event.node, event.path = frame.record.id, frame.record.node, frame.path
        self.log.append(encode(event) if masked else masked_struct(event, self.mask))

    def start_step(
        self,
        parent: Frame,
        id: str,
        node: str | None,
        path: str,
        subscriptions: tuple[OutputSubscription, ...],
    ) -> Frame:
        first = path
        while path in self._frames:
            self._repeats[first] = repeat = self._repeats.get(first, 1) + 1
            path = f"{first}#{repeat}"
        if len(self._frames) >= (limit := self.services.settings.max_steps):
            raise StepError(f"the run has more than {limit} steps (max_steps)", "limit")
        now = datetime.now(UTC)
        frame = self._frames[path] = Frame(self, parent, path, subscriptions)
        frame.started = trio.current_time()
        frame.record = StepRecord(id, node, path, "running", now)
        self.record.steps.append(frame.record)
        self.log.append(encode(Event("step_started", self.id, self.log.count + 1, now, id, node, path)))
        if self.watcher is not None:
            self.watcher.step_started(frame)
        return frame

    def end_step(
        self,
        frame: Frame,
        status: Status,
        output: Any = None,
        error: StepError | None = None,
        large: bytes | None = None,
    ) -> None:
        """Raises, with the step still running, if the output cannot be carried.

        For an output that `is_large`, `large` is what `encode_output` gave.
        """
        step, path = frame.record, frame.path
        taken = int((trio.current_time() - frame.started) * 1e6 + 0.5) / 1000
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
            if size > self._room:
                raise self._record_too_large()
            self._room -= size
            if frame.parent is not None and frame.parent.concealed:
                event.output = concealed(output)
                encoded = masked_struct(event, self.mask)
        self.log.append(encoded)
        step.status, step.duration_ms, step.output = status, taken, output
        self._frames[path] = None
        if self.watcher is not None:
            self.watcher.step_ended(frame)
        if path in self._watched:
            stopped, asked = self._watched.pop(path)
            self.stops.append(("step", trio.current_time() - asked))
            stopped.set()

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

    def measure_input(self, input: dict[str, Any]) -> int:
        """Return its size as JSON. Raises `StepError` if it is too large or deep. Use it with `compute`."""
        try:
            encoded = encode_json(input, encode, int(self._room))
        except TooLargeError:
            raise self._record_too_large() from None
        if (size := len(encoded)) > 2 * DEEPEST:
            check_nesting(input, encoded)
        return size

    def record_input(self, frame: Frame, input: dict[str, Any], size: int, secret: frozenset[str]) -> None:
        """Put a step's input in the record, and its `secret` members in the mask."""
        if size > self._room:  # steps share values in memory, but not once encoded
            raise self._record_too_large()
        self._room -= size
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
        """Fix the run's result. It is not announced yet, so that it can be stored first."""
        record = self.record
        if status != "completed":
            self._encoded_output = None
        record.status, record.output, record.ended_at = status, output, datetime.now(UTC)
        record.duration_ms = self.elapsed_ms()
        if self._stop_asked is not None:
            self.stops.append(("run", trio.current_time() - self._stop_asked))
        if error is not None:
            record.error = f'step "{error.path}": {error}' if error.path else str(error)
            record.error_code = error.code

    def announce(self) -> None:
        record = self.record
        event = Event(
            f"run_{record.status}", self.id, self.log.count + 1, datetime.now(UTC), node=record.node
        )
        event.output, event.duration_ms = record.output, record.duration_ms
        event.error, event.error_code = record.error, record.error_code
        if self._encoded_output is None:
            self.log.close(masked_struct(event, self.mask))
        else:
            event.output = msgspec.Raw(self._encoded_output)
            self.log.close(encode(event))
        self.finished.set()

    def elapsed_ms(self) -> float:
        return round((trio.current_time() - self.started) * 1000, 3)

    def record_json(self) -> bytes:
        """Return the record as it stands, masked. On the event loop, call it through `compute`."""
        output = self._encoded_output if self.record.output is not None else None
        return masked_record(self.record, self.mask, self._large_steps, output)

    def stop(self) -> None:
        """Ask the run to stop, without waiting for it."""
        if not self.cancel_requested:
            self.cancel_requested, self._stop_asked = True, trio.current_time()
        self.scope.cancel()
        if self.hold is not None:
            self.hold.set()

    async def cancel_step(self, path: str) -> None:
        if path not in self._frames:
            running = [known for known, frame in self._frames.items() if frame is not None]
            raise NotFoundError(f'the run has no step "{path:.200}"{did_you_mean(path, running[:100])}')
        frame = self._frames[path]
        if frame is None or frame.scope is None:
            raise ConflictError(f'step "{path}" has already ended')
        frame.scope.cancel()
        stopped, _ = self._watched.setdefault(path, (trio.Event(), trio.current_time()))
        await stopped.wait()
