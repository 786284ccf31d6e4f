"""A step's attempts: each under its timeout, and another after a transient fault if that repeats no write."""

import random
from collections.abc import Awaitable, Callable
from time import time
from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled

import lcdata.engine.durable_steps as durable
from lcdata._core.faults import describe, primary_error, report_fault
from lcdata.catalog import Limits
from lcdata.engine.run import Frame, Run
from lcdata.errors import LcdataError, StepError

Attempt = Callable[[], Awaitable[Any]]
_DEFAULT_RETRY_DELAY = 1.0
_MAX_RETRY_DELAY = 60.0


async def run_with_retries(limits: Limits, frame: Frame, attempt: Attempt) -> Any:
    """Make attempts, each under the timeout, until one succeeds or a fault is final."""
    if limits.max_cost is not None:
        frame.limit_cost(limits.max_cost)
    delay = _DEFAULT_RETRY_DELAY if limits.retry_delay is None else limits.retry_delay
    longest = max(delay, _MAX_RETRY_DELAY)
    attempts_made, journal, own = 0, frame.run.journal, frame.journal_step
    if journal is not None and own is not None and own.attempt > 1:
        attempts_made = own.attempt - 1
        delay = min(delay * 2 ** min(attempts_made, 60), longest)
        if own.attempt_at > time():
            await journal.wait_for_replay(own)
            await trio.sleep(max(0, own.attempt_at - time()))
    while True:
        attempts_made += 1
        try:
            return await _run_with_timeout(limits.timeout, frame, attempt)
        except Exception as error:
            failure = as_step_error(error, frame.run)
        if attempts_made > (limits.retry_count or 0) or not failure.transient or frame.retry_forbidden:
            raise failure
        if frame.writes is not None and (obstacle := frame.writes.obstacle()):
            refusal = StepError(f"{failure} (not retried: {obstacle})", failure.code, transient=True)
            refusal.path, refusal.retry_after = failure.path, failure.retry_after
            raise refusal
        if frame.restreams:
            raise failure
        if journal is not None and own is not None:
            await journal.wait_for_replay(own)
        await checkpoint_if_cancelled()
        wait = max(delay * random.uniform(1, 1.25), failure.retry_after or 0)
        delay = min(delay * 2, longest)
        frame.run.announce_retry(frame, attempts_made + 1, round(wait * 1000, 3), str(failure), failure.code)
        if journal is not None and own is not None:
            durable.retry(journal, frame, own, wait)
        await trio.sleep(wait)
        frame.call_counts = None  # so that the calls of the next attempt get the same keys


async def _run_with_timeout(timeout: float | None, frame: Frame, attempt: Attempt) -> Any:
    if timeout is None:
        return await attempt()
    frame.has_timeout = True
    with trio.CancelScope() as scope:

        def start_clock() -> None:
            scope.deadline = trio.current_time() + timeout

        # A step that starts early gets the time that it would have had in sequence.
        if frame.awaited is not None:
            frame.awaited.at_end(start_clock)
        elif frame.run.journal is not None and frame.journal_step is not None:
            durable.set_deadline(frame.run.journal, frame.journal_step, scope, timeout)
        else:
            start_clock()
        return await attempt()
    raise StepError(f"timed out after {timeout:g}s", "timeout", transient=True)


def as_step_error(error: BaseException, run: Run) -> StepError:
    """Convert any exception to a step's failure. An unexpected one is logged and counted."""
    error = primary_error(error)
    if isinstance(error, StepError):
        return error
    if isinstance(error, LcdataError):
        return StepError(str(error), error.code)
    if isinstance(error, RecursionError):
        return StepError("values or steps are nested too deeply", "limit")
    report_fault("run", error, run.mask, run_id=run.id)
    return StepError(f"unexpected {describe(error)}", "internal")
