"""Loads a real server with runs, faults and long calls, and kills one. Nothing may be lost, leak or stall."""

import argparse
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import msgspec
import trio

from lcdata.net.pool import MAX_IDLE
from lcdata.sql.pool import SIZE
from lcdata.store.opening import history_file
from tests.databases import Postgres, serving
from tests.projects import write_project
from tests.soak import audit, calls, durable, kills, world
from tests.soak.client import Connection
from tests.soak.host import hosting
from tests.soak.visits import ACTS, NODES, Clients
from tests.voice.talking import SPEECH, silence

PHASES = ("runs", "calls", "kills", "durable")
CLIENTS = 24
# Small buffers fill early, so that any later growth is a leak. History keeps every run, for the audit.
SETTINGS = {
    "run_history": 10**7,
    "run_history_mb": 10**5,
    "replay_buffer_mb": 8,
    "audio_store_mb": 20,
}
# No pool can hold more than were in use at once. The vendor has three: ours, and those of two SDKs.
POOLS = {"vendor": 30, "web": min(MAX_IDLE, 10), "postgres": SIZE}
UTTERANCE = SPEECH + silence(1)


async def mixed_runs(host, clients, count, postgres):
    samples, first = [], clients.sent

    async def reach(share):
        while clients.sent < first + share * count:
            await trio.sleep(0.02)

    async def restart():
        await reach(0.5)
        await trio.to_thread.run_sync(postgres.restart)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(restart)
        for _ in range(CLIENTS):
            nursery.start_soon(clients.work, first + count)
        for turn in range(100):  # every other edit breaks the node, whose last good version must go on
            await reach(turn / 100)
            samples.append(host.megabytes())
            write_project(host.root, {"echo": world.echo(turn) if turn % 2 else "{"})
            write_project(host.root, {"bad_link": {"type": "faulty", "raises_in": "link" * (turn % 2)}})
    return samples


async def each_once(clients):
    with Connection(clients.port) as connection:
        for node in NODES:
            await clients.visit(clients.sync, connection, node)
        for node in ["awkward"] * len(world.AWKWARD) + ["faulty"] * len(ACTS):
            await clients.visit(clients.streamed, connection, node)
        await clients.visit(clients.stalled, connection, None)
    await clients.converse(UTTERANCE)


async def soak(root, postgres, options):
    random, faults = Random(options.seed), []
    async with world.services(random, 2_000 if options.quick else 40_000) as services:
        environment = services.environment | {"dbConnections": {"main": postgres.url}}
        ports = {services.vendor.port: "vendor", services.web.port: "web", postgres.port: "postgres"}
        alive = {"keep_alive": options.keep_alive}
        with ExitStack() as stack:
            starting = hosting(root, world.nodes(services.web.url), environment, **SETTINGS, **alive)
            host = await trio.to_thread.run_sync(stack.enter_context, starting)  # it calls the services
            clients = Clients(host.port, random)
            await each_once(clients)  # models and drivers start threads of their own, once
            await trio.sleep(options.rest)
            before, began = await host.census(ports), time.monotonic()
            memory = {"runs": await mixed_runs(host, clients, options.runs, postgres), "conversations": []}
            print(f"{clients.sent} runs were asked for in {time.monotonic() - began:.0f} s", flush=True)
            began = time.monotonic()
            for _ in range(options.conversations):
                await clients.converse(UTTERANCE)
                memory["conversations"].append(host.megabytes())
            print(f"{options.conversations} conversations took {time.monotonic() - began:.0f} s")
            with Connection(host.port) as connection:
                with trio.move_on_after(30) as reloading:
                    while b'"version 99"' not in (await connection.ask("/api/nodes/echo"))[1]:
                        await trio.sleep(0.1)
                if reloading.cancelled_caught:
                    connection.drop()
                    faults.append("the last edit was not loaded")
                for node in ("unimportable", "bad___init__", "exiting"):
                    if b"broken_node" not in (await connection.ask(f"/api/nodes/{node}/run", b""))[1]:
                        faults.append(f"{node} is not broken, though its plugin raised")
                    connection.drop()  # the server may close it after an early refusal
                if (await connection.ask("/api/nodes/query/run", clients.request()))[0] != 200:
                    faults.append("queries fail since the database restarted")
            for _ in range(60):
                if not (leaks := [*audit.leaks(before, after := await host.census(ports), POOLS)]):
                    break
                await trio.sleep(0.5)
            faults += leaks + [f"a query is still running: {q}" for q in postgres.sessions().values() if q]
    with closing(sqlite3.connect(history_file(str(root / "lcdata.db")))) as history:
        records = {id: msgspec.json.decode(r) for id, r in history.execute("SELECT id, record FROM runs")}
    log = host.log()
    faults += [*audit.runs(clients.told, records, log), *audit.stalls(log)]
    if not {"load", "warm", "run", "task"} <= (kinds := {line.get("fault") for line in log}):
        faults.append(f"the plugins' faults are not all in the log, which has {kinds}")
    ends = Counter(f"{r['status']} {r['error_code'] or ''}".strip() for r in records.values())
    print("visits:", dict(clients.done))
    print(f"{len(records)} runs ended:", dict(ends))
    print("before and after:", {name: (before[name], after[name]) for name in (*audit.COUNTED, *POOLS)})
    for phase, samples in memory.items():
        print(f"MB resident in each quarter of the {phase}:", *(f"{q:.0f}" for q in audit.quarters(samples)))
        faults += [] if options.quick else audit.memory(samples)
    return faults


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--conversations", type=int, default=1000, help="at least 4")
    parser.add_argument("--kills", type=int, default=20, help="how often a loaded server gets SIGKILL")
    parser.add_argument("--durable-runs", type=int, default=10_000)
    parser.add_argument("--durable-kills", type=int, default=30, help="how often their server gets SIGKILL")
    parser.add_argument("--minutes", type=float, default=30, help="of audio in each long call")
    parser.add_argument("--real-time", action="store_true", help="send that audio no faster than it plays")
    parser.add_argument("--only", choices=PHASES, help="run this phase alone")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--quick", action="store_true", help="a few of each, and no verdict on memory or garbage collections"
    )
    options = parser.parse_args()
    # On a busy machine, a short keep-alive can expire while a client's next request waits to be read.
    # The rest outlasts it, and the ten seconds for which Trio keeps an idle thread.
    options.keep_alive, options.rest = "15s", 17
    if options.quick:
        options.runs, options.conversations, options.kills, options.rest = 500, 4, 1, 0
        options.keep_alive, options.minutes = "3s", 0
        options.durable_runs, options.durable_kills = 150, 2
    phases, faults = [options.only] if options.only else PHASES, []
    if "runs" in phases:
        with tempfile.TemporaryDirectory() as folder, serving(Postgres) as postgres:
            faults += trio.run(soak, Path(folder).resolve(), postgres, options)
    if "calls" in phases:
        with tempfile.TemporaryDirectory() as folder:
            settings = SETTINGS | {"keep_alive": options.keep_alive}
            faults += trio.run(calls.soak, Path(folder).resolve(), options, settings)
    if "kills" in phases:
        with tempfile.TemporaryDirectory() as folder:
            faults += kills.survive(Path(folder).resolve(), options.kills, Random(options.seed))
    if "durable" in phases:
        with tempfile.TemporaryDirectory() as folder:
            sizes = options.durable_runs, options.durable_kills
            faults += trio.run(durable.soak, Path(folder).resolve(), *sizes, Random(options.seed))
    if options.quick:  # it runs beside other tests, where a collection's CPU time says little
        faults = [fault for fault in faults if not fault.endswith("(full GC)")]
    print(*faults[:30], f"{len(faults)} faults" if faults else "Nothing was lost or leaked.", sep="\n")
    return bool(faults)


sys.exit(main())
