"""The conversation as one turn's steps see it: `Services.conversation`.

`set` and `hand_off` take effect at once. A transfer or a hang-up is only noted here, so that it is
withdrawn with the turn if the caller interrupts.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import trio

from lcdata._core.scopes import unwrapping_nursery
from lcdata.audio.session import Utterance
from lcdata.engine import Context
from lcdata.errors import StepError
from lcdata.voice.state import ConversationState, HistoryMessage

FILLER_DELAY = 0.4  # how long a tool may take before its `say` is spoken
_LAST_WORDS_WAIT = 0.3  # how long a `say` waits for the text before its tool call to reach the voice

_IN_SAY = ContextVar("in_say", default=False)
_IN_TOOL = ContextVar("in_tool", default=False)


class TurnControl:
    def __init__(
        self,
        conversation: ConversationState,
        utterance: Utterance | None,
        voice: str,
        on_hand_off: Callable[[], None],
    ) -> None:
        """`voice` names the node that speaks for `say`."""
        self.confirmed = trio.Event()
        self.tool_calls: list[
            dict[str, Any]
        ] = []  # as in history; those that nested models make are not here
        self.running_tools: dict[object, str] = {}  # each one's filler
        self.handed_off = self.hangs_up = False
        self.transfer_to = ""
        self.first_synthesis_at: float | None = None
        self.model_steps: list[str] = []  # their paths
        self._conversation, self._utterance, self._voice = conversation, utterance, voice
        self._on_hand_off = on_hand_off
        self._earlier = conversation.transcript
        self._say_lock = trio.Lock()
        self._last_words: trio.Event | None = None  # set when their synthesis begins
        self._sentences_in_synthesis = 0
        self._synthesis_ended = trio.lowlevel.ParkingLot()

    @property
    def id(self) -> str:
        return self._conversation.id

    @property
    def input(self) -> dict[str, Any]:
        return self._conversation.input

    @property
    def state(self) -> dict[str, Any]:
        return self._conversation.state

    @property
    def end_reason(self) -> str | None:
        return self._conversation.end_reason

    @property
    def transcript(self) -> list[HistoryMessage]:
        """All that came before this turn, and what the caller said in it."""
        text = self._utterance and self._utterance.text
        return [*self._earlier, {"role": "user", "content": text}] if text else self._earlier

    def set(self, values: dict[str, Any]) -> None:
        self._conversation.set(values)

    def hand_off(self, node: str) -> None:
        if node != self._conversation.node.name:
            self._conversation.hand_off(node)
            self.handed_off = True
            self._on_hand_off()

    def transfer(self, number: str) -> None:
        self.transfer_to = number

    def hang_up(self) -> None:
        self.hangs_up = True

    def note_model_step(self, path: str) -> None:
        self.model_steps.append(path)

    async def say(self, context: Context, text: str) -> None:
        """Speak `text` as a child step, between two sentences of the turn's other speech."""
        if self._last_words is not None:
            with trio.move_on_after(_LAST_WORDS_WAIT):
                await self._last_words.wait()
        async with self._say_lock:
            while self._sentences_in_synthesis:
                await self._synthesis_ended.park()
            outside = _IN_SAY.set(True)
            try:
                await context.call(self._voice, {"text": text}, id="say", text="unmuted")
            finally:
                _IN_SAY.reset(outside)

    @asynccontextmanager
    async def synthesising(self) -> AsyncIterator[None]:
        """Surrounds the synthesis of one sentence, so that its audio is not mixed with that of a `say`."""
        if not _IN_SAY.get() and self._say_lock.locked():
            async with self._say_lock:
                pass
        self.first_synthesis_at = self.first_synthesis_at or trio.current_time()
        self._sentences_in_synthesis += 1
        if self._last_words is not None:
            self._last_words.set()
            self._last_words = None
        try:
            yield
        finally:
            self._sentences_in_synthesis -= 1
            self._synthesis_ended.unpark_all()

    @asynccontextmanager
    async def calling_tool(self, context: Context, call: dict[str, Any], filler: str) -> AsyncIterator[None]:
        """Surrounds a tool call. The caller keeps `call`, its entry in history, up to date."""
        if _IN_TOOL.get():
            yield
            return
        key, outside, waiting = object(), _IN_TOOL.set(True), trio.CancelScope()
        self.tool_calls.append(call)
        if context.chunks is not None:  # the model has written text, whose end may not be spoken yet
            self._last_words = trio.Event() if self._last_words is None else self._last_words
        self.running_tools[key] = filler
        try:
            async with unwrapping_nursery() as nursery:
                if filler:
                    nursery.start_soon(self._speak_filler, context, filler, waiting)
                yield
                waiting.cancel()
        finally:
            del self.running_tools[key]
            _IN_TOOL.reset(outside)

    async def _speak_filler(self, context: Context, filler: str, waiting: trio.CancelScope) -> None:
        with waiting:
            await trio.sleep(FILLER_DELAY)
            await self.confirmed.wait()
        if waiting.cancel_called or self._say_lock.locked():  # several slow tools at once get one filler
            return
        try:
            await self.say(context, filler)
        except StepError as error:  # the tool must go on
            context.warn(f'a tool\'s "say" could not be spoken: {error}')
