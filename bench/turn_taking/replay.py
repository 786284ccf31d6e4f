"""Plays a recording to the product's listener on a virtual clock, and notes what it decides.

The detector, the state machine and the rules are the real ones. The agent is a stand-in, whose recogniser
gives the real local model's transcript of the audio so far, always `HEARING` seconds after it is asked.
"""

import hashlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import msgspec
import trio
import trio.testing
from script import HEARING

from lcdata._core.resources import ResourceCache
from lcdata.audio.pcm import to_wav
from lcdata.audio.session import Utterance
from lcdata.config.credentials import Environment
from lcdata.config.settings import Settings
from lcdata.providers.local import intonation
from lcdata.providers.local.moonshine import is_moonshine
from lcdata.providers.local.silero import new_detector
from lcdata.providers.local.transcription import LocalTranscriber
from lcdata.providers.protocols import TranscribeRequest, Transcript
from lcdata.voice.endpointing import EndOfTurn
from lcdata.voice.listener import Listener, Speculation
from lcdata.voice.turn_taking import Signal
from lcdata.voice.utterances import UtteranceDetector
from turn_taking.corpus import REPLY
from turn_taking.recordings import RATE, Recording, cached

FRAME = 0.02  # seconds


@dataclass
class Outcome:
    turns: list[float] = field(default_factory=list)  # when each was confirmed
    ended_reply: bool = False
    was_noticed: bool = False  # by the detector
    transcripts: list[str] = field(default_factory=list)


@cache
def _version_of(model: str) -> tuple[bytes, ...]:
    """What else a cached transcript depends on."""
    weights = Path(intonation.__file__).with_suffix(".json")
    return (hashlib.sha256(weights.read_bytes()).digest(),) if is_moonshine(model) else ()


def transcript_of(pcm: bytes, model: str) -> Transcript:
    """Blocks, so the virtual clock stands still meanwhile."""
    if not (file := cached("transcript", model, pcm, *_version_of(model))).exists():
        local = LocalTranscriber(Environment(), ResourceCache())
        request = TranscribeRequest(audio=to_wav(pcm, RATE), model=model, language="en")
        with ThreadPoolExecutor() as thread:
            heard = thread.submit(trio.run, local.transcribe, request, lambda text: None).result()
        file.write_bytes(msgspec.json.encode(heard))
    return msgspec.json.decode(file.read_bytes(), type=Transcript)


class _Reply:
    """A long reply that is playing."""

    is_busy, paused, utterance = True, False, None
    run = SimpleNamespace(id="reply")
    playback = SimpleNamespace(sentences_around=lambda now, seconds: [REPLY])

    def pause(self) -> None:
        self.paused = True

    def resume(self) -> None:
        self.paused = False


class _Agent:
    """The listener's `Responder`. Without a question, it is in the middle of a reply."""

    def __init__(self, question: str, model: str, nursery: trio.Nursery) -> None:
        self.turn, self.outcome = None if question else _Reply(), Outcome()
        self._question, self._model, self._nursery = question, model, nursery

    def is_permitted(self) -> bool:
        return True

    def last_reply(self) -> str:
        return self._question or REPLY

    def speculate(self, utterance: Utterance) -> Speculation:
        scope = trio.CancelScope()

        async def transcribe() -> None:
            with scope:
                await trio.sleep(HEARING)
                heard = transcript_of(utterance.pcm, self._model)
                utterance.text, utterance.transcripts["stt"] = heard.transcript, heard
                self.outcome.transcripts.append(utterance.text)
                utterance.settled.set()

        self._nursery.start_soon(transcribe)
        return Speculation(SimpleNamespace(run=SimpleNamespace(stop=scope.cancel)), None)

    def answer(self, utterance: Utterance, speculation: Speculation | None, speech_ended: float) -> None:
        self.outcome.turns.append(trio.current_time())

    def interrupt(self) -> None:
        self.outcome.ended_reply |= self.turn is not None
        self.turn = None

    def note(self, utterance: Utterance) -> None:
        pass

    def clock_ms(self) -> int:
        return round(1000 * trio.current_time())

    def caller_stopped(self, was_ignored: bool) -> None:
        pass

    def event(self, name: str, **fields: object) -> None:
        self.outcome.was_noticed |= name == "speech_started"


def replay(recording: Recording, question: str, model: str) -> Outcome:
    async def play() -> Outcome:
        start, runs = recording.start, SimpleNamespace(can_transcribe=True, live_stt=None)
        async with trio.open_nursery() as nursery:
            agent = _Agent(question, model, nursery)
            end_of_turn = EndOfTurn(SimpleNamespace(), Environment())
            listener = Listener(
                agent, runs, agent, start, Settings(), end_of_turn, nursery, ignores_noise=True
            )
            await _play(recording, listener.hear)
            listener.close()
        return agent.outcome

    return _on_virtual_clock(play)


def replay_fixed_rule(recording: Recording, question: str) -> Outcome:
    """The released rule: 200 ms of voice ends a reply, and 600 ms of silence ends a turn."""
    outcome = Outcome()

    def on_signal(signal: Signal) -> None:
        outcome.was_noticed, outcome.ended_reply = True, not question
        if signal is Signal.ENDED:
            outcome.turns.append(trio.current_time())

    settings = Settings(voice_min_speech=0.2, voice_silence=0.6, voice_max_silence=0)
    _on_virtual_clock(_play, recording, UtteranceDetector(recording.start, settings, on_signal).feed)
    return outcome


async def _play(recording: Recording, hear: Callable[[bytes], Awaitable[None]]) -> None:
    start = recording.start
    size = round(FRAME * start.sample_rate) * (2 if start.encoding == "pcm16" else 1)
    for count, at in enumerate(range(0, len(recording.audio), size), 1):
        await trio.sleep_until(count * FRAME)
        await hear(recording.audio[at : at + size])


def _on_virtual_clock(function: Callable, *arguments: object):
    trio.run(new_detector)  # the clock would jump while a thread loads the model
    return trio.run(function, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))
