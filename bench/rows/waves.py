"""Waves of 500 streams at once, half of them cancelled at random. A leak would slow the later ones."""

import random
import time
from pathlib import Path

import script
import trio
from results import Options, Row, Target, WrongResult, percentile
from scratch import scratch_project
from servers import credentials, paced_providers

import lcdata

CHAT = {"type": "llm", "provider": "openai", "model": "paced"}


async def wave(project: lcdata.Project, streams: int, chance: random.Random) -> tuple[float, float]:
    async def stream(turn: int, stop_at: int | None) -> None:
        run, pieces = project.start("chat", {"message": f"turn {turn}"}), 0
        async for event in run.events():
            pieces += event.kind == "text"
            if pieces == stop_at:
                break
        record = await (run.wait() if stop_at is None else run.cancel())
        # A busy reader may come to its cancel after the stream's end.
        if stop_at is not None and record.status == "cancelled":
            cancelled.append(turn)
        elif record.status != "completed" or record.output["response"] != "".join(script.tokens(turn)):
            raise WrongResult(record)

    doomed, cancelled = set(chance.sample(range(streams), streams // 2)), []
    start, cpu = time.perf_counter(), time.process_time()
    async with trio.open_nursery() as nursery:
        for turn in range(streams):
            nursery.start_soon(stream, turn, chance.randrange(8) if turn in doomed else None)
    if len(cancelled) < len(doomed) / 2:
        raise WrongResult(f"only {len(cancelled)} of {len(doomed)} cancels came in time")
    return time.perf_counter() - start, time.process_time() - cpu


async def two_waves(root: Path, streams: int, seed: int) -> list[tuple[float, float]]:
    async with lcdata.open(root) as project:
        await project.run("chat", {"message": "flood 1"})  # so that the first wave pays for no import
        return [await wave(project, streams, random.Random(seed)) for _ in range(2)]


def measure(options: Options) -> Row:
    streams, rounds = (10, 1) if options.quick else (500, 5)
    with (
        paced_providers() as providers,
        scratch_project({"chat": CHAT}, credentials(providers), max_concurrent_runs=streams) as root,
    ):
        pairs = [trio.run(two_waves, root, streams, seed) for seed in range(rounds)]
    row = Row(f"Waves of {streams} streams, half of them cancelled")
    for work, waves in zip(("the first wave", "the second wave"), zip(*pairs, strict=True), strict=True):
        wall, cpu = zip(*waves, strict=True)
        row.add("lcdata", work, "s", wall, sum(cpu))
    ratio = percentile([second[0] / first[0] for first, second in pairs], 50)
    row.targets.append(Target("The second wave, against the first", ratio, 1))
    return row
