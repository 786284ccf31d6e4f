"""The `stt` node type: turns speech into text."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from lcdata.audio.pcm import seconds_of, wav_seconds
from lcdata.audio.session import RATE, Utterance
from lcdata.catalog import Field, Source, about
from lcdata.config.credentials import Environment
from lcdata.engine import Context, Services, Usage
from lcdata.errors import StepError
from lcdata.executors.failover import Attempt, Candidate, Outages
from lcdata.executors.input_files import read_input_file
from lcdata.executors.provider_node import FailoverKeys, ProviderNode, resolve_relative
from lcdata.providers.protocols import (
    LiveTranscriber,
    LiveTranscript,
    Transcriber,
    TranscribeRequest,
    Transcript,
)

OnText = Callable[[str], None]


class SttKeys(FailoverKeys, kw_only=True):
    language: Annotated[str, about("Such as en; else it is detected")] = ""
    local_model: Annotated[str, about("The model if the provider is local and nothing else names one")] = ""


class Stt(ProviderNode):
    Keys = SttKeys
    kind = "stt"
    example = {"language": "en", "input": {"audio_url": {"type": "string", "required": True}}}
    inputs = {"audio_url": Field(type="string", required=True)}
    outputs = {
        "transcript": "string",
        "language": "string",
        "duration": "number",
        "words": "[]object",
        "confidence": "number",
    }

    def __init__(self, keys: SttKeys, source: Source) -> None:
        super().__init__(keys, source)
        self._language, self._local_model = keys.language, resolve_relative(source, keys.local_model)
        # Word timings cost a second pass, so skip them if the node declares outputs without "words".
        self._words = not source.outputs or "words" in source.outputs

    def candidates(self, env: Environment) -> list[Candidate]:
        return [
            replace(one, choice=replace(one.choice, model=self._local_model))
            if self._local_model and one.choice.provider == "local" and not one.choice.model
            else one
            for one in super().candidates(env)
        ]

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        url, utterance = input["audio_url"].strip(), context.services.utterance
        if utterance is None or url != utterance.url:
            transcript = await self._transcribe(url, context)
        elif not utterance.pcm:
            transcript = Transcript(transcript=utterance.text or "")
        else:
            transcript = await self._transcribe_utterance(utterance, context)
        output: dict[str, Any] = msgspec.to_builtins(transcript)
        del output["intonation"]  # only turn taking reads it
        return output

    async def live(
        self, services: Services, env: Environment
    ) -> Callable[[OnText], LiveTranscript | None] | None:
        """In a conversation, return a function that starts a live transcript if the provider supports one."""
        if (session := services.session) is None:
            return None
        candidates, outages = self.candidates(env), services.shared.one(Outages)
        connected = {}
        for candidate in candidates:
            with suppress(StepError):  # the turn that needs this candidate reports it
                connected[candidate] = await candidate.connect(services, env)

        def start(on_partial: OnText) -> LiveTranscript | None:
            provider = connected.get(candidate := outages.preferred(candidates, env))
            if not isinstance(provider, LiveTranscriber) or provider.needs():
                return None
            return _LiveUtterance(
                candidate, provider.live(self._request(candidate), session.nursery, on_partial)
            )

        return start

    def _request(self, candidate: Candidate) -> TranscribeRequest:
        return TranscribeRequest(
            audio=b"", model=candidate.choice.model, language=self._language, words=self._words
        )

    async def _transcribe_utterance(self, utterance: Utterance, context: Context) -> Transcript:
        name = context.node.name
        transcript: Transcript | None = utterance.transcripts.get(name)
        if transcript is None:
            early = (
                utterance.early
                if utterance.heard_by == name and isinstance(utterance.early, _Settled)
                else None
            )
            try:
                transcript = utterance.transcripts[name] = await self._transcribe(
                    utterance.url, context, early
                )
            except StepError:
                utterance.settled.set()
                raise
        utterance.text = transcript.transcript
        utterance.settled.set()
        return transcript

    async def _transcribe(self, url: str, context: Context, early: "_Settled | None" = None) -> Transcript:
        # Read outside the request, since a fault of the audio's server is no fault of the provider.
        audio, has_emitted = await read_input_file(url, "audio_url", "audio", context), False

        async def send(attempt: Attempt) -> Transcript:
            def on_text(text: str) -> None:
                nonlocal has_emitted
                has_emitted = True
                attempt.began()
                context.emit("transcript", text)

            if early and early.utterance.candidate == attempt.candidate:
                attempt.sent = Usage(audio_seconds=early.utterance.take_unrecorded_seconds())
                if transcript := await early():
                    if attempt.sent.audio_seconds:
                        await attempt.record(attempt.sent)
                    else:  # an earlier speculative turn has counted all the audio
                        attempt.record_unbilled()
                    return transcript
            seconds = wav_seconds(audio) or 0
            attempt.sent = Usage(audio_seconds=seconds) if seconds else None
            transcriber: Transcriber = attempt.provider
            limit = context.settings.max_audio_duration
            request = replace(self._request(attempt.candidate), audio=audio, max_seconds=limit)
            transcript = await transcriber.transcribe(request, on_text)
            await attempt.record(Usage(audio_seconds=transcript.duration or seconds))
            return transcript

        return await self.failover(context).request(send, lambda: not has_emitted)


class _LiveUtterance:
    """A live transcript that knows who writes it, and how much audio they have been sent."""

    def __init__(self, candidate: Candidate, live: LiveTranscript) -> None:
        self.candidate, self._live, self._unrecorded_bytes = candidate, live, 0

    def feed(self, pcm: bytes) -> None:
        self._unrecorded_bytes += len(pcm)
        self._live.feed(pcm)

    def has_all_words(self, quiet: float) -> bool:
        return self._live.has_all_words(quiet)

    def settle(self, quiet: float = 0) -> Callable[[], Awaitable[Transcript | None]]:
        return _Settled(self, self._live.settle(quiet))

    def close(self) -> None:
        self._live.close()

    def take_unrecorded_seconds(self) -> float:
        """Count the audio once, although each speculative turn reads the transcript from its start."""
        size, self._unrecorded_bytes = self._unrecorded_bytes, 0
        return seconds_of(size, RATE)


@dataclass(frozen=True)
class _Settled:
    utterance: _LiveUtterance
    transcript: Callable[[], Awaitable[Transcript | None]]

    def __call__(self) -> Awaitable[Transcript | None]:
        return self.transcript()
