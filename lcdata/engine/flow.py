"""What each kind of flow step does: run branches, loop or map."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from lcdata._core.offload import compute
from lcdata.catalog import Call, Loop, Map, Parallel, Race, Sequence, Sleep, Step, Wait
from lcdata.config.documents import parse_fenced_json
from lcdata.engine.calls import call
from lcdata.engine.choices import satisfied
from lcdata.engine.globals import getter
from lcdata.engine.live import subscriptions_under
from lcdata.engine.reuse import EarlierResults
from lcdata.engine.run import Frame, StepBody
from lcdata.engine.sequences import run_steps, sequence
from lcdata.engine.steps import exported, run_step, run_unhandled
from lcdata.engine.waits import sleep, wait
from lcdata.engine.writes import Scope
from lcdata.errors import StepError


async def _fan_out(count: int, concurrency: int, work: Callable[[int], Awaitable[bool | None]]) -> None:
    """Work through the indexes in order, in a child nursery, until one fails or returns True.

    A task is started only with a token. It keeps the token for the next index, which is much cheaper than a
    new task, so memory follows `concurrency` and not `count`.
    """
    limiter = trio.CapacityLimiter(concurrency)
    taken = 0
    failures: list[StepError] = []

    async def worker(token: object) -> None:
        nonlocal taken
        try:
            while taken < count:
                taken += 1
                if await work(taken - 1):
                    nursery.cancel_scope.cancel()
                    break
        except StepError as error:
            if not nursery.cancel_scope.cancel_called:
                failures.append(error)
            nursery.cancel_scope.cancel()
        finally:
            limiter.release_on_behalf_of(token)

    async with trio.open_nursery() as nursery:
        while taken < count:
            await limiter.acquire_on_behalf_of(token := object())
            nursery.start_soon(worker, token)
    if failures:
        raise failures[0]


async def parallel(frame: Frame, step: Parallel, scope: Scope) -> dict[str, Any]:
    outputs = dict.fromkeys(branch.id for branch in step.branches)

    async def run_branch(index: int) -> None:
        branch = step.branches[index]
        subscriptions = subscriptions_under(branch.id, frame.subscriptions)
        outputs[branch.id] = await run_step(frame, branch, scope, frame.below(branch.id), subscriptions)

    await _fan_out(len(step.branches), step.concurrency, run_branch)
    return outputs


async def race(frame: Frame, step: Race, scope: Scope) -> Any:
    winners: list[Any] = []
    failures: dict[str, StepError] = {}

    async def run_branch(index: int) -> bool:
        branch, own = step.branches[index], dict(scope)
        try:
            output = await run_step(frame, branch, own, frame.below(branch.id))
        except StepError as error:
            failures[branch.id] = error
            return False
        if output is not None and not winners:  # a skipped branch does not win
            winners.append(output)
            scope.update(exported(branch, own))
        return bool(winners)

    await _fan_out(len(step.branches), step.concurrency, run_branch)
    if winners and frame.writes is not None:  # entered again, another branch could win and write as well
        frame.writes.reuse(winners[0], exported(step, scope))
    if winners or not failures:
        return winners[0] if winners else None
    causes = "; ".join(f"{id}: {error}" for id, error in failures.items())
    codes = {error.code for error in failures.values()}
    raise StepError(
        f"every branch failed ({causes})",
        codes.pop() if len(codes) == 1 else "failed",
        transient=any(error.transient for error in failures.values()),
    )


async def loop(frame: Frame, step: Loop, outer: Scope) -> dict[str, Any]:
    scope = outer | dict.fromkeys(step.names)
    until = None if step.until is None else getter(step.until, frame)
    done, iterations = False, 0
    resume_at = frame.writes.resume_at if frame.writes is not None else None
    if resume_at is not None and resume_at.before is not None:
        iterations, scope = resume_at.iteration, scope | resume_at.before
    while not done and iterations < step.max_iterations:
        before, scope = scope, dict(scope)
        if frame.run.journal is not None:  # which need not hold the values around the loop
            before = {name: before[name] for name in step.names}
        if step.counts:
            scope["loop"] = {"index": iterations}
        frame.run.emit("loop_iteration", frame, index=iterations, iteration=iterations + 1)
        await run_steps(frame, step.steps, scope, f"{frame.path}[{iterations}]/", (), iterations, before)
        done = until is not None and satisfied(await compute(until, scope))
        iterations += 1
    outer.update({name: scope[name] for name in step.names})
    return {"iterations": iterations, "satisfied": done}


async def map_over(frame: Frame, step: Map, scope: Scope) -> Any:
    limit = frame.run.services.settings.max_map_items
    items = await compute(lambda: _items(getter(step.over, frame)(scope), limit))
    total, completed = len(items), 0
    results: list[Any] = [None] * total
    run_body = run_unhandled if step.body.on_error is None else run_step

    async def run_item(index: int) -> None:
        nonlocal completed
        own = {**scope, step.name: items[index]}
        if step.counts:
            own["loop"] = {"index": index}
        results[index] = await run_body(frame, step.body, own, f"{frame.path}[{index}]")
        completed += 1
        frame.run.emit("map_progress", frame, masked=True, index=index, completed=completed, total=total)

    await _fan_out(total, step.concurrency, run_item)
    if step.collect_as == step.id:
        return results
    if step.collect_as:
        scope[step.collect_as] = results
    return {"results": results}


def _items(over: Any, limit: int) -> list[Any]:
    if isinstance(over, str):
        with suppress(ValueError):
            over = parse_fenced_json(over)
    if over is None:
        return []
    if not isinstance(over, list):
        kind = {str: "text", dict: "an object", bool: "a boolean"}.get(type(over), "a number")
        raise StepError(f'"over" must give a list, but it gave {kind}', "input")
    if len(over) > limit:
        raise StepError(f'"over" has {len(over)} items; the limit is {limit} (max_map_items)', "limit")
    return over


STEP_BODIES: dict[type[Step], StepBody] = {
    Call: call,
    Sequence: sequence,
    Parallel: parallel,
    Race: race,
    Loop: loop,
    Map: map_over,
    Wait: wait,
    Sleep: sleep,
}


def bodies_of_retry(earlier: EarlierResults) -> dict[type[Step], StepBody]:
    """Return what each kind of step does in a retry."""
    bodies: dict[type[Step], StepBody] = {
        **STEP_BODIES,
        Call: partial(call, earlier=earlier),
        Wait: partial(wait, earlier=earlier),
        Sleep: partial(sleep, earlier=earlier),
        Race: lambda frame, step, scope: race(frame, earlier.with_winner_only(frame, step), scope),
    }

    async def run_body(frame: Frame, step: Step, scope: Scope) -> Any:
        earlier.repeat_handled_failure(frame, step)
        return await bodies[type(step)](frame, step, scope)

    return dict.fromkeys(bodies, run_body)
