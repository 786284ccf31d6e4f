"""What a cluster adds to a run's first event and to a cancel, and what a second worker carries.

Valkey and PostgreSQL are real, on loopback. PostgreSQL flushes each commit to disk, as it does by default.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import script
import trio
from results import Options, Row, Target, WrongResult
from scratch import scratch_project
from servers import CORES, HERE, Server, credentials, lcdata_server, on_cores, paced_providers
from wire import connect, request

sys.path.append(str(HERE.parent))
from tests.cluster.conftest import Valkey
from tests.databases import Postgres, serving

NODES = {"ask": {"type": "llm", "provider": "openai", "model": "paced"}}
BODY = b'{"input": {"message": "turn 1"}}'


class DurablePostgres(Postgres):
    def _command(self) -> list:
        return [*super()._command(), "--fsync=on"]


@contextmanager
def worker(providers: Server, settings: dict) -> Iterator[None]:
    with scratch_project(NODES, credentials(providers), **settings) as root:
        command = [sys.executable, "-m", "lcdata", "worker", "-C", root]
        with on_cores(CORES):  # or both would share one with the providers and the load
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with process:
            try:
                if not process.stdout.readline():
                    raise WrongResult("the worker did not start")
                yield
            finally:
                process.kill()


async def start_and_cancel(server: Server, count: int) -> tuple[list[float], list[float], float]:
    first, cancel, cpu = [], [], server.cpu()
    for _ in range(count + 3):
        following, asking = await connect(server.port), await connect(server.port)
        async with following.stream, asking.stream:
            await trio.sleep(0.02)
            start, seen = time.perf_counter(), b""
            await following.stream.send_all(request("POST", "/api/nodes/ask/stream", server.token, BODY))
            while b"run_started" not in seen:
                if not (piece := await following.stream.receive_some()):
                    raise WrongResult(seen)
                seen += piece
            first.append(time.perf_counter() - start)
            id = seen.partition(b'"run_id":"')[2][:32].decode()
            await trio.sleep(0.05)
            start = time.perf_counter()
            await asking.stream.send_all(request("POST", f"/api/runs/{id}/cancel", server.token))
            body = (await asking.read())[2]
            cancel.append(time.perf_counter() - start)
            if json.loads(body).get("status") != "cancelled":
                raise WrongResult(body)
    return first[3:], cancel[3:], server.cpu() - cpu


async def runs_a_second(server: Server, clients: int, each: int) -> float:
    async def client() -> None:
        wire = await connect(server.port)
        async with wire.stream:
            for _ in range(each):
                await wire.stream.send_all(request("POST", "/api/nodes/ask/run", server.token, BODY))
                body = (await wire.read())[2]
                if (json.loads(body).get("output") or {}).get("response") != "".join(script.tokens(1)):
                    raise WrongResult(body)

    start = time.perf_counter()
    async with trio.open_nursery() as nursery:
        for _ in range(clients):
            nursery.start_soon(client)
    return clients * each / (time.perf_counter() - start)


def measure(options: Options) -> Row:
    row, count = Row("A cluster"), 1 if options.quick else 100
    load, p50, rates = (2, 1) if options.quick else (40, 4), {}, []

    def latencies(how: str, server: Server) -> None:
        first, cancel, cpu = trio.run(start_and_cancel, server, count)
        for what, wall in (("first event", first), ("cancel", cancel)):
            p50[how, what] = row.add("lcdata", f"{what}, {how}", "ms", wall, cpu / 2).p50

    with ExitStack() as stack:
        try:
            postgres = stack.enter_context(serving(DurablePostgres))
            (valkey := Valkey(Path(stack.enter_context(tempfile.TemporaryDirectory())))).start()
        except pytest.skip.Exception as missing:
            row.notes.append(f"No cluster was measured: {missing}.")
            return row
        stack.callback(valkey.stop)
        providers = stack.enter_context(paced_providers())
        with lcdata_server(NODES, credentials(providers)) as server:
            latencies("alone", server)
        settings = {"store_path": postgres.url, "cluster_url": valkey.url}
        stack.enter_context(worker(providers, settings))
        server = stack.enter_context(lcdata_server(NODES, credentials(providers), **settings))
        latencies("in a cluster", server)
        rates.append(trio.run(runs_a_second, server, *load))
        with worker(providers, settings):
            rates.append(trio.run(runs_a_second, server, *load))
    for what in ("first event", "cancel"):
        added = p50["in a cluster", what] - p50["alone", what]
        row.targets.append(Target(f"What a cluster adds to the {what}", added, 10, "ms"))
    row.targets.append(
        Target("Two workers against one, waiting on a model", rates[1] / rates[0], 1.8, at_least=True)
    )
    row.notes.append(
        f"One worker does {rates[0]:.1f} runs a second and two do {rates[1]:.1f}, each 10 at a time, on "
        f"{os.cpu_count()} cores in all. The CPU figures are the front end's, half of a start and a cancel."
    )
    return row
