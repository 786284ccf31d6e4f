"""One activation of a durable run: it replays the journal, goes on, and may end in a suspension."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from math import inf

import trio

from lcdata._core.offload import COMPUTING
from lcdata._core.scopes import unwrapping_nursery
from lcdata.engine.durable_steps import end_unclaimed
from lcdata.engine.encoding import encode
from lcdata.engine.journal import Journal
from lcdata.engine.journal.entries import Metered, Secret, Stopping, Suspended, Warned
from lcdata.engine.records import Waiting
from lcdata.engine.run import WRITE_GRACE, Run
from lcdata.errors import StepError

_POLL_SECONDS = 0.002
_LAST_COMMIT_TIMEOUT = 5.0


def make_durable(run: Run, journal: Journal) -> None:
    """Give a prepared run its journal, and the record that the journal describes."""
    stop = None
    for entry in journal.run_entries:
        if isinstance(entry, Metered):
            run.add_usage(entry.usage, entry.cost, entry.source)
        elif isinstance(entry, Secret):
            run.mask.add(entry.value)
        elif isinstance(entry, Warned):
            run.record.warnings.append(entry.message)
        elif isinstance(entry, Suspended):
            run.active_seconds += entry.seconds
        elif isinstance(entry, Stopping):
            stop = entry
    if any(step.ended is None and step.record is None and step.number for step in journal.steps.values()):
        run.record.cost = None  # a model's answer was cut short, and what it cost was lost with it
    run.use_journal(journal)
    journal.restored, journal.steps = [], {}
    if stop is not None and stop.failure is not None:
        run.abort(stop.failure.error())
    elif stop is not None:
        run.stop()


@asynccontextmanager
async def activation(run: Run, journal: Journal) -> AsyncIterator[None]:
    """Surrounds the run's work. If that is suspended, the run is concluded here, and its scope cancelled."""
    COMPUTING.set(journal.computing)
    writing, watching = trio.CancelScope(shield=True), trio.CancelScope(shield=True)

    async def write() -> None:
        with writing:
            await journal.write_until_lost()
            run.scope.cancel()

    async def watch() -> None:
        with watching:
            began = run.now()
            await _replay(run, journal)
            await _wait_until_suspendable(journal)
            if not run.scope.cancel_called:
                _suspend(run, journal, run.now() - began)

    try:
        async with unwrapping_nursery() as nursery:
            nursery.start_soon(write)
            nursery.start_soon(watch)
            try:
                yield
            finally:
                watching.cancel()
                end_unclaimed(run, journal, journal.root)
                await _last_commit(run, journal)
                writing.cancel()
    finally:
        journal.drop_uncommitted()
        if journal.is_frozen:
            run.suspend([_restart()] if journal.is_lost else _waiting(journal))


async def _last_commit(run: Run, journal: Journal) -> None:
    """Wait for the store, but not for long once the run is cancelled or handed over."""
    while True:
        with trio.move_on_after(_LAST_COMMIT_TIMEOUT, shield=True):
            await journal.flush()
            return
        if run.cancel_requested or journal.is_handing_over:
            return


async def _replay(run: Run, journal: Journal) -> None:
    """Return when the replay can get no further. It may skip a step, but never one that wrote."""
    while journal.is_replaying:
        if not await journal.is_idle():
            await trio.sleep(_POLL_SECONDS)
        elif (skipped := journal.order.skip()) is None:
            for step in journal.open_steps:
                end_unclaimed(run, journal, step, only_early=True)
            journal.end_replay()
        elif skipped.has_written:
            path = skipped.record.path if skipped.record else ""
            message = f'the run went on otherwise than before, and did not come to step "{path}", which wrote'
            run.abort(StepError(message, "in_doubt"))


async def _wait_until_suspendable(journal: Journal) -> None:
    while not journal.is_handing_over:
        journal.changed = trio.Event()
        if journal.waits and await journal.is_idle() and journal.waits:
            return
        # No event tells that a thread has finished, or that a task has only passed a skipped step.
        with trio.move_on_after(0.1 if journal.waits else inf):
            await journal.changed.wait()
    while journal.writing and journal.outwaits_writes:
        journal.changed = trio.Event()
        await journal.changed.wait()
    with trio.move_on_after(WRITE_GRACE):
        while journal.writing:
            journal.changed = trio.Event()
            await journal.changed.wait()


def _suspend(run: Run, journal: Journal, seconds: float) -> None:
    journal.add(Suspended(seconds))
    event = run.log.next_event(run.id, "run_suspended", node=run.node.name, waiting=_waiting(journal))
    journal.freeze(encode(event))
    run.scope.cancel()


def _waiting(journal: Journal) -> list[Waiting]:
    return [*journal.waits.values(), *([_restart()] if journal.is_handing_over else [])]


def _restart() -> Waiting:
    prompt = "the process that had the run is stopping, and the next one goes on with it"
    return Waiting("", "restart", prompt, deadline=datetime.now(UTC))
