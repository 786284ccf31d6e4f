"""`lcdata resume` and `lcdata retry`"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from lcdata.cli import output
from lcdata.cli.attending import DurableRuns, LocalRuns, RemoteRuns, attend
from lcdata.cli.following import Outcome, interrupts, printed_part, report
from lcdata.cli.inputs import InputJson, Inputs, read_input, read_object
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder, Token, load_project, parse_seconds
from lcdata.config.settings import Settings
from lcdata.errors import InputError
from lcdata.runtime import ProjectFiles, open_runtime
from lcdata.runtime.durable.answering import ResumeRequest

RunId = Annotated[str, Parameter(help="The run's id.")]
Server = Annotated[str | None, Parameter(help="Ask the server at this URL, instead of this project's store.")]
OpenRuns = Callable[[], AbstractAsyncContextManager[DurableRuns]]


def resume(
    id: RunId,
    /,
    *,
    input: Inputs = None,
    input_json: InputJson = None,
    path: str | None = None,
    repeat: bool = False,
    output_json: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    detach: bool = False,
    json: bool = False,
    events: bool = False,
    server: Server = None,
    token: Token = None,
    project: ProjectFolder = CURRENT_FOLDER,
) -> int:
    """Answer a suspended run, and print its output. With no answer, go on with one that crashed or is due.

    Args:
        path: The step to answer, if several wait.
        repeat: Run a step that is in doubt again.
        output_json: The output of a step in doubt that did its write: a JSON object, @file or -.
        detach: Only store the answer. A server, or a later `lcdata resume`, goes on with the run.
        json: Print the run's whole record, however it ends.
        events: Print each event, from the run's first, as a line of JSON.
    """
    printed = printed_part(json, events)
    answers = sum([bool(input) or input_json is not None, repeat, output_json is not None])
    if answers > 1:
        raise InputError("give only one of an answer (-i or --input-json), --repeat and --output-json")
    if not answers and (detach or path is not None):
        raise InputError(
            "--path and --detach need an answer; for a wait with no fields, add --input-json '{}'"
        )
    settings, open_runs = _choose_runs(server, token, project)
    max_mb = settings.max_upload_mb
    request = ResumeRequest(
        input=read_input(input_json, input or [], max_mb),
        path=path,
        action="repeat" if repeat else None,
        output=None if output_json is None else read_object("--output-json", output_json, max_mb),
    )

    async def answer(runs: DurableRuns) -> str | None:
        if answers:
            await runs.answer(id, request)
        return None if detach or (answers and not await runs.may_follow(id)) else id

    if (outcome := trio.run(_follow, open_runs, answer, events)) is None:
        output.note(f"The answer to run {id} is stored.")
        return 0
    return report(outcome, printed, server)


def retry(
    id: RunId,
    /,
    *,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    timeout: str | None = None,
    json: bool = False,
    events: bool = False,
    server: Server = None,
    token: Token = None,
    project: ProjectFolder = CURRENT_FOLDER,
) -> int:
    """Start a new run that reuses the steps that a failed or cancelled one had finished.

    Args:
        start: Run again from the step at this path, although it had finished.
        timeout: The longest that the new run may take, such as 30s. 0 is no limit.
        json: Print the new run's whole record, however it ends.
        events: Print each event as it happens, as a line of JSON.
    """
    printed = printed_part(json, events)
    seconds = None if timeout is None else parse_seconds("--timeout", timeout)
    _, open_runs = _choose_runs(server, token, project)
    outcome = trio.run(_follow, open_runs, lambda runs: runs.retry(id, start, seconds), events)
    assert outcome is not None
    return report(outcome, printed, server)


async def _follow(
    open_runs: OpenRuns, begin: Callable[[DurableRuns], Awaitable[str | None]], ndjson: bool
) -> Outcome | None:
    """Follow the run whose id `begin` returns, if it returns one."""
    with interrupts() as signals:
        async with open_runs() as runs:
            if (id := await begin(runs)) is None:
                return None
            return await attend(runs, await runs.go_on(id, 0, signals, ndjson), signals, ndjson)


def _choose_runs(server: str | None, token: str | None, project: Path) -> tuple[Settings, OpenRuns]:
    if server is None:
        files = load_project(project)
        return files.settings, partial(_open_local, files)
    from lcdata.cli.client import ServerClient

    client = ServerClient(server, token, project)

    @asynccontextmanager
    async def open_remote() -> AsyncIterator[DurableRuns]:
        async with aclosing(client):
            yield RemoteRuns(client)

    return Settings(), open_remote


@asynccontextmanager
async def _open_local(files: ProjectFiles) -> AsyncIterator[DurableRuns]:
    async with open_runtime(files) as runtime:
        yield LocalRuns(runtime)
