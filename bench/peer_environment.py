"""The peers live in environments of their own, so that their dependencies never meet lcdata's."""

import hashlib
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Environment(NamedTuple):
    folder: Path
    pins: Path
    packages: list[str]

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def stamp(self) -> Path:
        """A file that exists once these very versions are installed."""
        digest = hashlib.sha256(self.pins.read_bytes() + repr(self.packages).encode()).hexdigest()
        return self.folder / f"installed-{digest[:12]}"


COMMON = Environment(
    HERE / ".venv",
    HERE / "constraints.txt",
    [
        "burr",
        "dbos",
        "langgraph",
        "langgraph-checkpoint-sqlite",
        "pydantic-graph",
        "pipecat-ai[openai,elevenlabs,deepgram,websocket]",
        "uvicorn",
        "uvloop",
        "matplotlib",
    ],
)
# Apart, so that neither it nor Pipecat holds the other's dependencies back.
LIVEKIT = Environment(
    COMMON.folder / "livekit",
    HERE / "peers/livekit_constraints.txt",
    [
        "livekit-agents",
        "livekit-plugins-openai",
        "livekit-plugins-elevenlabs",
        "livekit-plugins-deepgram",
        "uvloop",
    ],
)


def install() -> Path:
    """Gives the common environment's Python."""
    for environment in (COMMON, LIVEKIT):
        if not environment.stamp.exists():
            print(f"Installing the peers into {environment.folder} ...", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", environment.folder.resolve()], check=True)
            pip = [environment.python, "-m", "pip", "install", "--quiet", "--constraint", environment.pins]
            subprocess.run([*pip, *environment.packages], check=True)
            environment.stamp.touch()
    return COMMON.python


def python(peer: str) -> Path:
    return (LIVEKIT if peer.startswith("LiveKit") else COMMON).python


def versions() -> dict[str, str]:
    found = {}
    for _, pins, packages in (COMMON, LIVEKIT):
        pinned = dict(line.lower().split("==") for line in pins.read_text().splitlines() if "==" in line)
        found |= {name: pinned[name] for name in (package.partition("[")[0] for package in packages)}
    return found
