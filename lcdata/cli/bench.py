"""`lcdata bench`"""

from typing import Annotated, Any

import msgspec
import trio
from cyclopts import Parameter

from lcdata.audio.clips import ClipStore
from lcdata.cli import output
from lcdata.cli.following import on_interrupt
from lcdata.cli.inputs import InputJson, Inputs, read_input
from lcdata.cli.options import CURRENT_FOLDER, EnvName, NodeName, ProjectFolder, load_project, parse_seconds
from lcdata.engine import Run
from lcdata.errors import InputError
from lcdata.runtime import open_runtime
from lcdata.runtime.stored_runs import cancel_stored
from lcdata.testing.load import PERCENTILES, LoadTest

_MAX_CONCURRENCY = 10_000


def bench(
    name: NodeName,
    /,
    *,
    input: Inputs = None,
    input_json: InputJson = None,
    env: EnvName = None,
    runs: Annotated[int | None, Parameter(alias="-n")] = None,
    concurrency: Annotated[int, Parameter(alias="-c")] = 1,
    warmup: int = 1,
    timeout: str | None = None,
    json: bool = False,
    project: ProjectFolder = CURRENT_FOLDER,
) -> int:
    """Run a node many times, and print percentiles. Every run is real: it has its effects, and is billed.

    Args:
        runs: How many runs to measure. Else 20, or the concurrency if that is more.
        concurrency: How many go at once. Else 1.
        warmup: Runs that come first and are not measured. Else 1.
        timeout: The longest that each run may take, such as 30s. 0 is no limit.
        json: Print the figures as JSON.
    """
    runs = max(20, concurrency) if runs is None else runs
    if not 1 <= concurrency <= _MAX_CONCURRENCY:
        raise InputError(f"--concurrency must be from 1 to {_MAX_CONCURRENCY}")
    if runs < concurrency:
        raise InputError(f"--runs must be at least {concurrency}, the concurrency")
    if warmup < 0:
        raise InputError("--warmup must be 0 or more")
    seconds = None if timeout is None else parse_seconds("--timeout", timeout)
    files = load_project(project, only=name or None)
    files.catalog.node(name)  # a wrong name should not have to wait for standard input
    values = read_input(input_json, input or [], files.settings.max_upload_mb)
    settings = msgspec.structs.replace(files.settings, max_concurrent_runs=concurrency)
    load, durable = LoadTest(), list[str]()

    async def main() -> None:
        replaced = msgspec.structs.replace(files, settings=settings)
        async with on_interrupt(load.stop), open_runtime(replaced) as runtime:

            def start(clips: ClipStore) -> Run:
                run = runtime.start(name, values, trusted=True, clips=clips, env=env, timeout=seconds)
                if run.journal is not None:
                    durable.append(run.id)
                return run

            await load.run(start, warmup=warmup, runs=runs, concurrency=concurrency)
            for id in durable:  # or a server would go on with them one day
                if (row := await runtime.durable.store.find(id)) is not None and row.ended_at is None:
                    await cancel_stored(runtime, id)

    trio.run(main)
    if load.warmup_error is not None:
        output.note(f"lcdata: {name} failed while warming up: {load.warmup_error}")
        return output.FAILED
    summary: dict[str, Any] = {"node": name, "concurrency": concurrency} | load.summary()
    if json:
        output.json_result(summary)
    else:
        output.result(*_lines(summary))
    for error, count in summary["errors"].items():
        output.note(f"lcdata: {count} failed: {error}")
    return output.INTERRUPTED if load.stopped else output.FAILED if summary["failed"] else 0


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
        [label, str(times["count"]), *(f"{times[rank]:.3f}" for rank in PERCENTILES)]
        for label, times in named
    ]
    return [head, "", *output.columns([["ms", "count", *PERCENTILES], *rows])]
