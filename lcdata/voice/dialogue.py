"""The agent's side of a conversation: what it says and does, in order.

One task at a time, the script, waits for a reply to play and then does what follows from it: an apology, the
greeting after a hand-off, a transfer or a hang-up, and then the prompts on silence. An interruption cancels
that task, which is how it withdraws all of those.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

import trio

from lcdata.audio.session import Utterance
from lcdata.catalog import DEFAULT_APOLOGY, ConversationConfig
from lcdata.engine import render_outside_run
from lcdata.errors import LcdataError
from lcdata.runtime.conversations import EndReason
from lcdata.store.conversations import MessageTiming
from lcdata.templates import Template
from lcdata.voice.listener import Speculation
from lcdata.voice.output import ClientOutput
from lcdata.voice.protocol import Transport
from lcdata.voice.state import ConversationState, HistoryMessage
from lcdata.voice.turn import Turn, timing_of
from lcdata.voice.turn_runs import TurnRuns

_FILLER_DELAY = 0.1  # a tool that is only being cancelled has ended by then
_APOLOGY_INTERVAL = 2.0  # between the apologies that no limit counts, since each is a run
_TRANSFER_FAILURES = {
    "busy": "the line was busy",
    "no_answer": "nobody answered",
    "failed": "it could not be dialled",
}
_TRANSFER_NOTE = "[The transfer failed: {}. The caller is back with you. Tell them so, and offer other help.]"


class _Unanswered(NamedTuple):
    """Something that the caller said, and that started no turn of its own."""

    text: str
    spoken: MessageTiming
    is_settled: bool = True

    def messages(self) -> list[HistoryMessage]:
        return [{"role": "user", "content": self.text}]

    def timing(self, role: str) -> MessageTiming:
        return self.spoken


class Dialogue:
    def __init__(
        self,
        state: ConversationState,
        runs: TurnRuns,
        output: ClientOutput,
        transport: Transport,
        env: str,
        nursery: trio.Nursery,
        end: Callable[[EndReason], None],
        is_scripted: bool,
    ) -> None:
        """With `is_scripted`, it apologises for a failed or refused turn, and says when it is `listening`."""
        self.turn: Turn | None = None
        self.is_transferring = False  # the caller is away, so nothing interrupts or starts a turn
        self.is_caller_active: Callable[[], bool] = lambda: False
        self.on_turn: Callable[[Turn], None] = lambda turn: None
        self._state, self._runs, self._output, self._transport = state, runs, output, transport
        self._env, self._nursery, self._end, self._is_scripted = env, nursery, end, is_scripted
        self._script = trio.CancelScope()
        self._changed = trio.lowlevel.ParkingLot()
        self._answered: Turn | None = None  # the last turn that was not an announcement
        self._waiting: Utterance | None = None  # its turn starts once the last one's write has ended
        self._quiet_since, self._skipped = trio.current_time(), 0.0
        self._is_listening = self._closed = False
        self._next_apology_at = -inf

    def begin(self) -> None:
        self._follow(self._greet_and_listen)

    def close(self, drop_audio: bool = False) -> None:
        self._closed = True
        self._script.cancel()
        if self.turn is not None:
            self.turn.interrupt(tell_client=drop_audio)
        self._runs.stop_apologies()
        self._note_waiting()

    def is_permitted(self) -> bool:
        """Return whether a turn would be accepted now. No provider is called for one that would not."""
        try:
            self._transport.permit(self._env, 0)
        except LcdataError:
            return False
        return True

    def last_reply(self) -> str:
        replies = (m["content"] for m in reversed(self._state.transcript) if m["role"] == "assistant")
        return str(next(replies, ""))

    def speculate(self, utterance: Utterance) -> Speculation | None:
        with suppress(LcdataError):  # it is reported if it happens again when the turn is confirmed
            if self.is_permitted():
                return Speculation(self._runs.start_turn(utterance), self._runs.basis())
        return None

    def note(self, utterance: Utterance) -> None:
        if utterance.text:
            spoken = timing_of(utterance, None, self._output.clock_ms())
            self._state.append(_Unanswered(utterance.text, spoken))

    def answer(self, utterance: Utterance, speculation: Speculation | None, speech_ended: float) -> None:
        """Start or confirm the turn for an utterance. The last reply must have been interrupted."""
        if self.is_transferring:
            if speculation is not None:
                speculation.turn.run.stop()
            return
        self._note_waiting()
        turn = None
        if speculation is not None:
            turn = speculation.turn
            if not self._state.is_settled or speculation.basis != self._runs.basis():
                turn.run.stop()
                turn = None
        try:
            self._transport.permit(self._env, 1)
            if self._state.is_settled:
                turn = turn or self._runs.start_turn(utterance)
        except LcdataError as error:
            if turn is not None:
                turn.run.stop()
            self._output.outbox.error(error)
            self._follow(self._follow_refusal)
            return
        if turn is None:
            self._waiting = utterance
            self._follow(partial(self._answer_after_write, speech_ended))
        else:
            self._release(turn, speech_ended)
            self._follow(partial(self._follow_up, turn))

    def interrupt(self) -> None:
        """Stop the reply, and withdraw what was to follow it."""
        if self.turn is not None:
            self.turn.interrupt()
        if self._waiting is None and not self.is_transferring:
            self._follow(self._listen)

    def caller_stopped(self, was_ignored: bool) -> None:
        """The caller's sound has ended without starting a turn."""
        self._quiet_since = trio.current_time()
        if was_ignored and self._is_listening:
            self._output.event("listening")
        self._changed.unpark_all()

    def report_played(self, run_id: str, seconds: float) -> None:
        if self.turn is not None:
            self.turn.report_played(run_id, seconds)
            self._changed.unpark_all()

    def skip_silence(self, seconds: float) -> None:
        """Act as if the caller had been silent for so much longer."""
        self._skipped += seconds
        self._changed.unpark_all()
        if self._is_listening and self._silence_deadline() > trio.current_time():
            self._output.event("listening")

    def _note_waiting(self) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting is not None:
            self.note(waiting)

    def _release(self, turn: Turn, speech_ended: float) -> None:
        self.turn = turn
        self._answered = turn if turn.utterance is not None else self._answered
        self._state.append(turn)
        self._runs.confirm(turn)
        turn.release(speech_ended, self._nursery, self._on_change)
        self.on_turn(turn)

    def _on_change(self) -> None:
        self._changed.unpark_all()
        self._state.on_change()

    def _follow(self, script: Callable[[], Awaitable[None]]) -> None:
        """Replace the script."""

        async def run(scope: trio.CancelScope) -> None:
            if scope.cancel_called:  # a turn replaces the script twice, and a cancellation costs more
                return
            with scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await script()

        self._script.cancel()
        self._is_listening = False
        if not self._closed:
            self._script = trio.CancelScope()
            self._nursery.start_soon(run, self._script)

    async def _until(self, is_ready: Callable[[], bool], due: Callable[[], float] = lambda: -inf) -> None:
        """Wait until `is_ready()` holds, the caller is quiet, and the time `due()` has come."""
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()
            deadline = due() if is_ready() and not self.is_caller_active() else inf
            if deadline <= trio.current_time():
                return
            with trio.move_on_at(deadline):
                await self._changed.park()

    async def _until_played(self, turn: Turn) -> None:
        await self._until(
            lambda: not (turn.is_sending or turn.paused),
            lambda: turn.playback.played_by if turn.is_busy else -inf,
        )

    async def _answer_after_write(self, speech_ended: float) -> None:
        await self._until(lambda: True)
        with trio.move_on_after(_FILLER_DELAY):
            await self._until(lambda: self._state.is_settled)
        if self._answered is not None and not self._state.is_settled:
            await self._announce(next(filter(None, self._answered.control.running_tools.values()), ""))
        await self._until(lambda: self._state.is_settled)
        utterance, self._waiting = self._waiting, None
        assert utterance is not None
        try:
            self._release(turn := self._runs.start_turn(utterance), speech_ended)
        except LcdataError as error:
            self._output.outbox.error(error)
            await self._follow_refusal()
        else:
            await self._follow_up(turn)

    async def _follow_refusal(self) -> None:
        await self._apologise(was_refused=True)
        await self._listen()

    async def _apologise(self, was_refused: bool) -> None:
        """A turn that ran has paid for a new announcement, unless it used up the limit."""
        if not self._is_scripted:
            return
        apology = next((c.apology for c in self._configs() if c.apology is not None), DEFAULT_APOLOGY)
        text = await self._render(apology)
        if not text.strip() or (not was_refused and await self._announce(text)):
            return
        await self._until(lambda: True, lambda: self._next_apology_at)
        self._next_apology_at = trio.current_time() + _APOLOGY_INTERVAL
        await self._speak(self._runs.start_apology, text)

    async def _follow_up(self, turn: Turn) -> None:
        await self._until_played(turn)
        control, status = turn.control, turn.run.status
        if status == "failed":
            await self._apologise(was_refused=False)
        if status == "completed" and control.transfer_to:
            await self._transfer(control.transfer_to)
        elif status == "completed" and control.hangs_up:
            self._end("hang_up")
        else:
            await (self._greet_and_listen if control.handed_off else self._listen)()

    async def _transfer(self, number: str) -> None:
        """If the transfer fails, the agent gets a turn that says so."""
        self._output.event("transfer", to=number)
        self.is_transferring = True
        outcome = await self._transport.transfer(number) if self._transport.transfer else "answered"
        self.is_transferring = False
        if outcome not in _TRANSFER_FAILURES:
            self._end("transfer" if outcome == "answered" else "disconnect")
        else:
            note = _TRANSFER_NOTE.format(_TRANSFER_FAILURES[outcome])
            self.answer(Utterance(text=note), None, trio.current_time())

    async def _greet_and_listen(self) -> None:
        if (config := self._state.node.conversation) is not None and config.greeting is not None:
            await self._announce(config.greeting)
        await self._listen()

    async def _listen(self) -> None:
        """Wait for the caller, and prompt them if they stay silent."""
        prompts = 0
        while True:
            await self._until(lambda: self._state.is_settled and not (self.turn and self.turn.is_sending))
            self._quiet_since, self._skipped, self._is_listening = trio.current_time(), 0.0, True
            if self._is_scripted:
                self._output.event("listening")
            await self._until(lambda: True, self._silence_deadline)
            self._is_listening = False
            prompt = next(config.on_silence for config in self._configs() if config.on_silence)
            if prompts == prompt.times:
                self._end("silence")
                return
            prompts += 1
            await self._announce(prompt.say)

    def _silence_deadline(self) -> float:
        left = next((c.on_silence.after for c in self._configs() if c.on_silence), inf) - self._skipped
        return self._quiet_since + left if self._transport.times_silence or left <= 0 else inf

    def _configs(self) -> list[ConversationConfig]:
        """The `conversation` key of the node that answers, and then that of the first one."""
        nodes = self._state.node, self._state.first_node
        return [node.conversation for node in nodes if node.conversation is not None]

    async def _render(self, text: Template | str) -> str:
        """A template that fails is reported, and gives no text."""
        if isinstance(text, str):
            return text
        try:
            return await render_outside_run(text.render, self._state, self._runs.env)
        except LcdataError as error:
            self._output.outbox.error(error)
            return ""

    async def _announce(self, text: Template | str) -> bool:
        """Speak outside any turn, and wait until it has played. Returns whether its run started."""
        text = await self._render(text)
        await self._until(lambda: True)
        if not text.strip() or not self.is_permitted():
            return False
        return await self._speak(self._runs.start_announcement, text)

    async def _speak(self, start: Callable[[str], Turn], text: str) -> bool:
        try:
            self._release(turn := start(text), trio.current_time())
        except LcdataError as error:
            self._output.outbox.error(error)
            return False
        await self._until_played(turn)
        if self._transport.needs_speech and turn.run.status == "failed":
            self._end("error")
        return True
