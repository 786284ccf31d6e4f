"""Routes that say what is here, and how it is doing."""

from pathlib import Path
from typing import Any

from quart import Response, current_app

import lcdata
from lcdata._core.offload import compute, compute_in_thread
from lcdata.catalog import detail, summary
from lcdata.config.documents import Problem, encode_json
from lcdata.providers import PROVIDERS
from lcdata.server.auth.rights import authorize, permits
from lcdata.server.rest.openapi import openapi_document
from lcdata.server.routing import (
    OBJECT,
    STRING,
    Router,
    array_of,
    json_reply,
    listing_of,
    object_of,
    routes_of,
)
from lcdata.server.state import RequestContext, answer

routes = Router()

_HEALTH = object_of(status=STRING, problems=array_of(STRING))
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
]


@routes.get(
    "/api/health",
    "health",
    "How the server is doing",
    replies={200: json_reply(_HEALTH, "Serving"), 503: json_reply(_HEALTH, "Stopping")},
    public=True,
)
async def health(visit: RequestContext) -> Response:
    site = visit.site
    problems = site.run_registry.faults() + [f"audio is kept in memory: {site.shelf.fault}"] * bool(
        site.shelf.fault
    )
    if not site.runtime.accepting:
        return answer({"status": "shutting_down", "problems": problems}, 503)
    return answer({"status": "degraded" if problems else "ok", "problems": problems})


@routes.get("/api/info", "info", "Version, node types and capabilities", returns=OBJECT)
async def info(visit: RequestContext) -> Response:
    runtime = visit.site.runtime
    return answer(
        {
            "name": "lcdata",
            "version": lcdata.__version__,
            "node_types": sorted([*runtime.workspace.types, "pipeline"]),
            "providers": {kind: sorted(names) for kind, names in PROVIDERS.items()},
            "capabilities": CAPABILITIES,
            "environments": [
                name for name in runtime.credentials.environments if permits(visit.caller, env=name)
            ],
            "client": visit.caller.name,
            "admin": visit.caller.admin,
            **dict(zip(("running", "queued"), visit.site.run_registry.load(), strict=True)),
        }
    )


@routes.get("/api/nodes", "list_nodes", "The nodes", returns=listing_of("nodes"))
async def list_nodes(visit: RequestContext) -> Response:
    nodes = await _summaries(visit)
    problems = [_problem(visit, problem) for problem in visit.site.runtime.workspace.newest.problems]
    shown = [problem for problem in problems if permits(visit.caller, node=problem["node"])]
    return answer(await compute(encode_json, {"count": len(nodes), "nodes": nodes, "problems": shown}))


@routes.get("/api/nodes/<name>", "get_node", "A node, with its steps", returns=OBJECT, errors=(404, 422))
async def show_node(visit: RequestContext, name: str) -> Response:
    authorize(visit.caller, node=name)
    runtime = visit.site.runtime
    return answer(detail(runtime.workspace.catalog_for(name), name, runtime.services.mask))


@routes.get("/api/openapi.json")
async def openapi(visit: RequestContext) -> Response:
    nodes, secured = await _summaries(visit), visit.site.runtime.settings.require_jwt
    declared = routes_of(current_app).values()
    return answer(await compute_in_thread(lambda: encode_json(openapi_document(declared, nodes, secured))))


async def _summaries(visit: RequestContext) -> list[dict[str, Any]]:
    runtime = visit.site.runtime
    serving = sorted(runtime.workspace.serving.items())
    permitted = [(name, catalog) for name, catalog in serving if permits(visit.caller, node=name)]
    return await compute_in_thread(
        lambda: [summary(catalog, name, runtime.services.mask) for name, catalog in permitted]
    )


def _problem(visit: RequestContext, problem: Problem) -> dict[str, str]:
    runtime = visit.site.runtime
    file = Path(problem.file).relative_to(runtime.workspace.folder)
    return {
        "node": file.parts[0],
        "file": str(file),
        "path": problem.path,
        "severity": problem.severity,
        "message": runtime.services.mask.text(problem.message),
    }
