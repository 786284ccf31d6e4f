"""`lcdata run` of a transform as a whole process, against only importing LangGraph."""

import json
import resource
import subprocess
import sys
import time

from results import Options, Row, Target, WrongResult
from scratch import scratch_project

from nodes import COPY


def children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(options: Options) -> Row:
    row = Row("A whole process")
    with scratch_project({"copy": COPY}) as root:
        commands = {"lcdata": [sys.executable, "-m", "lcdata", "run", "copy", "-i", "text=x"]}
        if options.peers:
            commands["LangGraph"] = [options.peers, "-c", "from langgraph.graph import StateGraph"]
        wall, cpu = {who: [] for who in commands}, dict.fromkeys(commands, 0.0)
        for round in range(2 if options.quick else 11):  # the first fills the caches
            for who, command in commands.items():
                before, start = children_cpu(), time.perf_counter()
                printed = subprocess.check_output(command, cwd=root)
                if round:
                    wall[who].append(time.perf_counter() - start)
                    cpu[who] += children_cpu() - before
                if who == "lcdata" and json.loads(printed) != {"result": "x"}:
                    raise WrongResult(printed)
    own, *peer = (
        row.add(who, "a process: `lcdata run`, or the peer's import", "ms", wall[who], cpu[who])
        for who in wall
    )
    if peer:
        row.targets.append(Target("`lcdata run`, against importing LangGraph", own.p50 / peer[0].p50, 1 / 2))
    return row
