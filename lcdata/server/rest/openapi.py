"""Generates the OpenAPI document from the route declarations, with typed operations for each node."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

import lcdata
from lcdata.engine import Event, Record
from lcdata.server.routing import OBJECT, STRING, Reply, Route, Schema, json_reply, object_of

Json = dict[str, Any]

_REF = "#/components/schemas/{name}"
_PATH_PARAMETER = re.compile(r"<(\w+)>")
_ERROR_DESCRIPTIONS = {
    400: "The request or its input is wrong",
    401: "No valid token",
    403: "The token or the origin does not allow this",
    404: "Not found",
    409: "The run id is in use, the run, step or wait has ended, or the conversation has not",
    410: "The events are no longer kept",
    413: "The request is too large",
    416: "The range lies outside the audio",
    422: "The node failed its checks",
    429: "Too many runs or requests; see Retry-After",
    503: "The server is shutting down, or its store cannot be used",
}
_ERROR_SCHEMAS = {
    "Error": object_of(error=STRING, code=STRING),
    "OpenAIError": object_of(error=object_of(message=STRING, type=STRING, code=STRING)),
}


def openapi_document(routes: Iterable[Route], nodes: list[Json], require_jwt: bool) -> Json:
    """Return the document for the routes that have an operation id. `nodes` are the catalog's summaries."""
    structs: list[type] = [Event, Record]  # OpenAPI 3.1 cannot refer to the items of a stream
    documented = [route for route in routes if route.operation_id]
    paths: Json = {}
    for route in documented:
        if not route.per_node:
            names = _PATH_PARAMETER.findall(route.path)
            parameters = [{"name": n, "in": "path", "required": True, "schema": STRING} for n in names]
            item = paths.setdefault(_PATH_PARAMETER.sub(r"{\1}", route.path), {"parameters": parameters})
            item[route.method.lower()] = _operation(route)
    paths = _with_references(paths, structs)
    templates = [
        (route, _with_references(_operation(route), structs)) for route in documented if route.per_node
    ]
    _, schemas = msgspec.json.schema_components(
        structs, ref_template=_REF, schema_hook=lambda _duration: {"type": ["string", "number"]}
    )
    for node in nodes:
        for route, template in templates:
            if route.body is not None or "audio_url" in node["input_schema"]["properties"]:
                operation = _node_operation(route, template, node, schemas)
                paths[route.path.replace("<name>", node["name"])] = {route.method.lower(): operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "lcdata", "version": lcdata.__version__},
        "paths": paths,
        "components": {
            "schemas": schemas | _ERROR_SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
        "security": [{"token": []}] if require_jwt else [],
    }


def _operation(route: Route) -> Json:
    error = {"$ref": _REF.format(name="OpenAIError" if route.path.startswith("/v1/") else "Error")}
    replies = {status: json_reply(error, _ERROR_DESCRIPTIONS[status]) for status in _error_statuses(route)}
    replies |= route.replies
    if route.returns or not route.replies:
        replies[200] = json_reply(route.returns or OBJECT)
    responses = {str(status): _response(replies[status]) for status in sorted(replies)}
    operation: Json = {"operationId": route.operation_id, "summary": route.summary, "responses": responses}
    if route.public:
        operation["security"] = []
    if route.query or route.headers:
        operation["parameters"] = [
            {"name": name, "in": location, "schema": schema}
            for location, schemas in (("query", route.query), ("header", route.headers))
            for name, schema in schemas.items()
        ]
    if route.body is not None:
        operation["requestBody"] = {"content": _content({"application/json": route.body})}
        if any(field.required for field in msgspec.structs.fields(route.body)):
            operation["requestBody"]["required"] = True
    elif route.form is not None:
        content = _content({"multipart/form-data": route.form})
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _error_statuses(route: Route) -> set[int]:
    has_body = route.body is not None or route.form is not None
    implied = {400: has_body or bool(route.query), 404: "<" in route.path, 413: has_body}
    implied |= dict.fromkeys((401, 403, 429), not route.public)
    return {*route.errors, *(status for status, applies in implied.items() if applies)}


def _node_operation(route: Route, template: Json, node: Json, schemas: Json) -> Json:
    """Return a per-node route's operation, with the node's input in its body and its outputs in its 200."""
    name, inputs = node["name"], node["input_schema"]
    operation = template | {
        "operationId": f"{route.operation_id}_{name}",
        "summary": node["description"] or name,
        "tags": [name],
    }
    if route.body is not None:
        properties = schemas[route.body.__name__]["properties"] | {"input": inputs}
        body = {"type": "object", "properties": properties}
        if required := bool(inputs["required"]):
            body["required"] = ["input"]
        content = _content({"application/json": body})
        if route.form is not None:
            content |= _content({"multipart/form-data": route.form})
        operation["requestBody"] = {"required": required, "content": content}
    if record := template["responses"]["200"]["content"].get("application/json"):
        # Any output may be null, as that of a skipped step is.
        outputs = {
            key: {"anyOf": [{k: v for k, v in schema.items() if k != "properties"}, {"type": "null"}]}
            for key, schema in node["output_schema"].get("properties", {}).items()
        }
        typed = {"properties": {"output": {"type": ["object", "null"], "properties": outputs}}}
        reply = json_reply({"allOf": [record["schema"], typed]}, route.replies[200].description)
        operation["responses"] = template["responses"] | {"200": _response(reply)}
    return operation


def _response(reply: Reply) -> Json:
    return {"description": reply.description, "content": _content(reply.content)}


def _content(schemas: dict[str, Schema | None]) -> Json:
    return {media: {} if schema is None else {"schema": schema} for media, schema in schemas.items()}


def _with_references(value: Any, structs: list[type]) -> Any:
    """Return a copy in which each struct class is a `$ref`, and append those classes to `structs`."""
    if isinstance(value, type):
        structs.append(value)
        return {"$ref": _REF.format(name=value.__name__)}
    if isinstance(value, dict):
        return {key: _with_references(item, structs) for key, item in value.items()}
    return [_with_references(item, structs) for item in value] if isinstance(value, list) else value
