"""Runs one step of any kind: condition, cancel scope, timeout, retries and handler.

A step ends in one of three ways: with its output, with a `StepError`, or with the `Cancelled` of
a scope outside it. Its end event is written on each of them.
"""

from collections.abc import Iterator
from functools import partial
from time import perf_counter
from typing import Any

import trio
from msgspec.structs import replace
from trio.lowlevel import checkpoint_if_cancelled

import lcdata.engine.durable_steps as durable
from lcdata._core.offload import charge, compute
from lcdata.catalog import Call, Limits, NodeType, Step, Switch, Value, combine
from lcdata.config.documents import is_large
from lcdata.engine.attempts import Attempt, as_step_error, run_with_retries
from lcdata.engine.choices import choose_case, holds
from lcdata.engine.globals import evaluate
from lcdata.engine.immediate import run_immediately
from lcdata.engine.journal import Journal
from lcdata.engine.live import Subscriptions
from lcdata.engine.run import Frame, Run
from lcdata.engine.writes import Recovery, Scope, Writes
from lcdata.errors import LcdataError, StepError


async def run_step(
    parent: Frame,
    step: Step,
    scope: Scope,
    path: str,
    subscriptions: Subscriptions = (),
    recovery: Recovery | None = None,
) -> Any:
    """Run a step, and its handler if it fails."""
    # In an earlier attempt its handler may have written and then failed. The step must not repeat that.
    handler = step.on_error
    if handler is not None and (attempts := _writes_of(parent, handler, f"{path}/{handler.id}")):
        recovery = Recovery(attempts, recovery or parent.recovery)
    try:
        return await run_unhandled(parent, step, scope, path, subscriptions, recovery)
    except StepError as error:
        if step.on_error is None:
            raise
        failure = error
    return await run_handler(parent, step, failure, scope, path, subscriptions)


async def run_handler(
    parent: Frame, step: Step, error: StepError, scope: Scope, path: str, subscriptions: Subscriptions = ()
) -> Any:
    """Run the step's handler, whose output replaces the step's."""
    handler = step.on_error
    assert handler is not None
    report: dict[str, Any] = {"error": parent.run.mask.text(str(error)), "step_id": step.id}
    recovery = None
    if attempts := _writes_of(parent, step, path):
        recovery = Recovery(attempts, parent.recovery)
    if "calls" in parent.catalog.nodes[handler.node].inputs:
        attempts_made = list(recovery.calls()) if recovery else []
        report["calls"] = await compute(lambda: [describe_call(parent.run, call) for call in attempts_made])
    given = Value(None, lambda scope: report | handler.input.get(scope), globals=handler.input.globals)
    call = replace(handler, input=given)
    handler_path = f"{path}/{handler.id}"
    output = await run_unhandled(parent, call, scope, handler_path, subscriptions, recovery)
    if attempts := _writes_of(parent, step, path) + _writes_of(parent, call, handler_path):
        _reuse_handled(parent, step, path, attempts).reuse(output, exported(step, scope))
    return output


def describe_call(run: Run, call: Writes) -> dict[str, Any]:
    """A call that wrote, as an error handler is told of it."""
    input, output = run.mask.clean([call.input, call.output if call.completed else None], charge)
    return {"node": call.node, "input": input, "finished": call.completed, "output": output}


def exported(step: Step, scope: Scope) -> Scope:
    """The values besides its output that a step has left for later steps."""
    return {name: scope[name] for name in step.exports() if name in scope}


def _key(parent: Frame, step: Step, path: str) -> tuple[str, str]:
    """Names a step within its parent in every attempt. The cases of a switch differ only in place."""
    return path[len(parent.path) :], step.place.path


def _keys(parent: Frame, step: Step, path: str) -> Iterator[tuple[str, str]]:
    """The keys under which a step may have left writes: a switch leaves them under a case or its handler."""
    yield _key(parent, step, path)
    for case in step.cases.values() if isinstance(step, Switch) else ():
        yield from _keys(parent, case, path)
        if case.on_error is not None:
            yield _key(parent, case.on_error, f"{path}/{case.on_error.id}")


def _writes_of(parent: Frame, step: Step, path: str) -> list[Writes]:
    parts = parent.writes.parts if parent.writes else {}
    return [parts[key] for key in _keys(parent, step, path) if key in parts]


def _reuse_handled(parent: Frame, step: Step, path: str, attempts: list[Writes]) -> Writes:
    """Replace the records of a failed step and its handler with one, which stands for both."""
    assert parent.writes is not None and step.on_error is not None
    for key in (*_keys(parent, step, path), _key(parent, step.on_error, f"{path}/{step.on_error.id}")):
        parent.writes.parts.pop(key, None)
    handled = Writes(path)
    for attempt in attempts:
        handled.add(attempt, attempt)
    parent.add_writes(_key(parent, step, path), handled)
    return handled


async def run_unhandled(
    parent: Frame,
    step: Step,
    scope: Scope,
    path: str,
    subscriptions: Subscriptions = (),
    recovery: Recovery | None = None,
) -> Any:
    """Run a step without its handler. A skipped step returns None."""
    run = parent.run
    if perf_counter() > run.slice_end:
        await run.breathe()
    await checkpoint_if_cancelled()

    earlier = None if parent.writes is None else parent.writes.parts.get(_key(parent, step, path))
    if earlier is not None and earlier.reusable:
        if run.journal is not None:
            run.journal.progress += 1
        scope.update(earlier.exports or ())
        return earlier.output

    fault = case = None
    try:
        if step.when is not None and not await compute(_holds, step.when, scope, parent, path):
            if run.journal is not None:
                run.journal.progress += 1
            return None
        if type(step) is Switch:  # here and below, because a failing `isinstance` is slow
            case = step.cases[await compute(_choose, step, scope, parent, path)]
    except LcdataError as error:
        fault = error
    if case is not None:
        return await run_step(parent, case, scope, path, subscriptions, recovery)

    limits, name, instant = step.limits, None, False
    if type(step) is Call:
        name = step.node
        node = step.inline or parent.catalog.nodes[name]
        instant = isinstance(node.body, NodeType) and node.body.instant
        if node.limits is not None:
            limits = combine(limits, node.limits)
        if instant and not (limits or fault or earlier or recovery or subscriptions):
            output: Any = run_immediately(parent, step, node, scope, path)
            if output is not None:
                return output
    if (journal := run.journal) is None:
        frame = run.start_step(parent, step.id, name, path, subscriptions)
    elif isinstance(
        found := await durable.start_or_find(journal, parent, step, name, path, subscriptions), Frame
    ):
        frame = found
    else:
        return await durable.replay(journal, parent, found, _key(parent, step, path), scope, recovery)
    if earlier is not None and frame.writes is None:
        frame.writes = earlier
    if recovery is not None:
        frame.recovery, recovery.handler = recovery, frame
    try:
        if fault is not None:
            raise fault
        # An instant step waits only in `frame.compute`, which makes a scope if needed.
        if instant and limits is None and journal is None and step.on_cancel is None:
            output = await frame.bodies[Call](frame, step, scope)
        else:
            body = frame.bodies[type(step)] if step.on_cancel is None else _run_with_on_cancel
            frame.scope = trio.CancelScope()
            with frame.scope:
                if journal is not None:
                    output = await _run_durably(journal, limits, frame, step, scope)
                elif limits is None:
                    output = await body(frame, step, scope)
                else:
                    output = await run_with_retries(limits, frame, partial(body, frame, step, scope))
        if frame.scope is None or not frame.scope.cancel_called:
            large = None
            if is_large(output):
                frame.scope = None
                large = await frame.compute_in_thread(run.encode_output, output)
            run.end_step(frame, "completed", output, None, large)
            if journal is not None:
                durable.end(journal, frame, exported(step, scope), None)
            return output
    except (Exception, SystemExit) as error:
        failure = as_step_error(error, run)  # which logs an unexpected one, even if the cancel wins
        if frame.scope is None or not frame.scope.cancel_called:
            failure.path = failure.path or frame.path
            _end_without_output(frame, "failed", failure, exported(step, scope))
            raise failure from None
    except BaseException as error:
        _end_without_output(frame, "cancelled")
        if isinstance(error, BaseExceptionGroup):  # a fault while stopping does not undo the cancel
            faults, rest = error.split(Exception)
            if faults is not None:
                as_step_error(faults, run)
            raise rest or error from None
        raise
    finally:
        if frame.writes is not None:
            parent.add_writes(_key(parent, step, path), frame.writes)
        if frame.restreams and not (frame.writes is not None and frame.writes.reusable):
            parent.restreams = True
    failure = StepError("the step was cancelled", "step_cancelled")
    failure.path = frame.path
    _end_without_output(frame, "cancelled", failure)
    raise failure


async def _run_durably(
    journal: Journal, limits: Limits | None, frame: Frame, step: Step, scope: Scope
) -> Any:
    own = frame.journal_step
    assert own is not None
    if own.is_restored and type(step) is Call:
        node = step.inline or frame.catalog.nodes[step.node]
        if isinstance(node.body, NodeType):
            resolve = partial(durable.resolve_doubt, journal, frame, node, step, scope)
            if (given := await _run_with_on_cancel(frame, step, scope, resolve)) is not None:
                return given
    attempt = partial(_run_with_on_cancel, frame, step, scope)
    output = await (attempt() if limits is None else run_with_retries(limits, frame, attempt))
    await journal.wait_for_replay(own)  # its end is new, and so are the events that follow it
    durable.end_unclaimed(frame.run, journal, own)
    return output


async def _run_with_on_cancel(frame: Frame, step: Step, scope: Scope, work: Attempt | None = None) -> Any:
    """Make one attempt at the step, or do `work`. Run its `on_cancel` if that is cancelled or times out."""
    run, handler = frame.run, step.on_cancel
    try:
        return await (work() if work else frame.bodies[type(step)](frame, step, scope))
    except BaseException as error:
        is_suspending = run.journal is not None and run.journal.is_frozen
        if handler and not (isinstance(error, Exception) or run.provisional or is_suspending):
            parent = frame.child(frame.path)
            parent.is_cleaning_up, parent.awaited = True, None
            with trio.CancelScope(shield=True), durable.cleaning_up(frame):
                try:
                    await run_unhandled(parent, handler, scope, frame.below(handler.id))
                except StepError as failure:
                    run.warn(run.mask.text(f'the on_cancel of "{frame.path}" failed: {failure}'))
        raise


def _holds(condition: Value, scope: Scope, parent: Frame, path: str) -> bool:
    return holds(evaluate(condition, scope, parent, path) if condition.globals else condition.get(scope))


def _choose(step: Switch, scope: Scope, parent: Frame, path: str) -> str:
    selector = step.selector
    value = evaluate(selector, scope, parent, path) if selector.globals else selector.get(scope)
    return choose_case(value, step.cases)


def _end_without_output(
    frame: Frame, status: Any, error: StepError | None = None, exports: Scope | None = None
) -> None:
    journal = frame.run.journal
    if journal is not None and frame.journal_step is not None:
        if journal.is_frozen:  # it goes on in the next activation
            return
        durable.end_unclaimed(frame.run, journal, frame.journal_step)
    for subscription in frame.subscriptions:
        if subscription.live.pieces:
            subscription.live.withdraw()
    frame.run.end_step(frame, status, error=error if status == "failed" else None)
    if journal is not None:
        durable.end(journal, frame, exports or {}, error)
