"""Plays a test case's `turns` as the caller of a real conversation, and checks what the agent does."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from lcdata._core.imports import importing
from lcdata._core.scopes import unwrapping_nursery
from lcdata.catalog import Catalog, dependencies_of
from lcdata.config.credentials import Credentials
from lcdata.engine import Record, Run, Services
from lcdata.errors import InputError, LcdataError, did_you_mean, missing_extra
from lcdata.executors.llm.tools import tool_name
from lcdata.runtime import Runtime, open_runtime
from lcdata.runtime.project import ProjectFiles
from lcdata.testing.case_file import Case, CaseTurn, Expectation, read_beside
from lcdata.testing.expectations import Observed, excerpt, unmet_by_conversation, unmet_by_run
from lcdata.testing.mocks import StepMocks, with_silent_voice
from lcdata.testing.scratch_database import ScratchDatabase
from lcdata.voice.cases_runs import CaseRun
from lcdata.voice.protocol import Commit, Dtmf, Interrupt, Message, Silence, Start, Stop, Text, Transport
from lcdata.voice.session import converse
from lcdata.voice.state import ConversationState

_MAX_AUDIO_SECONDS = 600


async def hold_conversation(
    files: ProjectFiles, services: Services, name: str, case: Case, database: ScratchDatabase
) -> tuple[list[str], list[Record]]:
    """Play the case, up to its first turn that fails. Return its faults, and the records of its runs."""
    credentials = Credentials({services.settings.env: database.env})
    # A runtime of its own, so that every run of the conversation gets the case's services and environment.
    async with open_runtime(replace(files, settings=services.settings, credentials=credentials)) as runtime:
        runtime.services = with_silent_voice(services, files.catalog, database.env)
        caller = _Caller(files.catalog, name, case, database)
        faults = await caller.call(runtime)
    return faults, [run.record for run in caller.runs]


class _Caller:
    def __init__(self, catalog: Catalog, name: str, case: Case, database: ScratchDatabase) -> None:
        self.runs: list[CaseRun] = []
        self._node, self._case, self._database = catalog.node(name), case, database
        self._mocks = StepMocks(case.mocks)
        self._to_send, self._sent = trio.open_memory_channel[bytes | Message](inf)
        self._changed = trio.lowlevel.ParkingLot()
        self._unhandled = 0  # the messages that the conversation has not finished with
        self._is_handling = self._is_listening = False
        self._state: ConversationState | None = None
        self._given = 0  # how many messages of history the case starts with
        self._ended: str | None = None
        self._transfer: str | None = None
        self._errors: list[str] = []
        self._announced: set[str] = set()  # the runs whose events have begun to arrive
        self._quiet = 0.0  # seconds of silence since anyone spoke
        self._turn, self._turn_mocks = CaseTurn(), StepMocks({})
        self._turn_run: CaseRun | None = None
        self._end_run: CaseRun | None = None
        self._end_refusals: list[str] = []

    async def call(self, runtime: Runtime) -> list[str]:
        transport = Transport(
            receive=self._receive,
            send=self._on_event,
            clips=runtime.services.clips,
            trusted=True,
            times_silence=False,
            on_begin=self._on_begin,
            adapt_run=self._adapt_run,
            on_end_refused=self._end_refusals.append,
        )
        async with unwrapping_nursery() as nursery:
            nursery.start_soon(self._converse, runtime, transport)
            try:
                faults = await self._play()
            finally:
                self._send(Stop())
                for run in self.runs:
                    run.interruption_delivered.set()
        await runtime.drain()
        return faults or [f"at the end: {fault}" for fault in await self._check_end()]

    async def _converse(self, runtime: Runtime, transport: Transport) -> None:
        self._ended = await converse(runtime, self._node.name, transport)
        self._changed.unpark_all()

    async def _play(self) -> list[str]:
        await self._exchange(Start(input=dict(self._case.input), vad=False, speak=False))
        if faults := self._errors or self._unmet(Expectation(said=self._case.greeting), self._given):
            return [f"at the start: {fault}" for fault in faults]
        for number, turn in enumerate(self._case.turns or (), 1):
            try:
                faults = await self._take_turn(turn)
            except LcdataError as error:
                faults = [str(error)]
            if faults:
                return [f"turn {number} ({_describe(turn)}): {fault}" for fault in faults]
        return []

    async def _take_turn(self, turn: CaseTurn) -> list[str]:
        if self._ended is not None:
            return [f"the conversation has already ended, with {excerpt(self._ended)}"]
        self._turn, self._turn_mocks, self._turn_run = turn, StepMocks(turn.mocks), None
        since = len(self._conversation.transcript)
        if turn.silence is not None:
            await self._stay_silent(turn.silence)
        else:
            self._quiet = 0
            await self._exchange(*await self._messages_of(turn))
        if self._errors:
            return self._errors
        run, faults = self._turn_run, []
        if run is not None and not run.provisional:
            faults = self._check_run(run, turn.expect)
            if turn.interrupt_at and not run.was_interrupted:
                ran = excerpt([step.path.removeprefix(run.prefix) for step in run.record.steps])
                faults.append(f'"interrupt_at" names {excerpt(turn.interrupt_at)}, but the steps were {ran}')
        elif turn.model or turn.interrupt_at or turn.expect.is_about_a_run:
            faults = ["the node did not run, since there were no words"]
        faults += self._turn_mocks.faults() + self._unmet(turn.expect, since)
        return faults + await self._database.unmet(turn.expect.database)

    async def _check_end(self) -> list[str]:
        case, faults = self._case, list(self._errors)
        if self._end_run is not None:
            faults += [f"on_end: {fault}" for fault in self._check_run(self._end_run, case.expect)]
        elif self._end_refusals:
            faults += [f"on_end could not start: {error}" for error in self._end_refusals]
        elif case.expect.is_about_a_run or case.model:
            faults.append(
                '"model" and the checks of a run are for on_end here, and there is none; move them to a turn'
            )
        faults += self._mocks.faults() + self._unmet(case.expect, self._given)
        return faults + await self._database.unmet(case.expect.database)

    def _check_run(self, run: CaseRun, expect: Expectation) -> list[str]:
        faults = run.model.faults(run.status != "completed") if run.model else []
        if run.was_interrupted:
            return (
                faults
                + ["an interrupted turn has no status, output or route to check"] * expect.is_about_a_run
            )
        record = msgspec.json.decode(run.record_json(), type=Record)
        return faults + list(unmet_by_run(expect, record, run.prefix, run.catalog.nodes[run.spec.node].type))

    def _unmet(self, expect: Expectation, since: int) -> list[str]:
        conversation = self._conversation
        messages, state = conversation.transcript[since:], conversation.state
        for run in self.runs:
            messages, state = run.mask.clean([messages, state])
        observed = Observed(
            messages=messages,
            state=state,
            node=conversation.node.name,
            ended=self._ended,
            transfer=self._transfer,
        )
        return [*unmet_by_conversation(expect, observed), *_unknown_tools(expect, conversation.catalog)]

    async def _messages_of(self, turn: CaseTurn) -> list[bytes | Message]:
        if turn.audio is not None:
            return [await trio.to_thread.run_sync(self._read_audio, turn.audio), Commit()]
        if turn.keys is not None:  # "#" spares the pause that would end them
            return [Dtmf(key) for key in turn.keys.removesuffix("#") + "#"]
        return [Text(turn.say or "")]

    def _read_audio(self, name: str) -> bytes:
        audio = read_beside(self._node.folder, name)
        try:
            with importing("lcdata.providers.local.decode"):
                from lcdata.providers.local.decode import decode
        except ImportError:
            raise missing_extra("local", 'A turn with "audio"') from None
        if not (pcm := decode(audio, _MAX_AUDIO_SECONDS, trio.from_thread.check_cancelled).tobytes()):
            raise InputError(f'"{name}" holds no sound')
        return pcm

    async def _stay_silent(self, seconds: float) -> None:
        """Skip from one prompt to the next, since each starts the count again."""
        while seconds > 0 and self._ended is None and not self._errors:
            configs = (node.conversation for node in (self._conversation.node, self._node))
            after = next((c.on_silence.after for c in configs if c and c.on_silence), inf)
            part = min(seconds, after - self._quiet)
            self._quiet = 0 if part == after - self._quiet else self._quiet + part
            seconds -= part
            await self._exchange(Silence(part))

    async def _exchange(self, *messages: bytes | Message) -> None:
        """Send the messages, and wait until the agent has done all that follows from them."""
        self._is_listening = False
        for message in messages:
            self._send(message)
        await self._until(lambda: self._is_listening or self._is_due_to_interrupt())
        if self._is_due_to_interrupt() and (run := self._turn_run) is not None:
            self._send(Interrupt())
            await self._until(lambda: not self._unhandled)
            run.interruption_delivered.set()
            await self._until(lambda: self._is_listening)

    def _is_due_to_interrupt(self) -> bool:
        if (run := self._turn_run) is None or run.interruption_delivered.is_set():
            return False
        return run.was_interrupted and run.id in self._announced

    async def _until(self, is_ready: Callable[[], bool]) -> None:
        while not (is_ready() or self._errors or self._ended):
            await self._changed.park()

    def _send(self, message: bytes | Message) -> None:
        self._unhandled += 1
        self._to_send.send_nowait(message)

    async def _receive(self) -> bytes | Message:
        if self._is_handling:  # the conversation asks for a message when it has finished with the last
            self._is_handling, self._unhandled = False, self._unhandled - 1
            self._changed.unpark_all()
        message = await self._sent.receive()
        self._is_handling = True
        return message

    async def _on_event(self, item: str | bytes) -> None:
        event: dict[str, Any] = msgspec.json.decode(item) if isinstance(item, str) else {}
        match event.get("event"):
            case "listening":
                self._is_listening = True
            case "transfer":
                self._transfer = event["to"]
            case "error":
                self._errors.append(event["error"])
            case _ if "run_id" in event:
                self._announced.add(event["run_id"])
        self._changed.unpark_all()

    @property
    def _conversation(self) -> ConversationState:
        assert self._state is not None
        return self._state

    def _on_begin(self, state: ConversationState) -> None:
        self._state, self._given = state, len(state.transcript)

    def _adapt_run(self, prepared: Run, is_on_end: bool) -> Run:
        if is_on_end:
            self._end_run = run = CaseRun(prepared, [self._mocks], self._case.model)
        elif prepared.services.utterance is not None:
            turn, mocks = self._turn, [self._turn_mocks, self._mocks]
            self._turn_run = run = CaseRun(prepared, mocks, turn.model, turn.interrupt_at)
            run.on_interrupt = self._changed.unpark_all
        else:
            run = CaseRun(prepared, [])
        run.refuses_writes = self._case.writes is False
        self.runs.append(run)
        return run


def _unknown_tools(expect: Expectation, catalog: Catalog) -> Iterator[str]:
    """A misspelt tool is never called, so `"times": 0` would always hold for it."""
    for name in (call.name for call in expect.tools or () if call.times == 0):
        if name not in (known := _tool_names(catalog)):
            yield f"there is no tool {excerpt(name)}{did_you_mean(name, known)}"


def _tool_names(catalog: Catalog) -> set[str]:
    names = {name for name in catalog.nodes if ":" not in name}
    for node in catalog.nodes.values():
        operations = [tool.conversation_operation for tool in node.inline_tools]
        names.update({"hang_up", "transfer"}.intersection(operations))
        names.update(f"transfer_{number}" for number in range(2, operations.count("transfer") + 1))
        names.update(
            f"hand_off_to_{target}" for tool in node.inline_tools for target, _ in dependencies_of(tool)
        )
    return set(map(tool_name, names))


def _describe(turn: CaseTurn) -> str:
    if turn.silence is not None:
        return f"{turn.silence:g}s of silence"
    return turn.audio or (f"keys {turn.keys}" if turn.keys else f'"{turn.say:.40}"')
