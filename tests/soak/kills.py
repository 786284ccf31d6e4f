"""Kills a loaded server with SIGKILL, and asks the next one for every run that had been acknowledged."""

import trio
from msgspec.json import decode

from tests.soak import audit, world
from tests.soak.client import Connection
from tests.soak.host import hosting
from tests.soak.visits import Clients

CLIENTS = 12
SETTINGS = {"run_history": 10**7, "max_queued_runs": 10**5}
WEIGHTS = {"echo": 10, "chain": 5, "faulty": 1}


def survive(root, kills, random):
    """Return what is wrong after so many kills of servers that share one store."""
    every = world.nodes("http://127.0.0.1")
    nodes = {name: every[name] for name in WEIGHTS} | {"work": {"type": "work"}}
    faults, told, acknowledged = [], {}, 0
    for left in reversed(range(kills + 1)):
        with hosting(root, nodes, {}, **SETTINGS) as host:
            records = trio.run(_records, host.port, told)
            faults += audit.after_a_kill(told, records)
            acknowledged += len(told)
            if left:
                told = trio.run(_load_and_kill, host, random, left)
        faults += audit.stalls(host.log())
    print(f"{acknowledged} runs had been acknowledged before {kills} kills")
    return faults


async def _load_and_kill(host, random, round):
    clients, enough, killed = Clients(host.port, random), random.randint(50, 500), False
    clients.sent = round * 10**6  # so that the ids which clients choose are new

    async def work():
        with Connection(host.port) as connection:
            try:
                while True:
                    [node] = random.choices([*WEIGHTS], [*WEIGHTS.values()])
                    visit = random.choice([clients.sync, clients.streamed, clients.detach])
                    await clients.visit(visit, connection, node)
                    if len(clients.told) >= enough:
                        loaded.set()
            except (trio.BrokenResourceError, OSError):
                if not killed:
                    raise

    with Connection(host.port) as connection:  # so that one run is certain to be going
        _, body = await connection.ask("/api/nodes/work/run", {"input": {"seconds": 600}, "detach": True})
        clients.note(decode(body)["run_id"], "failed")
    loaded = trio.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(CLIENTS):
            nursery.start_soon(work)
        await loaded.wait()
        killed = True
        host.kill()
    return clients.told


async def _records(port, ids):
    records = {}
    with Connection(port) as connection:
        for id in ids:
            status, body = await connection.ask(f"/api/runs/{id}")
            if status == 200:
                records[id] = decode(body)
    return records
