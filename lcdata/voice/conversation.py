"""A conversation: it listens, starts a run for each turn, and keeps what was heard as history.

At a short pause the turn's run starts, held. It is released if the silence lasts, and discarded if not.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import dropwhile
from typing import Any

import msgspec
import trio

from lcdata._core.faults import report_fault
from lcdata._core.scopes import unwrapping_nursery
from lcdata.audio.clips import ClipStore
from lcdata.audio.encoding import Encoder
from lcdata.catalog import Field, Node, input_checker, reachable
from lcdata.config.settings import MB
from lcdata.engine import Session, TurnClipStore, Utterance
from lcdata.errors import InputError, LcdataError
from lcdata.executors.stt import Stt
from lcdata.executors.tts import Tts
from lcdata.runtime import Runtime
from lcdata.voice.protocol import Commit, Interrupt, Message, Outbox, Played, Start, Stop, Text
from lcdata.voice.turn import Turn
from lcdata.voice.turn_taking import Signal
from lcdata.voice.utterances import UtteranceDetector

MAX_TYPED = 20_000  # characters

_check_history = input_checker("start", {"history": Field(type="[]message")})


class Transport(msgspec.Struct, frozen=True, kw_only=True):
    """The other side."""

    receive: Callable[[], Awaitable[bytes | Message]]  # an LcdataError from it is passed back, and no more
    send: Callable[[str | bytes], Awaitable[None]]
    clips: ClipStore
    client: str = ""
    trusted: bool = False
    # It is given the environment, and how many turns to count against the rate limit. It raises to refuse.
    permit: Callable[[str, int], None] = lambda env, turns: None


async def converse(runtime: Runtime, name: str, party: Transport) -> bool:
    """Converse until the party stops, or has been idle or has not read for too long.

    An unexpected exception ends the conversation too. It is reported, the party gets an `error` event, and
    the result is true. What `party.send` raises is passed on.
    """
    faulted = False
    outbox = Outbox(runtime.settings.event_buffer_mb * MB)

    async def write() -> None:
        async for item in outbox:
            await party.send(item)
        both.cancel_scope.cancel()

    async def watch() -> None:
        await outbox.overflowed.wait()
        both.cancel_scope.cancel()

    async with unwrapping_nursery() as both:
        both.start_soon(write)
        both.start_soon(watch)
        try:
            await _hold_conversation(runtime, name, party, outbox)
        except Exception as error:
            report_fault("conversation", error, runtime.services.mask, node=name)
            outbox.event("error", error="unexpected fault; the log has it", code="internal")
            faulted = True
        outbox.close()
    return faulted


async def _hold_conversation(runtime: Runtime, name: str, party: Transport, outbox: Outbox) -> None:
    async with trio.open_nursery() as sockets:
        async with trio.open_nursery() as turns:
            conversation = _Conversation(runtime, name, party, outbox, Session(sockets), turns)
            try:
                await conversation.listen()
            finally:
                conversation.hang_up()
        sockets.cancel_scope.cancel()


class _Conversation:
    def __init__(
        self,
        runtime: Runtime,
        name: str,
        party: Transport,
        outbox: Outbox,
        session: Session,
        turns: trio.Nursery,
    ) -> None:
        self._runtime, self._name, self._party, self._outbox = runtime, name, party, outbox
        self._settings, self._session, self._turns = runtime.settings, session, turns
        self._start: Start | None = None
        self._refused = False  # before the start, this rules out a default one
        self._history: list[dict[str, Any]] = []
        self._turn: Turn | None = None  # the last one that was confirmed; it is not in `_history` yet
        self._guess: Turn | None = None
        self._hearer: Node | None = None
        self._active_at = trio.current_time()

    async def listen(self) -> None:
        idle = self._settings.voice_idle or float("inf")
        while True:
            try:
                with trio.move_on_at(min(self._active_at + idle, self._patience())) as waiting:
                    message = await self._party.receive()
                if not waiting.cancelled_caught:
                    if isinstance(message, Stop):
                        return
                    await self._obey(message)
                elif trio.current_time() < self._active_at + idle:
                    self._commit()
            except LcdataError as error:
                self._refused = True
                self._outbox.error(error)
            if trio.current_time() >= self._active_at + idle:
                if self._turn is None or self._turn.run.finished.is_set():
                    self._outbox.event(
                        "error", error=f"nothing was said for {idle:g}s (voice_idle)", code="idle"
                    )
                    return
                self._active_at = trio.current_time()

    def hang_up(self) -> None:
        for turn in filter(None, (self._guess, self._turn)):
            turn.run.stop()

    def _patience(self) -> float:
        return trio.current_time() + (self._ear.patience if self._start else float("inf"))

    async def _obey(self, message: bytes | Message) -> None:
        if self._start is None:
            # The defaults would mean another sample rate, input or environment than the client asked for.
            if self._refused and not isinstance(message, Start):
                if isinstance(message, bytes):
                    return
                raise InputError('the conversation has not begun; send a "start" that is accepted')
            await self._begin(message if isinstance(message, Start) else Start())
        elif isinstance(message, Start):
            raise InputError('"start" comes once, before anything else')
        match message:
            case bytes():
                self._stop_calls_unless_permitted()
                await self._ear.hear(message)
                return
            case Text(text):
                self._typed(text)
            case Commit() if not self._commit():
                raise InputError("there is no audio to commit")
            case Interrupt() if self._turn is not None:
                self._turn.interrupt()
            case Played(ms, run_id) if self._turn is not None and run_id in ("", self._turn.run.id):
                self._turn.playback.reported = ms / 1000
        self._active_at = trio.current_time()

    async def _begin(self, start: Start) -> None:
        start.env = start.env or self._settings.env
        self._party.permit(start.env, 1)
        catalog = self._runtime.workspace.catalog_for(self._name)
        node, env = catalog.node(self._name), self._runtime.credentials.environment(start.env)
        # The same check as a turn gets, so that a wrong input is found before anyone speaks.
        node.check_input({"audio_url": "-", "message": "-"} | start.input, False)
        self._history = _check_history({"history": start.input.get("history")}, False).get("history", [])
        services = msgspec.structs.replace(self._runtime.services, session=self._session)
        called = reachable(catalog, node)
        hearers = [node for node in called if isinstance(node.body, Stt)]
        if len(hearers) == 1 and isinstance(body := hearers[0].body, Stt):
            self._hearer, self._open_live = hearers[0], await body.live(services, env)
        for body in (node.body for node in called if isinstance(node.body, Tts)):
            await body.live(services, env)
        self._start, self._ear = start, UtteranceDetector(start, self._settings, self._on_signal)
        self._outbox.event("ready", node=self._name, sample_rate=start.sample_rate, encoding=start.encoding)

    def _is_permitted(self) -> bool:
        """Return whether a turn would be accepted now. No provider is called for one that would not."""
        assert self._start is not None
        try:
            self._party.permit(self._start.env, 0)
        except LcdataError:
            return False
        return True

    def _stop_calls_unless_permitted(self) -> None:
        """Stop live transcription and the speculative turn, if permission has lapsed during the utterance."""
        if (self._ear.live is None and self._guess is None) or self._is_permitted():
            return
        self._discard_guess()
        if self._ear.live is not None:
            self._ear.live.close()
            self._ear.live = None

    def _commit(self) -> bool:
        self._stop_calls_unless_permitted()
        return self._ear.commit()

    def _typed(self, text: str) -> None:
        if not text.strip() or len(text) > MAX_TYPED:
            raise InputError(f"a typed turn has 1 to {MAX_TYPED} characters")
        self._discard_guess()
        if self._ear.live is not None:
            self._ear.live.close()
        if self._ear.in_utterance:
            self._outbox.event("speech_ended")
        self._ear.forget()
        if self._turn is not None:
            self._turn.interrupt()
        self._confirm(Utterance(text=text), trio.current_time())

    def _on_signal(self, signal: Signal) -> None:
        ear, self._active_at = self._ear, trio.current_time()
        if signal is Signal.STARTED:
            self._speech_started()
        elif signal is Signal.RESUMED:
            self._discard_guess()
        elif signal is Signal.PAUSED:
            with suppress(LcdataError):  # it is reported if it happens again when the turn is confirmed
                if self._is_permitted():
                    self._guess = self._held_turn(self._utterance())
        else:
            self._outbox.event("speech_ended")
            self._confirm(None if self._guess else self._utterance(), ear.voiced_at)
            if ear.live is not None:
                ear.live.close()

    def _speech_started(self) -> None:
        ear, last = self._ear, self._turn
        self._outbox.event("speech_started")
        if last is not None:
            # They went on before their last words were made out, so those begin this utterance.
            if last.is_busy and last.said.text is None:
                ear.audio[:0] = last.said.pcm
            last.interrupt()
        if self._hearer is not None and self._open_live is not None and self._is_permitted():
            ear.live = self._open_live(lambda text: self._outbox.event("transcript", text=text, final=False))
            ear.live.feed(bytes(ear.audio))

    def _utterance(self) -> Utterance:
        live, hearer = self._ear.live, self._hearer
        if live is None or hearer is None:
            return Utterance(pcm=bytes(self._ear.audio))
        return Utterance(pcm=bytes(self._ear.audio), heard_by=hearer.name, early=live.settle())

    def _held_turn(self, said: Utterance) -> Turn:
        start, node = self._start, self._runtime.workspace.catalog_for(self._name).node(self._name)
        assert start is not None
        input = start.input | {"history": self._messages()}
        typed_in = said.text is not None and "message" in node.inputs
        if typed_in:
            input["message"] = said.text
        if not typed_in or ("audio_url" in node.inputs and node.inputs["audio_url"].required):
            input["audio_url"] = said.url
        party, hold = self._party, trio.Event()
        clips = TurnClipStore(party.clips, said, hold)
        services = msgspec.structs.replace(
            self._runtime.services, clips=clips, session=self._session, said=said
        )
        run = self._runtime.prepare(
            self._name, input, env=start.env, services=services, trusted=party.trusted, client=party.client
        )
        run.hold(hold)
        turn = Turn(run, said, self._outbox, Encoder(start.encoding, start.sample_rate))
        self._runtime.launch(run)
        return turn

    def _confirm(self, said: Utterance | None, speech_ended: float) -> None:
        assert self._start is not None
        try:
            self._party.permit(self._start.env, 1)
            if said is not None:
                self._guess = self._held_turn(said)  # so that `hang_up` finds it, whatever follows
        except LcdataError as error:
            self._discard_guess()
            self._outbox.error(error)
            return
        turn = self._guess
        assert turn is not None
        self._history, self._turn, self._guess = self._messages(), turn, None
        self._runtime.confirm(turn.run)
        turn.release(speech_ended, self._turns)

    def _discard_guess(self) -> None:
        if self._guess is not None:
            self._guess.run.stop()
            self._guess = None

    def _messages(self) -> list[dict[str, Any]]:
        messages = self._history + (self._turn.messages() if self._turn else [])
        kept = [message for message in messages if message["role"] != "system"]
        if (excess := len(kept) - self._settings.voice_history) > 0:
            kept = list(dropwhile(lambda message: message["role"] != "user", kept[excess:]))
        return [message for message in messages if message["role"] == "system"] + kept
