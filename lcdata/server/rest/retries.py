"""The route that retries a run."""

from typing import Annotated

import trio
from msgspec import Struct, field
from quart import Response, request

from lcdata.catalog import about
from lcdata.config.durations import Duration
from lcdata.engine import Record
from lcdata.errors import ForbiddenError
from lcdata.runtime.audio_store import names_in
from lcdata.runtime.registry import committed_record
from lcdata.runtime.retrying import prepare_retry, read_earlier_try
from lcdata.server.auth.rights import authorize
from lcdata.server.connections import on_close
from lcdata.server.requests import read_json_body
from lcdata.server.routing import Router, json_reply
from lcdata.server.state import RequestContext, result_response

routes = Router()


class RetryRequest(Struct, kw_only=True):
    start: Annotated[str | None, about("Run again from the step at this path")] = field(
        name="from", default=None
    )
    run_id: Annotated[str, about("The new run's id, unless its node can write")] = ""
    timeout: Annotated[Duration | None, about("It can only shorten run_timeout")] = None
    detach: Annotated[bool, about("The run goes on if the client leaves; the answer comes at once")] = False


@routes.post(
    "/api/runs/<id>/retry",
    "retry",
    "Start a new run that reuses what a failed or cancelled one had finished",
    body=RetryRequest,
    replies={
        200: json_reply(Record, "The new run completed or was cancelled"),
        202: json_reply(Record, "The new run is detached or suspended"),
        500: json_reply(Record, "The new run failed"),
    },
    errors=(409, 422, 503),
)
async def retry_run(context: RequestContext, id: str) -> Response:
    asked = await read_json_body(RetryRequest, context)
    runtime, registry = context.runtime, context.server.run_registry
    await registry.record(id, context.can_access_run)  # raises NotFoundError
    earlier = await read_earlier_try(runtime, id, registry.history.get)
    context.require_node(earlier.record.node)
    was_answered = any(step.answered_by is not None for step in earlier.record.steps)
    if earlier.record.status == "cancelled" and was_answered:  # the cancel may have taken an approval back
        authorize(context.caller, admin_for="retrying a run that was cancelled after an answer")
    if context.caller.with_pinned(earlier.input) != earlier.input:
        raise ForbiddenError("this token pins inputs, and the run had other values for them")
    prepared = await prepare_retry(
        runtime,
        earlier,
        asked.start,
        registry.history.get,
        run_id=asked.run_id,
        timeout=min(filter(None, (asked.timeout, runtime.settings.run_timeout)), default=0),
        clips=context.links,
        traceparent=request.headers.get("traceparent", "")[:200],
    )
    run = await registry.submit(prepared, chosen_id=True, detached=asked.detach)
    if not asked.detach:
        on_close(request.scope, run.stop)
    if linked := names_in(earlier.input.values()):
        with trio.CancelScope(shield=True):
            await context.server.audio_store.pin(linked, run.id)
    if not asked.detach:
        await run.finished.wait()
    return result_response(run.id, await committed_record(run), asked.detach)
