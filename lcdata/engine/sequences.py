"""Steps in order, with a step started early where it can read the one before as that writes."""

from typing import Any

import trio

from lcdata._core.offload import compute
from lcdata.catalog import Sequence, Step
from lcdata.engine.durable_steps import keep_early_result
from lcdata.engine.globals import evaluate
from lcdata.engine.live import LiveText, OutputSubscription, Subscriptions, subscriptions_under
from lcdata.engine.run import Frame
from lcdata.engine.steps import run_handler, run_step, run_unhandled
from lcdata.engine.writes import ResumePoint, Scope, Writes
from lcdata.errors import StepError


async def sequence(frame: Frame, step: Sequence, outer: Scope) -> Any:
    scope = dict(outer)
    subscriptions = _source_subscriptions(step, frame.subscriptions) if frame.subscriptions else ()
    await run_steps(frame, step.steps, scope, f"{frame.path}/" if frame.path else "", subscriptions)
    if step.output is not None:
        if step.output.globals:
            return await compute(evaluate, step.output, scope, frame, frame.path)
        return await compute(step.output.get, scope)
    if step.gives_all:
        outputs = dict(scope)
        del outputs["input"]
        return outputs
    return scope[step.steps[-1].id]


def _source_subscriptions(step: Sequence, subscriptions: Subscriptions) -> Subscriptions:
    """Redirect subscriptions to the sequence's output to the steps that the text comes from."""
    if step.output is None:
        source = () if step.gives_all else (step.steps[-1].id,)
        return tuple(OutputSubscription(source + asked.path, asked.live) for asked in subscriptions)
    found = []
    for subscription in subscriptions:
        value, path = step.output, subscription.path
        while path and path[0] in value.members:
            value, path = value.members[path[0]], path[1:]
        if value.reference is not None:
            found.append(OutputSubscription(value.reference + path, subscription.live))
    return tuple(found)


async def run_steps(
    frame: Frame,
    steps: list[Step],
    scope: Scope,
    prefix: str,
    subscriptions: Subscriptions = (),
    iteration: int = 0,
    before: Scope | None = None,
) -> None:
    """Run the steps, writing each one's output into `scope`.

    A retry starts at the last step that holds a write. For that, a loop gives the number of its `iteration`,
    and its values as they were `before` that iteration.
    """
    start = 0 if frame.writes is None else _resume(frame.writes, steps, scope, iteration)
    last = len(steps) - 1
    overlap = None
    for position in range(start, last + 1):
        step = steps[position]
        own = subscriptions_under(step.id, subscriptions) if subscriptions else ()
        additions = 0 if frame.writes is None else frame.writes.additions
        restreams, frame.restreams = frame.restreams, False
        try:
            if overlap is not None:  # it started with the step before
                scope[step.id], overlap = await overlap.finish(), None
            elif position < last and steps[position + 1].live_source is not None:
                overlap = _EarlyStart(frame, steps[position + 1], scope, prefix)
                await overlap.start_with(step, own)
            elif step.on_error is None:
                scope[step.id] = await run_unhandled(frame, step, scope, prefix + step.id, own)
            else:
                scope[step.id] = await run_step(frame, step, scope, prefix + step.id, own)
        finally:
            if frame.writes is not None and frame.writes.additions != additions:
                kept = scope if frame.run.journal is None else _values_of(steps[:position], scope)
                frame.writes.resume_at = ResumePoint(position, kept, iteration, before)
            elif restreams:  # a retry would run the earlier steps again
                frame.restreams = True
        if position == 0 and frame.awaited is not None:
            text = await frame.awaited.whole()
            scope["input"] = {k: text if v is frame.awaited else v for k, v in scope["input"].items()}


def _resume(writes: Writes, steps: list[Step], scope: Scope, iteration: int) -> int:
    """Put the outputs that a retry reuses into `scope`, and return the position of its first step."""
    point = writes.resume_at
    if point is None or point.iteration != iteration:
        return 0
    scope.update(_values_of(steps[: point.position], point.scope))
    return point.position


def _values_of(steps: list[Step], scope: Scope) -> Scope:
    """What these steps have left in the scope. A journal holds only this, and not the values around them."""
    return {name: scope[name] for step in steps for name in (step.id, *step.exports()) if name in scope}


class _EarlyStart:
    """A consumer that starts at its producer's first text.

    Its early work counts only if the producer's output turns out to be exactly the text that it read.
    Otherwise that work is cancelled, and the consumer runs afterwards like any other step.
    """

    def __init__(self, frame: Frame, consumer: Step, scope: Scope, prefix: str) -> None:
        assert consumer.live_source is not None
        self.frame, self.consumer, self.scope, self.prefix = frame, consumer, scope, prefix
        self.field = consumer.live_source[1:]
        self.live = LiveText()
        self.output: Any = None
        self.failure: StepError | None = None
        self.streamed = False

    async def start_with(self, producer: Step, subscriptions: Subscriptions) -> None:
        """Run the producer, and the consumer beside it."""
        frame, consumer, scope, live = self.frame, self.consumer, self.scope, self.live
        fatal = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._consume, producer.id, nursery.cancel_scope)
            try:
                subscribed = (*subscriptions, OutputSubscription(self.field, live))
                scope[producer.id] = await run_step(
                    frame, producer, scope, self.prefix + producer.id, subscribed
                )
            except StepError as error:
                fatal = error
            if fatal is None and live.pieces and _value_at(scope[producer.id], self.field) == str(live):
                live.end()
            else:
                live.withdraw()
        fatal = fatal or (self.failure if consumer.on_error is None else None)
        if fatal is not None:
            raise fatal

    async def finish(self) -> Any:
        """The consumer's output, once it has been run again or handled if that is needed."""
        path = self.prefix + self.consumer.id
        self.frame.restreams |= self.streamed
        if self.live.reading.cancel_called:
            return await run_step(self.frame, self.consumer, self.scope, path)
        if (journal := self.frame.run.journal) is not None:
            keep_early_result(journal, self.frame, path, self.output, self.failure)
        if self.failure is not None:
            return await run_handler(self.frame, self.consumer, self.failure, self.scope, path)
        return self.output

    async def _consume(self, producer_id: str, both: trio.CancelScope) -> None:
        with self.live.reading:
            await self.live.wait(0)
            stand_in: Any = self.live
            for name in reversed(self.field):
                stand_in = {name: stand_in}
            early = self.frame.child(self.frame.path)
            early.awaited = self.live
            try:
                scope = self.scope | {producer_id: stand_in}
                self.output = await run_unhandled(early, self.consumer, scope, self.prefix + self.consumer.id)
            except StepError as error:
                if not self.live.reading.cancel_called:
                    self.failure = error
                    if self.consumer.on_error is None:
                        both.cancel()
            finally:
                self.streamed = early.streamed
                self.frame.restreams |= early.streamed


def _value_at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
