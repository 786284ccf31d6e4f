"""Routes that start, show, follow and cancel runs."""

from typing import Any

import msgspec
from quart import Blueprint, Response, request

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
from lcdata.server.rest.run_queries import read_query
from lcdata.server.state import accepted, answer, current, unmetered
from lcdata.server.streams import event_stream

routes = Blueprint("runs", __name__)


@routes.post("/api/nodes/<name>/run")
async def run_node(name: str) -> Response:
    return await _result(*await _start(name, upload=False))


@routes.post("/api/nodes/<name>/stream")
async def stream_node(name: str) -> Response:
    run, _ = await _start(name, upload=False)
    return event_stream(run.log, run.id)


@routes.post("/api/nodes/<name>/audio")
async def run_on_audio(name: str) -> Response:
    return await _result(*await _start(name, upload=True))


@routes.post("/api/nodes/<name>/audio/stream")
async def stream_on_audio(name: str) -> Response:
    run, _ = await _start(name, upload=True)
    return event_stream(run.log, run.id, sse=False)


async def _start(name: str, upload: bool) -> tuple[RunHandle, bool]:
    visit = current()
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


@routes.get("/api/runs")
async def list_runs() -> Response:
    visit = current()
    page = await visit.site.run_registry.page(read_query(request.args, visit.caller))
    listing: dict[str, Any] = {"count": len(page.rows)}
    if page.total is not None:
        listing["total"] = page.total
    if page.total != 0:
        retention = await visit.site.run_registry.history.retention()
        listing |= {"next_cursor": page.next_cursor, "damaged": page.damaged, "retention": retention}
    return answer(listing | {"runs": [msgspec.Raw(encoded) for _, encoded in page.rows]})


@routes.get("/api/runs/<id>")
async def show_run(id: str) -> Response:
    visit = current()
    return answer(await visit.site.run_registry.record(id, visit.may_see))


@routes.get("/api/runs/<id>/events")
async def follow_run(id: str) -> Response:
    visit = current()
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


@routes.post("/api/runs/<id>/cancel")
@unmetered
async def cancel_run(id: str) -> Response:
    visit = current()
    path = (await json_body(CancelRequest, visit.site.runtime.settings)).path
    record = await visit.site.run_registry.cancel(id, path, visit.may_see)
    if path is None and (status := status_in(record)) != "cancelled":
        raise ConflictError(f'run "{id}" had already {status}')
    return answer(b"".join([memoryview(record)[:-1], b',"cancelled":%b}' % msgspec.json.encode(id)]))
