"""One turn: its run, and what of that has reached the person.

- Until `release`, nothing of the run leaves.
- `interrupt` does all its work at once, so no audio of the turn can follow its event.
"""

import msgspec
import trio

from lcdata.audio.encoding import Encoder
from lcdata.audio.pcm import seconds_of
from lcdata.engine import Event, Run, Utterance
from lcdata.errors import EventsLostError
from lcdata.voice.playback import Playback
from lcdata.voice.protocol import Outbox

_decode = msgspec.json.Decoder(Event).decode


class Turn:
    def __init__(self, run: Run, said: Utterance, outbox: Outbox, encoder: Encoder) -> None:
        self.run, self.said, self.playback = run, said, Playback()
        self.interrupted = False
        self._outbox, self._encoder = outbox, encoder
        self._seq = 0
        self._speech_ended = 0.0
        self._marks: dict[str, float | None] = dict.fromkeys(
            ("transcript_ms", "first_token_ms", "first_audio_ms")
        )
        self._partial = self._written = ""
        self._completed = False

    def release(self, speech_ended: float, nursery: trio.Nursery) -> None:
        self._speech_ended = speech_ended
        nursery.start_soon(self._follow)

    @property
    def is_busy(self) -> bool:
        going = self.run.record.ended_at is None or self._seq < self.run.log.count
        return not self.interrupted and (going or self.playback.is_playing(trio.current_time()))

    def interrupt(self) -> None:
        if not self.is_busy:
            return
        self.interrupted = True
        self.run.stop()
        self.playback.stop(now := trio.current_time())
        self._outbox.drop_audio()
        self._forward()
        heard, played = self.run.mask.text(self._heard()), round(self.playback.position(now) * 1000)
        self._outbox.event("interrupted", run_id=self.run.id, heard=heard, played_ms=played)

    def messages(self) -> list[dict[str, str]]:
        """The turn as history."""
        both = {"user": self.said.text, "assistant": self._heard()}
        return [{"role": role, "content": text} for role, text in both.items() if text and self.said.text]

    def _heard(self) -> str:
        record, nodes = self.run.record, self.run.catalog.nodes
        speaking = [step for step in record.steps if step.node in nodes and nodes[step.node].type == "tts"]
        if speaking or self.playback.sent:
            texts = {step.path: str((step.input or {}).get("text", "")) for step in record.steps}
            return self.playback.heard(texts, trio.current_time())
        # A reply that is not spoken is read.
        response = (record.output or {}).get("response")
        return (response if isinstance(response, str) else self._written) if record.output else ""

    async def _follow(self) -> None:
        while not self._completed:
            await self.run.log.wait(self._seq)
            self._forward()

    def _forward(self) -> None:
        try:
            while batch := self.run.log.take(self._seq):
                self._seq += len(batch)
                for encoded in batch:
                    self._pass_on(_decode(encoded), encoded)
        except EventsLostError as error:
            self._outbox.error(error)
            self.run.stop()
            self._seq = self.run.log.count - self.run.log.closed

    def _pass_on(self, event: Event, encoded: bytes) -> None:
        if event.kind == "audio":
            self._play(event)
            return
        if event.event == "step_completed" and event.path is not None:
            self.playback.finished.add(event.path)
        elif event.event.startswith("run_") and self.playback.sent and not self.interrupted:
            self._outbox.put(self._encoder.flush())
        self._outbox.put(encoded.decode())
        if event.kind == "transcript" and self._marks["transcript_ms"] is None:
            self._partial += event.data
            self._outbox.event("transcript", run_id=self.run.id, text=self._partial, final=False)
        elif self.said.text is not None and self._mark("transcript_ms"):
            self._outbox.event(
                "transcript", run_id=self.run.id, text=self.run.mask.text(self.said.text), final=True
            )
        if event.kind == "text":
            self._written += event.data
            self._mark("first_token_ms")
        if event.event in ("run_completed", "run_failed", "run_cancelled"):
            self._completed = True
            result = {"status": self.run.record.status, "error": event.error, "error_code": event.error_code}
            self._outbox.event("turn_completed", run_id=self.run.id, **result, **self._marks)

    def _play(self, event: Event) -> None:
        assert event.path is not None and event.sample_rate is not None
        pcm, event.data = event.pcm, None
        # The event stays, without its samples: it has the words, and `seq` has no gaps.
        self._outbox.put(msgspec.json.encode(event).decode())
        if not self.interrupted:
            self._outbox.put(self._encoder.encode(pcm, event.sample_rate))
            self.playback.add(
                event.path, event.text_end or 0, seconds_of(len(pcm), event.sample_rate), trio.current_time()
            )
            self._mark("first_audio_ms")

    def _mark(self, name: str) -> bool:
        """Note the time, if this is the first."""
        if first := self._marks[name] is None:
            self._marks[name] = round((trio.current_time() - self._speech_ended) * 1000, 1)
        return first
