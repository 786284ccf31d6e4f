"""Steps in order, with a step started early where it can read the one before as that writes."""

from typing import Any

import trio

from lcdata.catalog.steps import Sequence, Step
from lcdata.engine.live import LiveText, Tap, taps_under
from lcdata.engine.run import Frame
from lcdata.engine.steps import Scope, perform, recover, run_step
from lcdata.errors import StepError


async def sequence(frame: Frame, step: Sequence, outer: Scope) -> Any:
    scope = dict(outer)
    taps = _sources(step, frame.taps) if frame.taps else ()
    await run_steps(frame, step.steps, scope, f"{frame.path}/" if frame.path else "", taps)
    if step.output is not None:
        return step.output.get(scope)
    if step.gives_all:
        return {name: output for name, output in scope.items() if name != "input"}
    return scope[step.steps[-1].id]


def _sources(step: Sequence, taps: tuple[Tap, ...]) -> tuple[Tap, ...]:
    """Turn taps on the sequence's output into taps on the steps that the text comes from."""
    if step.output is None:
        return taps if step.gives_all else tuple(Tap((step.steps[-1].id, *t.path), t.live) for t in taps)
    found = []
    for tap in taps:
        value, path = step.output, tap.path
        while path and path[0] in value.members:
            value, path = value.members[path[0]], path[1:]
        if value.reference is not None:
            found.append(Tap(value.reference + path, tap.live))
    return tuple(found)


async def run_steps(
    frame: Frame, steps: list[Step], scope: Scope, prefix: str, taps: tuple[Tap, ...] = ()
) -> None:
    """Run the steps, writing each one's output into `scope`."""
    last = len(steps) - 1
    for position, step in enumerate(steps):
        if step.live_source is not None:
            continue  # it ran with the step before
        own = taps_under(step.id, taps) if taps else ()
        if position < last and steps[position + 1].live_source is not None:
            await _Overlap(frame, steps[position + 1], scope, prefix).after(step, own)
        elif step.on_error is None:
            scope[step.id] = await perform(frame, step, scope, prefix + step.id, own)
        else:
            scope[step.id] = await run_step(frame, step, scope, prefix + step.id, own)
        if position == 0 and frame.awaited is not None:
            text = await frame.awaited.whole()
            scope["input"] = {k: text if v is frame.awaited else v for k, v in scope["input"].items()}


class _Overlap:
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

    async def after(self, producer: Step, taps: tuple[Tap, ...]) -> None:
        frame, consumer, scope, live = self.frame, self.consumer, self.scope, self.live
        fatal = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._consume, producer.id, nursery.cancel_scope)
            try:
                tapped = (*taps, Tap(self.field, live))
                scope[producer.id] = await run_step(frame, producer, scope, self.prefix + producer.id, tapped)
            except StepError as error:
                fatal = error
            if fatal is None and live.pieces and _dig(scope[producer.id], self.field) == str(live):
                live.end()
            else:
                live.withdraw()
        fatal = fatal or (self.failure if consumer.on_error is None else None)
        if fatal is not None:
            raise fatal
        path = self.prefix + consumer.id
        if live.reading.cancel_called:
            self.output = await run_step(frame, consumer, scope, path)
        elif self.failure is not None:
            self.output = await recover(frame, consumer, self.failure, scope, path)
        scope[consumer.id] = self.output

    async def _consume(self, producer_id: str, both: trio.CancelScope) -> None:
        with self.live.reading:
            await self.live.wait(0)
            stand_in: Any = self.live
            for name in reversed(self.field):
                stand_in = {name: stand_in}
            early = Frame(self.frame.run, self.frame, self.frame.path)
            early.awaited = self.live
            try:
                scope = self.scope | {producer_id: stand_in}
                self.output = await perform(early, self.consumer, scope, self.prefix + self.consumer.id)
            except StepError as error:
                if not self.live.reading.cancel_called:
                    self.failure = error
                    if self.consumer.on_error is None:
                        both.cancel()


def _dig(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
