"""A process that does the runs which front ends hand out."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import msgspec
import trio
from msgspec.structs import replace

from lcdata._core.scopes import FaultBarrier
from lcdata.cluster import claims, finalization
from lcdata.cluster.broker import Entry
from lcdata.cluster.digests import Digests
from lcdata.cluster.member import Member, open_member
from lcdata.cluster.messages import Job
from lcdata.cluster.run_store import RETRY
from lcdata.engine import Run
from lcdata.errors import LcdataError, StepError, StoreError
from lcdata.runtime import ProjectFiles
from lcdata.runtime.audio_store import AudioLinks
from lcdata.runtime.registry import RunRegistry
from lcdata.runtime.reload import watch
from lcdata.store import history

_STREAMED = ("chunk", "answer", "thought")

logger = logging.getLogger("lcdata")


class Worker:
    def __init__(self, member: Member) -> None:
        self.runtime, self.run_registry = member.runtime, RunRegistry(member.runtime, member.carrier)
        self._member, self._carrier, self._broker = member, member.carrier, member.carrier.broker
        self._digests, self._leaving = Digests(), False
        self._room = trio.Semaphore(self.runtime.settings.max_concurrent_runs)

    def leave(self) -> None:
        """Take no more jobs."""
        self._leaving = True

    async def work(self) -> None:
        """Until it has left, and its runs have ended."""
        look_at = 0.0
        async with trio.open_nursery() as nursery:
            while True:
                await self._room.acquire()
                if self._leaving:
                    return
                entry = None
                with FaultBarrier("job") as barrier:
                    try:
                        if trio.current_time() >= look_at:
                            entry = await self._broker.abandoned_job(self._carrier.lease)
                            look_at = trio.current_time() + (0 if entry else 1)
                        # A read that is cancelled may still take a job, so it is let run out.
                        entry = entry or await self._broker.next_job()
                    except StoreError:
                        await trio.sleep(RETRY)
                if barrier.error is not None:
                    await trio.sleep(RETRY)
                if entry is None:
                    self._room.release()
                else:
                    nursery.start_soon(self._do, entry)

    async def _do(self, entry: Entry) -> None:
        try:
            # A job that is left as it is comes round again after a lease.
            with FaultBarrier("job", run_id=entry.id), suppress(StoreError):
                if self._leaving:
                    await self._broker.give_back(entry)
                elif entry.id not in self.runtime.active and (run := await self._start(entry)):
                    await run.finished.wait()
        finally:
            self._room.release()

    async def _start(self, entry: Entry) -> Run | None:
        carrier, name = self._carrier, self._broker.name
        run = running = fault = None
        here = f"the worker {name.partition('/')[0]}"
        with FaultBarrier("job", run_id=entry.id) as barrier:
            try:
                prepared = await self._prepare(entry)
                run, running = prepared, history.stored_of(prepared)
            except LcdataError as error:
                fault = StepError(f"{here}: {error}", error.code)
        if barrier.error is not None:
            # Only the type is told: the message could quote a secret input, and there is no run to mask it.
            fault = StepError(f"{here}: unexpected {type(barrier.error).__name__}; see its log", "internal")
        verdict, claim = await claims.take(
            carrier.execute, entry.id, entry.ticket, name, carrier.lease, running
        )
        if verdict == "held":
            return None
        if claim is not None and verdict == "lost":
            await carrier.end(claim, finalization.DIED, carrier.lease)
            return None
        if claim is not None and (run is None or claim.cancelled):
            await carrier.end(claim._replace(owner=name), None if claim.cancelled else fault)
        if claim is None or run is None or claim.cancelled:
            await self._broker.done(entry)
            return None
        sent = await self._resume(run, claim.attempts + 1) if claim.attempts else 0
        if sent is None:
            await carrier.end(claim._replace(owner=name), finalization.DIED)
            return None
        if claim.attempts and await self._broker.lost([entry.ticket]):  # with the events that it goes on from
            await carrier.end(claim._replace(owner=name), finalization.DROPPED)
            return None
        if not self.runtime.accepting:
            await carrier.end(claim._replace(owner=name), None)
            return None
        carrier.carry(run, entry, sent)
        return self.runtime.launch(run)

    async def _forbid_handover(self, run: Run) -> None:
        """Record that the run is about to write, so that no other worker starts it again."""
        while True:
            with suppress(StoreError):
                if await self._carrier.execute(claims.BEGIN_WRITING, [run.id, self._broker.name]):
                    return
                run.stop()  # it was taken for dead, and may be running elsewhere
            await trio.sleep(RETRY)

    async def _prepare(self, entry: Entry) -> Run:
        try:
            job = msgspec.json.decode(entry.job, type=Job)
        except ValueError:
            raise StepError(
                "it cannot read the job, since it is another version of lcdata", "version_mismatch"
            ) from None
        if not await self._has(job):
            await self.runtime.workspace.reload()  # the edit may be here already, and not yet noticed
            if not await self._has(job):
                raise StepError(
                    f'its version of "{job.node}", of a node that this calls, or of lcdata is not the front '
                    "end's; give both the same files",
                    "version_mismatch",
                )
        runtime, catalog = self.runtime, self.runtime.workspace.catalog_for(job.node)
        run: Run = Run(
            replace(job, input=runtime.checked(job.node, job.input, catalog), trusted=False),
            catalog,
            runtime.credentials.environment(job.env),
            replace(runtime.services, clips=AudioLinks(self._member.shelf, job.origin)),
            before_write=None if catalog.node(job.node).idempotent else lambda: self._forbid_handover(run),
            waited=max(0, (datetime.now(UTC) - job.accepted_at).total_seconds()),
        )
        run.begin()  # its claim is taken with this record
        return run

    async def _has(self, job: Job) -> bool:
        while catalog := self.runtime.workspace.serving.get(job.node):
            digest = await self._digests.of(catalog, job.node)
            if self.runtime.workspace.serving.get(job.node) is catalog:
                return digest == job.digest
        return False

    async def _resume(self, run: Run, attempt: int) -> int | None:
        """Let the run's events go on from those of the attempt that was lost.

        Returns how many events the broker has, or None if starting again would repeat streamed output.
        """
        log = self._carrier.new_log()
        for message in await self._broker.follow(run.id, 0, seize=True):
            finalization.extend(log, message)
        if not run.node.idempotent and (log.dropped or any(e.event in _STREAMED for e in log.decoded())):
            return None
        if sent := log.count:
            finalization.end_steps(log, run.id, finalization.DIED)
            why = {"error": str(finalization.DIED), "error_code": finalization.DIED.code}
            log.append(
                finalization.event_for(log, run.id, "retry", node=run.node.name, attempt=attempt, **why)
            )
        run.resume(log)
        return sent


@asynccontextmanager
async def open_worker(files: ProjectFiles) -> AsyncIterator[Worker]:
    """Call its `work`. On the way out, runs that are still going are cancelled."""
    async with open_member(files, files.settings.max_concurrent_runs) as member:
        worker = Worker(member)
        await member.nursery.start(watch, member.runtime.workspace)
        member.nursery.start_soon(member.read_inbox, worker.run_registry)
        yield worker
