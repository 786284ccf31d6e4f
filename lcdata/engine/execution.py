"""Executes a run from its start to its final event.

If its ordinary ending raises, the run is ended with only such values as can always be encoded.
"""

from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Any

import trio

from lcdata._core.faults import describe
from lcdata._core.masking import StreamMask
from lcdata._core.scopes import FaultBarrier
from lcdata.catalog import Call, Limits, Sequence, Value
from lcdata.config.documents import Place
from lcdata.engine.activation import activation
from lcdata.engine.attempts import as_step_error, run_with_retries
from lcdata.engine.calls import call_pipeline
from lcdata.engine.durable_steps import attach
from lcdata.engine.encoding import encode
from lcdata.engine.flow import STEP_BODIES, bodies_of_retry
from lcdata.engine.live import LiveText, OutputSubscription
from lcdata.engine.reuse import EarlierResults
from lcdata.engine.run import Frame, Run
from lcdata.engine.steps import run_unhandled
from lcdata.errors import StepError, encodable


async def execute(run: Run) -> None:
    """Do the run's work and conclude it. Call it inside `run.scope`, whose cancel it passes on."""
    await trio.lowlevel.checkpoint_if_cancelled()
    run.begin()
    timeout = run.spec.timeout
    if not run.log.count:
        run.emit("run_started")
    elif run.journal is not None:
        run.emit("run_resumed")
    try:
        async with nullcontext() if run.journal is None else activation(run, run.journal):
            with trio.move_on_after(max(0, timeout - run.active_seconds) if timeout else inf) as deadline:
                output = await _run_root(run)
                await run.check_output(output)
        if deadline.cancelled_caught:
            raise StepError(f"the run timed out after {timeout:g}s", "timeout")
    except Exception as error:
        failure = as_step_error(error, run)  # which logs an unexpected one, even if the cancel wins
        if not run.cancel_requested and run.status != "suspended":
            run.conclude("failed", error=failure)
    else:
        if not run.cancel_requested and run.status != "suspended":
            run.conclude("completed", output)


def ensure_result(run: Run, barrier: FaultBarrier) -> None:
    """Conclude a run that was cancelled, or whose execution raised into `barrier`, and end its open steps."""
    if run.status == "suspended" or (run.status == "completed" and barrier.error is None):
        return
    message = "an unexpected exception ended the step; see the log"
    for step in reversed(run.record.steps):
        if step.status == "running":
            step.status, step.error, step.error_code = "failed", message, "internal"
            event = run.log.next_event(run.id, "step_failed", error=message, error_code="internal")
            event.step_id, event.node, event.path = step.id, step.node, step.path
            run.log.append(encode(event))
    if run.record.ended_at is None and (barrier.error is None or run.cancel_requested):
        with barrier:
            run.conclude("cancelled")
    if barrier.error is not None and run.record.status != "cancelled":
        _mark_failed(run, barrier.error)


def announce_end(run: Run, stored: bool) -> None:
    """Send the final event. After a fault it has no output, but agrees with the status that was stored."""
    record = run.record
    try:
        with FaultBarrier("run") as barrier:
            run.announce()
        if barrier.error is not None and not stored:
            _mark_failed(run, barrier.error)
        if not run.log.closed:
            error = record.error and run.mask.text(encodable(record.error))
            result = {"duration_ms": record.duration_ms, "error": error, "error_code": record.error_code}
            event = run.log.next_event(run.id, f"run_{record.status}", node=record.node, **result)
            event.usage, event.cost = record.usage, record.cost
            run.log.close(encode(event))
    finally:
        run.finish()


def _mark_failed(run: Run, error: BaseException) -> None:
    record = run.record
    record.status, record.output = "failed", None
    record.error, record.error_code = run.mask.text(f"unexpected {describe(error)}"), "internal"
    record.ended_at, record.duration_ms = datetime.now(UTC), run.elapsed_ms()


async def _run_root(run: Run) -> Any:
    subscriptions = (OutputSubscription(("response",), _AnswerEvents(run)),) if run.spec.answering else ()
    bodies = STEP_BODIES if run.spec.reuse is None else bodies_of_retry(EarlierResults(run, run.spec.reuse))
    frame = Frame(run, None, "", subscriptions, bodies, run.catalog)
    if run.journal is not None:
        attach(frame, run.journal.root)
    node, input = run.node, run.record.input
    if isinstance(node.body, Sequence):
        attempt = partial(call_pipeline, frame, node, node.body, input)
        return await run_with_retries(node.limits or Limits(), frame, attempt)
    # Any other node runs as the only step, so that its chunks have a step to belong to.
    step = Call(id=node.name, place=Place(""), node=node.name, input=Value(None, lambda scope: dict(input)))
    return await run_unhandled(frame, step, {}, node.name, subscriptions)


class _AnswerEvents(LiveText):
    """Sends the run's `response` as `answer` events while a step writes it."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run, self._mask = run, StreamMask(run.mask)

    def write(self, text: str) -> None:
        run = self._run
        shown = "" if self.ended or run.cancel_requested else self._mask.feed(text)
        if shown and not (run.journal is not None and run.journal.is_replaying):
            run.emit("answer", data=shown)
        super().write(text)
