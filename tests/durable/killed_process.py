"""A server or a worker that gets SIGKILL at each new boundary of a run's journal, and is started again.

    python -m tests.durable.killed_process     (in a project's folder; it ends when its input does)

A run whose id starts with "before" or "after" is killed on that side of every commit that holds something
new: an entry or an event at which the run has not been killed yet. So each process gets one boundary further.
"""

import gc
import importlib
import json
import os
import re
import secrets
import select
import signal
import sys
import time
from collections import ChainMap, Counter
from functools import partial
from pathlib import Path

import httpx
import trio

from lcdata._core.faults import CURRENT_RUN
from lcdata.cluster import worker
from lcdata.engine.journal.entries import Retried, Started
from lcdata.errors import StepError
from lcdata.runtime import read_project, resuming
from lcdata.runtime.durable.ownership import DurableRuns
from lcdata.runtime.durable.storage import RunStorage
from lcdata.server import serving
from lcdata.store import journal
from tests import projects

POLL_SECONDS = 0.02
# Each of these would otherwise be imported again by every process.
WARM = (
    *("lcdata.store.sealing", "lcdata.store.sqlite", "lcdata.store.postgres", "watchfiles"),
    *("lcdata.net.client", "lcdata.providers.ollama.chat", "encodings.idna", "anyio._backends._trio"),
)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def add_line(file, value):
    with file.open("a") as opened:
        opened.write(json.dumps(value) + "\n")


class Note(projects.Probe):
    """A write: it adds its input to the run's file of notes."""

    async def execute(self, context, input):
        await trio.lowlevel.checkpoint()
        add_line(Path(f"{CURRENT_RUN.get().run_id}.notes"), input)
        await trio.lowlevel.checkpoint()
        return {"noted": input["text"]}


class Draw(projects.Probe):
    """Gives another value each time that it really runs."""

    pure = True

    async def execute(self, context, input):
        return {"value": secrets.token_hex(8)}


class Flaky(projects.Probe):
    """Fails so many times for each text, whichever processes call it."""

    pure = True

    async def execute(self, context, input):
        add_line(file := Path(f"{CURRENT_RUN.get().run_id}.calls"), input["text"])
        if lines(file).count(input["text"]) <= input["failures"]:
            raise StepError("not yet", transient=True)
        return input


TYPES = ChainMap({"note": Note, "draw": Draw, "flaky": Flaky}, projects.TYPES)


def entry_boundaries(entries):
    """Name each entry by its place in the run, since a step's number may differ in the next process."""
    places, attempts = {-1: "", None: ""}, Counter()
    for entry in entries:
        step = getattr(entry, "step", None)
        if isinstance(entry, Started):
            name = re.sub(r"^early .*", "early", entry.name)
            places[step] = f"{places[entry.parent]}@{attempts[entry.parent]}/{name}"
        attempts[step] += isinstance(entry, Retried)
        kind = "Interrupted" if getattr(entry, "interrupted", False) else type(entry).__name__
        yield f"{kind} {places[step]}@{attempts[step]}"


def event_boundaries(events):
    for event in map(json.loads, map(bytes, events)):
        path = re.sub(r"#\d+", "", event.get("path") or "")  # live text starts again under a new suffix
        waits = sorted(f"{wait['reason']} {wait['path']}" for wait in event.get("waiting") or ())
        yield f"{event['event']} {path} {event.get('data')} {waits}"


class Killer:
    """Holds each run at its boundary until all have reached one, so that one kill does for them all."""

    def __init__(self):
        self._held, self._entries, self._any_held = {}, {}, trio.Event()

    def wrap_commits(self):
        append, release = RunStorage.append, DurableRuns.release

        async def held_append(storage, number, batch, waits):
            id, store = storage._id, storage._store
            if storage not in self._entries:
                self._entries[storage] = (await store.load(await store.find(id))).journal.restored
            earlier = len(entries := self._entries[storage])
            entries += batch.entries
            boundaries = {*[*entry_boundaries(entries)][earlier:], *event_boundaries(batch.events)}
            return await self._around(id, boundaries, partial(append, storage, number, batch, waits))

        async def held_release(durable, run, *arguments, **options):
            boundaries = {f"release {run.status} {sorted(wait.path for wait in run.record.waiting)}"}
            return await self._around(
                run.id, boundaries, partial(release, durable, run, *arguments, **options)
            )

        RunStorage.append, DurableRuns.release = held_append, held_release

    async def _around(self, id, boundaries, commit):
        new = boundaries - {at for kill in lines(Path(f"{id}.kills")) for at in kill["at"]}
        if new and id.startswith("before"):
            await self._hold(id, new)
        result = await commit()
        if new and id.startswith("after"):
            await self._hold(id, new)
        return result

    async def _hold(self, id, boundaries):
        self._held[id] = boundaries
        self._any_held.set()
        with trio.CancelScope(shield=True):
            await trio.sleep_forever()

    async def kill_when_all_are_held(self, durable):
        await self._any_held.wait()
        while True:
            await trio.sleep(POLL_SECONDS)
            now = time.time()
            due = await durable.store.read(partial(journal.due_runs, now=now, limit=1000, expired_by=now))
            if {*due, *durable.owned} <= self._held.keys():
                break
        for id, boundaries in self._held.items():
            add_line(Path(f"{id}.kills"), {"at": sorted(boundaries), "pid": os.getpid()})
        os.kill(os.getpid(), signal.SIGKILL)


async def live(files, owners):
    (killer := Killer()).wrap_commits()
    if not files.settings.cluster_url:
        async with serving.open_server_state(files) as server:
            await killer.kill_when_all_are_held(server.runtime.durable)
    async with worker.open_worker(files) as opened, trio.open_nursery() as nursery:
        durable = opened.runtime.durable
        # The last one is dead. Waiting for each such lease would take minutes in all.
        for owner in lines(owners)[-1:]:
            await durable.store.write(partial(journal.expire_leases, owner_prefix=owner))
        add_line(owners, durable.owner)
        nursery.start_soon(opened.work)
        await killer.kill_when_all_are_held(durable)


async def no_watching(*_, task_status):
    """Its first reload would be half of what each process costs."""
    task_status.started()


def main():
    """Print the id of each process that SIGKILL has ended. Any other end of one ends this too."""
    for module in WARM:
        importlib.import_module(module)
    files, tls = read_project(Path.cwd(), TYPES), httpx.create_ssl_context()
    httpx.create_ssl_context = lambda: tls
    resuming._ALONE_POLL_SECONDS = worker.POLL_SECONDS = POLL_SECONDS
    serving.watch = worker.watch = no_watching
    gc.disable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Trio would wait for ever for the runs that are held
    while True:
        ended, held = os.pipe()
        if (pid := os.fork()) == 0:
            trio.run(live, files, Path(f"{os.getppid()}.owners"))
            sys.exit("the process stopped by itself")
        os.close(held)
        if sys.stdin in select.select([sys.stdin, ended], [], [])[0]:
            os.kill(pid, signal.SIGKILL)
            return os.waitpid(pid, 0)
        os.close(ended)
        if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != -signal.SIGKILL:
            sys.exit(f"the process ended with {code}")
        print(pid, flush=True)


if __name__ == "__main__":
    main()
