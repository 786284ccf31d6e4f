"""Synthesise sentences as they form, and send their audio in order.

Invariants:
- `_queue` holds at most two sentences. The head's audio leaves as it comes; the other's waits for its turn.
- `_early` is the last in the queue, stands for the splitter's current guess, and has sent no audio. Its first
  audio to leave makes the guess final; until then, more text can withdraw it.
- Audio of a sentence that is no longer in the queue is dropped.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import trio

from lcdata._core.faults import primary_error
from lcdata.audio.sentences import Sentence, Splitter
from lcdata.errors import StepError

# Seconds without text after which an unlikely end, such as "It was 1999.", is spoken.
PAUSE = 0.4

Read = Callable[[], Awaitable[str]]
Synthesise = Callable[[str, str, Callable[[bytes, int], None]], Awaitable[None]]
Emit = Callable[[bytes, int, str, int], None]


async def speak(
    read: Read, synthesise: Synthesise, emit: Emit, *, language: str = "en", max_chars: int = 400
) -> None:
    """Speak the text that `read()` gives piece by piece, until it gives "".

    `synthesise(sentence, previous, on_audio)` calls `on_audio(pcm, sample_rate)`, in Trio's thread;
    `previous` is the sentence that is heard before this one.
    `emit(pcm, sample_rate, sentence, end)` gets that audio in order; `end` is an offset in the original text.
    """
    speech = _Speech(Splitter(language, max_chars), synthesise, emit)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(speech.follow, read)
            await speech.direct(nursery)
    except BaseExceptionGroup as group:
        error = primary_error(group.split(trio.Cancelled)[1] or group)
    else:
        return
    raise error  # outside the handler, so that the error keeps its own cause and context


@dataclass(eq=False)
class _Utterance:
    sentence: Sentence
    previous: str
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    audio: deque[tuple[bytes, int]] = field(default_factory=deque)
    heard: bool = False
    finished: bool = False


class _Speech:
    def __init__(self, splitter: Splitter, synthesise: Synthesise, emit: Emit) -> None:
        self._splitter = splitter
        self._synthesise = synthesise
        self._emit = emit
        self._queue: deque[_Utterance] = deque()
        self._early: _Utterance | None = None
        self._last = ""  # the newest sentence that has not been withdrawn
        self._changed = trio.Event()
        self._paused_at = math.inf

    async def follow(self, read: Read) -> None:
        while True:
            piece = await read()
            self._splitter.feed(piece)
            self._paused_at = trio.current_time() + PAUSE
            self._changed.set()
            if not piece:
                return
            await trio.lowlevel.checkpoint()

    async def direct(self, nursery: trio.Nursery) -> None:
        while not self._splitter.done:
            self._changed = trio.Event()
            if len(self._queue) > 1 and not self._early:
                await self._changed.wait()
                continue
            certain = self._splitter.next()
            sentence = certain or self._splitter.guess
            if self._early and sentence and sentence.text == self._early.sentence.text:
                self._early.sentence = sentence
            elif self._early:
                self._queue.pop().scope.cancel()
                self._last = self._early.previous
                self._early = None
            due = math.inf
            if sentence and sentence.text and not self._early:
                if sentence.likely or trio.current_time() >= self._paused_at:
                    self._early, self._last = _Utterance(sentence, self._last), sentence.text
                    self._queue.append(self._early)
                    nursery.start_soon(self._say, self._early)
                else:
                    due = self._paused_at
            if certain:
                self._early = None
                # This also lets the sentence start before the one that follows it.
                await trio.lowlevel.checkpoint()
            else:
                with trio.move_on_at(due):
                    await self._changed.wait()

    async def _say(self, utterance: _Utterance) -> None:
        try:
            with utterance.scope:
                on_audio = partial(self._on_audio, utterance)
                await self._synthesise(utterance.sentence.text, utterance.previous, on_audio)
            if utterance not in self._queue:
                return
            await trio.lowlevel.checkpoint_if_cancelled()
            if not utterance.heard:
                raise StepError(
                    "the speech provider took text and returned no audio; "
                    "check that the voice exists and speaks the text's language",
                    "provider",
                )
            utterance.finished = True
            self._send()
        except BaseException:
            # Other tasks run before the nursery cancels them; none of their audio may leave.
            self._emit = lambda *_: None
            raise

    def _on_audio(self, utterance: _Utterance, pcm: bytes, sample_rate: int) -> None:
        if pcm and utterance in self._queue:
            utterance.heard = True
            utterance.audio.append((pcm, sample_rate))
            self._send()

    def _send(self) -> None:
        while self._queue:
            head = self._queue[0]
            if head.audio and head is self._early:
                self._splitter.accept()
                self._early = None
                self._changed.set()
            while head.audio:
                self._emit(*head.audio.popleft(), head.sentence.text, head.sentence.end)
            if not head.finished:
                return
            self._queue.popleft()
            self._changed.set()
