"""Executes a run from its start to its result."""

from functools import partial
from typing import Any

import trio

from lcdata._core.masking import StreamMask
from lcdata.catalog import Call, Limits, Sequence, Value
from lcdata.config.documents import Place
from lcdata.engine.calls import call_pipeline
from lcdata.engine.flow import STEP_BODIES
from lcdata.engine.live import LiveText, OutputSubscription
from lcdata.engine.run import Frame, Run
from lcdata.engine.steps import as_step_error, run_unhandled, run_with_retries
from lcdata.errors import StepError


async def execute(run: Run) -> None:
    """Do the run's work and conclude it. Call it inside `run.scope`, whose cancel it passes on."""
    await trio.lowlevel.checkpoint_if_cancelled()
    run.begin()
    timeout = run.spec.timeout
    if not run.log.count:
        run.emit("run_started")
    try:
        with trio.move_on_after(timeout or float("inf")) as deadline:
            output = await _run_root(run)
            await run.check_output(output)
        if deadline.cancelled_caught:
            raise StepError(f"the run timed out after {timeout:g}s", "timeout")
    except Exception as error:
        failure = as_step_error(error, run)  # which logs an unexpected one, even if the cancel wins
        if not run.cancel_requested:
            run.conclude("failed", error=failure)
    else:
        if not run.cancel_requested:
            run.conclude("completed", output)


async def _run_root(run: Run) -> Any:
    subscriptions = (OutputSubscription(("response",), _AnswerEvents(run)),) if run.spec.answering else ()
    frame, node, input = (
        Frame(run, None, "", subscriptions, STEP_BODIES, run.catalog),
        run.node,
        run.record.input,
    )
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
        if not self.ended and not self._run.cancel_requested and (shown := self._mask.feed(text)):
            self._run.emit("answer", data=shown)
        super().write(text)
