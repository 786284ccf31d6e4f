"""The peers live in an environment of their own, so that their dependencies never meet lcdata's."""

import hashlib
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
FOLDER = HERE / ".venv"
PINS = HERE / "constraints.txt"
PEERS = [
    "burr",
    "langgraph",
    "pydantic-graph",
    "pipecat-ai[openai,elevenlabs,websocket]",
    "uvicorn",
    "uvloop",
    "matplotlib",
]


def install() -> Path:
    """Gives its Python."""
    python = FOLDER / "bin/python"
    stamp = FOLDER / f"installed-{hashlib.sha256(PINS.read_bytes() + repr(PEERS).encode()).hexdigest()[:12]}"
    if not stamp.exists():
        print(f"Installing the peers into {FOLDER} ...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", FOLDER], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--constraint", PINS, *PEERS], check=True)
        stamp.touch()
    return python


def versions() -> dict[str, str]:
    pins = dict(line.lower().split("==") for line in PINS.read_text().splitlines() if "==" in line)
    return {name: pins[name] for name in (peer.partition("[")[0] for peer in PEERS)}
