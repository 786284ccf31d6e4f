"""Load tests: many real runs of one node, with their timings."""

import math
import os
import re
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import trio

from lcdata.audio.clips import ClipStore, TemporaryClipStore
from lcdata.engine import Run

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_MAX_ERRORS = 5
_ITERATION_NUMBER = re.compile(r"(?<=\[)\d+(?=\])|#\d+")

StartRun = Callable[[ClipStore], Run]  # starts a run that saves its audio in the given store


class _DisposableClips(TemporaryClipStore):
    """One run's audio, which is deleted after the run so that a long test does not fill the disk."""

    def remove(self) -> None:
        for path in self._saved:
            with suppress(OSError):
                os.remove(path)


class LoadTest:
    def __init__(self) -> None:
        self.stopped = False
        self.warmup_error: str | None = None
        self._errors: Counter[str] = Counter()
        self._active: set[Run] = set()
        self._seconds = self._cpu_seconds = 0.0
        self._run_ms = array("d")
        self._first_chunk_ms: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._step_ms: dict[str, array[float]] = defaultdict(lambda: array("d"))

    async def run(self, start: StartRun, *, warmup: int, runs: int, concurrency: int) -> None:
        """Do the warm-up runs, then the measured ones. Returns early with `warmup_error` if one fails."""
        for _ in range(warmup):
            if not self.stopped and (error := _error(await self._run_once(start))) is not None:
                self.warmup_error = error
                return

        async def work() -> None:
            while not self.stopped and next(remaining, None) is not None:
                self._count(await self._run_once(start))

        remaining, began, cpu_before = iter(range(runs)), time.perf_counter(), time.process_time()
        async with trio.open_nursery() as workers:
            for _ in range(concurrency):
                workers.start_soon(work)
        self._seconds, self._cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_before

    def stop(self) -> None:
        """Cancel the active runs, and start no more."""
        self.stopped = True
        for run in self._active:
            run.stop()

    async def _run_once(self, start: StartRun) -> Run:
        self._active.add(run := start(clips := _DisposableClips()))
        await run.finished.wait()
        self._active.remove(run)
        clips.remove()
        return run

    def _count(self, run: Run) -> None:
        """Count a run. Only completed runs are timed, since quick failures would lower the percentiles."""
        record = run.record
        if (error := _error(run)) is not None:
            self._errors[error] += 1
        elif record.status == "completed":
            self._run_ms.append(record.duration_ms or 0)
            for kind, milliseconds in record.first_chunk_ms.items():
                self._first_chunk_ms[kind].append(milliseconds)
            for step in record.steps:
                if step.status == "completed":
                    self._step_ms[_ITERATION_NUMBER.sub("", step.path)].append(step.duration_ms or 0)

    def summary(self) -> dict[str, Any]:
        completed, failed = len(self._run_ms), self._errors.total()
        return {
            "completed": completed,
            "failed": failed,
            "seconds": round(self._seconds, 3),
            "runs_per_second": round(completed / self._seconds, 2) if completed else 0,
            "cpu_ms_per_run": round(self._cpu_seconds * 1000 / max(1, completed + failed), 3),
            "run_ms": percentiles(self._run_ms) if completed else None,
            "first_chunk_ms": {kind: percentiles(times) for kind, times in self._first_chunk_ms.items()},
            "step_ms": {path: percentiles(times) for path, times in self._step_ms.items()},
            "errors": dict(self._errors.most_common(_MAX_ERRORS)),
        }


def percentiles(times: Sequence[float]) -> dict[str, float]:
    """Return the count and the `PERCENTILES` by nearest rank, so that each is a time that was measured."""
    ordered = sorted(times)
    ranks = {label: ordered[math.ceil(len(ordered) * rank / 100) - 1] for label, rank in PERCENTILES.items()}
    return {"count": len(ordered), **ranks}


def _error(run: Run) -> str | None:
    if run.status == "suspended":
        return "the run was suspended, to wait or sleep, so it cannot be timed"
    return run.mask.text(run.record.error or "") if run.record.status == "failed" else None
