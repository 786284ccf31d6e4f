"""`lcdata runs` and `lcdata cancel`"""

from contextlib import aclosing
from typing import Any

import trio

from lcdata.cli import output
from lcdata.cli.options import HERE, ProjectFolder, ServerUrl, Token
from lcdata.cli.remote import Remote


def list_runs(
    id: str | None = None,
    /,
    *,
    node: str = "",
    status: str = "",
    limit: int = 20,
    json: bool = False,
    server: ServerUrl = None,
    token: Token = None,
    project: ProjectFolder = HERE,
) -> None:
    """List a server's runs, newest first.

    Parameters
    ----------
    id
        Print this run's record instead.
    node
        Only the runs of this node.
    status
        Only those that are pending, running, completed, failed or cancelled.
    limit
        How many; 20 by default.
    json
        Print their records.
    """
    remote = Remote(server, token, project)
    if id is not None:
        output.json_result(_ask(remote, "GET", "runs", id))
        return
    page = _ask(remote, "GET", "runs", node=node, status=status, limit=limit)
    if json:
        output.json_result(page)
    elif page["runs"]:
        output.result(
            *output.columns([("RUN", "NODE", "STATUS", "STARTED (UTC)", "TOOK"), *map(_row, page["runs"])])
        )
    else:
        output.note("There are no such runs.")


def cancel(
    id: str,
    /,
    *,
    path: str | None = None,
    server: ServerUrl = None,
    token: Token = None,
    project: ProjectFolder = HERE,
) -> None:
    """Cancel a run on a server, and wait until its work has stopped.

    Parameters
    ----------
    id
        The run's id.
    path
        Cancel only the step at this path.
    """
    _ask(Remote(server, token, project), "POST", "runs", id, "cancel", body={"path": path})
    output.result(f"cancelled {id}" if path is None else f"cancelled {path} in {id}")


def _ask(remote: Remote, *request: str, **more: Any) -> Any:
    async def ask() -> Any:
        async with aclosing(remote):
            return await remote.ask(*request, **more)

    return trio.run(ask)


def _row(run: dict[str, Any]) -> tuple[str, ...]:
    status = run["status"] + (f" ({run['error_code']})" if run["error_code"] else "")
    took = "" if run["duration_ms"] is None else f"{run['duration_ms']:.0f} ms"
    return run["run_id"], run["node"], status, run["started_at"][:19].replace("T", " "), took
