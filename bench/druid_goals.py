"""What a Druid does with goals of three steps on a local model: python bench/druid_goals.py [MODEL]

It runs the example of docs/druid.md with no message, until the goal is closed or its time is up, and prints
each thought. The goals are model-written, and few.
"""

import json
import re
import sys
import time
from pathlib import Path

import trio
from scratch import scratch_project

import lcdata
from lcdata.agents.druid.mind import introspect
from lcdata.knowledge.graphs import open_graphs
from lcdata.runtime import open_runtime, read_project

GOALS = [
    "Log the wind, the tide and the visitors.",
    "Write three lines in the log: first 'gate open', then 'lamp lit', then 'boats counted'.",
    "Add the word red to the log. Then add the word green. Then add the word blue.",
]
CPU_SECONDS = 40  # for each goal; a run that has begun is finished


async def measure(root: Path) -> None:
    log = root / "nodes/write_log/harbour.log"
    async with open_runtime(read_project(root)) as runtime:
        project, graphs = lcdata.Project(runtime, True), await open_graphs(runtime.services)
        for number, goal in enumerate(GOALS):
            mind, runs, status, start = f"mind{number}", 0, "open", time.process_time()
            log.write_text("")
            await project.run("keeper", {"mind": mind, "add_goal": goal})
            while status == "open" and time.process_time() - start < CPU_SECONDS:
                runs += 1
                async for event in project.start("keeper", {"mind": mind}).events():
                    if event.event in ("thought", "run_failed"):
                        print(f"  {event.kind or 'error'}: {event.text or event.error:.200}", flush=True)
                shown = await graphs.read(mind, lambda rows: introspect(rows, 100))
                status = shown["lasting_goals"][0]["status"]
            print(
                f"{goal}\n  {status} after {runs} runs; the log has {log.read_text().splitlines()}\n",
                flush=True,
            )


if __name__ == "__main__":
    page = (Path(__file__).parent.parent / "docs/druid.md").read_text()
    nodes = {node["name"]: node for node in map(json.loads, re.findall(r"```json\n(.*?)```", page, re.S))}
    nodes["keeper"] |= {"max_tokens": 200, "temperature": 0}
    with scratch_project(nodes, {"defaults": {"llm": {"model": "".join(sys.argv[1:2])}}}) as folder:
        trio.run(measure, folder)
