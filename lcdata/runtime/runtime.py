"""Starts, admits and supervises runs, for the command line, the server, the cluster and the library alike."""

import os
import re
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Protocol

import msgspec
import trio

from lcdata._core.faults import CURRENT_RUN, RunContext
from lcdata._core.offload import compute
from lcdata._core.resources import ResourceCache
from lcdata._core.scopes import FaultBarrier, unwrapping_nursery
from lcdata.audio.clips import ClipStore, TemporaryClipStore
from lcdata.catalog import Catalog, Node
from lcdata.config.documents import check_depth
from lcdata.engine import Run, RunSpec, Services, announce_end, ensure_result, execute
from lcdata.errors import (
    ClosingError,
    ConfigError,
    ConflictError,
    InputError,
    LcdataError,
    StepError,
    missing_extra,
)
from lcdata.runtime.admission import Admission, memory_of
from lcdata.runtime.conversations import LiveConversation
from lcdata.runtime.durable.ownership import DurableRuns
from lcdata.runtime.durable.storage import JournalStore
from lcdata.runtime.project import ProjectFiles
from lcdata.runtime.telemetry.stalls import StallMonitor, attribute_stalls_to, monitor_stalls
from lcdata.testing.drafts import require_cases_pass
from lcdata.workspace.versions import Workspace

if TYPE_CHECKING:
    from lcdata.runtime.telemetry.metrics import Metrics
    from lcdata.runtime.telemetry.tracing import Tracing

_OTLP_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_LAST_RUN_TIMEOUT = 5  # for a conversation's `on_end`, once the runtime is closing
_RELEASE_TIMEOUT = 10  # after this, a durable run is taken up again when its lease runs out
RUN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}")

RunPurpose = Literal["turn", "apology", "on_end"]  # of a conversation's run


class RunRecorder(Protocol):
    """Stores every run as it progresses."""

    def schedule_write(self, run: Run) -> None:
        """Record that the run was accepted, or has left the queue."""

    async def save(self, run: Run) -> bool | None:
        """Store the run's result, and return True if history has it. The final event is sent after this."""


class Runtime:
    def __init__(
        self,
        files: ProjectFiles,
        nursery: trio.Nursery,
        clips: ClipStore,
        stalls: StallMonitor,
        tracing: "Tracing | None",
    ) -> None:
        self.settings, self.credentials = files.settings, files.credentials
        self.workspace = Workspace(files.settings, files.types, files.catalog)
        mask, journal = files.mask(), JournalStore(files.settings, files.types)

        async def will_go_on(run_id: str) -> bool:
            return (row := await journal.find(run_id)) is not None and row.ended_at is None

        self.services = Services(
            files.settings,
            clips,
            ResourceCache(),
            mask,
            files.root,
            self.workspace,
            require_cases_pass,
            will_go_on,
        )
        self.admission = Admission(self.settings)
        self.durable = DurableRuns(journal, self.services, self.credentials)
        self.stalls = stalls
        self.recorder: RunRecorder | None = None
        self.metrics: Metrics | None = None
        self.tracing = tracing
        self.active: dict[str, Run] = {}
        self.conversations: set[LiveConversation] = set()
        self.accepting = True
        self._closed = False
        self._on_end_runs: set[str] = set()  # the ids of the active ones
        self._admitted: set[str] = set()  # the ids of the runs that have a place, or one in the queue
        self._nursery = nursery

    def start(self, name: str, input: Mapping[str, Any], **options: Any) -> Run:
        """Check the request and start the run. Whatever is wrong with it raises here, before any work."""
        return self.launch(self.prepare(name, as_json(input), **options))

    def prepare(
        self,
        name: str,
        input: dict[str, Any],
        *,
        env: str | None = None,
        run_id: str | None = None,
        timeout: float | None = None,
        clips: ClipStore | None = None,
        services: Services | None = None,
        catalog: Catalog | None = None,
        input_checked: bool = False,
        root: Node | None = None,
        **fields: Any,
    ) -> Run:
        """Check a request, and return a run that has not started. It takes over `input`, which is JSON.

        `fields` are further fields of its `RunSpec`. With `input_checked`, the caller has already passed the
        input through `checked` for this `catalog`. `root` is run in place of the node.
        """
        catalog, services = catalog or self.workspace.catalog_for(name), services or self.services
        catalog.node(name)  # an unknown node is reported before anything else
        if run_id and not RUN_ID.fullmatch(run_id):
            raise InputError('a run id has up to 128 letters, digits and "_.:@-", and starts with no mark')
        spec = RunSpec(
            id=run_id or uuid.uuid4().hex,
            node=name,
            input=input if input_checked else self.checked(name, input, catalog),
            env=env or self.settings.env,
            timeout=float(self.settings.run_timeout if timeout is None else timeout),
            accepted_at=datetime.now(UTC),
            **fields,
        )
        services = services if clips is None else msgspec.structs.replace(services, clips=clips)
        return Run(spec, catalog, self.credentials.environment(spec.env), services, root=root)

    def checked(self, name: str, input: dict[str, Any], catalog: Catalog | None = None) -> dict[str, Any]:
        """Check and convert the input in place, and return it. It may be called in a thread."""
        try:
            return (catalog or self.workspace.catalog_for(name)).node(name).check_input(input, False)
        except InputError as error:
            raise InputError(self.services.mask.text(str(error))) from None

    async def submit(self, run: Run) -> Run:
        """Do as `launch`, but measure a large input that has to wait without holding the event loop."""
        size = await compute(memory_of, run.record.input) if self.admission.is_saturated else None
        return self.launch(run, size)

    def launch(self, run: Run, input_size: int | None = None) -> Run:
        """Start or queue a prepared run. Raises `ClosingError`, `ConflictError` or `BusyError`."""
        self.require_accepting()
        if run.id in self.active:
            raise ConflictError(f'the run id "{run.id}" is already in use')
        self.durable.prepare(run)
        return self._launch(run, self.admission.enter(run.id, run.record.input, input_size))

    def launch_stored(self, run: Run) -> Run:
        """Start or go on with a durable run that is stored. It was accepted then, so it is never refused."""
        assert run.journal is not None
        if self._closed:
            run.journal.hand_over()
        return self._launch(run, self.admission.readmit(run.id, at_once=run.cancel_requested))

    def launch_for_conversation(self, run: Run, purpose: RunPurpose = "turn") -> Run:
        """Start a run at once: `max_conversations` limits these, so that other runs never delay a caller.

        Raises `ClosingError`, except for an apology during `drain`, and for `on_end`, which gets a few
        seconds even after `close`, or is stored for the next process if it is durable.
        """
        if purpose == "on_end":
            self._on_end_runs.add(run.id)
            self.durable.prepare(run)
            if self._closed and run.journal is not None:
                run.journal.hand_over()
            elif self._closed:
                run.scope.relative_deadline = _LAST_RUN_TIMEOUT
        elif purpose == "turn" or self._closed:
            self.require_accepting()
        return self._launch(run, None, has_place=False)

    def start_conversation(self, conversation: LiveConversation) -> None:
        """Run a conversation in a task of its own. Raises `ClosingError`."""

        async def run() -> None:
            try:
                with FaultBarrier("conversation"):
                    await conversation.run()
            finally:
                self.conversations.remove(conversation)

        self.require_accepting()
        self.conversations.add(conversation)
        self._nursery.start_soon(run, name="conversation")

    def require_accepting(self) -> None:
        if not self.accepting:
            raise ClosingError("lcdata is shutting down, and takes no more runs")

    def _launch(self, run: Run, admitted: trio.Event | None, has_place: bool = True) -> Run:
        if has_place:
            self._admitted.add(run.id)
        self.active[run.id] = run
        if admitted is None:
            run.begin()
        else:
            run.enqueue()
        self._record_progress(run)
        self._nursery.start_soon(self._supervise, run, admitted, name=f"run {run.id}")
        return run

    def confirm(self, run: Run) -> None:
        """Let a provisional run go on as an ordinary one. To discard it, call `run.stop`."""
        run.confirm()
        if run.state in ("queued", "running"):
            self._record_progress(run)

    async def drain(self) -> None:
        """Reject new runs, and wait for the active ones. Then end the conversations, and wait for those."""
        self.accepting = False
        while self.active or self.conversations:
            if self.active:
                await next(iter(self.active.values())).finished.wait()
            else:
                self._end_conversations()
                await next(iter(self.conversations)).finished.wait()

    def close(self) -> None:
        """Reject new runs, end the conversations, hand the durable runs over, and cancel the others."""
        self.accepting, self._closed = False, True
        self._end_conversations()
        for run in self.active.values():
            if run.journal is not None:
                run.journal.hand_over()
            elif run.id in self._on_end_runs:
                run.scope.deadline = min(run.scope.deadline, trio.current_time() + _LAST_RUN_TIMEOUT)
            else:
                run.stop()

    def _end_conversations(self) -> None:
        for conversation in self.conversations:
            with FaultBarrier("conversation"):
                conversation.end("shutdown")

    def _record_progress(self, run: Run) -> None:
        # History would keep a durable run as active for ever, if it were there but not in the journal.
        is_unstored = run.journal is not None and run.journal.storage is None
        if self.recorder is not None and not (run.provisional or is_unstored):
            with FaultBarrier("store", mask=run.mask, run_id=run.id):
                self.recorder.schedule_write(run)

    async def _supervise(self, run: Run, admitted: trio.Event | None) -> None:
        """Take a run from its admission to its final event. No fault in it reaches the nursery."""
        CURRENT_RUN.set(RunContext(run.id, run.node.name, run.mask))
        attribute_stalls_to(run)
        spans = None
        if self.tracing is not None:
            with FaultBarrier("telemetry"):
                spans = self.tracing.follow(run)
        with FaultBarrier("run"):
            stored = reported = False
            try:
                try:
                    await self._execute(run, admitted)
                finally:
                    if spans is not None:
                        with FaultBarrier("telemetry"):
                            spans.end()
                    await run.wait_while_held()
                    is_lost = run.journal is not None and run.journal.is_lost
                    if self.recorder is not None and not (run.provisional or is_lost):
                        stored, reported = await _store(self.recorder, run)
                    if run.journal is not None:
                        with FaultBarrier("store"), trio.move_on_after(_RELEASE_TIMEOUT, shield=True):
                            await self.durable.release(run, reported)
            finally:
                del self.active[run.id]
                self._on_end_runs.discard(run.id)
                announce_end(run, stored)
        if self.metrics is not None:
            with FaultBarrier("telemetry"):
                await self.metrics.count(run)

    async def _execute(self, run: Run, admitted: trio.Event | None) -> None:
        """Wait for the run's place and do its work. However this ends, the run has a result."""
        barrier = FaultBarrier("run")
        try:
            with barrier, run.scope:
                if run.journal is not None and run.journal.storage is None and not await self._create(run):
                    return
                if admitted is not None:
                    await admitted.wait()
                    run.begin()
                    self._record_progress(run)
                await execute(run)
        finally:
            if run.id in self._admitted:
                self._admitted.remove(run.id)
                self.admission.leave(run.id)
            ensure_result(run, barrier)

    async def _create(self, run: Run) -> bool:
        """Store a durable run before its first step. If that fails, so does the run."""
        try:
            await self.durable.create(run)
        except LcdataError as error:
            run.conclude("failed", error=StepError(f"the durable run cannot be stored: {error}", error.code))
            return False
        self._record_progress(run)
        return True


async def _store(recorder: RunRecorder, run: Run) -> tuple[bool, bool]:
    """Store a run that has its result, with a second attempt after a fault.

    Returns whether the recorder took it, and whether it is committed to history.
    """
    for _ in range(2):
        with FaultBarrier("store"):
            return True, bool(await recorder.save(run))
    return False, False


@asynccontextmanager
async def open_runtime(files: ProjectFiles, clips: ClipStore | None = None) -> AsyncIterator[Runtime]:
    """On the way out, runs that are still active are cancelled and waited for, and spans are sent."""
    runtime = None
    endpoint = next(filter(os.environ.get, _OTLP_VARIABLES), None)
    tracing = await trio.to_thread.run_sync(_start_tracing, endpoint) if endpoint else None
    try:
        with monitor_stalls() as stalls:
            async with unwrapping_nursery() as background:
                async with unwrapping_nursery() as nursery:
                    runtime = Runtime(files, nursery, clips or TemporaryClipStore(), stalls, tracing)
                    background.start_soon(runtime.durable.attend_forever)
                    try:
                        yield runtime
                    finally:
                        runtime.close()
                background.cancel_scope.cancel()
    finally:
        if runtime is not None:
            with trio.move_on_after(5, shield=True):
                await runtime.services.shared.aclose()
            await runtime.durable.store.aclose()
        if tracing is not None:
            with trio.move_on_after(5, shield=True), FaultBarrier("telemetry"):
                await trio.to_thread.run_sync(tracing.flush, abandon_on_cancel=True)


def _start_tracing(variable: str) -> "Tracing":
    if not os.environ[variable].lower().startswith(("http://", "https://")):
        raise ConfigError(f"{variable} must start with http:// or https://")
    try:
        from lcdata.runtime.telemetry.tracing import Tracing

        return Tracing()
    except ImportError:
        raise missing_extra("otel", f"tracing, which {variable} turns on,") from None
    except (ValueError, RuntimeError) as error:
        raise ConfigError(f"tracing cannot start; check the OTEL_ variables: {error}") from None


def as_json(input: Mapping[str, Any]) -> dict[str, Any]:
    """Return a private copy of the input that holds only JSON values."""
    try:
        copied: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(dict(input), enc_hook=os.fspath))
        check_depth(copied)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the input must be a JSON object of valid text: {error}") from None
    return copied
