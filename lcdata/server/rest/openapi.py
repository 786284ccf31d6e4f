"""The OpenAPI document, with typed operations for each node."""

import re
from typing import Any, get_args

import msgspec

import lcdata
from lcdata.engine import Event, Record, Status
from lcdata.server.openai.requests import ChatRequest
from lcdata.server.requests import CancelRequest, RunRequest
from lcdata.server.rest.editing import Draft, Saving, Trial
from lcdata.store import Retention
from lcdata.store.records import Summary

Json = dict[str, Any]

_REFUSALS = {
    400: "The request or its input is wrong",
    401: "No valid token",
    403: "The token or the origin does not allow this",
    404: "Not found",
    409: "The run id is in use, or the run or step has ended",
    410: "The events are no longer kept",
    413: "The request is too large",
    416: "The range lies outside the audio",
    422: "The node failed its checks",
    429: "Too many runs or requests; see Retry-After",
    503: "The server is shutting down, or its store cannot be used",
}
_STARTING = (400, 404, 409, 413, 422, 503)
_TEXT, _OBJECT, _WHOLE = {"type": "string"}, {"type": "object"}, {"type": "integer", "minimum": 0}


def openapi_document(nodes: list[Json], require_jwt: bool) -> Json:
    """`nodes` are summaries."""
    _, schemas = msgspec.json.schema_components(
        [Record, Event, RunRequest, CancelRequest, Draft, Saving, Trial, ChatRequest, Summary, Retention],
        ref_template="#/components/schemas/{name}",
        schema_hook=lambda _duration: {"type": ["string", "number"]},
    )
    schemas["Error"] = _object(error=_TEXT, code=_TEXT)
    schemas["OpenAIError"] = _object(error=_object(message=_TEXT, type=_TEXT, code=_TEXT))
    paths = _fixed_paths()
    for node in nodes:
        paths |= _node_paths(node, schemas["RunRequest"])
    return {
        "openapi": "3.1.0",
        "info": {"title": "lcdata", "version": lcdata.__version__},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
        "security": [{"token": []}] if require_jwt else [],
    }


def _node_paths(node: Json, request: Json) -> Json:
    name, given = node["name"], node["input_schema"]
    body = {"type": "object", "properties": request["properties"] | {"input": given}}
    asks: Json = {"requestBody": {"required": bool(given["required"]), "content": _json(body)}}
    if given["required"]:
        body["required"] = ["input"]
    # Any output may be null, as that of a step which was skipped.
    outputs = {key: {"anyOf": [schema, {"type": "null"}]} for key, schema in _members(node["output_schema"])}
    typed = {"properties": {"output": {"type": ["object", "null"], "properties": outputs}}}
    result = {
        200: ("The run completed or was cancelled", _json({"allOf": [_ref("Record"), typed]})),
        202: ("The run is detached", _json(_ref("Record"))),
        500: ("The run failed", _json(_ref("Record"))),
    }
    operations = {"run": (result, asks), "stream": ({200: _events("text/event-stream")}, asks)}
    if "audio_url" in given["properties"]:
        fields = dict.fromkeys(("env", "history", "input", "run_id", "timeout", "detach"), _TEXT)
        form = _object(audio={"type": "string", "format": "binary"})
        form["properties"] |= fields
        upload: Json = {
            "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}
        }
        operations["audio"] = result, upload
        operations["audio/stream"] = {200: _events("application/x-ndjson")}, upload
    summary = node["description"] or name
    return {
        f"/api/nodes/{name}/{how}": {
            "post": _operation(
                f"{how.replace('/', '_')}_{name}", summary, answers, _STARTING, tags=[name], **more
            )
        }
        for how, (answers, more) in operations.items()
    }


def _members(schema: Json) -> list[tuple[str, Json]]:
    return [
        (key, {k: v for k, v in part.items() if k != "properties"})
        for key, part in schema.get("properties", {}).items()
    ]


def _fixed_paths() -> Json:
    def ok(schema: Json) -> dict[int, tuple[str, Json]]:
        return {200: ("OK", _json(schema))}

    def listed(name: str, item: Json) -> dict[int, tuple[str, Json]]:
        return ok(_object(count=_WHOLE, **{name: {"type": "array", "items": item}}))

    def draft(schema: str) -> Json:
        return {"required": True, "content": _json(_ref(schema))}

    state = _json(_object(status=_TEXT, problems={"type": "array", "items": _TEXT}))
    page = {
        "node": _TEXT,
        "status": {"enum": [*get_args(Status)]},
        "limit": _WHOLE | {"maximum": 1000},
        "offset": _WHOLE,
        "client": _TEXT,
        "since": _TEXT | {"description": "Runs that started then or later: an ISO 8601 date or time"},
        "until": _TEXT | {"description": "Runs that started before then"},
        "summary": {"type": "boolean", "description": "Summaries instead of records, and no total"},
        "cursor": _TEXT | {"description": "The next_cursor of the page before"},
    }
    runs = _object(
        count=_WHOLE, runs={"type": "array", "items": {"anyOf": [_ref("Record"), _ref("Summary")]}}
    )
    runs["properties"] |= {
        "total": _WHOLE,
        "next_cursor": {"type": ["string", "null"]},
        "damaged": {"type": "array", "items": _TEXT, "description": "The ids of runs that cannot be read"},
        "retention": _ref("Retention"),
    }
    some = _query({"limit": page["limit"]})
    clip: tuple[str, Json] = "The audio", {"audio/wav": {}, "application/octet-stream": {}}
    model = _object(id=_TEXT, object=_TEXT, created=_WHOLE, owned_by=_TEXT)
    choice = _object(index=_WHOLE, message=_object(role=_TEXT, content=_TEXT), finish_reason=_TEXT)
    usage = _object(prompt_tokens=_WHOLE, completion_tokens=_WHOLE, total_tokens=_WHOLE)
    choices = {"type": "array", "items": choice}
    completion = _object(id=_TEXT, object=_TEXT, created=_WHOLE, model=_TEXT, choices=choices, usage=usage)
    operations = {
        "get /api/health": _operation(
            "health",
            "How the server is doing",
            {200: ("Serving", state), 503: ("Stopping", state)},
            security=[],
        ),
        "get /api/info": _operation("info", "Version, node types and capabilities", ok(_OBJECT)),
        "get /api/nodes": _operation("list_nodes", "The nodes", listed("nodes", _OBJECT)),
        "get /api/nodes/{name}": _operation("get_node", "A node, with its steps", ok(_OBJECT), (404, 422)),
        "get /api/templates": _operation("templates", "The starter agents", listed("templates", _OBJECT)),
        "get /api/nodes/{name}/source": _operation("get_source", "A node's file", ok(_OBJECT), (400, 404)),
        "put /api/nodes/{name}/source": _operation(
            "save_source",
            "Save a node's file",
            ok(_OBJECT),
            (400, 404, 409, 413),
            requestBody=draft("Saving"),
        ),
        "post /api/nodes/{name}/draft/check": _operation(
            "check_draft",
            "Check a file that is not saved",
            ok(_OBJECT),
            (400, 404, 413),
            requestBody=draft("Draft"),
        ),
        "post /api/nodes/{name}/draft/run": _operation(
            "try_draft",
            "Run a file that is not saved",
            {202: ("The run is detached", _json(_ref("Record")))},
            _STARTING,
            requestBody=draft("Trial"),
        ),
        "get /api/runs": _operation(
            "list_runs",
            "Runs, newest first",
            ok(runs),
            (400, 503),
            parameters=_query(page),
        ),
        "get /api/runs/{id}": _operation("get_record", "A run's record", ok(_ref("Record")), (404, 503)),
        "get /api/runs/{id}/events": _operation(
            "follow_events",
            "Replay a run's events, then follow them",
            {200: _events("text/event-stream"), 204: ("The final event has been read", {})},
            (400, 404, 410, 503),
            parameters=[
                *_query({"after": _WHOLE}),
                {"name": "Last-Event-ID", "in": "header", "schema": _WHOLE},
            ],
        ),
        "post /api/runs/{id}/cancel": _operation(
            "cancel",
            "Cancel a run or a step, and wait until it has stopped",
            ok({"allOf": [_ref("Record"), _object(cancelled=_TEXT)]}),
            (400, 404, 409, 413, 503),
            requestBody={"content": _json(_ref("CancelRequest"))},
        ),
        "get /api/graphs": _operation(
            "list_graphs", "The knowledge graphs", listed("graphs", _OBJECT), (503,)
        ),
        "get /api/graphs/{name}": _operation(
            "get_graph",
            "A graph's newest nodes, with their edges",
            ok(_OBJECT),
            (400, 404, 503),
            parameters=some,
        ),
        "post /api/graphs/{name}/undo": _operation(
            "undo", "Take back a graph's last change", ok(_OBJECT), (400, 404, 409, 503)
        ),
        "get /api/minds/{name}": _operation(
            "get_mind", "A Druid's goals, beliefs and thoughts", ok(_OBJECT), (400, 404, 503), parameters=some
        ),
        "get /api/audio/{name}": _operation(
            "play", "A clip", {200: clip, 206: clip}, (404, 416), security=[]
        ),
        "get /metrics": _operation(
            "metrics",
            "Metrics for Prometheus",
            {200: ("OK", {"text/plain": {}, "application/openmetrics-text": {}})},
        ),
        "get /v1/models": _operation(
            "list_models",
            "The nodes that are chat models",
            ok(_object(object=_TEXT, data={"type": "array", "items": model})),
            error="OpenAIError",
        ),
        "get /v1/models/{name}": _operation(
            "get_model", "A chat model", ok(model), (404, 422), error="OpenAIError"
        ),
        "post /v1/chat/completions": _operation(
            "chat",
            "Run a node as a chat model",
            {
                200: ("The completion, or its chunks", _json(completion) | {"text/event-stream": {}}),
                500: ("The run failed or was cancelled", _json(_ref("OpenAIError"))),
            },
            (400, 404, 413, 422, 503),
            error="OpenAIError",
            requestBody=draft("ChatRequest"),
        ),
    }
    paths: Json = {}
    for route, operation in operations.items():
        method, path = route.split()
        named = [
            {"name": n, "in": "path", "required": True, "schema": _TEXT} for n in re.findall(r"{(\w+)}", path)
        ]
        paths.setdefault(path, {"parameters": named})[method] = operation
    return paths


def _operation(
    id: str,
    summary: str,
    answers: dict[int, tuple[str, Json]],
    refusals: tuple[int, ...] = (),
    error: str = "Error",
    **more: Any,
) -> Json:
    refusals += () if "security" in more else (401, 403, 429)
    every = {status: (_REFUSALS[status], _json(_ref(error))) for status in refusals} | answers
    responses = {
        str(status): {"description": why, "content": body} for status, (why, body) in sorted(every.items())
    }
    return {"operationId": id, "summary": summary, "responses": responses, **more}


def _query(schemas: Json) -> list[Json]:
    return [{"name": name, "in": "query", "schema": schema} for name, schema in schemas.items()]


def _events(content_type: str) -> tuple[str, Json]:
    return "The run's events, each an Event in JSON", {content_type: {}}


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}
