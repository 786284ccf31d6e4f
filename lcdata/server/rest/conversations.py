"""Routes that list, show, end and delete conversations, and serve their recordings and test cases."""

from typing import get_args

import msgspec
import trio
from quart import Response, request

from lcdata.engine import Status
from lcdata.errors import ConflictError, InputError, NotFoundError, StoreError, did_you_mean
from lcdata.runtime.audio_store import names_in
from lcdata.runtime.conversations import EndReason, recording_path
from lcdata.server.auth.rights import permits
from lcdata.server.rest.audio import ranged_response
from lcdata.server.rest.run_queries import QUERY_PARAMETERS, read_query
from lcdata.server.routing import COUNT, OBJECT, STRING, Reply, Router, array_of, object_of
from lcdata.server.state import RequestContext, json_response
from lcdata.store.conversations import (
    CRASH,
    ConversationQuery,
    ConversationRecord,
    ConversationStatus,
    ConversationSummary,
    Found,
    OnEndRecord,
)
from lcdata.voice.cases_recorded import case_of
from lcdata.voice.recording import HEADER_BYTES, wav_header

routes = Router()

_STATUSES, _END_REASONS = get_args(ConversationStatus), (*get_args(EndReason), CRASH)
_QUERY = {name: schema for name, schema in QUERY_PARAMETERS.items() if name != "summary"} | {
    "status": {"enum": [*_STATUSES]},
    "end_reason": {"enum": [*_END_REASONS]},
}
_PAGE = object_of(
    count=COUNT, next_cursor={"type": ["string", "null"]}, conversations=array_of(ConversationSummary)
)
_RECORDING = Reply("The recording, in stereo", {"audio/wav": None})
_END_TIMEOUT, _END_POLL_INTERVAL = 5.0, 0.05
_RUN_IS_GONE = "the run has ended, and history no longer keeps it"


class _Outcome(msgspec.Struct):
    status: Status
    error: str | None = None


@routes.get(
    "/api/conversations",
    "list_conversations",
    "Conversations, newest first",
    query=_QUERY,
    returns=_PAGE,
    errors=(503,),
)
async def list_conversations(context: RequestContext) -> Response:
    if (reason := request.args.get("end_reason") or None) not in (None, *_END_REASONS):
        raise InputError(f'unknown end_reason "{reason:.40}"{did_you_mean(str(reason), _END_REASONS)}')
    filters = msgspec.structs.asdict(read_query(request.args, context.caller, _STATUSES))
    summaries, cursor = await context.server.conversation_history.search(
        ConversationQuery(**filters, end_reason=reason)
    )
    return json_response(
        {"count": len(summaries), "next_cursor": cursor, "conversations": [*map(msgspec.Raw, summaries)]}
    )


@routes.get(
    "/api/conversations/<id>",
    "get_conversation",
    "A conversation's record",
    returns=ConversationRecord,
    errors=(503,),
)
async def get_conversation(context: RequestContext, id: str) -> Response:
    await _find(context, id)
    return json_response(await _current_record(context, id))


@routes.post(
    "/api/conversations/<id>/end",
    "end_conversation",
    "Hang up, unless the conversation has ended, and return its record",
    returns=ConversationRecord,
    errors=(409, 503),
)
async def end_conversation(context: RequestContext, id: str) -> Response:
    server, found = context.server, await _find(context, id)
    if found.status == "active":
        if not (mailbox := server.conversation_history.belongings(found).mailbox):
            raise ConflictError(f'an older lcdata holds conversation "{id}", so only its caller can end it')
        await server.run_registry.mailboxes.send(mailbox, "end", context.caller.name)
        deadline = trio.current_time() + _END_TIMEOUT
        while (await _find(context, id)).status == "active":
            if trio.current_time() > deadline:
                raise StoreError(
                    f'the server that holds conversation "{id}" has not confirmed its end; try again'
                )
            await trio.sleep(_END_POLL_INTERVAL)
    return json_response(await _current_record(context, id))


@routes.get(
    "/api/conversations/<id>/case",
    "get_conversation_case",
    "A test case that replays an ended conversation, without a model and without its writes",
    returns=object_of(node=STRING, case=OBJECT),
    errors=(409, 503),
)
async def get_conversation_case(context: RequestContext, id: str) -> Response:
    if (found := await _find(context, id)).status != "ended":
        raise ConflictError(
            f'conversation "{id}" has not ended; make a case of it once its status is "ended"'
        )
    catalog = context.runtime.workspace.catalog_for(found.node)
    decode = msgspec.json.Decoder(ConversationRecord).decode
    record = await trio.to_thread.run_sync(decode, await _current_record(context, id))
    run_ids = [turn.run_id for turn in record.turns if turn.kind == "reply"]
    if record.on_end is not None and record.on_end.run_id is not None:
        run_ids.append(record.on_end.run_id)
    runs = {}
    for run_id in run_ids:
        try:
            runs[run_id] = await context.server.run_registry.record(run_id, context.can_access_run)
        except NotFoundError as error:
            raise ConflictError(f"a case is made from the conversation's runs, and {error}") from None
    case = await trio.to_thread.run_sync(case_of, record, runs, catalog)
    return json_response({"node": record.node, "case": case})


@routes.delete(
    "/api/conversations/<id>",
    "delete_conversation",
    "Delete an ended conversation, with its runs, their audio and its recording",
    returns=object_of(deleted=STRING),
    errors=(409, 503),
)
async def delete_conversation(context: RequestContext, id: str) -> Response:
    server, found = context.server, await _find(context, id)
    if found.status != "ended":
        doing = "is still going" if found.status == "active" else "is still finishing its last runs"
        raise ConflictError(f'conversation "{id}" {doing}; delete it once its status is "ended"')
    # The record goes last, so that a request that fails can be repeated.
    belongings = server.conversation_history.belongings(found)
    await server.run_registry.delete(belongings.run_ids)
    await server.audio_store.delete(names_in(belongings.audio_urls))
    await server.conversation_history.delete(id)
    return json_response({"deleted": id})


@routes.get(
    recording_path("<id>"),
    "get_recording",
    "A conversation's recording, as far as it has been written",
    replies={200: _RECORDING, 206: _RECORDING},
    errors=(416, 503),
)
async def get_recording(context: RequestContext, id: str) -> Response:
    history, found = context.server.conversation_history, await _find(context, id)
    if not found.recording_size:
        raise NotFoundError(
            f'conversation "{id}" has no recording; "record": true in "conversation" makes one'
        )
    header = wav_header(found.recording_size)

    async def read(start: int, stop: int) -> bytes:
        first, last = (max(0, position - HEADER_BYTES) for position in (start, stop))
        return header[start:stop] + await history.read_recording(id, first, last)

    return ranged_response(HEADER_BYTES + found.recording_size, read, "audio/wav", "no-store")


async def _current_record(context: RequestContext, id: str) -> bytes:
    """A durable `on_end` outlives its conversation, and any process may finish it. So its run is asked."""
    if (record := await context.server.conversation_history.record(id)) is None:
        raise _not_found(id)
    fields = msgspec.json.decode(record, type=dict[str, msgspec.Raw])
    on_end = msgspec.json.decode(fields["on_end"], type=OnEndRecord | None)
    if on_end is None or on_end.run_id is None or not on_end.may_be_outdated:
        return record
    try:
        run = await context.server.run_registry.record(on_end.run_id, lambda _: True)
    except NotFoundError:
        if on_end.status == "suspended":  # else the crash may have come before the run was stored
            on_end = msgspec.structs.replace(on_end, status="unknown", error=_RUN_IS_GONE)
    else:
        outcome = msgspec.json.decode(run, type=_Outcome)
        on_end = msgspec.structs.replace(on_end, status=outcome.status, error=outcome.error)
    return msgspec.json.encode(fields | {"on_end": on_end})


async def _find(context: RequestContext, id: str) -> Found:
    """A conversation that the caller may not see is reported as not found."""
    found = await context.server.conversation_history.find(id)
    if found is None or not permits(context.caller, client=found.client, node=found.node, env=found.env):
        raise _not_found(id)
    return found


def _not_found(id: str) -> NotFoundError:
    return NotFoundError(
        f'there is no conversation "{id:.128}"; '
        "the newest are kept (conversation_history, conversation_history_mb)"
    )
