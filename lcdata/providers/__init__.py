"""One module per vendor or local runtime, and the table that finds them."""

from pkgutil import resolve_name
from typing import Any

import trio

from lcdata.credentials import Choice, Environment
from lcdata.errors import ConfigError, did_you_mean
from lcdata.shared import Shared

# Node type -> provider -> its class. Modules are imported on first use, because some take seconds.
PROVIDERS = {
    "llm": {"local": "lcdata.providers.local.llama:LlamaChat"},
    "stt": dict.fromkeys(
        ("local", "whisper", "whisper-cpp"), "lcdata.providers.local.whisper:WhisperTranscriber"
    ),
    "tts": dict.fromkeys(("local", "piper"), "lcdata.providers.local.piper:PiperSpeaker"),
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
    async def make() -> Any:
        return (await trio.to_thread.run_sync(resolve_name, PROVIDERS[kind][provider]))()

    return await shared.get((kind, provider, id(env)), make)
