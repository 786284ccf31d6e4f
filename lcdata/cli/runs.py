"""`lcdata runs` and `lcdata cancel`"""

import os
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any

import trio
from cyclopts import Parameter

from lcdata.cli import output
from lcdata.cli.client import ServerClient
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder, ServerUrl, Token, load_project, project_root
from lcdata.config.settings import is_postgres, load_settings
from lcdata.errors import ConflictError, ForbiddenError, LcdataError
from lcdata.store.journal import journal_path

_HEADINGS = ("RUN", "NODE", "STATUS", "STARTED (UTC)", "TOOK", "COST")


def list_runs(
    id: str | None = None,
    /,
    *,
    node: str = "",
    status: str = "",
    client: str = "",
    since: str = "",
    until: str = "",
    search: str = "",
    error_code: str = "",
    provider: str = "",
    min_duration_ms: str = "",
    min_first_audio_ms: str = "",
    unknown_cost: bool = False,
    limit: int = 20,
    cursor: str = "",
    summary: bool = False,
    json: bool = False,
    server: ServerUrl = None,
    token: Token = None,
    project: ProjectFolder = CURRENT_FOLDER,
) -> None:
    """List a server's runs, newest first.

    Args:
        id: Print this run's record instead.
        node: Only the runs of this node.
        status: Only those that are pending, running, suspended, completed, failed or cancelled.
        client: Only the runs of this client.
        since: Only those that started at this date or time, or later. It is in UTC unless it has an offset.
        until: Only those that started before this date or time.
        search: Only those whose id starts with this, or whose error has all of these words.
        error_code: Only those with this error code, such as timeout.
        provider: Only those with a step that this provider answered.
        min_duration_ms: Only those that took at least this many milliseconds.
        min_first_audio_ms: Only those whose first audio took at least this many milliseconds.
        unknown_cost: Only those whose cost is unknown; with --provider, that provider's part.
        limit: How many; 20 by default.
        cursor: Go on where an earlier listing ended.
        summary: With --json, print summaries, which have no input, output or steps.
        json: Print their records.
    """
    connection = ServerClient(server, token, project)
    if id is not None:
        output.json_result(_request(connection, "GET", "runs", id))
        return
    filters = {"node": node, "status": status, "client": client, "since": since, "until": until}
    filters |= {"search": search, "error_code": error_code, "provider": provider}
    filters |= {"min_duration_ms": min_duration_ms, "min_first_audio_ms": min_first_audio_ms}
    filters |= {"unknown_cost": "true" if unknown_cost else ""}
    brief = "true" if summary or not json else "false"
    page = _request(connection, "GET", "runs", **filters, limit=limit, cursor=cursor, summary=brief)
    if json:
        output.json_result(page)
        return
    if page["runs"]:
        output.result(*output.columns([_HEADINGS, *map(_row, page["runs"])]))
    else:
        output.note("There are no such runs.")
    # An older server sends none of these.
    if damaged := page.get("damaged"):
        output.note(f"Left out, because their records are damaged: {', '.join(damaged)}")
    if page.get("next_cursor"):
        output.note(f"For older runs, add --cursor {page['next_cursor']}")
    elif limits := page.get("retention"):
        output.note(f"History keeps the last {limits['max_runs']:,} runs, within {limits['max_mb']:g} MB.")


def cancel(
    id: Annotated[str, Parameter(help="The run's id.")],
    /,
    *,
    path: Annotated[str | None, Parameter(help="Cancel only the step at this path.")] = None,
    server: ServerUrl = None,
    token: Token = None,
    project: ProjectFolder = CURRENT_FOLDER,
) -> None:
    """Cancel a run, and wait until its work has stopped. A durable run needs no server for this."""
    try:
        _request(ServerClient(server, token, project), "POST", "runs", id, "cancel", body={"path": path})
    except LcdataError as error:
        is_final = server is not None or path is not None or isinstance(error, ConflictError | ForbiddenError)
        if is_final or not _cancel_durable(id, project):
            raise
    output.result(f"cancelled {id}" if path is None else f"cancelled {path} in {id}")


def _cancel_durable(id: str, project: Path) -> bool:
    """Cancel the run through this project's journal. Returns False if that does not have it."""
    store_path = load_settings(project_root(project)).store_path
    if not is_postgres(store_path) and not os.path.exists(journal_path(store_path)):
        return False
    from lcdata.runtime import open_runtime  # the other commands here have no use for the runtime
    from lcdata.runtime.stored_runs import cancel_stored

    files = load_project(project)

    async def main() -> bool:
        async with open_runtime(files) as runtime:
            if await runtime.durable.store.find(id) is None:
                return False
            if (status := (await cancel_stored(runtime, id)).status) != "cancelled":
                raise ConflictError(f'run "{id}" had already {status}')
            return True

    return trio.run(main)


def _request(connection: ServerClient, *parts: str, **options: Any) -> Any:
    async def main() -> Any:
        async with aclosing(connection):
            return await connection.request(*parts, **options)

    return trio.run(main)


def _row(run: dict[str, Any]) -> tuple[str, ...]:
    status = run["status"] + (f" ({run['error_code']})" if run["error_code"] else "")
    took = "" if run["duration_ms"] is None else f"{run['duration_ms']:.0f} ms"
    # An earlier release's run has no usage.
    cost = output.dollars(run.get("cost")) if run.get("usage") is not None else ""
    return run["run_id"], run["node"], status, run["started_at"][:19].replace("T", " "), took, cost
