"""`lcdata bench`"""

import math
import os
import re
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import trio
from cyclopts import Parameter

from lcdata.audio.clips import TemporaryClipStore
from lcdata.cli import output
from lcdata.cli.following import interrupts
from lcdata.cli.inputs import read_input
from lcdata.cli.options import HERE, EnvName, NodeName, ProjectFolder, seconds_in
from lcdata.cli.project import load_to_run
from lcdata.engine import Run
from lcdata.errors import InputError
from lcdata.runtime import ProjectFiles, open_runtime

_MAX_AT_ONCE = 10_000
_MAX_ERRORS = 5
_RANKS = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_REPEAT = re.compile(r"(?<=\[)\d+(?=\])|#\d+")


def bench(
    name: NodeName,
    /,
    *,
    input: Annotated[list[str] | None, Parameter(alias="-i", json_list=False)] = None,
    input_json: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    env: EnvName = None,
    runs: Annotated[int | None, Parameter(alias="-n")] = None,
    concurrency: Annotated[int, Parameter(alias="-c")] = 1,
    warmup: int = 1,
    timeout: str | None = None,
    json: bool = False,
    project: ProjectFolder = HERE,
) -> int:
    """Run a node many times, and print percentiles. Every run is real: it has its effects, and is billed.

    Parameters
    ----------
    input
        key=value, key=@file, or key=- for standard input. Repeat it for more inputs.
    input_json
        The inputs as a JSON object, @file or -. Any -i overrides it.
    env
        An environment of the credentials file.
    runs
        How many runs to measure. Else 20, or the concurrency if that is more.
    concurrency
        How many go at once. Else 1.
    warmup
        Runs that come first and are not measured. Else 1.
    timeout
        The longest that each run may take, such as 30s. 0 is no limit.
    json
        Print the figures as JSON.
    """
    runs = max(20, concurrency) if runs is None else runs
    if not 1 <= concurrency <= _MAX_AT_ONCE:
        raise InputError(f"--concurrency must be from 1 to {_MAX_AT_ONCE}")
    if runs < concurrency:
        raise InputError(f"--runs must be at least {concurrency}, the concurrency")
    if warmup < 0:
        raise InputError("--warmup must be 0 or more")
    options = {"env": env, "timeout": None if timeout is None else seconds_in("--timeout", timeout)}
    files = load_to_run(project, name)
    files.catalog.node(name)  # a wrong name should not have to wait for standard input
    values = read_input(input_json, input or [], files.settings.max_upload_mb)
    settings = msgspec.structs.replace(files.settings, max_concurrent_runs=concurrency)
    load = _Load(name, values, options)
    trio.run(load.apply, msgspec.structs.replace(files, settings=settings), warmup, runs, concurrency)
    if load.warmup_error is not None:
        output.note(f"lcdata: {name} failed while warming up: {load.warmup_error}")
        return output.FAILED
    summary = {"node": name, "concurrency": concurrency} | load.summary()
    if json:
        output.json_result(summary)
    else:
        output.result(*_lines(summary))
    for error, count in load.errors.most_common(_MAX_ERRORS):
        output.note(f"lcdata: {count} failed: {error}")
    return output.INTERRUPTED if load.interrupted else output.FAILED if load.errors else 0


class _RunClips(TemporaryClipStore):
    """One run's audio. Nobody will ask for it, and a long benchmark would fill the disk."""

    def remove(self) -> None:
        for path in self._saved:
            with suppress(OSError):
                os.remove(path)


class _Load:
    def __init__(self, name: str, values: dict[str, Any], options: dict[str, Any]) -> None:
        self.interrupted = False
        self.warmup_error: str | None = None
        self.errors: Counter[str] = Counter()
        self._name, self._values, self._options = name, values, options
        self._seconds = self._cpu = 0.0
        self._runs = array("d")
        self._firsts: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._steps: dict[str, array[float]] = defaultdict(lambda: array("d"))

    async def apply(self, files: ProjectFiles, warmup: int, runs: int, concurrency: int) -> None:
        async def watch() -> None:
            await anext(signals)
            self.interrupted = True
            runtime.close()

        async def once() -> Run:
            clips = _RunClips()
            run = runtime.start(self._name, self._values, trusted=True, clips=clips, **self._options)
            await run.finished.wait()
            clips.remove()
            return run

        async def work() -> None:
            while not self.interrupted and next(left, None) is not None:
                self._count(await once())

        left = iter(range(runs))
        with interrupts() as signals:
            async with open_runtime(files) as runtime, trio.open_nursery() as watching:
                watching.start_soon(watch)
                for _ in range(warmup):
                    if self.interrupted or self.warmup_error is not None:
                        break
                    self.warmup_error = _error(await once())
                if self.warmup_error is None:
                    start, cpu = time.perf_counter(), time.process_time()
                    async with trio.open_nursery() as workers:
                        for _ in range(concurrency):
                            workers.start_soon(work)
                    self._seconds, self._cpu = time.perf_counter() - start, time.process_time() - cpu
                watching.cancel_scope.cancel()

    def _count(self, run: Run) -> None:
        """Only runs that completed have times, since a quick failure would flatter them."""
        record = run.record
        if (error := _error(run)) is not None:
            self.errors[error] += 1
        elif record.status == "completed":
            self._runs.append(record.duration_ms or 0)
            for kind, milliseconds in record.first_chunk_ms.items():
                self._firsts[kind].append(milliseconds)
            for step in record.steps:
                if step.status == "completed":
                    self._steps[_REPEAT.sub("", step.path)].append(step.duration_ms or 0)

    def summary(self) -> dict[str, Any]:
        completed, failed = len(self._runs), self.errors.total()
        return {
            "completed": completed,
            "failed": failed,
            "seconds": round(self._seconds, 3),
            "runs_per_second": round(completed / self._seconds, 2) if completed else 0,
            "cpu_ms_per_run": round(self._cpu * 1000 / max(1, completed + failed), 3),
            "run_ms": _percentiles(self._runs) if completed else None,
            "first_chunk_ms": {kind: _percentiles(times) for kind, times in self._firsts.items()},
            "step_ms": {path: _percentiles(times) for path, times in self._steps.items()},
            "errors": dict(self.errors.most_common(_MAX_ERRORS)),
        }


def _error(run: Run) -> str | None:
    return run.mask.text(run.record.error or "") if run.record.status == "failed" else None


def _percentiles(times: Sequence[float]) -> dict[str, float]:
    """By nearest rank, so each is a time that was measured."""
    ordered = sorted(times)
    ranks = {label: ordered[math.ceil(len(ordered) * rank / 100) - 1] for label, rank in _RANKS.items()}
    return {"count": len(ordered), **ranks}


def _lines(summary: dict[str, Any]) -> list[str]:
    head = (
        "{node}: {completed} completed and {failed} failed in {seconds:g} s, {concurrency} at once; "
        "{runs_per_second:g} runs a second, {cpu_ms_per_run:g} ms of CPU each"
    ).format_map(summary)
    if not summary["completed"]:
        return [head]
    named = [
        ("run", summary["run_ms"]),
        *((f"first {kind}", times) for kind, times in summary["first_chunk_ms"].items()),
        *((f"step {path}", times) for path, times in summary["step_ms"].items()),
    ]
    rows = [
        [label, str(times["count"]), *(f"{times[rank]:.3f}" for rank in _RANKS)] for label, times in named
    ]
    return [head, "", *output.columns([["ms", "count", *_RANKS], *rows])]
