"""Sends one run's events to a conversation's client, with its latencies at the end."""

from collections.abc import Callable
from typing import Any

import msgspec
import trio

from lcdata.audio.session import Utterance
from lcdata.engine import Event, Run
from lcdata.errors import EventsLostError
from lcdata.voice.output import ClientOutput

decode_event = msgspec.json.Decoder(Event).decode


class EventForwarder:
    """`on_event` follows each event, sent or declined. For an audio chunk, it returns whether that played."""

    def __init__(
        self,
        run: Run,
        output: ClientOutput,
        utterance: Utterance | None,
        speech_ended: float,
        on_event: Callable[[Event], bool],
        stages: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self.run, self.done = run, False
        self.texts: dict[str, list[str]] = {}  # the text chunks, by step
        self._outbox, self._utterance, self._speech_ended = output.outbox, utterance, speech_ended
        self._wanted = output.wanted_events
        self._last_sentence: tuple[object, ...] = ()
        self._on_event, self._stages = on_event, stages
        self._seq = 0
        self._partial_transcript = ""
        self._latencies: dict[str, float | None] = dict.fromkeys(
            ("transcript_ms", "first_token_ms", "first_audio_ms")
        )

    async def follow(self) -> None:
        while not self.done:
            await self.run.log.wait(self._seq)
            self.forward()

    def forward(self) -> None:
        """Send what the run has logged so far."""
        try:
            while batch := self.run.log.take(self._seq):
                self._seq += len(batch)
                for encoded in batch:
                    self._send(decode_event(encoded), encoded)
        except EventsLostError as error:
            self._outbox.error(error)
            self.run.interrupt()
            self._seq = self.run.log.count - self.run.log.closed

    def _send(self, event: Event, encoded: bytes) -> None:
        if event.kind == "audio":
            self._send_audio_event(event)
            if self._on_event(event):
                self._record_latency("first_audio_ms")
            return
        if self._wanted is None or (event.kind if event.event == "chunk" else event.event) in self._wanted:
            self._outbox.put(encoded.decode())
        self._send_transcript(event)
        if event.kind == "text":
            self.texts.setdefault(event.path or "", []).append(event.data)
            self._record_latency("first_token_ms")
        if event.event in ("run_completed", "run_failed", "run_cancelled"):
            self.done = True
            result = {"status": self.run.record.status, "error": event.error, "error_code": event.error_code}
            self._outbox.event(
                "turn_completed", run_id=self.run.id, **result, **self._latencies, stages=self._stages()
            )
        self._on_event(event)

    def _send_audio_event(self, event: Event) -> None:
        """Send the chunk without its samples: it has the words, and names the run of the frame after it."""
        if self._wanted is not None and "audio" not in self._wanted:
            # After any other event it is sent again, since that one may name another run.
            sentence = event.path, event.text_end, event.text
            if "sentence" not in self._wanted or self._last_sentence == (sentence, self._outbox.event_count):
                return
            self._last_sentence = sentence, self._outbox.event_count + 1
        self._outbox.put(msgspec.json.encode(msgspec.structs.replace(event, data=None)).decode())

    def _send_transcript(self, event: Event) -> None:
        if self._utterance is None or self._latencies["transcript_ms"] is not None:
            return
        if event.kind == "transcript":
            self._partial_transcript += event.data
            self._outbox.event("transcript", run_id=self.run.id, text=self._partial_transcript, final=False)
        elif (text := self._utterance.text) is not None:
            self._record_latency("transcript_ms")
            self._outbox.event("transcript", run_id=self.run.id, text=self.run.mask.text(text), final=True)

    def _record_latency(self, name: str) -> None:
        if self._latencies[name] is None:
            self._latencies[name] = round((trio.current_time() - self._speech_ended) * 1000, 1)
