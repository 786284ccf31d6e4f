"""Routes for health, Prometheus metrics, server information, the node list and the OpenAPI document."""

from functools import partial
from pathlib import Path
from typing import Any

import trio
from prometheus_client.exposition import choose_encoder
from quart import Response, current_app, request
from quart_trio.wrappers import TrioResponse

import lcdata
from lcdata._core.offload import compute, compute_in_thread
from lcdata.catalog import Node, detail, summary
from lcdata.config.documents import Problem, encode_json
from lcdata.providers import PROVIDERS
from lcdata.server.auth.rights import authorize, permits
from lcdata.server.rest.openapi import openapi_document
from lcdata.server.routing import (
    STRING,
    Reply,
    Router,
    array_of,
    json_reply,
    listing_of,
    object_of,
    routes_of,
)
from lcdata.server.state import RequestContext, json_response
from lcdata.store import triggers
from lcdata.triggers.listing import describe_triggers

routes = Router()

_HEALTH = object_of(status=STRING, problems=array_of(STRING))
_EXPOSITION = Reply("OK", {"text/plain": None, "application/openmetrics-text": None})
CAPABILITIES = [
    "sync",
    "sse",
    "websocket",
    "detach",
    "cancel",
    "step_cancel",
    "replay",
    "audio",
    "voice",
    "hot_reload",
    "agents",
    "console",
    "openai",
    "mcp",
    "metrics",
    "triggers",
]


@routes.get(
    "/api/health",
    "health",
    "How the server is doing",
    replies={200: json_reply(_HEALTH, "Serving"), 503: json_reply(_HEALTH, "Stopping")},
    public=True,
)
async def health(context: RequestContext) -> Response:
    problems = context.server.run_registry.faults()
    if fault := context.server.audio_store.fault:
        problems = [*problems, f"audio is kept in memory: {fault}"]
    if not context.runtime.accepting:
        return json_response({"status": "shutting_down", "problems": problems}, 503)
    return json_response({"status": "degraded" if problems else "ok", "problems": problems})


@routes.get("/metrics", "metrics", "Metrics for Prometheus", replies={200: _EXPOSITION})
async def metrics(context: RequestContext) -> Response:
    authorize(context.caller, all_nodes_for="reading metrics")  # they name every node
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    text = await trio.to_thread.run_sync(encode, context.server.run_registry.collect_metrics())
    return TrioResponse(text, content_type=content_type)


@routes.get("/api/info", "info", "Version, node types and capabilities")
async def info(context: RequestContext) -> Response:
    runtime, caller = context.runtime, context.caller
    return json_response(
        {
            "name": "lcdata",
            "version": lcdata.__version__,
            "node_types": sorted([*runtime.workspace.types, "pipeline"]),
            "providers": {kind: sorted(names) for kind, names in PROVIDERS.items()},
            "capabilities": CAPABILITIES,
            "environments": [name for name in runtime.credentials.environments if permits(caller, env=name)],
            "client": caller.name,
            "admin": caller.admin,
            **dict(zip(("running", "queued"), context.server.run_registry.load(), strict=True)),
        }
    )


@routes.get("/api/nodes", "list_nodes", "The nodes", returns=listing_of("nodes"))
async def list_nodes(context: RequestContext) -> Response:
    found = await _triggers(context, [catalog.nodes[name] for name, catalog in context.permitted_nodes()])
    nodes = [node | {"triggers": found.get(node["name"], [])} for node in await _node_summaries(context)]
    problems = [_problem_json(context, problem) for problem in context.runtime.workspace.newest.problems]
    shown = [problem for problem in problems if permits(context.caller, node=problem["node"])]
    return json_response(await compute(encode_json, {"count": len(nodes), "nodes": nodes, "problems": shown}))


@routes.get("/api/nodes/<name>", "get_node", "A node, with its steps", errors=(422,))
async def get_node(context: RequestContext, name: str) -> Response:
    authorize(context.caller, node=name)
    catalog = context.runtime.workspace.catalog_for(name)
    node = detail(catalog, name, context.runtime.services.mask)
    found = await _triggers(context, [catalog.nodes[name]])
    return json_response(node | {"triggers": found.get(name, [])})


@routes.get("/api/openapi.json")
async def openapi(context: RequestContext) -> Response:
    nodes, secured = await _node_summaries(context), context.runtime.settings.require_jwt
    declared = routes_of(current_app).values()
    document = await compute_in_thread(lambda: encode_json(openapi_document(declared, nodes, secured)))
    return json_response(document)


async def _node_summaries(context: RequestContext) -> list[dict[str, Any]]:
    nodes, mask = context.permitted_nodes(), context.runtime.services.mask
    return await compute_in_thread(lambda: [summary(catalog, name, mask) for name, catalog in nodes])


async def _triggers(context: RequestContext, nodes: list[Node]) -> dict[str, list[dict[str, Any]]]:
    runtime, read = context.runtime, partial(context.server.launcher.read, triggers.states)
    return await describe_triggers(nodes, read, runtime.credentials, runtime.settings.env)


def _problem_json(context: RequestContext, problem: Problem) -> dict[str, str]:
    runtime = context.runtime
    file = Path(problem.file).relative_to(runtime.workspace.folder)
    return {
        "node": file.parts[0],
        "file": str(file),
        "path": problem.path,
        "severity": problem.severity,
        "message": runtime.services.mask.text(problem.message),
    }
