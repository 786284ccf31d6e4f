"""A throwaway project for a benchmark, which no real key or setting can reach."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREFIXES = ("ANTHROPIC_", "OPENAI_", "OLLAMA_", "DEEPGRAM_", "ELEVENLABS_", "WHISPER_", "BRAVE_", "SEARXNG_")


@contextmanager
def scratch_project(nodes: dict, environment: dict | None = None, **settings: object) -> Iterator[Path]:
    for name in list(os.environ):
        if name.startswith((*PREFIXES, "LCDATA_")) and name != "LCDATA_CACHE_DIR":
            del os.environ[name]
    files = {f"nodes/{name}/{name}.json": node for name, node in nodes.items()}
    files["credentials.json"] = {"environments": {"default": environment or {}}}
    files["lcdata.json"] = {"credentials_path": "credentials.json", **settings}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content))
        yield Path(folder)
