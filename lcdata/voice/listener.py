"""Decides what the caller's sounds, text and keys are: a turn, an interruption, or nothing.

A short pause starts a speculative turn, whose `stt` step gives the words so far. They decide whether the
caller has finished, and whether a sound that paused the reply was meant to end it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import trio

from lcdata.audio.pcm import seconds_of
from lcdata.audio.session import RATE, Utterance
from lcdata.config.settings import Settings
from lcdata.errors import InputError
from lcdata.voice.endpointing import EndOfTurn
from lcdata.voice.output import ClientOutput
from lcdata.voice.protocol import Start
from lcdata.voice.sounds import Evidence, SoundKind, classify_sound
from lcdata.voice.turn import Turn
from lcdata.voice.turn_runs import TurnRuns
from lcdata.voice.turn_taking import Signal, Verdict
from lcdata.voice.utterances import UtteranceDetector

MAX_TEXT_CHARS = 20_000
MAX_DIGITS = 64
TRANSCRIPT_TIMEOUT = 5.0  # after this, a sound counts as words
LONG_SOUND_MS = 1200  # for a client that expects any speech to cancel the run
LAST_WORDS_TIMEOUT = 3.0  # for transcribing what the caller said just before the end
_ECHO_SECONDS = 3.0  # how far back a sound may be the echo of the reply
_REPEAT_SECONDS = 3.0  # an unclear sound that begins this soon after another is a caller who insists
_MAX_FALSE_PAUSES = 2  # after so many in one reply, only words stop it


class Speculation(NamedTuple):
    turn: Turn
    basis: object  # what it depends on; see `TurnRuns.basis`


class Responder(Protocol):
    """The side of the conversation that answers."""

    turn: Turn | None  # the last one that was confirmed

    def is_permitted(self) -> bool: ...

    def last_reply(self) -> str: ...

    def speculate(self, utterance: Utterance) -> Speculation | None: ...

    def answer(self, utterance: Utterance, speculation: Speculation | None, speech_ended: float) -> None: ...

    def note(self, utterance: Utterance) -> None: ...

    def interrupt(self) -> None: ...

    def caller_stopped(self, was_ignored: bool) -> None: ...


class _Candidate:
    """The utterance up to a pause or to its end, while its words are awaited."""

    def __init__(self, utterance: Utterance, speculation: Speculation | None, speech_ms: int) -> None:
        self.utterance, self.speculation, self.speech_ms = utterance, speculation, speech_ms
        self.judging = trio.CancelScope()
        self.kind: SoundKind | None = None
        self.ended_at: float | None = None

    @property
    def evidence(self) -> Evidence:
        for transcript in self.utterance.transcripts.values():
            return Evidence(self.speech_ms, transcript.confidence, transcript.language, transcript.intonation)
        return Evidence(self.speech_ms)


class Listener:
    def __init__(
        self,
        responder: Responder,
        runs: TurnRuns,
        output: ClientOutput,
        start: Start,
        settings: Settings,
        end_of_turn: EndOfTurn,
        nursery: trio.Nursery,
        ignores_noise: bool,
    ) -> None:
        """With `ignores_noise`, a sound without words starts no turn even if nothing is playing."""
        self.detector = UtteranceDetector(start, settings, self._on_signal)
        self.on_activity: Callable[[], None] = lambda: None
        self._responder, self._runs, self._output, self._nursery = responder, runs, output, nursery
        self._settings, self._end_of_turn = settings, end_of_turn
        self._uses_vad, self._ignores_noise = start.vad, ignores_noise
        self._long_sound_interrupts = not (start.resume or ignores_noise)
        self._candidate: _Candidate | None = None
        # The reply that the sound began over, until it proves to be words.
        self._overlapped: Turn | None = None
        self._false_pauses: tuple[str, int] = ("", 0)  # a run's id, and how often a mere sound has paused it
        self._has_echo = self._closed = self._is_repeat = False
        self._unclear_at = -math.inf  # when an unclear sound was last ignored
        self._joined_ms = 0  # the voice in an earlier utterance that became part of this one
        self._digits, self._digit_timer = "", trio.CancelScope()
        # What `close` cut short: a confirmed turn's utterance, and one that had started no turn.
        self._cut_turn: Utterance | None = None
        self._cut_candidate: _Candidate | None = None

    @property
    def is_active(self) -> bool:
        """Whether the caller is in the middle of something that may become a turn."""
        return self.detector.in_utterance or self._candidate is not None or bool(self._digits)

    async def hear(self, frame: bytes) -> None:
        self._stop_calls_unless_permitted()
        await self.detector.feed(frame)
        # An echo lasts as long as the reply does.
        if (
            self._long_sound_interrupts
            and self._overlapped is not None
            and self._overlapped.paused
            and self.detector.speech_ms > LONG_SOUND_MS
        ):
            self._interrupt()

    def commit(self) -> bool:
        self._stop_calls_unless_permitted()
        return self.detector.commit()

    def read(self, text: str) -> None:
        if not text.strip() or len(text) > MAX_TEXT_CHARS:
            raise InputError(f"a typed turn has 1 to {MAX_TEXT_CHARS} characters")
        digits = self._take_digits()
        self._abandon_utterance()
        self._interrupt()
        self._responder.answer(
            Utterance(text=f"{digits} {text}" if digits else text), None, trio.current_time()
        )

    def press(self, key: str) -> None:
        """Gather key presses into one turn, up to "#" or a pause."""
        digits = self._take_digits()
        self._abandon_utterance()
        if key == "#" or len(digits) + 1 == MAX_DIGITS:
            self.read((digits + key).removesuffix("#") or "#")
            return
        self._interrupt()
        self._await_more_digits(digits + key)

    def stop_reply(self) -> None:
        """Interrupt at the client's request."""
        if self._responder.turn is not None and self._responder.turn.is_busy:
            self._interrupt()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if digits := self._take_digits():
            self._responder.note(Utterance(text=digits))
        if (last := self._responder.turn) is not None and last.is_busy:
            self._cut_turn = last.utterance
        self._cut_candidate, detector = self._candidate, self.detector
        if self._candidate is None and detector.in_utterance and self._uses_vad:
            speech_ms = self._joined_ms + detector.speech_ms
            self._cut_candidate = _Candidate(self._utterance_so_far(), None, speech_ms)
        self._discard_candidate()
        detector.reset()

    async def keep_last_words(self) -> None:
        """After `close`, add to the transcript what had not been transcribed by then."""
        candidate = self._cut_candidate
        with trio.move_on_after(LAST_WORDS_TIMEOUT):
            for utterance in filter(None, (self._cut_turn, candidate.utterance if candidate else None)):
                if utterance.text is None and self._runs.can_transcribe and self._responder.is_permitted():
                    await self._runs.transcribe(utterance)
        if candidate is None or not (text := candidate.utterance.text):
            return
        if (candidate.kind or self._classify(text, candidate.evidence)) == "words":
            self._responder.note(candidate.utterance)

    def _await_more_digits(self, digits: str) -> None:
        self._digits, self._digit_timer = digits, trio.CancelScope()
        self._nursery.start_soon(self._end_digits_after_pause, self._digit_timer)

    async def _end_digits_after_pause(self, timer: trio.CancelScope) -> None:
        with timer:
            await trio.sleep(self._settings.voice_dtmf_pause)
        if not (timer.cancel_called or self.detector.in_utterance or self._candidate):  # else see `_conclude`
            self.read(self._take_digits())

    def _take_digits(self) -> str:
        digits, self._digits = self._digits, ""
        self._digit_timer.cancel()
        return digits

    def _note_candidate(self) -> None:
        """Keep the words so far in the transcript, although they start no turn."""
        candidate = self._candidate
        if candidate is not None and candidate.kind == "words":
            self._responder.note(candidate.utterance)
        self._discard_candidate()

    def _abandon_utterance(self) -> None:
        self._note_candidate()
        if self.detector.in_utterance:
            self._output.event("speech_ended")
        self.detector.reset()

    def _stop_calls_unless_permitted(self) -> None:
        """Stop live transcription and the speculative turn, if permission has lapsed during the utterance."""
        candidate = self._candidate
        is_calling = self.detector.live is not None or (candidate and candidate.speculation)
        if not is_calling or self._responder.is_permitted():
            return
        self.detector.close_live()
        if candidate is not None and candidate.speculation is not None:
            candidate.speculation.turn.run.stop()
            candidate.speculation = None
            candidate.utterance.settled.set()

    def _on_signal(self, signal: Signal) -> None:
        if self._closed:  # the rest of a frame
            return
        self.on_activity()
        if signal is Signal.STARTED:
            self._sound_started()
        elif signal is Signal.RESUMED:
            self._discard_candidate()
        elif signal is Signal.PAUSED:
            self._begin_candidate()
        else:
            self._output.event("speech_ended")
            candidate = self._candidate or self._begin_candidate()
            candidate.ended_at = self.detector.voiced_at
            if candidate.kind is not None or not self._needs_words():
                self._conclude(candidate)

    def _needs_words(self) -> bool:
        """Whether an utterance that has ended must be transcribed before it is answered."""
        if self._overlapped is not None or self._ignores_noise:
            return True
        # Its turn will wait for a write, and only words can be kept if the caller says more meanwhile.
        return self._responder.turn is not None and not self._responder.turn.is_settled

    def _can_join(self, earlier: Utterance) -> bool:
        longest = self._settings.voice_max_utterance or self._settings.max_audio_duration
        return len(earlier.pcm) + len(self.detector.audio) < longest * RATE * 2

    def _sound_started(self) -> None:
        if self._candidate is not None and not self._can_join(self._candidate.utterance):
            self._conclude(self._candidate)
        detector, last = self.detector, self._responder.turn
        self._output.event("speech_started")
        self._is_repeat = trio.current_time() - self._unclear_at < _REPEAT_SECONDS
        self._joined_ms = self._candidate.speech_ms if self._candidate else 0
        # An utterance that has not been transcribed yet becomes part of this one.
        if self._candidate is not None:
            detector.audio[:0] = self._candidate.utterance.pcm
            self._discard_candidate()
        elif last is not None and last.is_busy:
            untranscribed = last.utterance if last.utterance and last.utterance.text is None else None
            if untranscribed and self._can_join(untranscribed):
                detector.audio[:0] = untranscribed.pcm
                self._interrupt()
            elif not (self._uses_vad or untranscribed) or not self._runs.can_transcribe:
                self._interrupt()
            else:
                self._overlapped = last
                if not self._has_echo and self._false_pauses != (last.run.id, _MAX_FALSE_PAUSES):
                    last.pause()
        if self._runs.live_stt is not None and self._responder.is_permitted():
            detector.live = self._runs.live_stt[1](self._on_partial_transcript)
            if detector.live is not None:
                detector.live.feed(bytes(detector.audio))

    def _on_partial_transcript(self, text: str) -> None:
        self._output.event("transcript", text=text, final=False)
        evidence = Evidence(self._joined_ms + self.detector.speech_ms)
        if self._overlapped is not None and self._classify(text, evidence, is_partial=True) == "words":
            self._interrupt()
        candidate, live = self._candidate, self.detector.live
        if candidate is None:
            self.detector.pause_if_transcribed()
        elif (
            candidate.utterance.text not in (None, text)
            and live
            and live.has_all_words(self.detector.quiet_seconds)
        ):
            self._discard_candidate()  # a last word came late
            self._begin_candidate()

    def _utterance_so_far(self) -> Utterance:
        return Utterance(pcm=bytes(self.detector.audio), ended_ms=self._output.clock_ms())

    def _begin_candidate(self) -> _Candidate:
        utterance = self._utterance_so_far()
        if self.detector.live is not None and self._runs.live_stt is not None:
            utterance.heard_by = self._runs.live_stt[0]
            utterance.early = self.detector.live.settle(self.detector.quiet_seconds)
        speech_ms = self._joined_ms + self.detector.speech_ms
        self._candidate = candidate = _Candidate(utterance, self._responder.speculate(utterance), speech_ms)
        self._nursery.start_soon(self._judge, candidate)
        return candidate

    async def _judge(self, candidate: _Candidate) -> None:
        """Wait for the candidate's words, and act on them."""
        utterance = candidate.utterance
        is_finished: Verdict = None
        with candidate.judging:
            if candidate.speculation is not None and self._runs.can_transcribe:
                with trio.move_on_after(TRANSCRIPT_TIMEOUT):
                    await utterance.settled.wait()
            await trio.lowlevel.checkpoint_if_cancelled()
            evidence = candidate.evidence
            candidate.kind = "words" if utterance.text is None else self._classify(utterance.text, evidence)
            if candidate.kind == "words" and self._overlapped is not None:
                self._interrupt()
            if candidate.ended_at is not None:
                self._conclude(candidate)
                return
            if candidate.kind != "words" and self._overlapped is not None:
                # The reply goes on at once, unless the sound may be the start of something.
                is_finished = None if candidate.kind == "unclear" else True
            elif utterance.text is not None and self.detector.is_adaptive:
                question = self._responder.last_reply()
                is_finished = await self._end_of_turn.is_finished(
                    utterance.text, utterance.pcm, question, evidence
                )
        if not candidate.judging.cancel_called:
            self.detector.judge(is_finished)

    def _classify(self, text: str, evidence: Evidence, is_partial: bool = False) -> SoundKind:
        reply, now = self._overlapped, trio.current_time()
        if reply is None:
            return classify_sound(text, playing=None, backchannel=(), is_partial=is_partial)
        # If the reply went on playing, all that it has said since the sound began may be in the sound.
        seconds = _ECHO_SECONDS + (0 if reply.paused else seconds_of(len(self.detector.audio), RATE))
        playing = reply.playback.sentences_around(now, seconds)
        believes_any_word = self._is_repeat or self._long_sound_interrupts
        return classify_sound(
            text,
            playing,
            self._settings.voice_backchannel,
            is_partial,
            None if believes_any_word else evidence,
        )

    def _conclude(self, candidate: _Candidate) -> None:
        """The utterance is over: answer it, or ignore it."""
        assert candidate.ended_at is not None
        reply = self._overlapped
        if candidate.kind in (None, "words") or (reply is None and not self._ignores_noise):
            candidate.judging.cancel()
            self._candidate = None
            if digits := self._take_digits():
                self._responder.note(Utterance(text=digits))
            self._interrupt()
            self._responder.answer(candidate.utterance, candidate.speculation, candidate.ended_at)
            return
        self._discard_candidate()
        self._overlapped = None
        self._has_echo |= candidate.kind == "echo"
        if candidate.kind == "unclear":
            self._unclear_at = candidate.ended_at
        if digits := self._take_digits():
            self._await_more_digits(digits)
        if reply is not None and reply.paused:
            run_id, count = self._false_pauses
            self._false_pauses = reply.run.id, count + 1 if run_id == reply.run.id else 1
            reply.resume()
        self._responder.caller_stopped(was_ignored=reply is None)

    def _interrupt(self) -> None:
        self._overlapped = None
        self._responder.interrupt()

    def _discard_candidate(self) -> None:
        candidate, self._candidate = self._candidate, None
        if candidate is not None:
            candidate.judging.cancel()
            if candidate.speculation is not None:
                candidate.speculation.turn.run.stop()
