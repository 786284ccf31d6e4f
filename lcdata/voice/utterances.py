"""Turns a stream of microphone audio into utterances."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import trio

from lcdata.audio.encoding import Decoder
from lcdata.config.settings import Settings
from lcdata.engine import RATE
from lcdata.providers.protocols import LiveTranscript
from lcdata.voice.protocol import Start
from lcdata.voice.turn_taking import WINDOW_MS, Signal, Timing, TurnTaking

if TYPE_CHECKING:
    from lcdata.providers.local.silero import Detector

_BYTES_A_MS = RATE * 2 // 1000
_WINDOW = WINDOW_MS * _BYTES_A_MS
_SLICE = 4096  # of a frame, between checkpoints
_STALL = 1.0


class UtteranceDetector:
    def __init__(self, start: Start, settings: Settings, on_signal: Callable[[Signal], None]) -> None:
        self.audio = bytearray()  # the utterance so far; between utterances, all that came since the last
        self.in_utterance = False
        self.voiced_at = 0.0
        self.live: LiveTranscript | None = None
        self._on_signal, self._detects = on_signal, start.vad
        self._decoder = Decoder(start.encoding, start.sample_rate, RATE)
        self._timing = Timing(
            settings.voice_min_speech * 1000 if start.min_speech_ms is None else start.min_speech_ms,
            settings.voice_pause * 1000,
            settings.voice_silence * 1000 if start.silence_ms is None else start.silence_ms,
        )
        self._taking = TurnTaking(self._timing)
        self._detector: Detector | None = None
        self._pre_roll_ms = round(settings.voice_pre_roll * 1000)
        self._most = round((settings.voice_max_utterance or settings.max_audio_duration) * RATE) * 2
        self._unjudged = b""

    @property
    def patience(self) -> float:
        """How long to wait for a frame, since a client may stop sending when its person stops."""
        return (
            _STALL + self._timing.silence_ms / 1000 if self.in_utterance and self._detects else float("inf")
        )

    async def hear(self, frame: bytes) -> None:
        if self._detects and self._detector is None and frame:
            from lcdata.providers.local.silero import new_detector

            self._detects = False  # if it cannot be loaded, that is said once, and `commit` still works
            self._detector = await new_detector()
            self._detects = True
        for start in range(0, len(frame), _SLICE):
            if start:
                await trio.lowlevel.checkpoint()
            for pcm in self._windows(self._decoder.decode(frame[start : start + _SLICE])):
                self._take(pcm)

    def commit(self) -> bool:
        """End the utterance now. Whatever came since the last one counts, voice or not."""
        self.audio += self._unjudged
        if self.live is not None:
            self.live.feed(self._unjudged)
        self._unjudged = b""
        if not self.audio:
            return False
        if not self.in_utterance:
            self.voiced_at = trio.current_time()
            self._signal(Signal.STARTED)
        self._signal(Signal.ENDED)
        return True

    def forget(self) -> None:
        self._taking.reset()
        self.audio, self.in_utterance, self.live = bytearray(), False, None

    def _windows(self, pcm: bytes) -> Iterator[bytes]:
        pcm = self._unjudged + pcm
        whole = len(pcm) - len(pcm) % _WINDOW if self._detects else len(pcm)
        self._unjudged = pcm[whole:]
        return (pcm[start : start + _WINDOW] for start in range(0, whole, _WINDOW))

    def _take(self, pcm: bytes) -> None:
        self.audio += pcm
        if self.live is not None:
            self.live.feed(pcm)
        signal = None if self.in_utterance else Signal.STARTED
        if self._detector is not None:
            signal = self._taking.feed(self._detector.probability(pcm))
            if signal is Signal.STARTED:
                del self.audio[: -(self._taking.since_onset_ms + self._pre_roll_ms) * _BYTES_A_MS]
        if not self._taking.silent_ms:
            self.voiced_at = trio.current_time()
        if signal is not None:
            self._signal(signal)
        if len(self.audio) >= self._most:
            if self.in_utterance:
                self._signal(Signal.ENDED)
            else:
                del self.audio[: -self._most]

    def _signal(self, signal: Signal) -> None:
        self.in_utterance = True
        self._on_signal(signal)
        if signal is Signal.ENDED:
            self.forget()
