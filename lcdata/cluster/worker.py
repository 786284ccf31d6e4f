"""A process that executes the runs which front ends queue."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import msgspec
import trio
from msgspec.structs import replace

from lcdata._core.scopes import FaultBarrier
from lcdata.cluster import claims, finalization
from lcdata.cluster.broker import JobEntry
from lcdata.cluster.digests import DigestCache
from lcdata.cluster.member import Member, open_member
from lcdata.cluster.messages import Job
from lcdata.cluster.run_store import RETRY_DELAY
from lcdata.engine import Run, encode
from lcdata.errors import LcdataError, StepError, StoreError
from lcdata.runtime import ProjectFiles
from lcdata.runtime.audio_store import AudioLinks
from lcdata.runtime.durable.ownership import POLL_SECONDS
from lcdata.runtime.registry import RunRegistry
from lcdata.runtime.reload import watch
from lcdata.runtime.resuming import UNREADABLE_RETRY_SECONDS, resume
from lcdata.store import journal
from lcdata.store.records import encode_run

_STREAMED = ("chunk", "answer", "thought")

logger = logging.getLogger("lcdata")


class Worker:
    def __init__(self, member: Member) -> None:
        self.runtime, self.run_registry = member.runtime, RunRegistry(member.runtime, member.store)
        self._member, self._store, self._broker = member, member.store, member.store.broker
        self._digests, self._leaving = DigestCache(), False
        self._slots = trio.Semaphore(self.runtime.settings.max_concurrent_runs)

    def stop_taking_jobs(self) -> None:
        """Take no more runs, and hand the durable ones on to other workers."""
        self._leaving = True
        for run in self.runtime.active.values():
            if run.journal is not None:
                run.journal.hand_over(outwait_writes=True)  # until the runtime is closed

    async def work(self) -> None:
        """Take and execute jobs. Returns once it was told to take no more, and its runs have ended."""
        next_reclaim = 0.0
        async with trio.open_nursery() as nursery:
            if await self.runtime.durable.store.exists():
                nursery.start_soon(self._take_due_runs, nursery)
            while True:
                await self._slots.acquire()
                if self._leaving:
                    self._slots.release()
                    return
                entry = None
                with FaultBarrier("job") as barrier:
                    try:
                        if trio.current_time() >= next_reclaim:
                            entry = await self._broker.abandoned_job(self._store.lease)
                            next_reclaim = trio.current_time() + (0 if entry else 1)
                        # A read that is cancelled may still take a job, so it is left to time out.
                        entry = entry or await self._broker.next_job()
                    except StoreError:
                        await trio.sleep(RETRY_DELAY)
                if barrier.error is not None:
                    await trio.sleep(RETRY_DELAY)
                if entry is None:
                    self._slots.release()
                else:
                    nursery.start_soon(self._run_job, entry)

    async def _run_job(self, entry: JobEntry) -> None:
        try:
            # A job that is not acknowledged is redelivered after a lease.
            with FaultBarrier("job", run_id=entry.id), suppress(StoreError):
                if self._leaving:
                    await self._broker.requeue(entry)
                elif not entry.ticket:
                    await self._broker.ack(entry)
                    if run := await self._take_durable(entry.id):
                        await run.finished.wait()
                elif entry.id not in self.runtime.active and (run := await self._start(entry)):
                    await run.finished.wait()
        finally:
            self._slots.release()

    async def _take_due_runs(self, nursery: trio.Nursery) -> None:
        """Take the durable runs that no front end has announced: those that slept, or lost their worker."""
        store, batch = self.runtime.durable.store, self.runtime.settings.max_concurrent_runs
        with FaultBarrier("store"), suppress(StoreError):  # it may have the key or plugin that others lack
            await store.write(
                partial(journal.retry_unreadable, due_by=time.time() + UNREADABLE_RETRY_SECONDS)
            )
        while not self._leaving:
            pause = POLL_SECONDS
            with FaultBarrier("store"), suppress(StoreError):
                with self.runtime.durable.allowing_for_outages() as expired_by:
                    due = partial(journal.due_runs, now=time.time(), limit=batch, expired_by=expired_by)
                    ids = await store.read(due)
                for id in ids:
                    if await nursery.start(self._run_due, id):
                        pause = 0
            await trio.sleep(pause)

    async def _run_due(self, id: str, task_status: trio.TaskStatus[bool]) -> None:
        async with self._slots:
            run = await self._take_durable(id)
            task_status.started(run is not None)
            if run is not None:
                await run.finished.wait()

    async def _take_durable(self, id: str) -> Run | None:
        if not self.runtime.settings.journal_key:
            logger.error("this worker has no journal_key, so it leaves durable runs to the others")
            return None
        if self._leaving:
            return None
        run = await resume(self.runtime, id, only_if_due=True)
        if self._leaving and run is not None and run.journal is not None:  # it was told to stop meanwhile
            run.journal.hand_over()
        return run

    async def _start(self, entry: JobEntry) -> Run | None:
        store, name = self._store, self._broker.name
        run = running = fault = None
        who = f"the worker {name.partition('/')[0]}"
        with FaultBarrier("job", run_id=entry.id) as barrier:
            try:
                prepared = await self._prepare(entry)
                run, running = prepared, encode_run(prepared)
            except LcdataError as error:
                fault = StepError(f"{who}: {error}", error.code)
        if barrier.error is not None:
            # The message is left out: it could quote a secret input, and there is no run to mask it.
            fault = StepError(f"{who}: unexpected {type(barrier.error).__name__}; see its log", "internal")
        outcome, claim = await claims.take(store.execute, entry.id, entry.ticket, name, store.lease, running)
        if outcome == "held":
            return None
        if claim is not None and outcome == "lost":
            await store.finalize(claim, finalization.OWNER_DIED, store.lease)
            return None
        if claim is not None and (run is None or claim.cancelled):
            await store.finalize(claim._replace(owner=name), None if claim.cancelled else fault)
        if claim is None or run is None or claim.cancelled:
            await self._broker.ack(entry)
            return None
        sent = await self._resume(run, claim.attempts + 1) if claim.attempts else 0
        if sent is None:
            fault = finalization.OWNER_DIED
        elif claim.attempts and await self._broker.lost_tickets([entry.ticket]):  # and its earlier events
            fault = finalization.JOB_LOST
        elif self.runtime.accepting:
            store.track(run, entry, sent)
            return self.runtime.launch(run)
        await store.finalize(claim._replace(owner=name), fault)  # without a fault, as cancelled
        return None

    async def _forbid_handover(self, run: Run) -> None:
        """Record that the run is about to write, so that no other worker starts it again."""
        while True:
            with suppress(StoreError):
                if await self._store.execute(claims.BEGIN_WRITING, [run.id, self._broker.name]):
                    return
                run.stop()  # it was presumed dead, and may be running elsewhere
            await trio.sleep(RETRY_DELAY)

    async def _prepare(self, entry: JobEntry) -> Run:
        try:
            job = msgspec.json.decode(entry.job, type=Job)
        except ValueError:
            raise StepError(
                "it cannot read the job, since it is another version of lcdata", "version_mismatch"
            ) from None
        if not await self._has_same_version(job):
            await self.runtime.workspace.reload()  # the edit may be here already, and not yet noticed
            if not await self._has_same_version(job):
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
            replace(runtime.services, clips=AudioLinks(self._member.audio_store, job.origin)),
            before_write=None if catalog.node(job.node).idempotent else lambda: self._forbid_handover(run),
            waited=max(0, (datetime.now(UTC) - job.accepted_at).total_seconds()),
        )
        run.begin()  # its claim is taken with this record
        return run

    async def _has_same_version(self, job: Job) -> bool:
        while catalog := self.runtime.workspace.serving.get(job.node):
            digest = await self._digests.of(catalog, job.node)
            if self.runtime.workspace.serving.get(job.node) is catalog:
                return digest == job.digest
        return False

    async def _resume(self, run: Run, attempt: int) -> int | None:
        """Continue the run's events from those of the attempt that was lost.

        Returns how many events the broker has, or None if starting again would repeat streamed output.
        """
        log = self._store.new_log()
        for message in await self._broker.follow(run.id, 0, take_over=True):
            finalization.extend_log(log, message)
        if not run.node.idempotent and (log.dropped or any(e.event in _STREAMED for e in log.decoded())):
            return None
        if sent := log.count:
            finalization.end_steps(log, run.id, finalization.OWNER_DIED)
            why = {"error": str(finalization.OWNER_DIED), "error_code": finalization.OWNER_DIED.code}
            log.append(encode(log.next_event(run.id, "retry", node=run.node.name, attempt=attempt, **why)))
        run.resume(log)
        return sent


@asynccontextmanager
async def open_worker(files: ProjectFiles) -> AsyncIterator[Worker]:
    """Yield a worker, whose `work` the caller must run. Runs that are still active on exit are cancelled."""
    async with open_member(files, files.settings.max_concurrent_runs) as member:
        worker = Worker(member)
        await member.nursery.start(watch, member.runtime.workspace)
        member.nursery.start_soon(member.read_inbox, worker.run_registry)
        yield worker
