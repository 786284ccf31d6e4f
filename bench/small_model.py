"""How well the shipped agents do on a local model: python bench/small_model.py [MODEL]

The requests and their expected answers are model-written, and few; read the counts as rough.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

import trio
from scratch import scratch_project

import lcdata
from lcdata.knowledge.graphs import open_graphs
from lcdata.runtime import open_runtime, read_project
from lcdata.store.graphs import reading

Note = Callable[[str, object, object], None]
HERE = Path(__file__).parent
SENTENCES = {
    "Owls hunt voles.": ("owl", "vole"),
    "The Moon orbits the Earth.": ("moon", "earth"),
    "Paris is the capital of France.": ("paris", "france"),
    "Cows eat grass and give milk.": ("cow", "milk"),
    "Python runs on Linux.": ("python", "linux"),
}
FACTS = {
    "My boat is called Heron.": ("What is my boat called?", "heron"),
    "The spare key is under the blue pot.": ("Where is the spare key?", "pot"),
    "I am allergic to peanuts.": ("What am I allergic to?", "peanut"),
    "Our meeting is on Thursday.": ("When is our meeting?", "thursday"),
    "I live in Tartu.": ("Where do I live?", "tartu"),
}


def has_members(draft: dict, wanted: list[list[str]], request: str) -> bool:
    """Each entry of `wanted` must match a different member, and there may be one member more.

    A member's own job is its description. Those that code adds to route, start or join have none, and do
    not count. Nor does a job that repeats the whole request.
    """
    texts = []
    for member in draft.get("nodes", []):
        if job := member.get("description", "").lower():
            repeats = job.rstrip(".") in (
                draft["description"].lower().rstrip("."),
                request,
            )
            texts.append(
                f"{member['id'].replace('_', ' ')} {member.get('name', '').lower()} {'' if repeats else job}"
            )
    return len(texts) <= len(wanted) + 1 and any(
        all(any(stem.lower() in text for stem in stems) for stems, text in zip(wanted, chosen, strict=True))
        for chosen in permutations(texts, len(wanted))
    )


async def measure_requests(project: lcdata.Project, requests: list[dict], note: Note, drafts: bool) -> None:
    """The task and the draft are measured apart: a draft is asked for with its task named."""
    for case in requests:
        message, task = case["request"], case["task"]
        chosen = (await project.run("choose_task", {"message": message})).output
        note("chose the task", chosen and chosen["intent"] == task, (message, chosen))
        if not drafts or task not in ("agent", "pipeline"):
            continue
        record = await project.run("wizard", {"message": message, "task_kind": task})
        draft = record.output["draft"] if record.output else {}
        loads = (
            draft
            and (await project.run("check_draft", {"name": draft["name"], "config": draft})).output["valid"]
        )
        note(
            f"drafted a {task} that loads".replace("a agent", "an agent"),
            loads,
            record.error or draft.get("steps", ""),
        )
        if task == "agent" and "members" in case:
            members = [
                (one["id"], one.get("description") or one["agentConfig"]["type"])
                for one in draft.get("nodes", [])
            ]
            note("had the members", has_members(draft, case["members"], message.lower().rstrip(".")), members)


async def measure(root: Path, requests: list[dict], only: str | None) -> None:
    counts: dict[str, list[bool]] = {}

    def note(what: str, right: object, said: object) -> None:
        counts.setdefault(what, []).append(bool(right))
        print(f"{'yes' if right else 'no ':3} {what}: {said!r:.400}", file=sys.stderr)

    async with open_runtime(read_project(root)) as runtime:
        project, graphs = lcdata.Project(runtime, True), await open_graphs(runtime.services)
        if only in (None, "requests", "tasks"):
            await measure_requests(project, requests, note, drafts=only != "tasks")
        for number, (sentence, ends) in enumerate(SENTENCES.items() if only in (None, "facts") else ()):
            asked = {"message": sentence, "graph": f"g{number}", "task_kind": "build"}
            if (record := await project.run("wizard", asked)).error:
                note("built the edge", False, record.error)
                continue
            graph = await graphs.read(asked["graph"], lambda rows: reading.newest(rows, 100))
            pairs = [f"{edge['source']} {edge['target']}".lower() for edge in graph["edges"]]
            note("built the edge", any(all(end in pair for end in ends) for pair in pairs), graph["text"])
        if only in (None, "druid"):
            await measure_druid(project, note)
    for what, results in counts.items():
        print(f"{what}: {sum(results)} of {len(results)}")


async def measure_druid(project: lcdata.Project, note: Note) -> None:
    for fact in FACTS:
        await project.run("druid", {"message": fact})
    for fact, (question, word) in FACTS.items():
        output = (await project.run("druid", {"message": question})).output
        note("recalled the fact", fact in "".join(output["recalled"]), output["recalled"])
        note("answered with it", word in output["response"].lower(), output["response"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="")
    parser.add_argument("--requests", type=Path, default=HERE / "wizard_held_out.json")
    parser.add_argument("--only", choices=["requests", "tasks", "facts", "druid"])
    arguments = parser.parse_args()
    # Wikipedia gets no address, so that nothing leaves this machine.
    settings = {"defaults": {"llm": {"model": arguments.model}}, "wikipediaBaseUrl": "unset"}
    with scratch_project({}, settings) as folder:
        shutil.copytree(HERE.parent / "nodes", folder / "nodes")
        os.environ["LCDATA_LOCAL_THREADS"] = "1"  # more threads collapse on a busy machine
        trio.run(measure, folder, json.loads(arguments.requests.read_text()), arguments.only)
