"""One turn of a conversation: its run, and how much of the run's speech has reached the caller.

- Nothing of the run is sent before `release`.
- `interrupt` and `pause` are synchronous, so no audio of a run can follow its `interrupted` event.
- A client that cannot pause drops a run's audio for good. So it is sent the rest by a replay: another run,
  which copies the unheard chunks from this one's log.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from lcdata.audio.pcm import seconds_of
from lcdata.audio.session import RATE, Utterance
from lcdata.catalog import NodeType
from lcdata.engine import Event, Run, StepRecord
from lcdata.errors import LcdataError
from lcdata.executors.llm.tools import UNFINISHED
from lcdata.executors.provider_node import provider_kind
from lcdata.store.conversations import MessageTiming
from lcdata.voice.control import TurnControl
from lcdata.voice.forwarding import EventForwarder
from lcdata.voice.output import ClientOutput
from lcdata.voice.playback import Playback
from lcdata.voice.state import HistoryMessage
from lcdata.voice.turn_nodes import REPLAY, TEXT_VOICE

# Starts a run that emits this run's audio chunks after a `seq`, and appends each of them to the list.
StartReplay = Callable[[Run, int, list[Event]], Run]


def timing_of(utterance: Utterance, run_id: str | None, typed_ms: int) -> MessageTiming:
    """Return when the caller spoke, or else `typed_ms`."""
    if utterance.ended_ms is None:
        return MessageTiming(run_id, typed_ms, typed_ms)
    length_ms = round(1000 * seconds_of(len(utterance.pcm), RATE))
    return MessageTiming(run_id, max(0, utterance.ended_ms - length_ms), utterance.ended_ms)


def _same_items(some: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(some) == len(others) and all(some.count(item) == others.count(item) for item in others)


class Turn:
    """A reply to `utterance`. Without one it is an announcement, such as a greeting."""

    def __init__(
        self,
        run: Run,
        control: TurnControl,
        utterance: Utterance | None,
        output: ClientOutput,
        start_replay: StartReplay,
    ) -> None:
        self.run, self.control, self.utterance, self.playback = run, control, utterance, Playback()
        self.interrupted = self.paused = False
        self.on_answered: Callable[[], None] = lambda: None  # after each audio chunk, and at the end
        self._output, self._start_replay = output, start_replay
        self._started_at = trio.current_time()
        self._silence_ms: float | None = None
        self._replay: EventForwarder | None = None
        self._replay_after: int | None = None  # set while a replay is due, but no audio has come for it
        self._sounding: Run | None = run  # the run whose audio the client takes
        self._last_audio_seq = 0
        # On the conversation's clock. The speech ends when all that was sent of it will have played.
        self._released_ms = self._paused_ms = 0
        self._speech_start_ms: int | None = None
        self._speech_end_ms = 0.0
        run.on_held = self._on_held

    def release(self, speech_ended: float, nursery: trio.Nursery, on_change: Callable[[], None]) -> None:
        """Start sending. `on_change` is called when a run of this turn has ended."""
        self._nursery, self._on_change, self.run.on_held = nursery, on_change, None
        self._released_ms = self._output.clock_ms()
        if self.utterance is not None and self.utterance.pcm:
            self._silence_ms = round((trio.current_time() - speech_ended) * 1000, 1)
        self._events = EventForwarder(
            self.run, self._output, self.utterance, speech_ended, self._on_event, self.stages
        )
        nursery.start_soon(self._events.follow)

    @property
    def is_sending(self) -> bool:
        return not self._events.done or (self._replay is not None and not self._replay.done)

    @property
    def is_busy(self) -> bool:
        """Whether there is anything left to interrupt."""
        playing = self.paused or self.playback.is_playing(trio.current_time())
        return not self.interrupted and (self.is_sending or playing)

    @property
    def is_settled(self) -> bool:
        return self._events.done or not (self.control.running_tools or self.run.is_finishing_writes)

    def send_pending_events(self) -> None:
        self._events.forward()

    def report_played(self, run_id: str, seconds: float) -> None:
        if run_id in ("", (self._replay or self).run.id):
            self.playback.report(seconds, trio.current_time())

    def pause(self) -> None:
        """Stop the playback, and let no side effect begin, until `resume` or `interrupt`."""
        if self.paused:
            return
        self.paused, self._paused_ms = True, self._output.clock_ms()
        self.run.pause_effects()
        self.playback.stop(trio.current_time())
        if self._output.can_pause:
            self._output.pause(self.run.id)
        else:
            self._drop_audio()

    def resume(self) -> None:
        if not self.paused or self.interrupted:
            return
        self.paused = False
        self.run.resume_effects()
        if self._output.can_pause:
            self.playback.resume(trio.current_time())
            self._output.resume(self.run.id)
            if self._speech_end_ms > self._paused_ms:
                self._speech_end_ms += self._output.clock_ms() - self._paused_ms
        else:
            self._replay_after = self.playback.rewind(trio.current_time())
            self._replay_if_due()

    def interrupt(self, tell_client: bool = True) -> None:
        """Stop the speech and the model. A write that has begun runs to its end."""
        if not self.is_busy:
            return
        self._cut_speech()
        self.interrupted, self.paused, self._replay_after = True, False, None
        self.run.interrupt()
        self.playback.stop(trio.current_time())
        if tell_client:
            self._drop_audio()
        elif self._replay is not None:
            self._replay.run.stop()
        self._sounding = None

    def messages(self) -> list[HistoryMessage]:
        """Return the turn as history: what the caller said, what was done, and what they heard."""
        said = self.utterance and self.utterance.text
        calls = [dict(call) for call in self.control.tool_calls] + self._steps_in_doubt()
        if self.utterance is not None and not said and not calls:
            return []
        reply: HistoryMessage = {"role": "assistant", "content": self._heard_text()}
        if calls:
            reply["tool_calls"] = calls
        asked = [{"role": "user", "content": said}] if said else []
        return [*asked, self._as_the_model_wrote(reply)] if calls or reply["content"] else asked

    def timing(self, role: str) -> MessageTiming:
        if role == "user" and self.utterance is not None:
            return timing_of(self.utterance, self.run.id, self._released_ms)
        start_ms = self._released_ms if self._speech_start_ms is None else self._speech_start_ms
        return MessageTiming(self.run.id, start_ms, max(start_ms, round(self._speech_end_ms)))

    def stages(self) -> dict[str, float | None]:
        """Return how long each stage took by itself. A speculative turn's stages overlap the silence."""
        record, began = self.run.record, self.control.first_synthesis_at
        stt, paths = next(iter(self._steps_of("stt")), None), set(self.control.model_steps)
        models = (step for step in record.steps if step.path in paths)
        llm = min(models, key=lambda step: step.first_chunk_ms is None, default=None)
        tts_ms = None
        if began is not None and "audio" in record.first_chunk_ms:
            tts_ms = round(max(0, record.first_chunk_ms["audio"] - (began - self._started_at) * 1000), 1)
        return {
            "silence_ms": self._silence_ms,
            "stt_ms": stt.duration_ms if stt else None,
            "llm_ms": (llm.first_chunk_ms or llm.duration_ms) if llm else None,
            "tts_ms": tts_ms,
        }

    def _on_held(self) -> None:
        """If the run waits before its `stt` step, no words can come until the turn is confirmed."""
        if self.utterance is None or self.run.cancel_requested:
            return
        if all(step.status != "running" for step in self._steps_of("stt")):
            self.utterance.settled.set()

    def _steps_of(self, kind: str) -> list[StepRecord]:
        nodes, steps = self.run.catalog.nodes, self.run.record.steps
        return [step for step in steps if step.node in nodes and provider_kind(nodes[step.node]) == kind]

    def _heard_text(self) -> str:
        record = self.run.record
        if self.playback.sent or self._steps_of("tts"):
            texts = {step.path: str((step.input or {}).get("text", "")) for step in record.steps}
            return self.playback.heard(texts, trio.current_time())
        # A reply without speech counts as read in full.
        said = [step.output["text"] for step in record.steps if step.node == TEXT_VOICE and step.output]
        response = record.output.get("response") if record.output else ""
        if not isinstance(response, str):
            response = "".join(text for texts in self._events.texts.values() for text in texts)
        return " ".join(filter(None, [*said, response]))

    def _as_the_model_wrote(self, reply: HistoryMessage) -> HistoryMessage:
        """Prefer the model's own message if all of it was heard, which has what its vendor needs back."""
        made = reply.get("tool_calls", ())  # in the order in which they began, which may not be the model's
        for step in self.run.record.steps:
            match step.output:
                case {"history": [*_, {"role": "assistant", "content": str(text)} as own]}:
                    if text.strip() == reply["content"] and _same_items(own.get("tool_calls") or (), made):
                        return dict(own)
        return reply

    def _steps_in_doubt(self) -> list[dict[str, Any]]:
        """Describe, as failed tool calls, the writes that were cut off outside any tool call."""
        steps = [s for s in self.run.record.steps if s.write == "begun" and s.status != "running"]
        if self.control.tool_calls:
            steps = [step for step in steps if not self._is_in_tool_caller(step)]
        calls = [{"name": s.node, "arguments": s.input, "result": UNFINISHED, "failed": True} for s in steps]
        return list(self.run.mask.clean(calls))

    def _is_in_tool_caller(self, step: StepRecord) -> bool:
        """Whether the step is, or is under, a node that calls others itself, as an `llm` does."""
        nodes = self.run.catalog.nodes
        around = (s for s in self.run.record.steps if f"{step.path}/".startswith(f"{s.path}/"))
        bodies = [self.run.node.body, *(nodes[s.node].body for s in around if s.node in nodes)]
        return any(isinstance(body, NodeType) and body.calls for body in bodies)

    def _playback_ms(self) -> int:
        """Return the time on the conversation's clock, or that of the pause if playback is paused."""
        return self._paused_ms if self.paused else self._output.clock_ms()

    def _cut_speech(self) -> None:
        self._speech_end_ms = min(self._speech_end_ms, self._playback_ms())

    def _drop_audio(self) -> None:
        """Have the client drop what it has not played."""
        sounding, self._sounding, self._replay_after = self._sounding, None, None
        if sounding is None:
            return
        self._cut_speech()
        self._output.drop_audio()
        self._events.forward()
        if self._replay is not None:
            self._replay.run.stop()
            self._replay.forward()
        played = round(self.playback.played_in_this_run(trio.current_time()) * 1000)
        self._output.interrupted(sounding.id, heard=self.run.mask.text(self._heard_text()), played_ms=played)

    def _replay_if_due(self) -> None:
        if self._replay_after is None or self._replay_after >= self._last_audio_seq:
            return
        after, self._replay_after, originals = self._replay_after, None, list[Event]()
        with suppress(LcdataError):  # only while the server shuts down
            self._sounding = run = self._start_replay(self.run, after, originals)
            on_event = partial(self._on_replayed_event, run, originals)
            self._replay = EventForwarder(run, self._output, None, trio.current_time(), on_event)
            self._nursery.start_soon(self._replay.follow)

    def _on_event(self, event: Event) -> bool:
        if event.kind != "audio":
            if event.event == "step_completed" and event.path is not None:
                self.playback.finished.add(event.path)
            self._after_event(self.run, event)
            return False
        self._last_audio_seq = event.seq
        self._replay_if_due()
        return self._play(self.run, event)

    def _on_replayed_event(self, replay: Run, originals: list[Event], event: Event) -> bool:
        if event.kind == "audio":
            return self._play(replay, originals.pop(0))
        self._after_event(replay, event)
        return False

    def _after_event(self, run: Run, event: Event) -> None:
        if event.event.startswith("run_") and event.event != "run_started":
            self.on_answered()
            self._on_change()
        elif event.event == "step_completed" and run is self._sounding and self._has_spoken(event):
            self._output.flush()

    def _has_spoken(self, event: Event) -> bool:
        return event.node == REPLAY or any(step.path == event.path for step in self._steps_of("tts"))

    def _play(self, run: Run, chunk: Event) -> bool:
        if run is not self._sounding:
            return False
        assert chunk.path is not None and chunk.sample_rate is not None
        self._output.play(pcm := chunk.pcm, chunk.sample_rate)
        seconds, now = seconds_of(len(pcm), chunk.sample_rate), trio.current_time()
        self.playback.add(chunk.path, chunk.text_end or 0, seconds, now, chunk.text or "", chunk.seq)
        now_ms = self._playback_ms()
        if self._speech_start_ms is None:
            self._speech_start_ms = self._output.clock_ms()
        self._speech_end_ms = max(self._speech_end_ms, now_ms) + 1000 * seconds
        self.on_answered()
        return True
