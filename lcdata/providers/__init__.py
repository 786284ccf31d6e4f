"""One module per vendor or local runtime, and the table that finds them."""

from typing import Any

import trio

from lcdata._core.registry import PluginRegistry
from lcdata._core.resources import ResourceCache
from lcdata.config.credentials import Choice, Environment
from lcdata.errors import ConfigError, did_you_mean

_OWN = {
    "llm": {
        "local": "local.llama:LlamaChat",
        "anthropic": "anthropic.chat:AnthropicChat",
        "openai": "openai.chat:OpenAIChat",
        "ollama": "ollama.chat:OllamaChat",
    },
    "stt": {
        "local": "local.whisper:WhisperTranscriber",
        "whisper-cpp": "local.whisper:WhisperTranscriber",
        "whisper": "openai.transcription:WhisperServerTranscriber",
        "openai": "openai.transcription:OpenAITranscriber",
        "deepgram": "deepgram.transcription:DeepgramTranscriber",
    },
    "tts": {
        "local": "local.piper:PiperSpeaker",
        "piper": "local.piper:PiperSpeaker",
        "openai": "openai.speech:OpenAISpeaker",
        "elevenlabs": "elevenlabs.speech:ElevenLabsSpeaker",
    },
    "embedding": {
        "local": "local.minilm:MiniLmEmbedder",
        "openai": "openai.embeddings:OpenAIEmbedder",
        "ollama": "ollama.embeddings:OllamaEmbedder",
    },
    "search": {
        "brave": "search.brave:BraveSearcher",
        "searxng": "search.searxng:SearxngSearcher",
        "wikipedia": "search.wikipedia:WikipediaSearcher",
    },
}
# Node type -> provider -> its class. Modules are imported on first use, because some take seconds.
PROVIDERS = {
    kind: PluginRegistry(
        f"lcdata.providers.{kind}", {name: f"{__name__}.{target}" for name, target in own.items()}
    )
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


async def connect(kind: str, provider: str, env: Environment, shared: ResourceCache) -> Any:
    """The one instance of the provider for that environment."""
    if provider == "whisper" and not env.whisper_base_url:
        provider = "local"

    async def make() -> Any:
        return await trio.to_thread.run_sync(lambda: PROVIDERS[kind][provider](env, shared))

    return await shared.get((kind, provider, id(env)), make)
