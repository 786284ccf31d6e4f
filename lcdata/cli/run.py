"""`lcdata run`"""

from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from lcdata.api import Project
from lcdata.cli import saving
from lcdata.cli.following import Outcome, follow, interrupts, report
from lcdata.cli.inputs import read_input
from lcdata.cli.options import HERE, NodeName, ProjectFolder
from lcdata.cli.project import load_to_run
from lcdata.errors import InputError
from lcdata.runtime import open_runtime


def run(
    name: NodeName,
    /,
    *,
    input: Annotated[list[str] | None, Parameter(alias="-i", json_list=False)] = None,
    input_json: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    env: Annotated[str | None, Parameter(alias="-e")] = None,
    run_id: str | None = None,
    timeout: str | None = None,
    save_audio: Path | None = None,
    json: bool = False,
    events: bool = False,
    project: ProjectFolder = HERE,
) -> int:
    """Run a node, and print its output as JSON. On a terminal, progress shows on stderr.

    Parameters
    ----------
    input
        key=value, key=@file, or key=- for standard input. Repeat it for more inputs.
    input_json
        The inputs as a JSON object, @file or -. Any -i overrides it.
    env
        An environment of the credentials file.
    run_id
        An id for the run, instead of a random one.
    timeout
        The longest that the run may take, such as 30s or 1m30s. 0 is no limit.
    save_audio
        Write the run's speech to this WAV file.
    json
        Print the run's whole record, however it ends.
    events
        Print each event as it happens, as a line of JSON.
    """
    if json and events:
        raise InputError("choose --json or --events, not both")
    files = load_to_run(project, name)
    files.catalog.node(name)  # a wrong name should not have to wait for standard input
    if save_audio is not None:
        saving.check_target(save_audio)
    values = read_input(input_json, input or [], files.settings.max_upload_mb)

    async def carry_out() -> tuple[Outcome, bytes | None]:
        with interrupts() as signals:
            async with open_runtime(files) as runtime:
                started = Project(runtime, trusted=True).start(
                    name, values, env=env, run_id=run_id, timeout=timeout
                )
                outcome = await follow(started.events(), started.cancel, started.wait, signals, ndjson=events)
                if save_audio is None:
                    return outcome, None
                return outcome, await saving.find_audio(outcome.record, runtime.services.clips.load)

    outcome, wav = trio.run(carry_out)
    try:
        if save_audio is not None and outcome.record.status == "completed":
            saving.save_audio(save_audio, wav)
    finally:  # a file that cannot be saved should not cost the result too
        status = report(outcome, "record" if json else "nothing" if events else "output")
    return status
