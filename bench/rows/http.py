"""A stored run of 10 steps over HTTP, against the health check. One client, one request at a time."""

import json
import time

import trio
from results import Options, Row, Target, WrongResult
from servers import Server, lcdata_server
from wire import connect, request

from nodes import COPY, chain

HEALTH, RUN = "GET /api/health", "a stored run of 10 steps over HTTP"


async def ask(server: Server, rounds: int, each: int) -> tuple[dict, dict]:
    asks = {
        HEALTH: (request("GET", "/api/health", ""), "status", "ok"),
        RUN: (
            request("POST", "/api/nodes/ten/run", server.token, b'{"input":{"text":"x"}}'),
            "output",
            {"out": "x"},
        ),
    }
    wall, cpu = {work: [] for work in asks}, dict.fromkeys(asks, 0.0)
    # The two take turns, so that a change in the machine's speed touches both. The first round warms up.
    for round in range(rounds + 1):
        wire = await connect(server.port)
        async with wire.stream:
            for work, (message, key, expected) in asks.items():
                times, before = [], server.cpu()
                for _ in range(each):
                    start = time.perf_counter()
                    await wire.stream.send_all(message)
                    *_, body = await wire.read()
                    times.append(time.perf_counter() - start)
                    if (reply := json.loads(body)).get(key) != expected:
                        raise WrongResult(body)
                if round:
                    wall[work] += times
                    cpu[work] += server.cpu() - before
            await wire.stream.send_all(request("GET", f"/api/runs/{reply['run_id']}", server.token))
            if json.loads((await wire.read())[2]) != reply:
                raise WrongResult("the run was not stored")
    return wall, cpu


def measure(options: Options) -> Row:
    row = Row("A stored run over HTTP")
    with lcdata_server({"copy": COPY, "ten": chain(10)}) as server:
        wall, cpu = trio.run(ask, server, *((1, 3) if options.quick else (15, 200)))
    health, run = (row.add("lcdata", work, "ms", wall[work], cpu[work]) for work in (HEALTH, RUN))
    row.targets.append(
        Target("CPU of a stored 10-step run, against `/api/health`", run.cpu / (health.cpu or 1), 2)
    )
    return row
