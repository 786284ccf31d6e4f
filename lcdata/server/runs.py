"""Routes that start, show, follow and cancel runs."""

from typing import Any, get_args

import msgspec
from quart import Blueprint, Response, request

from lcdata.engine.records import Status
from lcdata.errors import ConflictError, InputError, did_you_mean
from lcdata.runtime.ledger import Handle
from lcdata.server.connections import AT_END
from lcdata.server.requests import (
    CancelRequest,
    RunRequest,
    audio_upload,
    json_body,
    start_run,
    whole_number,
)
from lcdata.server.site import answer, current, unmetered
from lcdata.server.streams import event_stream

routes = Blueprint("runs", __name__)

MOST_IN_PAGE = 1000


class _Outline(msgspec.Struct):
    status: str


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


async def _start(name: str, upload: bool) -> tuple[Handle, bool]:
    visit = current()
    runtime = visit.site.runtime
    visit.caller.require(name)
    runtime.versions.catalog_of(name).node(name)  # no body is read for a node that cannot run
    if upload:
        audio, asked = await audio_upload(visit)
        asked.input["audio_url"] = await visit.links.save(audio, "bin")
    else:
        asked = await json_body(RunRequest, runtime.settings)
    run = await start_run(visit, name, asked)
    if asked.detach:
        await visit.site.ledger.history.flush()
    else:
        scope: Any = request.scope
        scope[AT_END].append(run.stop)
    return run, asked.detach


async def _result(run: Handle, detached: bool) -> Response:
    if detached:
        return answer(run.record_json(), 202, {"Location": f"/api/runs/{run.id}"})
    await run.finished.wait()
    return answer(run.record_json(), 500 if run.status == "failed" else 200)


@routes.get("/api/runs")
async def list_runs() -> Response:
    visit, given = current(), request.args
    filters = {key: given[key] for key in ("node", "status") if given.get(key)}
    if (status := filters.get("status", "running")) not in get_args(Status):
        raise InputError(f'unknown status "{status:.40}"{did_you_mean(status, get_args(Status))}')
    if not visit.site.access.sees_all(visit.caller):
        filters["client"] = visit.caller.name
    limit = whole_number("limit", given.get("limit"), 100, MOST_IN_PAGE)
    total, records = await visit.site.ledger.page(
        filters, limit, whole_number("offset", given.get("offset"), 0)
    )
    return answer({"count": len(records), "total": total, "runs": [msgspec.Raw(r) for r in records]})


@routes.get("/api/runs/<id>")
async def show_run(id: str) -> Response:
    visit = current()
    return answer(await visit.site.ledger.record(id, visit.may_see))


@routes.get("/api/runs/<id>/events")
async def follow_run(id: str) -> Response:
    visit = current()
    after = whole_number(
        "Last-Event-ID", request.headers.get("Last-Event-ID") or request.args.get("after"), 0
    )
    log = await visit.site.ledger.events(id, visit.may_see)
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
    record = await visit.site.ledger.cancel(id, path, visit.may_see)
    if path is None and (status := msgspec.json.decode(record, type=_Outline).status) != "cancelled":
        raise ConflictError(f'run "{id}" had already {status}')
    return answer(record[:-1] + b',"cancelled":%b}' % msgspec.json.encode(id))
