"""A throwaway project for a benchmark, which no real key or setting can reach."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREFIXES = (
    "ANTHROPIC_",
    "OPENAI_",
    "AZURE_",
    "GEMINI_",
    "GROQ_",
    "MISTRAL_",
    "DEEPSEEK_",
    "OPENROUTER_",
    "CARTESIA_",
    "OLLAMA_",
    "DEEPGRAM_",
    "ELEVENLABS_",
    "WHISPER_",
    "BRAVE_",
    "SEARXNG_",
    "WIKIPEDIA_",
    "TWILIO_",
)
_PEERS = (
    "LANGCHAIN_",
    "LANGSMITH_",
    "LANGGRAPH_",
    "LOGFIRE_",
    "OTEL_",
    "BURR_",
    "DBOS_",
    "PIPECAT_",
    "LIVEKIT_",
    "LK_",
    "ELEVEN_",
)
_QUIET = {
    "LANGSMITH_TRACING": "false",
    "BURR_TELEMETRY_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def clear_variables() -> None:
    """For this process, and all that it starts."""
    for name in list(os.environ):
        if name.startswith((*PREFIXES, *_PEERS, "LCDATA_")) and name != "LCDATA_CACHE_DIR":
            del os.environ[name]
    os.environ.update(_QUIET)


@contextmanager
def scratch_project(nodes: dict, environment: dict | None = None, **settings: object) -> Iterator[Path]:
    clear_variables()
    files = {f"nodes/{name}/{name}.json": node for name, node in nodes.items()}
    files["credentials.json"] = {"environments": {"default": environment or {}}}
    files["lcdata.json"] = {"credentials_path": "credentials.json", **settings}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content))
        yield Path(folder)
