"""`lcdata run`"""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import trio
from cyclopts import Parameter

from lcdata.api import Project
from lcdata.cli import saving
from lcdata.cli.following import Outcome, follow, interrupts, printed_part, report
from lcdata.cli.inputs import InputJson, Inputs, read_input
from lcdata.cli.options import CURRENT_FOLDER, EnvName, NodeName, ProjectFolder, Token, load_project
from lcdata.config.settings import Settings
from lcdata.runtime import ProjectFiles, open_runtime
from lcdata.runtime.speech import find_audio

if TYPE_CHECKING:
    from lcdata.cli.client import ServerClient


def run(
    name: NodeName,
    /,
    *,
    input: Inputs = None,
    input_json: InputJson = None,
    env: EnvName = None,
    run_id: str | None = None,
    timeout: str | None = None,
    save_audio: Path | None = None,
    json: bool = False,
    events: bool = False,
    server: Annotated[str | None, Parameter(help="Run it on the server at this URL.")] = None,
    token: Token = None,
    project: ProjectFolder = CURRENT_FOLDER,
) -> int:
    """Run a node, and print its output as JSON. On a terminal, progress shows on stderr.

    Args:
        run_id: An id for the run, instead of a random one.
        timeout: The longest that the run may take, such as 30s or 1m30s. 0 is no limit.
        save_audio: Write the run's speech to this WAV file.
        json: Print the run's whole record, however it ends.
        events: Print each event as it happens, as a line of JSON.
    """
    printed = printed_part(json, events)
    start: Callable[..., AbstractAsyncContextManager[Any]]
    if server is None:
        files = load_project(project, only=name or None)
        files.catalog.node(name)  # a wrong name should not have to wait for standard input
        settings, start = files.settings, partial(_start_locally, files)
        logging.getLogger("lcdata.failover").addHandler(logging.NullHandler())  # `report` prints these
    else:
        from lcdata.cli.client import ServerClient

        settings, start = Settings(), partial(_start_remotely, ServerClient(server, token, project))
    if save_audio is not None:
        saving.check_target(save_audio)
    values = read_input(input_json, input or [], settings.max_upload_mb)

    async def main() -> tuple[Outcome, bytes | None]:
        with interrupts() as signals:
            async with start(name, values, env=env, run_id=run_id, timeout=timeout) as (started, load, place):
                outcome = await follow(started.events(), started.cancel, started.wait, signals, ndjson=events)
                if outcome.record.durable:
                    from lcdata.cli.attending import LocalRuns, RemoteRuns, attend

                    runs = LocalRuns(place) if server is None else RemoteRuns(place)
                    outcome = await attend(runs, outcome, signals, events)
                if save_audio is None:
                    return outcome, None
                return outcome, await find_audio(outcome.record, load)

    outcome, wav = trio.run(main)
    try:
        if save_audio is not None and outcome.record.status == "completed":
            saving.save_audio(save_audio, wav)
    finally:  # a file that cannot be saved should not cost the result too
        status = report(outcome, printed, server)
    return status


@asynccontextmanager
async def _start_locally(
    files: ProjectFiles, name: str, values: dict[str, Any], **options: Any
) -> AsyncIterator[Any]:
    """Start a run in this process. Yields the run, a function that loads its audio, and the runtime."""
    async with open_runtime(files) as runtime:
        started = Project(runtime, trusted=True).start(name, values, **options)
        yield started, runtime.services.clips.load, runtime


@asynccontextmanager
async def _start_remotely(
    client: "ServerClient", name: str, values: dict[str, Any], **options: Any
) -> AsyncIterator[Any]:
    async with client.start(name, values, **options) as (started, load):
        yield started, load, client
