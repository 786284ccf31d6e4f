"""Runs a computation on the event loop if it is small, and in a worker thread if it turns out to be large.

A computation reports its work with `charge` before doing it. Work is counted and not timed, so the same input
always takes the same path. A thread helps only if no single C call keeps the GIL for long, so code that
charges also works in pieces.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A cost is counted in characters. One item of a list, or one step of a template, costs as much as this many.
ITEM_COST = 16
# The most that one C call is given: a few milliseconds of the slowest kind of work.
PIECE = 65_536
LOOP_ALLOWANCE = 2 * PIECE


class RunLimiter:
    """Holds a separate CapacityLimiter of `count` tokens for each `trio.run`."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._limiter = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("limiter", None)

    def limiter(self) -> trio.CapacityLimiter:
        if (limiter := self._limiter.get()) is None:
            self._limiter.set(limiter := trio.CapacityLimiter(self._count))
        return limiter


# Threads share the GIL, so more of them would add no speed and would take turns from the event loop.
_THREADS = RunLimiter(4)


class AllowanceSpent(BaseException):
    """Ends the attempt on the event loop. It is no `Exception`, so that no handler of faults catches it."""


# The cost that is left, and whether this is the worker thread. A list is the cheapest thing to make for that.
_METER: ContextVar[list[int] | None] = ContextVar("meter", default=None)
# If a task sets this, the set has a member for each computation in a thread that it and its children await.
COMPUTING: ContextVar[set[object]] = ContextVar("computing")


def charge(cost: int) -> None:
    """Report work that is about to be done. Outside `compute`, this does nothing.

    Inside, it may raise a `BaseException`, to move the computation to a thread or to cancel it.
    """
    if (meter := _METER.get()) is not None:
        meter[0] -= cost
        if meter[0] < 0:
            if not meter[1]:
                raise AllowanceSpent
            meter[0] = PIECE // 2
            trio.from_thread.check_cancelled()
            time.sleep(0)  # hands over the GIL, for which the event loop would otherwise wait 5 ms


async def compute(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Return `function(*arguments)` without holding the event loop.

    If the function charges more than `LOOP_ALLOWANCE`, it is stopped and called again in a thread, where it
    can be cancelled. So it must be safe to repeat, and must not use Trio. A small call is no checkpoint.
    """
    try:
        return compute_on_loop(function, *arguments)
    except AllowanceSpent:
        pass
    return await compute_in_thread(function, *arguments)


def compute_on_loop(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """The first half of `compute`. Raises `AllowanceSpent` if the work turns out to be large."""
    token = _METER.set([LOOP_ALLOWANCE, False])
    try:
        return function(*arguments)
    finally:
        _METER.reset(token)


async def compute_in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """The second half of `compute`, for work that is known to be large. The function is called once."""

    def metered() -> T:
        _METER.set([0, True])  # in the thread's own copy of the context
        return function(*arguments)

    (computing := COMPUTING.get(set())).add(metered)
    try:
        result = await trio.to_thread.run_sync(metered, limiter=_THREADS.limiter())
    finally:
        computing.remove(metered)
    await trio.lowlevel.checkpoint_if_cancelled()
    return result
