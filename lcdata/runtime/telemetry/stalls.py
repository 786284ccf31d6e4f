"""Logs and counts each task step that holds the event loop for too long.

An ordinary task step costs one reading of the wall clock. The run and the step are looked up only after a
stall, so the engine does no work for this.
"""

import gc
import logging
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from itertools import chain
from time import perf_counter, thread_time
from typing import Any

import trio
from trio.lowlevel import Task

from lcdata.engine import Frame, Run, StepRecord

STALL_SECONDS = 0.1
# Reading the thread's CPU clock is a system call, so a reading is reused for this long.
_CPU_READING_SECONDS = 0.001

logger = logging.getLogger("lcdata.stalls")
# A stall harms only other runs, so a command that has set up no log does not print it.
logger.addHandler(logging.NullHandler())

# Weak, because a task that a run starts for a shared connection inherits this and outlives the run.
_RUN: ContextVar["weakref.ref[Run]"] = ContextVar("lcdata_stalls_run")
_MONITOR = trio.lowlevel.RunVar["StallMonitor | None"]("lcdata_stall_monitor", None)


class StallMonitor(trio.abc.Instrument):
    def __init__(self) -> None:
        self.count = 0
        self.users = 0
        self._step_began = perf_counter()
        self._read_cpu(self._step_began)

    # A step begins when the wait for I/O or the step before has ended. A busy loop makes many steps for each
    # wait, so this costs about half of what `before_task_step` would.
    def after_io_wait(self, timeout: float) -> None:
        self._step_began = now = perf_counter()
        if now > self._cpu_reading_expires:
            self._read_cpu(now)

    def after_task_step(self, task: Task) -> None:
        if (now := perf_counter()) > self._cpu_reading_expires:
            if (seconds := now - self._step_began) > STALL_SECONDS:
                self._report(task, seconds, thread_time() - self._cpu)
                now = perf_counter()
            self._read_cpu(now)
        self._step_began = now

    def _read_cpu(self, now: float) -> None:
        self._cpu, self._collections = thread_time(), _full_collections()
        self._cpu_reading_expires = now + _CPU_READING_SECONDS

    def _report(self, task: Task, seconds: float, cpu_seconds: float) -> None:
        self.count += 1
        fields: dict[str, Any] = {
            "task": task.name,
            "wall_ms": round(seconds * 1000, 1),
            "cpu_ms": round(cpu_seconds * 1000, 1),
            "full_gc": _full_collections() > self._collections,
        }
        culprit = f'the task "{task.name}"'
        if (reference := task.context.get(_RUN)) is not None and (run := reference()) is not None:
            fields |= {"run_id": run.id, "node": run.node.name}
            culprit = f'a run of "{run.node.name}"'
            if (step := _stalled_step(run, task, seconds)) is not None:
                fields |= {"step": step.path, "step_node": step.node}
                culprit = f'step "{step.path}" of "{run.node.name}"'
        logger.warning(
            "%s held the event loop for %.0f ms", culprit, seconds * 1000, extra={"fields": fields}
        )


@contextmanager
def monitor_stalls() -> Iterator[StallMonitor]:
    """Watch the current event loop. Runtimes on one loop share a monitor, so a stall is logged once."""
    if (monitor := _MONITOR.get()) is None:
        _MONITOR.set(monitor := StallMonitor())
        trio.lowlevel.add_instrument(monitor)
    monitor.users += 1
    try:
        yield monitor
    finally:
        monitor.users -= 1
        if not monitor.users:
            trio.lowlevel.remove_instrument(monitor)
            _MONITOR.set(None)


def attribute_stalls_to(run: Run) -> None:
    """Name `run` in the stalls of the current task, and of the tasks that it starts."""
    _RUN.set(weakref.ref(run))


def _full_collections() -> int:
    # Not `gc.callbacks`: Python code in a collection lets threads switch inside `ast.parse`, and CPython 3.11
    # then raises SystemError if the other thread is parsing too.
    count: int = gc.get_stats()[-1]["collections"]
    return count


def _stalled_step(run: Run, task: Task, seconds: float) -> StepRecord | None:
    """Return the innermost step that `task` was in at the middle of the stall that has just ended.

    No other task ran during the stall, so a step that ended during it was this task's. If the task was in no
    step by then, it was recording the step that had just ended.
    """
    half = timedelta(seconds=seconds / 2)
    middle, steps = datetime.now(UTC) - half, run.record.steps
    long_steps = (step for step in reversed(steps) if (step.duration_ms or 0) > seconds * 250)
    candidates = chain(
        (step for step in long_steps if step.started_at <= middle <= _end_of(step)),
        (step for step in _open_steps(task) if step.started_at <= middle),
        (step for step in steps[-1:] if step.duration_ms is not None and _end_of(step) >= middle - half),
    )
    return next(candidates, None)


def _end_of(step: StepRecord) -> datetime:
    return step.started_at + timedelta(milliseconds=step.duration_ms or 0)


def _open_steps(task: Task | None) -> Iterator[StepRecord]:
    """Yield the steps that a suspended task and its parents are in, innermost first."""
    while task is not None:
        stack = [frame for frame, _ in task.iter_await_frames() if frame is not None]
        for frame in reversed(stack):
            if frame.f_globals.get("__package__") == Frame.__module__.rpartition(".")[0]:
                local = frame.f_locals.get("frame")
                if isinstance(local, Frame) and local.record is not None:
                    yield local.record
        task = task.parent_nursery.parent_task if task.parent_nursery else None
