"""Synthesises sentences as they are completed, and emits their audio in order.

Invariants:
- `_queue` holds at most two sentences. The head's audio is emitted at once; the other's is buffered.
- `_speculative` is the last in the queue, holds the splitter's tentative sentence, and has emitted no audio.
  Emitting its first audio makes the sentence final; until then, more text can withdraw it.
- Audio of a sentence that is no longer in the queue is dropped.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from lcdata._core.faults import primary_error
from lcdata.audio.sentences import Sentence, SentenceSplitter
from lcdata.errors import StepError

# Seconds without text after which an unlikely end, such as "It was 1999.", is spoken.
PAUSE_SECONDS = 0.4

Read = Callable[[], Awaitable[str]]
Synthesise = Callable[[str, str, "SentenceAudio"], Awaitable[None]]
Emit = Callable[[bytes, int, str, int], None]


async def speak(
    read: Read,
    synthesise: Synthesise,
    emit: Emit,
    *,
    language: str = "en",
    max_chars: int = 400,
    short_start: bool = False,
) -> None:
    """Speak the text that `read()` returns piece by piece, until it returns "".

    `synthesise(sentence, previous, on_audio)` calls `on_audio(pcm, sample_rate)`, in Trio's thread;
    `previous` is the sentence that is heard before this one.
    `emit(pcm, sample_rate, sentence, end)` gets that audio in order; `end` is an offset in the original text.
    With `short_start`, the first clause does not wait for the end of its sentence, and nothing else is
    synthesised until there is audio.
    """
    pipeline = _SpeechPipeline(SentenceSplitter(language, max_chars), synthesise, emit, short_start)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pipeline.read_text, read, nursery)
            await pipeline.schedule(nursery)
    except BaseExceptionGroup as group:
        error = primary_error(group.split(trio.Cancelled)[1] or group)
    else:
        return
    raise error  # outside the handler, so that the error keeps its own cause and context


@dataclass(eq=False)
class _Segment:
    sentence: Sentence
    previous: str
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    audio: deque[tuple[bytes, int]] = field(default_factory=deque)
    has_audio: bool = False
    has_emitted: bool = False
    finished: bool = False


class SentenceAudio:
    """Takes the audio of one sentence."""

    def __init__(self, segment: _Segment, on_audio: Callable[[_Segment, bytes, int], None]) -> None:
        self._segment, self._on_audio = segment, on_audio

    def __call__(self, pcm: bytes, sample_rate: int) -> None:
        self._on_audio(self._segment, pcm, sample_rate)

    def withdraw(self) -> bool:
        """Discard the audio so far, to start the sentence again. Return False if some has been emitted."""
        if self._segment.has_emitted:
            return False
        self._segment.audio.clear()
        self._segment.has_audio = False
        return True


class _SpeechPipeline:
    def __init__(
        self, splitter: SentenceSplitter, synthesise: Synthesise, emit: Emit, short_start: bool
    ) -> None:
        self._splitter = splitter
        self._is_starting = short_start  # until the first audio
        self._clause: Sentence | None = None  # the first, if it was cut from its sentence
        self._synthesise = synthesise
        self._emit = emit
        self._queue: deque[_Segment] = deque()
        self._speculative: _Segment | None = None
        self._previous = ""  # the newest sentence that has not been withdrawn
        self._scheduler = trio.lowlevel.ParkingLot()  # holds `schedule` while it has nothing to do
        self._paused_at = math.inf

    async def read_text(self, read: Read, nursery: trio.Nursery) -> None:
        while True:
            piece = await read()
            self._splitter.feed(piece)
            self._paused_at = trio.current_time() + PAUSE_SECONDS
            # Advancing here saves a task switch for each piece, and before each sentence's request.
            if self._scheduler and self._advance(nursery) != math.inf:
                self._scheduler.unpark_all()
            if not piece:
                return

    async def schedule(self, nursery: trio.Nursery) -> None:
        while not self._splitter.done:
            if (due := self._advance(nursery)) is None:
                # This also lets the sentence start before the one that follows it.
                await trio.lowlevel.checkpoint()
            else:
                with trio.move_on_at(due):
                    await self._scheduler.park()

    def _advance(self, nursery: trio.Nursery) -> float | None:
        """Start or withdraw one sentence. Return when to try again if nothing changes; None for at once."""
        if len(self._queue) > (0 if self._is_starting else 1) and not self._speculative:
            return math.inf
        certain = self._splitter.next()
        if self._is_starting and not certain:
            certain = self._clause = self._splitter.take_clause()
        sentence = certain or self._splitter.tentative
        if self._speculative and sentence and sentence.text == self._speculative.sentence.text:
            self._speculative.sentence = sentence
        elif self._speculative:
            self._queue.pop().scope.cancel()
            self._previous = self._speculative.previous
            self._speculative = None
        due = math.inf
        if sentence and sentence.text and not self._speculative:
            if sentence.likely or trio.current_time() >= self._paused_at:
                self._speculative, self._previous = _Segment(sentence, self._previous), sentence.text
                self._queue.append(self._speculative)
                nursery.start_soon(self._run_synthesis, self._speculative)
            else:
                due = self._paused_at
        if certain:
            self._speculative = None
            return None
        return due

    async def _run_synthesis(self, segment: _Segment) -> None:
        try:
            with segment.scope:
                on_audio = SentenceAudio(segment, self._on_audio)
                text = segment.sentence.text
                if segment.sentence is self._clause and text[-1].isalnum():
                    text += ","  # or the voice would fall, as at the end of a sentence
                await self._synthesise(text, segment.previous, on_audio)
            if segment not in self._queue:
                return
            await trio.lowlevel.checkpoint_if_cancelled()
            if not segment.has_audio:
                raise StepError(
                    "the speech provider took text and returned no audio; "
                    "check that the voice exists and speaks the text's language",
                    "provider",
                )
            segment.finished = True
            self._flush()
        except BaseException:
            # Other tasks run before the nursery cancels them; none of their audio may be emitted.
            self._emit = lambda *_: None
            raise

    def _on_audio(self, segment: _Segment, pcm: bytes, sample_rate: int) -> None:
        if pcm and segment in self._queue:
            segment.has_audio = True
            segment.audio.append((pcm, sample_rate))
            if self._is_starting:
                self._is_starting = False
                self._scheduler.unpark_all()
            self._flush()

    def _flush(self) -> None:
        while self._queue:
            head = self._queue[0]
            if head.audio and head is self._speculative:
                self._splitter.accept()
                self._speculative = None
                self._scheduler.unpark_all()
            while head.audio:
                head.has_emitted = True
                self._emit(*head.audio.popleft(), head.sentence.text, head.sentence.end)
            if not head.finished:
                return
            self._queue.popleft()
            self._scheduler.unpark_all()
