"""A search by words and meaning among 100,000 nodes, as a run of a `knowledge` node.

The query is embedded by the real model. The planted facts are too; the other nodes get random vectors, which
cost the same to compare and save minutes of embedding.
"""

import random
import time
from functools import partial
from pathlib import Path

import numpy as np
import trio
from results import Options, Row, Target, WrongResult
from scratch import scratch_project

import lcdata
from lcdata.knowledge.graphs import open_graphs
from lcdata.providers.local.minilm import DEFAULT_MODEL
from lcdata.runtime import open_runtime, read_project
from lcdata.store.graphs import recall
from lcdata.store.graphs.operations import AddNode

# Each fact, and a question that should find it. The last two share no word with theirs.
FACTS = {
    "My boat is called Heron": "What is the name of my boat?",
    "The spare key is under the blue pot": "Where is the spare key?",
    "Our puppy barks all night": "noisy dog",
    "Lisbon hosts the next conference": "meeting in Portugal",
}
LABEL = f"local:{DEFAULT_MODEL}"


async def search(root: Path, size: int, meaning: bool) -> tuple[list[float], float]:
    rng, wall = random.Random(1), []
    words = ["name", "boat", "key", *(f"w{n}" for n in range(20_000))]
    weights = list(np.cumsum([1 / rank for rank in range(1, len(words) + 1)]))  # as in real text
    async with open_runtime(read_project(root)) as runtime:
        graphs, project = await open_graphs(runtime.services), lcdata.Project(runtime, True)
        await graphs.apply("g", [AddNode(name=fact) for fact in FACTS])
        await project.run("find", {"query": "warm"})
        for start in range(0, size, 10_000):
            texts = (rng.choices(words, cum_weights=weights, k=8) for _ in range(min(size, 10_000)))
            await graphs.apply(
                "g", [AddNode(name=f"n{start + n}", description=" ".join(t)) for n, t in enumerate(texts)]
            )
            if meaning:
                nodes = await graphs.read("g", partial(recall.unembedded, embedder=LABEL, limit=10_000))
                vectors = np.random.default_rng(start).normal(size=(len(nodes), 384))
                await graphs.database.write(partial(recall.store_embeddings, "g", LABEL, nodes, vectors))
        cpu = time.process_time()
        for fact, question in [*FACTS.items()][slice(None) if meaning else slice(1, 2)] * 15:
            start = time.perf_counter()
            record = await project.run("find", {"query": question})
            wall.append(time.perf_counter() - start)
            if not record.output or fact not in [node["name"] for node in record.output["nodes"]]:
                raise WrongResult(record.error or f"{question}: {record.output['text']}")
        return wall, time.process_time() - cpu


def measure(options: Options) -> Row:
    size, meaning = (200, False) if options.quick else (100_000, True)
    row = Row(f"Recall among {size:,} nodes")
    with scratch_project(
        {"find": {"type": "knowledge", "operation": "search", "graph": "g", "meaning": meaning}}
    ) as root:
        timing = row.add(
            "lcdata", f"recall among {size:,} nodes", "ms", *trio.run(search, root, size, meaning)
        )
    row.targets.append(Target("Recall, p99", timing.p99, 100, "ms"))
    return row
