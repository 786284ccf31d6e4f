"""Routes that start, show, follow and cancel runs."""

from typing import Any

import msgspec
from quart import Response, request

from lcdata.engine import Record
from lcdata.errors import ConflictError, InputError
from lcdata.runtime.registry import RunHandle, committed_record, status_in
from lcdata.server.auth.rights import authorize
from lcdata.server.connections import AT_END
from lcdata.server.requests import (
    CancelRequest,
    RunRequest,
    audio_upload,
    json_body,
    json_object,
    read_as,
    read_run_body,
    start_run,
    whole_number,
)
from lcdata.server.rest.run_queries import QUERY_PARAMETERS, read_query
from lcdata.server.routing import COUNT, STRING, Reply, Router, array_of, json_reply, object_of
from lcdata.server.state import RequestContext, accepted, answer
from lcdata.server.streams import event_stream
from lcdata.store import Retention
from lcdata.store.records import Summary

routes = Router()

START_ERRORS = (400, 404, 409, 413, 422, 503)
DETACHED = json_reply(Record, "The run is detached")
_RESULTS = {
    200: json_reply(Record, "The run completed or was cancelled"),
    202: DETACHED,
    500: json_reply(Record, "The run failed"),
}
_SSE = Reply("The run's events, each an Event in JSON", {"text/event-stream": None})
_NDJSON = Reply(_SSE.description, {"application/x-ndjson": None})
_UPLOAD = object_of(
    dict.fromkeys(("env", "history", "input", "run_id", "timeout", "detach"), STRING),
    audio=STRING | {"format": "binary"},
)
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


@routes.post(
    "/api/nodes/<name>/run", "run", body=RunRequest, replies=_RESULTS, errors=START_ERRORS, per_node=True
)
async def run_node(visit: RequestContext, name: str) -> Response:
    return await _result(*await _start(visit, name, upload=False))


@routes.post(
    "/api/nodes/<name>/stream",
    "stream",
    body=RunRequest,
    replies={200: _SSE},
    errors=START_ERRORS,
    per_node=True,
)
async def stream_node(visit: RequestContext, name: str) -> Response:
    run, _ = await _start(visit, name, upload=False)
    return event_stream(run.log, run.id)


@routes.post(
    "/api/nodes/<name>/audio", "audio", form=_UPLOAD, replies=_RESULTS, errors=START_ERRORS, per_node=True
)
async def run_on_audio(visit: RequestContext, name: str) -> Response:
    return await _result(*await _start(visit, name, upload=True))


@routes.post(
    "/api/nodes/<name>/audio/stream",
    "audio_stream",
    form=_UPLOAD,
    replies={200: _NDJSON},
    errors=START_ERRORS,
    per_node=True,
)
async def stream_on_audio(visit: RequestContext, name: str) -> Response:
    run, _ = await _start(visit, name, upload=True)
    return event_stream(run.log, run.id, sse=False)


async def _start(visit: RequestContext, name: str, upload: bool) -> tuple[RunHandle, bool]:
    runtime = visit.site.runtime
    authorize(visit.caller, node=name)
    runtime.workspace.catalog_for(name).node(name)  # no body is read for a node that cannot run
    if upload:
        audio, asked = await audio_upload(visit)
    else:
        audio, asked = None, await read_as(RunRequest, await json_object(await read_run_body(visit)))
    run = await start_run(visit, name, asked, audio=audio)
    if not asked.detach:
        scope: Any = request.scope
        scope[AT_END].append(run.stop)
    return run, asked.detach


async def _result(run: RunHandle, detached: bool) -> Response:
    if detached:
        return await accepted(run)
    await run.finished.wait()
    return answer(await committed_record(run), 500 if run.status == "failed" else 200)


@routes.get(
    "/api/runs", "list_runs", "Runs, newest first", query=QUERY_PARAMETERS, returns=_PAGE, errors=(400, 503)
)
async def list_runs(visit: RequestContext) -> Response:
    page = await visit.site.run_registry.page(read_query(request.args, visit.caller))
    listing: dict[str, Any] = {"count": len(page.rows)}
    if page.total is not None:
        listing["total"] = page.total
    if page.total != 0:
        retention = await visit.site.run_registry.history.retention()
        listing |= {"next_cursor": page.next_cursor, "damaged": page.damaged, "retention": retention}
    return answer(listing | {"runs": [msgspec.Raw(encoded) for _, encoded in page.rows]})


@routes.get("/api/runs/<id>", "get_record", "A run's record", returns=Record, errors=(404, 503))
async def show_run(visit: RequestContext, id: str) -> Response:
    return answer(await visit.site.run_registry.record(id, visit.may_see))


@routes.get(
    "/api/runs/<id>/events",
    "follow_events",
    "Replay a run's events, then follow them",
    query={"after": COUNT},
    headers={"Last-Event-ID": COUNT},
    replies={200: _SSE, 204: Reply("The final event has been read")},
    errors=(400, 404, 410, 503),
)
async def follow_run(visit: RequestContext, id: str) -> Response:
    after = whole_number(
        "Last-Event-ID", request.headers.get("Last-Event-ID") or request.args.get("after"), 0
    )
    log = await visit.site.run_registry.events(id, visit.may_see)
    log.check(after)
    if after > log.count:
        raise InputError(f"the run has only {log.count} events so far")
    if log.closed and after == log.count:
        return answer(b"", 204)  # this alone stops a browser's EventSource from reconnecting
    return event_stream(log, id, after)


@routes.post(
    "/api/runs/<id>/cancel",
    "cancel",
    "Cancel a run or a step, and wait until it has stopped",
    body=CancelRequest,
    returns={"allOf": [Record, object_of(cancelled=STRING)]},
    errors=(400, 404, 409, 413, 503),
    rate_limited=False,
)
async def cancel_run(visit: RequestContext, id: str) -> Response:
    path = (await json_body(CancelRequest, visit.site.runtime.settings)).path
    record = await visit.site.run_registry.cancel(id, path, visit.may_see)
    if path is None and (status := status_in(record)) != "cancelled":
        raise ConflictError(f'run "{id}" had already {status}')
    return answer(b"".join([memoryview(record)[:-1], b',"cancelled":%b}' % msgspec.json.encode(id)]))
