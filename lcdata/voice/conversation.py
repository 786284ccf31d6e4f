"""One conversation, from its greeting to its `on_end`. It knows no wire protocol.

It runs in a task of the runtime. So when its client has gone, a write that has begun still ends, and
`on_end` still runs.
"""

from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

import trio
from msgspec.structs import replace

from lcdata._core.scopes import FaultBarrier
from lcdata.audio.clips import ClipStore
from lcdata.audio.session import Session
from lcdata.catalog import Call, Field, Node, input_checker
from lcdata.engine import Run, render_outside_run
from lcdata.errors import InputError, LcdataError, encodable
from lcdata.runtime import Runtime
from lcdata.runtime.conversations import EndReason
from lcdata.runtime.mailboxes import Mailbox, Mailboxes
from lcdata.runtime.registry import RunRegistry
from lcdata.voice.dialogue import Dialogue
from lcdata.voice.endpointing import EndOfTurn
from lcdata.voice.listener import Listener
from lcdata.voice.output import ClientOutput
from lcdata.voice.protocol import (
    Commit,
    Dtmf,
    Interrupt,
    Message,
    Outbox,
    Played,
    Silence,
    Start,
    Text,
    Transport,
)
from lcdata.voice.record import ConversationRecorder
from lcdata.voice.state import ConversationState, HistoryMessage
from lcdata.voice.turn_nodes import conversation_catalog
from lcdata.voice.turn_runs import TurnRuns

_check_history = input_checker("start", {"history": Field(type="[]message")})


async def begin_conversation(
    runtime: Runtime, name: str, start: Start, transport: Transport, outbox: Outbox
) -> "Conversation":
    """Check the request, and return the conversation once it is ready. Raises `LcdataError` to refuse it."""
    conversation = await _prepare(runtime, name, start, transport, outbox)
    await conversation.begin()
    return conversation


async def end_unanswered(
    runtime: Runtime, name: str, start: Start, clips: ClipStore, client: str, reason: EndReason
) -> None:
    """Record a conversation that nobody joined, and start its `on_end`. Raises `LcdataError`."""

    async def discard(item: str | bytes) -> None:
        pass

    transport = Transport(receive=trio.sleep_forever, send=discard, clips=clips, client=client)
    conversation = await _prepare(runtime, name, start, transport, Outbox(inf, lambda: None))
    conversation.begin_ended(reason)


def check_takes_calls(node: Node) -> None:
    """Raise `InputError` unless the node may be on a phone call."""
    if node.conversation is None and node.type != "agent":
        raise InputError(f'"{node.name}" takes no phone calls; give it a "conversation" key')


def check_start_input(node: Node, input: dict[str, Any]) -> list[HistoryMessage]:
    """Check the input as a turn would, before anyone speaks, and return its history. Raises `InputError`."""
    node.check_input({"audio_url": "-", "message": "-"} | input, False)
    history: list[HistoryMessage] = _check_history({"history": input.get("history")}, False).get(
        "history", []
    )
    return history


async def _prepare(
    runtime: Runtime, name: str, start: Start, transport: Transport, outbox: Outbox
) -> "Conversation":
    start.env = start.env or runtime.settings.env
    transport.permit(start.env, 1)
    if not start.on_silence:
        transport = replace(transport, times_silence=False)
    compile_draft = transport.compile_draft
    catalog = await compile_draft() if compile_draft else runtime.workspace.catalog_for(name)
    node = catalog.node(name)
    history = check_start_input(node, start.input)
    catalog = await trio.to_thread.run_sync(conversation_catalog, catalog, node, runtime.workspace.types)
    input = {key: value for key, value in start.input.items() if key != "history"}
    state = ConversationState(catalog, node, input, history)
    return Conversation(runtime, state, start, transport, outbox)


class Conversation:
    def __init__(
        self, runtime: Runtime, state: ConversationState, start: Start, transport: Transport, outbox: Outbox
    ) -> None:
        self.finished = trio.Event()
        self.end_reason: EndReason | None = None
        self._runtime, self._state, self._start, self._transport = runtime, state, start, transport
        self._config = state.first_node.conversation
        self._settings = replace(runtime.settings, **(self._config.settings if self._config else {}))
        self._recorder = ConversationRecorder(runtime, state, start.env, transport.client, transport.clips)
        state.on_change = self._recorder.on_change
        transport = replace(transport, clips=self._recorder.clips)
        self._output = ClientOutput(outbox, start, self._recorder.recording)
        self._runs = TurnRuns(
            runtime, state, self._settings, start, transport, self._output, self._on_hand_off, self._on_run
        )
        self._unfinished: list[Run] = []
        self._has_caller = True
        self._ready, self._ending = trio.Event(), trio.Event()
        self._last_activity = trio.current_time()

    async def begin(self) -> None:
        await self._runs.connect_speech(None)
        self._runtime.start_conversation(self)
        try:
            await self._ready.wait()
        except BaseException:
            self.end("disconnect")
            raise

    def begin_ended(self, reason: EndReason) -> None:
        """Go straight to `on_end`, and connect to no speech provider."""
        self._has_caller = False
        self.end(reason)
        self._runtime.start_conversation(self)

    def end(self, reason: EndReason) -> None:
        """Stop listening and speaking at once. The first reason counts."""
        if self.end_reason is not None:
            return
        self.end_reason = reason
        self._recorder.end(reason)
        self._ending.set()
        if self._ready.is_set():
            self._stop()

    @property
    def deadline(self) -> float:
        """When to call `check_timeouts`, if the client has sent nothing by then."""
        if self.end_reason is not None:
            return inf
        stalled = trio.current_time() + self._listener.detector.frame_timeout
        return min(stalled, self._last_activity + (self._settings.voice_idle or inf))

    def check_timeouts(self, was_waiting: bool) -> None:
        idle, turn = self._settings.voice_idle or inf, self._dialogue.turn
        if trio.current_time() < self._last_activity + idle:
            # Its words may have ended the utterance meanwhile.
            if was_waiting and self._listener.detector.in_utterance:
                self._listener.commit()
        elif not self._dialogue.is_transferring and (turn is None or not turn.is_sending):
            self._output.event("error", error=f"nothing was said for {idle:g}s (voice_idle)", code="idle")
            self.end("idle")
        else:
            self._note_activity()

    async def handle(self, message: bytes | Message) -> None:
        """Act on what the client sent. Raises `LcdataError` for a bad message, and goes on."""
        match message:
            case bytes():
                await self._listener.hear(message)
                return
            case Start():
                raise InputError('"start" comes once, before anything else')
            case Text(text):
                self._listener.read(text)
            case Dtmf(digit):
                self._listener.press(digit)
            case Commit() if not self._listener.commit():
                raise InputError("there is no audio to commit")
            case Interrupt():
                self._listener.stop_reply()
            case Played(ms, run_id):
                self._dialogue.report_played(run_id, ms / 1000)
            case Silence(seconds):
                self._dialogue.skip_silence(seconds)
        self._note_activity()

    async def run(self) -> None:
        registry = self._runtime.recorder
        mailboxes = registry.mailboxes if isinstance(registry, RunRegistry) else Mailboxes()
        try:
            with mailboxes.open() as mailbox:
                self._recorder.mailbox = mailbox.address
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._recorder.write_until_finished)
                    nursery.start_soon(self._end_on_request, mailbox)
                    await self._hold_and_end()
                    nursery.cancel_scope.cancel()
        finally:
            self._output.outbox.close()
            self.finished.set()

    async def _end_on_request(self, mailbox: Mailbox) -> None:
        """To the caller this is a hang-up like the agent's own, which every client and carrier handles."""
        [client] = (await mailbox.receive()).texts
        if self.end_reason is None:
            self._recorder.ended_by = encodable(client)
            self.end("hang_up")

    async def _hold_and_end(self) -> None:
        fault_barrier = partial(
            FaultBarrier, "conversation", mask=self._runtime.services.mask, node=self._state.first_node.name
        )
        with fault_barrier() as barrier:
            if self._has_caller:
                await self._hold()
        if barrier.error is not None:
            self.end_reason = "error"
            self._recorder.end("error")
            self._output.outbox.internal_error()
        self._ready.set()
        await self._until_runs_end()
        self._state.end_reason = self.end_reason
        if self._config is not None and self._config.on_end is not None:
            self._announce_end()
            with fault_barrier() as barrier:
                await self._run_on_end(self._config.on_end)
            if barrier.error is not None:
                self._refuse_on_end("unexpected fault; the log has it")
            await self._recorder.finish()
        else:
            await self._recorder.finish()  # first, so that the client finds the record ended
            self._announce_end()

    def _announce_end(self) -> None:
        self._output.event("conversation_ended", conversation_id=self._state.id, reason=self.end_reason)
        self._output.outbox.close()

    async def _hold(self) -> None:
        start, is_scripted = self._start, self._config is not None or self._start.speak is not None
        async with trio.open_nursery() as sockets:
            self._session = Session(sockets)
            await self._runs.connect_speech(self._session)
            end_of_turn = EndOfTurn(self._runtime.services, self._runs.env)
            sockets.start_soon(end_of_turn.run)
            async with trio.open_nursery() as self._tasks:
                self._dialogue = Dialogue(
                    self._state,
                    self._runs,
                    self._output,
                    self._transport,
                    start.env,
                    self._tasks,
                    self.end,
                    is_scripted,
                )
                self._listener = Listener(
                    self._dialogue,
                    self._runs,
                    self._output,
                    start,
                    self._settings,
                    end_of_turn,
                    self._tasks,
                    ignores_noise=is_scripted,
                )
                self._dialogue.is_caller_active = lambda: self._listener.is_active
                self._listener.on_activity = self._note_activity
                self._dialogue.on_turn = self._recorder.on_turn
                if (recording := self._recorder.recording) is not None:
                    self._listener.detector.on_audio = lambda pcm: recording.hear(pcm, trio.current_time())
                try:
                    self._announce_ready()
                    with trio.move_on_after((self._config and self._config.max_duration) or inf):
                        await self._ending.wait()
                    self.end("max_duration")
                finally:
                    self.end_reason = self.end_reason or "error"
                    self._stop()
            sockets.cancel_scope.cancel()
        await self._listener.keep_last_words()

    def _announce_ready(self) -> None:
        start, state = self._start, self._state
        format = {"sample_rate": start.sample_rate, "encoding": start.encoding}
        self._output.event("ready", node=state.node.name, conversation_id=state.id, **format)
        self._ready.set()
        if self.end_reason is None:
            self._dialogue.begin()

    def _stop(self) -> None:
        self._listener.close()
        self._dialogue.close(drop_audio=self._recorder.ended_by is not None)

    def _note_activity(self) -> None:
        self._last_activity = trio.current_time()

    def _on_hand_off(self) -> None:
        if self._dialogue.turn is not None:  # so that the event follows the words that led to it
            self._dialogue.turn.send_pending_events()
        self._output.event("handed_off", node=self._state.node.name)
        if self.end_reason is None:
            self._tasks.start_soon(self._connect_speech)

    async def _connect_speech(self) -> None:
        with suppress(LcdataError):  # the turn that needs it reports it
            await self._runs.connect_speech(self._session)

    def _on_run(self, run: Run) -> None:
        self._unfinished = [other for other in self._unfinished if not other.finished.is_set()] + [run]
        self._recorder.on_run(run)

    async def _until_runs_end(self) -> None:
        for run in self._unfinished:
            run.interrupt()  # after a fault, nothing else may have
        for run in list(self._unfinished):
            await run.finished.wait()

    async def _run_on_end(self, on_end: Call) -> None:
        try:
            input: dict[str, Any] = await render_outside_run(on_end.input.get, self._state, self._runs.env)
            run = self._runs.start_on_end(on_end.node, input)
        except LcdataError as error:
            self._refuse_on_end(str(error))
        else:
            self._recorder.on_end_started(run)
            await run.finished.wait()

    def _refuse_on_end(self, error: str) -> None:
        self._transport.on_end_refused(self._recorder.on_end_refused(error))
