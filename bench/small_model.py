"""How well the shipped agents do on a local model: python bench/small_model.py [MODEL]

The requests and their expected answers are model-written, and few; read the counts as rough.
"""

import shutil
import sys
from pathlib import Path

import trio
from scratch import scratch_project

import lcdata
from lcdata.knowledge.graphs import open_graphs
from lcdata.runtime import open_runtime, read_project
from lcdata.store.graphs import reading

ROUTES = {
    "build": ["Owls hunt voles.", "The Seine flows through Paris."],
    "edit": ["Remove the node Venus.", "Rename Luna to Moon."],
    "enrich": ["Look up Saturn on Wikipedia.", "Fetch the Wikipedia article on tea."],
    "question": ["What do owls hunt?", "Which river flows through Paris?"],
    "agent": ["Make an agent that writes limericks.", "I need an agent that checks my spelling."],
}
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


async def measure(root: Path) -> None:
    counts: dict[str, list[bool]] = {}

    def note(what: str, right: object, said: object) -> None:
        counts.setdefault(what, []).append(bool(right))
        print(f"{'yes' if right else 'no ':3} {what}: {said!r:.200}", file=sys.stderr)

    async with open_runtime(read_project(root)) as runtime:
        project, graphs = lcdata.Project(runtime, True), await open_graphs(runtime.services)
        for wanted, messages in ROUTES.items():
            for message in messages:
                run = project.start("wizard", {"message": message})
                async for event in run.events():
                    if event.step_id == "executive" and event.event in ("step_completed", "step_failed"):
                        await run.cancel()
                        note("routed right", event.output and event.output["intent"] == wanted, event.output)
        for number, (sentence, ends) in enumerate(SENTENCES.items()):
            asked = {"message": sentence, "graph": f"g{number}", "task_kind": "build"}
            if (record := await project.run("wizard", asked)).error:
                note("built the edge", False, record.error)
                continue
            graph = await graphs.read(asked["graph"], lambda rows: reading.newest(rows, 100))
            pairs = [f"{edge['source']} {edge['target']}".lower() for edge in graph["edges"]]
            note("built the edge", any(all(end in pair for end in ends) for pair in pairs), graph["text"])
        for message in ROUTES["agent"]:
            record = await project.run("wizard", {"message": message, "task_kind": "agent"})
            note("drafted an agent that loads", record.output, record.error or record.output["draft"])
        for fact in FACTS:
            await project.run("druid", {"message": fact})
        for fact, (question, word) in FACTS.items():
            output = (await project.run("druid", {"message": question})).output
            note("recalled the fact", fact in "".join(output["recalled"]), output["recalled"])
            note("answered with it", word in output["response"].lower(), output["response"])
    for what, results in counts.items():
        print(f"{what}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    # Wikipedia gets no address, so that nothing leaves this machine.
    settings = {"defaults": {"llm": {"model": "".join(sys.argv[1:2])}}, "wikipediaBaseUrl": "unset"}
    with scratch_project({}, settings) as folder:
        shutil.copytree(Path(__file__).parent.parent / "nodes", folder / "nodes")
        trio.run(measure, folder)
