"""Runs one engine's worker; `peers/sampling.py` has their protocol."""

import json
import subprocess
import sys
from pathlib import Path

from results import Options

HERE = Path(__file__).parent
_PEERS = {
    "Burr": "burr_work.py",
    "DBOS": "dbos_work.py",
    "LangGraph": "langgraph_work.py",
    "pydantic-graph": "pydantic_graph_work.py",
}


def samples(who: str, options: Options, work: str, size: int, *more: object) -> dict:
    worker = (
        [sys.executable, HERE / "engine.py"]
        if who == "lcdata"
        else [options.peers, HERE / "peers" / _PEERS[who]]
    )
    seconds = 0 if options.quick else 1.5
    return json.loads(subprocess.check_output([*worker, *map(str, (work, size, seconds, *more))]))
