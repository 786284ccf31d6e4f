"""The engine's own cost for each step of a chain and each item of a map.

Every step is a real transform node, run through the public API with its events and record.

    python bench/engine.py [--quick]
"""

import statistics
import sys
import time
from pathlib import Path

import trio
from scratch import scratch_project

import lcdata

QUICK = "--quick" in sys.argv
SIZES = {"chain": (10, 100), "map": (10, 100)} if QUICK else {"chain": (100, 1000), "map": (1000, 10_000)}
STEPS_IN_ALL = 300 if QUICK else 200_000


def make_nodes() -> dict:
    nodes = {"copy": {"type": "transform", "template": "{{.input.text}}", "input": {"text": "string"}}}
    for size in SIZES["chain"]:
        sources = ["input.text", *(f"s{n}.result" for n in range(size))]
        steps = [
            {"id": f"s{n}", "node": "copy", "input": {"text": "{{." + sources[n] + "}}"}} for n in range(size)
        ]
        nodes[f"chain{size}"] = {
            "type": "pipeline",
            "steps": steps,
            "output": {"out": "{{." + sources[-1] + "}}"},
        }
    body = {"over": "{{.input.items}}", "node": "copy", "input": {"text": "{{.item}}"}, "concurrency": 10}
    nodes["map"] = {
        "type": "pipeline",
        "steps": [{"id": "m", "map": body}],
        "output": {"out": "{{.m.results}}"},
    }
    return nodes


async def median_seconds(project: lcdata.Project, work: str, size: int) -> float:
    items = [str(n) for n in range(size)]
    name, given, expected = {
        "chain": (f"chain{size}", {"text": "x"}, "x"),
        "map": ("map", {"items": items}, [{"result": item} for item in items]),
    }[work]
    times = []
    for _ in range(STEPS_IN_ALL // size):
        start = time.perf_counter()
        record = await project.run(name, given)
        times.append(time.perf_counter() - start)
        if record.output != {"out": expected}:
            sys.exit(f"{name} gave a wrong result: {record.error}")
    return statistics.median(times)


async def main(root: Path) -> None:
    async with lcdata.open(root) as project:
        for work, (small, large) in SIZES.items():
            few, many = [await median_seconds(project, work, size) for size in (small, large)]
            each = [f"{t / size * 1e6:.1f} µs each of {size}" for t, size in ((few, small), (many, large))]
            print(f"{work}: {', '.join(each)}; 10x the size takes {many / few:.1f}x the time")


if __name__ == "__main__":
    with scratch_project(make_nodes()) as folder:
        trio.run(main, folder)
