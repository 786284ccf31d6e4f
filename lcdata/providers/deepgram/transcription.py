"""Transcription by Deepgram."""

from collections.abc import Callable
from typing import Annotated

import msgspec
import trio
from msgspec import Meta, Struct

from lcdata.providers.deepgram.live import Channel, DeepgramUtterance
from lcdata.providers.hosted import Hosted
from lcdata.providers.protocols import TranscribeRequest, Transcript
from lcdata.providers.recordings import examine

DEFAULT_MODEL = "nova-3"
MAX_MIB = 2048


class _Results(Struct):
    channels: Annotated[list[Channel], Meta(min_length=1)]


class _Metadata(Struct, frozen=True):
    duration: float | None = None


class _Recorded(Struct):
    results: _Results
    metadata: _Metadata = _Metadata()


class DeepgramTranscriber(Hosted):
    title = "Deepgram"
    required = "deepgram_key"
    free_path = "/v1/auth/token"

    def base_url(self) -> str:
        return (self.env.deepgram_base_url or "https://api.deepgram.com").rstrip("/").removesuffix("/v1")

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Token {self.env.deepgram_key}"}

    def live(
        self, request: TranscribeRequest, nursery: trio.Nursery, on_partial: Callable[[str], None]
    ) -> DeepgramUtterance:
        return DeepgramUtterance(
            self, msgspec.structs.replace(request, model=request.model or DEFAULT_MODEL), nursery, on_partial
        )

    async def transcribe(self, request: TranscribeRequest, on_text: Callable[[str], None]) -> Transcript:
        recording = examine(request, self.title, MAX_MIB)
        params = {"model": request.model or DEFAULT_MODEL, "smart_format": "true"}
        # Told neither, Deepgram assumes English.
        params |= {"language": request.language} if request.language else {"detect_language": "true"}
        headers = {"content-type": recording.content_type}
        reply = await self.ask(
            _Recorded, "POST", "/v1/listen", headers=headers, params=params, content=request.audio
        )
        heard = reply.results.channels[0].transcript(request.language, reply.metadata.duration, request.words)
        if heard.transcript:
            on_text(heard.transcript)
        return heard
