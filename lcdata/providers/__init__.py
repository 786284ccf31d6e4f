"""One module per vendor or local runtime, and the table that finds them."""

from typing import Any

import trio

from lcdata.credentials import Choice, Environment
from lcdata.errors import ConfigError, did_you_mean
from lcdata.shared import Shared
from lcdata.tables import Table

_OWN = {
    "llm": {
        "local": "local.llama:LlamaChat",
        "anthropic": "anthropic:AnthropicChat",
        "openai": "openai_chat:OpenAIChat",
        "ollama": "ollama:OllamaChat",
    },
    "stt": {
        "local": "local.whisper:WhisperTranscriber",
        "whisper-cpp": "local.whisper:WhisperTranscriber",
        "whisper": "openai_audio:WhisperServerTranscriber",
        "openai": "openai_audio:OpenAITranscriber",
        "deepgram": "deepgram:DeepgramTranscriber",
    },
    "tts": {
        "local": "local.piper:PiperSpeaker",
        "piper": "local.piper:PiperSpeaker",
        "openai": "openai_speech:OpenAISpeaker",
        "elevenlabs": "elevenlabs:ElevenLabsSpeaker",
    },
    "embedding": {
        "local": "local.minilm:MiniLmEmbedder",
        "openai": "embeddings:OpenAIEmbedder",
        "ollama": "embeddings:OllamaEmbedder",
    },
    "search": {
        "brave": "search:BraveSearcher",
        "searxng": "search:SearxngSearcher",
        "wikipedia": "search:WikipediaSearcher",
    },
}
# Node type -> provider -> its class. Modules are imported on first use, because some take seconds.
PROVIDERS = {
    kind: Table(f"lcdata.providers.{kind}", {name: f"{__name__}.{target}" for name, target in own.items()})
    for kind, own in _OWN.items()
}


def check_defaults(env_name: str, env: Environment) -> None:
    for kind, known in PROVIDERS.items():
        if (provider := getattr(env.defaults, kind).provider) and provider not in known:
            raise ConfigError(
                f"the credentials: environments.{env_name}.defaults.{kind}: "
                f'unknown provider "{provider}"{did_you_mean(provider, known)}'
            )


def choose(kind: str, own: Choice, env: Environment) -> Choice:
    """A node's own choice, completed from the environment's defaults if they are for the same provider."""
    usual: Choice = getattr(env.defaults, kind)
    provider = own.provider or usual.provider or "local"
    if provider != (usual.provider or "local"):
        return own
    return Choice(provider=provider, model=own.model or usual.model, voice_id=own.voice_id or usual.voice_id)


async def connect(kind: str, provider: str, env: Environment, shared: Shared) -> Any:
    """The one instance of the provider for that environment."""
    if provider == "whisper" and not env.whisper_base_url:
        provider = "local"

    async def make() -> Any:
        return await trio.to_thread.run_sync(lambda: PROVIDERS[kind][provider](env, shared))

    return await shared.get((kind, provider, id(env)), make)
