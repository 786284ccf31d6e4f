"""Speech by ElevenLabs."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import trio

from lcdata.providers.elevenlabs.live import ElevenLabsConnection
from lcdata.providers.hosted import PCM_RATE, HostedProvider
from lcdata.providers.protocols import SpeakRequest

DEFAULT_MODEL = "eleven_flash_v2_5"
DEFAULT_VOICE = "21m00Tcm4TlvDq8ikWAM"


class ElevenLabsSpeaker(HostedProvider):
    display_name = "ElevenLabs"
    required_field = "elevenlabs_key"
    warm_path = "/v1/models"
    warm_connections = 2  # two sentences are spoken at once

    def base_url(self) -> str:
        return (self.env.elevenlabs_base_url or "https://api.elevenlabs.io").rstrip("/").removesuffix("/v1")

    def headers(self) -> dict[str, str]:
        return {"xi-api-key": self.env.elevenlabs_key}

    def live(self, model: str, voice: str, nursery: trio.Nursery) -> ElevenLabsConnection:
        return ElevenLabsConnection(self, self, model or DEFAULT_MODEL, voice or DEFAULT_VOICE, nursery)

    async def speak(self, request: SpeakRequest, on_audio: Callable[[bytes, int], None]) -> None:
        model = request.model or DEFAULT_MODEL
        body: dict[str, Any] = {"text": request.text, "model_id": model}
        if request.previous_text and not model.startswith("eleven_v3"):  # which refuses it
            body["previous_text"] = request.previous_text
        if request.speed is not None:
            body["voice_settings"] = {"speed": request.speed}
        path = f"/v1/text-to-speech/{quote(request.voice or DEFAULT_VOICE, safe='')}/stream"
        await self.stream_pcm(path, on_audio, params={"output_format": f"pcm_{PCM_RATE}"}, json=body)
