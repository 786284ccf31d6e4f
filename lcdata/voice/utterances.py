"""Turns a stream of microphone audio into utterances."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import trio

from lcdata.audio.encoding import Decoder
from lcdata.audio.session import RATE
from lcdata.config.settings import Settings
from lcdata.providers.protocols import LiveTranscript
from lcdata.voice.protocol import Start
from lcdata.voice.turn_taking import WINDOW_MS, Signal, Timing, TurnTaking, Verdict

if TYPE_CHECKING:
    from lcdata.providers.local.silero import Detector

_BYTES_PER_MS = RATE * 2 // 1000
_WINDOW_BYTES = WINDOW_MS * _BYTES_PER_MS
_SLICE_BYTES = 4096  # of a frame, between checkpoints
_STALL_SECONDS = 1.0


class UtteranceDetector:
    def __init__(self, start: Start, settings: Settings, on_signal: Callable[[Signal], None]) -> None:
        self.audio = bytearray()  # the utterance so far; between utterances, all that came since the last
        self.in_utterance = False
        self.voiced_at = 0.0
        self.speech_ms = 0  # how much of the utterance was voice
        self.on_audio: Callable[[bytes], None] = lambda pcm: None  # gets all that comes, at 16 kHz
        self.live: LiveTranscript | None = None
        self._on_signal, self._vad_enabled = on_signal, start.vad
        self._decoder = Decoder(start.encoding, start.sample_rate, RATE)
        self._timing = Timing(
            settings.voice_min_speech * 1000 if start.min_speech_ms is None else start.min_speech_ms,
            settings.voice_pause * 1000,
            settings.voice_silence * 1000 if start.silence_ms is None else start.silence_ms,
            settings.voice_max_silence * 1000 if start.silence_ms is None else 0,
        )
        self._turn_taking = TurnTaking(self._timing)
        self._vad: Detector | None = None
        self._pre_roll_ms = round(settings.voice_pre_roll * 1000)
        self._max_bytes = round((settings.voice_max_utterance or settings.max_audio_duration) * RATE) * 2
        self._partial_window = b""

    @property
    def frame_timeout(self) -> float:
        """The seconds to wait for a frame, since a client may stop sending when the user stops talking."""
        if self.in_utterance and self._vad_enabled:
            return _STALL_SECONDS + self._timing.silence_ms / 1000
        return float("inf")

    @property
    def is_adaptive(self) -> bool:
        """Whether `judge` can change when an utterance ends."""
        return self._timing.is_adaptive

    @property
    def quiet_seconds(self) -> float:
        return self._turn_taking.silent_ms / 1000

    def pause_if_transcribed(self) -> None:
        """Begin the pause at once if the live transcript has all of the speech."""
        is_transcribed = self.live is not None and self.live.has_all_words(self.quiet_seconds)
        if is_transcribed and (signal := self._turn_taking.pause_early()) is not None:
            self._signal(signal)

    def judge(self, is_finished: Verdict) -> None:
        """Give the verdict on the words before the current pause. None means that there is no telling."""
        if (signal := self._turn_taking.judge(is_finished)) is not None:
            self._signal(signal)

    async def feed(self, frame: bytes) -> None:
        if self._vad_enabled and self._vad is None and frame:
            from lcdata.providers.local.silero import new_detector

            # If the model cannot be loaded, that is reported once, and `commit` still works.
            self._vad_enabled = False
            self._vad = await new_detector()
            self._vad_enabled = True
        # A frame waits for other calls' windows only once, and not in a pause, where that delays the reply.
        may_wait = not (self.in_utterance and self._turn_taking.silent_ms)
        for start in range(0, len(frame), _SLICE_BYTES):
            if start:
                await trio.lowlevel.checkpoint()
            for pcm in self._windows(self._decoder.decode(frame[start : start + _SLICE_BYTES])):
                voice = None if self._vad is None else await self._vad.probability(pcm, may_wait)
                may_wait = False
                self._process_window(pcm, voice)

    def commit(self) -> bool:
        """End the utterance now. Whatever came since the last one counts, voice or not."""
        self.audio += self._partial_window
        if self.live is not None:
            self.live.feed(self._partial_window)
        self._partial_window = b""
        if not self.audio:
            return False
        if not self.in_utterance:
            self.voiced_at = trio.current_time()
            self._signal(Signal.STARTED)
        self._signal(Signal.ENDED)
        return True

    def reset(self) -> None:
        self._turn_taking.reset()
        self.audio, self.in_utterance, self.speech_ms = bytearray(), False, 0
        self.close_live()

    def close_live(self) -> None:
        if self.live is not None:
            self.live.close()
            self.live = None

    def _windows(self, pcm: bytes) -> Iterator[bytes]:
        pcm = self._partial_window + pcm
        whole = len(pcm) - len(pcm) % _WINDOW_BYTES if self._vad_enabled else len(pcm)
        self._partial_window = pcm[whole:]
        return (pcm[start : start + _WINDOW_BYTES] for start in range(0, whole, _WINDOW_BYTES))

    def _process_window(self, pcm: bytes, voice: float | None) -> None:
        self.on_audio(pcm)
        self.audio += pcm
        if self.live is not None:
            self.live.feed(pcm)
        signal = None if self.in_utterance else Signal.STARTED
        if voice is not None:
            signal = self._turn_taking.feed(voice)
            if signal is Signal.STARTED:
                del self.audio[: -(self._turn_taking.since_onset_ms + self._pre_roll_ms) * _BYTES_PER_MS]
        if not self._turn_taking.silent_ms:
            self.voiced_at = trio.current_time()
            self.speech_ms += WINDOW_MS * self.in_utterance
        if signal is not None:
            self._signal(signal)
        elif self.live is not None:
            self.pause_if_transcribed()
        if len(self.audio) >= self._max_bytes:
            if self.in_utterance:
                self._signal(Signal.ENDED)
            else:
                del self.audio[: -self._max_bytes]

    def _signal(self, signal: Signal) -> None:
        self.in_utterance = True
        self._on_signal(signal)
        if signal is Signal.ENDED:
            self.reset()
