"""`lcdata conversations`"""

import sys
from contextlib import aclosing
from pathlib import Path
from typing import Any

import trio

from lcdata._core.reraising import reraise
from lcdata.cli import output
from lcdata.cli.client import ServerClient
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder, ServerUrl, Token
from lcdata.errors import InputError

_HEADINGS = ("CONVERSATION", "NODE", "STATUS", "STARTED (UTC)", "LASTED", "TURNS", "COST")


def conversations(
    id: str | None = None,
    /,
    *,
    node: str = "",
    status: str = "",
    end_reason: str = "",
    client: str = "",
    since: str = "",
    until: str = "",
    search: str = "",
    limit: int = 20,
    cursor: str = "",
    json: bool = False,
    recording: Path | None = None,
    delete: bool = False,
    server: ServerUrl = None,
    token: Token = None,
    project: ProjectFolder = CURRENT_FOLDER,
) -> None:
    """List a server's conversations, newest first.

    Args:
        id: Print this conversation's record instead.
        node: Only the conversations that began with this node.
        status: Only those that are active, ending or ended.
        end_reason: Only those that ended for this reason, such as hang_up.
        client: Only the conversations of this client.
        since: Only those that started at this date or time, or later. It is in UTC unless it has an offset.
        until: Only those that started before this date or time.
        search: Only those whose id starts with this.
        limit: How many; 20 by default.
        cursor: Go on where an earlier listing ended.
        json: Print their summaries as JSON.
        recording: With an id, save its recording to this WAV file.
        delete: With an id, delete the conversation with its runs and audio.
    """
    if id is None and (recording or delete):
        raise InputError(f"--{'delete' if delete else 'recording'} needs the id of a conversation")
    filters = {"node": node, "status": status, "end_reason": end_reason, "client": client}
    filters |= {"since": since, "until": until, "search": search, "limit": str(limit), "cursor": cursor}
    connection = ServerClient(server, token, project)

    async def main() -> None:
        async with aclosing(connection):
            if id is None:
                page = await connection.request("GET", "conversations", **filters)
                (output.json_result if json else _print_page)(page)
                return
            if recording:
                await _save_recording(connection, id, recording)
            if delete:
                await connection.request("DELETE", "conversations", id)
                output.result(f"deleted {id}")
            if not recording and not delete:
                output.json_result(await connection.request("GET", "conversations", id))

    trio.run(main)


async def _save_recording(connection: ServerClient, id: str, target: Path) -> None:
    async with connection.stream("GET", "conversations", id, "recording") as response:
        with reraise(OSError, InputError, f"--recording: cannot write {target}"):
            async with await trio.open_file(target, "wb") as file:
                async for block in response.chunks(sys.maxsize):
                    await file.write(block)
    output.result(f"saved {target}")


def _print_page(page: dict[str, Any]) -> None:
    if page["conversations"]:
        output.result(*output.columns([_HEADINGS, *map(_row, page["conversations"])]))
    else:
        output.note("There are no such conversations.")
    if page["next_cursor"]:
        output.note(f"For older conversations, add --cursor {page['next_cursor']}")


def _row(summary: dict[str, Any]) -> tuple[str, ...]:
    status = summary["status"] + (f" ({summary['end_reason']})" if summary["end_reason"] else "")
    started = summary["started_at"][:19].replace("T", " ")
    lasted = "" if summary["duration_ms"] is None else f"{summary['duration_ms'] / 1000:.0f} s"
    turns, cost = str(summary["turn_count"]), output.dollars(summary["cost"])
    if summary["cost"] is None and summary["known_cost"]:
        cost = f"at least {output.dollars(summary['known_cost'])}"
    return summary["conversation_id"], summary["node"], status, started, lasted, turns, cost
