"""Routes that start, show, follow and cancel runs."""

from typing import Any

import msgspec
from quart import Response, request

from lcdata.config.documents import read_request
from lcdata.engine import Record
from lcdata.errors import ConflictError, InputError
from lcdata.runtime.registry import RunHandle, committed_record
from lcdata.server.connections import on_close
from lcdata.server.requests import (
    CancelRequest,
    RunRequest,
    parse_whole_number,
    read_audio_upload,
    read_fields,
    read_json_body,
    read_run_body,
    read_run_form,
    start_run,
)
from lcdata.server.rest.run_queries import QUERY_PARAMETERS, RUN_FILTERS, read_query
from lcdata.server.routing import COUNT, STRING, Reply, Router, array_of, json_reply, object_of
from lcdata.server.state import RequestContext, accepted_response, json_response, result_response
from lcdata.server.streams import event_stream
from lcdata.server.uploads import MULTIPART
from lcdata.store import Retention
from lcdata.store.records import Summary, status_in

routes = Router()

START_ERRORS = (409, 422, 503)
_PER_NODE = {"per_node": True, "errors": START_ERRORS}
DETACHED = json_reply(Record, "The run is detached")
_RESULTS = {
    200: json_reply(Record, "The run completed or was cancelled"),
    202: json_reply(Record, "The run is detached or suspended"),
    500: json_reply(Record, "The run failed"),
}
_SSE = Reply("The run's events, each an Event in JSON", {"text/event-stream": None})
_NDJSON = Reply(_SSE.description, {"application/x-ndjson": None})
_UPLOAD = object_of(
    dict.fromkeys(("env", "history", "input", "run_id", "timeout", "detach"), STRING),
    audio=STRING | {"format": "binary"},
)
_FORM = object_of(dict.fromkeys(RunRequest.__struct_fields__, STRING)) | {
    "additionalProperties": STRING | {"format": "binary", "description": "A file or text for that input"}
}
_PAGE = object_of(
    {
        "total": COUNT,
        "next_cursor": {"type": ["string", "null"]},
        "damaged": array_of(STRING) | {"description": "The ids of runs that cannot be read"},
        "retention": Retention,
    },
    count=COUNT,
    runs=array_of({"anyOf": [Record, Summary]}),
)


@routes.post("/api/nodes/<name>/run", "run", body=RunRequest, form=_FORM, replies=_RESULTS, **_PER_NODE)
async def run_node(context: RequestContext, name: str) -> Response:
    return await _record_response(*await _start(context, name, upload=False))


@routes.post(
    "/api/nodes/<name>/stream", "stream", body=RunRequest, form=_FORM, replies={200: _SSE}, **_PER_NODE
)
async def stream_node(context: RequestContext, name: str) -> Response:
    run, _ = await _start(context, name, upload=False)
    return event_stream(run.log, run.id)


@routes.post("/api/nodes/<name>/audio", "audio", form=_UPLOAD, replies=_RESULTS, **_PER_NODE)
async def run_on_audio(context: RequestContext, name: str) -> Response:
    return await _record_response(*await _start(context, name, upload=True))


@routes.post(
    "/api/nodes/<name>/audio/stream", "audio_stream", form=_UPLOAD, replies={200: _NDJSON}, **_PER_NODE
)
async def stream_on_audio(context: RequestContext, name: str) -> Response:
    run, _ = await _start(context, name, upload=True)
    return event_stream(run.log, run.id, sse=False)


async def _start(context: RequestContext, name: str, upload: bool) -> tuple[RunHandle, bool]:
    context.require_node(name)  # no body is read for a node that cannot run
    audio = uploads = None
    if upload:
        audio, run_request = await read_audio_upload(context)
    elif request.mimetype == MULTIPART:
        run_request, uploads = await read_run_form(context, name)
    else:
        run_request = await read_fields(read_request, await read_run_body(context), RunRequest)
    run = await start_run(context, name, run_request, audio=audio, uploads=uploads)
    if not run_request.detach:
        on_close(request.scope, run.stop)
    return run, run_request.detach


async def _record_response(run: RunHandle, detached: bool) -> Response:
    if detached:
        return await accepted_response(run)
    await run.finished.wait()
    return result_response(run.id, await committed_record(run))


@routes.get(
    "/api/runs",
    "list_runs",
    "Runs, newest first",
    query=QUERY_PARAMETERS | RUN_FILTERS,
    returns=_PAGE,
    errors=(503,),
)
async def list_runs(context: RequestContext) -> Response:
    page = await context.server.run_registry.page(read_query(request.args, context.caller))
    listing: dict[str, Any] = {"count": len(page.rows)}
    if page.total is not None:
        listing["total"] = page.total
    if page.total != 0:
        retention = await context.server.run_registry.history.retention()
        listing |= {"next_cursor": page.next_cursor, "damaged": page.damaged, "retention": retention}
    return json_response(listing | {"runs": [msgspec.Raw(encoded) for _, encoded in page.rows]})


@routes.get("/api/runs/<id>", "get_record", "A run's record", returns=Record, errors=(503,))
async def get_run(context: RequestContext, id: str) -> Response:
    return json_response(await context.server.run_registry.record(id, context.can_access_run))


@routes.get(
    "/api/runs/<id>/events",
    "follow_events",
    "Replay a run's events, then follow them",
    query={"after": COUNT},
    headers={"Last-Event-ID": COUNT},
    replies={200: _SSE, 204: Reply("The final event has been read")},
    errors=(410, 503),
)
async def follow_run(context: RequestContext, id: str) -> Response:
    last_event = request.headers.get("Last-Event-ID") or request.args.get("after")
    after = parse_whole_number("Last-Event-ID", last_event, 0)
    log = await context.server.run_registry.events(id, context.can_access_run)
    log.check(after)
    if after > log.count:
        raise InputError(f"the run has only {log.count} events so far")
    if log.closed and after == log.count:
        return json_response(b"", 204)  # this alone stops a browser's EventSource from reconnecting
    return event_stream(log, id, after)


@routes.post(
    "/api/runs/<id>/cancel",
    "cancel",
    "Cancel a run or a step, and wait until it has stopped",
    body=CancelRequest,
    returns={"allOf": [Record, object_of(cancelled=STRING)]},
    errors=(409, 503),
    rate_limited=False,
)
async def cancel_run(context: RequestContext, id: str) -> Response:
    path = (await read_json_body(CancelRequest, context)).path
    record = await context.server.run_registry.cancel(id, path, context.can_access_run)
    if path is None and (status := status_in(record)) != "cancelled":
        raise ConflictError(f'run "{id}" had already {status}')
    return json_response(b"".join([memoryview(record)[:-1], b',"cancelled":%b}' % msgspec.json.encode(id)]))
