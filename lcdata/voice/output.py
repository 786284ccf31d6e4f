"""A conversation's way to its client: events, and audio in the client's own format."""

from typing import Any

import trio

from lcdata.audio.encoding import Encoder
from lcdata.voice.protocol import Outbox, Start
from lcdata.voice.recording import Recording


class ClientOutput:
    def __init__(self, outbox: Outbox, start: Start, recording: Recording | None = None) -> None:
        self._recording, self._began = recording, trio.current_time()
        self.outbox, self.event, self.can_pause = outbox, outbox.event, start.resume
        self.wanted_events = start.wanted_events()
        outbox.batches_events = start.batch
        self._format = start.encoding, start.sample_rate
        self._encoder = Encoder(*self._format)

    def clock_ms(self) -> int:
        """Return how far the conversation is. With a recording, that is the position in it."""
        now = trio.current_time()
        return round(1000 * (self._recording.seconds_at(now) if self._recording else now - self._began))

    def play(self, pcm: bytes, sample_rate: int) -> None:
        self.outbox.put(self._encoder.encode(pcm, sample_rate))
        if self._recording:
            self._recording.play(pcm, sample_rate, trio.current_time())

    def flush(self) -> None:
        """Send the few samples that resampling holds back."""
        self.outbox.put(self._encoder.flush())
        if self._recording:
            self._recording.flush(trio.current_time())

    def pause(self, run_id: str) -> None:
        self.event("paused", run_id=run_id)
        if self._recording:
            self._recording.pause(trio.current_time())

    def resume(self, run_id: str) -> None:
        self.event("resumed", run_id=run_id)
        if self._recording:
            self._recording.resume(trio.current_time())

    def drop_audio(self) -> None:
        """Forget the audio that has not been sent. `interrupted` must follow."""
        self.outbox.drop_audio()
        self._encoder = Encoder(*self._format)
        if self._recording:
            self._recording.drop(trio.current_time())

    def interrupted(self, run_id: str, **fields: Any) -> None:
        self.event("interrupted", run_id=run_id, **fields)
