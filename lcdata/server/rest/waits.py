"""Routes that list what durable runs wait for, and answer it."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import msgspec
import trio
from msgspec import Struct
from quart import Response, request

from lcdata.catalog import Field, about
from lcdata.engine import Record, Waiting, WaitReason
from lcdata.errors import InputError
from lcdata.runtime.durable.answering import ResumeRequest
from lcdata.runtime.registry import RunOrigin, no_such_run
from lcdata.server.auth.rights import may_answer, permits
from lcdata.server.auth.tokens import Caller
from lcdata.server.requests import parse_whole_number, read_json_body
from lcdata.server.routing import (
    COUNT,
    MAX_PAGE_SIZE,
    PAGE_SIZE,
    STRING,
    Router,
    array_of,
    json_reply,
    object_of,
)
from lcdata.server.state import RequestContext, json_response, result_response
from lcdata.store import waits
from lcdata.store.listing import decode_cursor, encode_cursor

routes = Router()


class AnswerRequest(ResumeRequest, kw_only=True):
    detach: Annotated[bool, about("Answer as soon as the answer is stored")] = False


class OpenWait(Struct, kw_only=True):
    """A wait that the caller may answer."""

    run_id: str
    node: str
    env: str
    client: str  # who started the run
    since: datetime
    path: str
    reason: WaitReason
    prompt: str
    input: dict[str, Field]
    deadline: datetime | None
    approvers: list[str]
    may_read_run: bool  # an approver may be asked in a run that is not theirs to see


@routes.post(
    "/api/runs/<id>/resume",
    "resume",
    "Answer a wait, and have the run go on",
    body=AnswerRequest,
    replies={
        200: json_reply(Record, "The run completed or was cancelled"),
        202: json_reply(Record, "The run is suspended again, or the request is detached"),
        500: json_reply(Record, "The run failed"),
    },
    errors=(409, 503),
)
async def resume_run(context: RequestContext, id: str) -> Response:
    answer = await read_json_body(AnswerRequest, context)
    caller, registry, store = context.caller, context.server.run_registry, context.runtime.durable.store
    await context.runtime.durable.flush(id)
    row, is_guest = await store.find(id), False
    if row is None:
        await registry.record(id, context.can_access_run)  # raises NotFoundError, unless it is not durable
    elif is_guest := not context.can_access_run(RunOrigin.of(row)):
        is_named = await store.read(partial(waits.is_approver, id=id, client=caller.name))
        if not (is_named and permits(caller, node=row.node, env=row.env)):
            raise no_such_run(id)
    await registry.resume(id, answer, caller.name, partial(may_answer, caller))
    record = await (registry.record(id, lambda _: True) if answer.detach else registry.settled(id))
    if is_guest:
        record = await trio.to_thread.run_sync(_for_approver, record, caller)
    return result_response(id, record, answer.detach)


def _for_approver(encoded: bytes, caller: Caller) -> bytes:
    """Return the record without the run's data, which is another client's."""
    record = msgspec.json.decode(encoded, type=Record)
    shown = ("run_id", "node", "status", "env", "started_at", "ended_at", "error_code", "durable")
    own = [waiting for waiting in record.waiting if caller.name in waiting.approvers]
    return msgspec.json.encode(
        Record(**{name: getattr(record, name) for name in shown}, input={}, waiting=own)
    )


@routes.get(
    "/api/waits",
    "list_waits",
    "The waits that the caller may answer, oldest first",
    query={
        "node": STRING,
        "run_id": STRING,
        "limit": PAGE_SIZE,
        "cursor": STRING | {"description": "The next_cursor of the page before"},
    },
    returns=object_of(count=COUNT, next_cursor={"type": ["string", "null"]}, waits=array_of(OpenWait)),
    errors=(503,),
)
async def list_waits(context: RequestContext) -> Response:
    caller, cursor = context.caller, request.args.get("cursor")
    limit = parse_whole_number("limit", request.args.get("limit"), 100, MAX_PAGE_SIZE)
    query = waits.WaitQuery(
        run_id=request.args.get("run_id") or None,
        node=request.args.get("node") or None,
        after=_position(cursor) if cursor else None,
        limit=limit + 1,
    )
    rows = await visible_waits(context, query)
    page, next_cursor = rows[:limit], None
    if 0 < len(page) < len(rows):
        next_cursor = encode_cursor(f"{page[-1].since!r} {page[-1].id}", page[-1].run_id)
    listed = await trio.to_thread.run_sync(lambda: [_open_wait(row, caller) for row in page])
    return json_response({"count": len(page), "next_cursor": next_cursor, "waits": listed})


async def visible_waits(context: RequestContext, query: waits.WaitQuery) -> list[waits.ListedWait]:
    """Return the waits that match the query and that the caller may see."""
    caller, store = context.caller, context.runtime.durable.store
    query = msgspec.structs.replace(
        query,
        approver=None if caller.admin else caller.name,
        unassigned=caller.sees_all_clients,
        nodes=caller.nodes,
        envs=caller.envs,
    )
    return await store.read(partial(waits.search, query=query)) if await store.exists() else []


def _position(cursor: str) -> tuple[float, str, str]:
    wait, run_id = decode_cursor(cursor)
    since, _, id = wait.partition(" ")
    try:
        return float(since), run_id, id
    except ValueError:
        raise InputError("the cursor is not one that a listing gave") from None


def _open_wait(row: waits.ListedWait, caller: Caller) -> OpenWait:
    waiting = msgspec.structs.asdict(msgspec.json.decode(row.waiting, type=Waiting))
    return OpenWait(
        run_id=row.run_id,
        node=row.node,
        env=row.env,
        client=row.client,
        since=datetime.fromtimestamp(row.since, UTC),
        may_read_run=permits(caller, client=row.client),
        **waiting,
    )
