"""Routes that show a run in parts: its outline, its input and output, and one step."""

import trio
from quart import Response, request

from lcdata.engine import StepRecord
from lcdata.errors import InputError
from lcdata.server.auth.rights import permits
from lcdata.server.rest import step_views
from lcdata.server.rest.step_views import StepAttempt, StepDetails, StepOutline
from lcdata.server.routing import COUNT, OBJECT, STRING, Router, array_of, object_of
from lcdata.server.state import RequestContext, json_response

routes = Router()

_OUTLINE = object_of(
    run_id=STRING,
    steps=array_of(StepOutline),
    failed_step={"type": ["string", "null"], "description": "The path of the step that made the run fail"},
    omitted=object_of({"input": COUNT, "output": COUNT}) | {"description": "The sizes of values left out"},
    attempts=array_of(StepAttempt),
) | {"description": "It has the other fields of a Record too"}


@routes.get(
    "/api/runs/<id>/outline", "get_outline", "A run without its large values", returns=_OUTLINE, errors=(503,)
)
async def get_outline(context: RequestContext, id: str) -> Response:
    record = await context.server.run_registry.noted_record(id, context.can_access_run)
    return json_response(await trio.to_thread.run_sync(step_views.outline, record))


@routes.get(
    "/api/runs/<id>/values",
    "get_values",
    "A run's input and output",
    returns=object_of(input=OBJECT, output={"type": ["object", "null"]}),
    errors=(503,),
)
async def get_values(context: RequestContext, id: str) -> Response:
    record = await context.server.run_registry.record(id, context.can_access_run)
    return json_response(await trio.to_thread.run_sync(step_views.values, record))


@routes.get(
    "/api/runs/<id>/step",
    "get_step",
    "A step, with its attempts, fail-overs, tool calls and prompts",
    query={"path": STRING},
    returns={"allOf": [StepRecord, StepDetails]},
    errors=(503,),
)
async def get_step(context: RequestContext, id: str) -> Response:
    record = await context.server.run_registry.noted_record(id, context.can_access_run)
    if not (path := request.args.get("path")):
        raise InputError("path is required: give the path of a step in the run's outline")

    def may_read_prompts(node: str) -> bool:
        """A prompt may hold the node's files, so it takes the same rights as they do."""
        return context.caller.admin and permits(context.caller, node=node)

    details = await trio.to_thread.run_sync(step_views.step_details, record, path, may_read_prompts)
    return json_response(details)
