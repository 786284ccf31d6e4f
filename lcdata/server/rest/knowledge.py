"""Routes that show knowledge graphs and minds."""

from quart import Response, request

from lcdata.agents.druid.mind import introspect
from lcdata.knowledge.graphs import Graphs, check_graph_name, open_graphs
from lcdata.server.auth.rights import authorize
from lcdata.server.requests import parse_whole_number
from lcdata.server.routing import (
    COUNT,
    MAX_PAGE_SIZE,
    OBJECT,
    PAGE_SIZE,
    STRING,
    Router,
    array_of,
    listing_of,
    object_of,
)
from lcdata.server.state import RequestContext, json_response
from lcdata.store.graphs import browsing, kinds

routes = Router()

_QUERY = {"limit": PAGE_SIZE}
_PAGE = _QUERY | {"offset": COUNT}


@routes.get(
    "/api/graphs",
    "list_graphs",
    "The knowledge graphs",
    query={"name": STRING},
    returns=listing_of("graphs"),
    errors=(503,),
)
async def list_graphs(context: RequestContext) -> Response:
    listed = await (await _authorized_graphs(context)).list_graphs()
    if "name" in request.args:
        name = check_graph_name(request.args["name"])
        listed = [graph for graph in listed if graph["name"] == name]
    return json_response({"count": len(listed), "graphs": listed})


@routes.get(
    "/api/graphs/<name>", "get_graph", "A graph's newest nodes, with their edges", query=_QUERY, errors=(503,)
)
async def get_graph(context: RequestContext, name: str) -> Response:
    graphs, limit = await _authorized_graphs(context), _limit(200)
    return json_response(await graphs.read(name, lambda rows: browsing.front_page(rows, limit)))


@routes.get(
    "/api/graphs/<name>/nodes",
    "list_graph_nodes",
    "A page of a graph's nodes, or of those that a search finds",
    query={"search": STRING} | _PAGE,
    returns=object_of(count=COUNT, total=COUNT, nodes=array_of(OBJECT)),
    errors=(503,),
)
async def list_graph_nodes(context: RequestContext, name: str) -> Response:
    graphs, search = await _authorized_graphs(context), request.args.get("search", "")
    limit, offset = _limit(20), _offset()
    return json_response(await graphs.read(name, lambda rows: browsing.nodes(rows, search, limit, offset)))


@routes.get(
    "/api/graphs/<name>/edges",
    "list_graph_edges",
    "A page of one node's edges, with the nodes that they join",
    query={"node": STRING} | _PAGE,
    returns=object_of(count=COUNT, total=COUNT, nodes=array_of(OBJECT), edges=array_of(OBJECT)),
    errors=(503,),
)
async def list_graph_edges(context: RequestContext, name: str) -> Response:
    graphs, node = await _authorized_graphs(context), request.args.get("node", "")
    limit, offset = _limit(20), _offset()
    return json_response(await graphs.read(name, lambda rows: browsing.edges(rows, node, limit, offset)))


@routes.get(
    "/api/graphs/<name>/chains",
    "get_chains",
    "The abstraction chains of a node or a type",
    query={"node": {"type": "string"}},
    returns=listing_of("chains"),
    errors=(503,),
)
async def get_chains(context: RequestContext, name: str) -> Response:
    graphs, node = await _authorized_graphs(context), request.args.get("node", "")
    chains = await graphs.read(name, lambda rows: kinds.chains_of(rows, node))
    return json_response({"count": len(chains), "chains": chains})


@routes.post("/api/graphs/<name>/undo", "undo", "Take back a graph's last change", errors=(400, 409, 503))
async def undo(context: RequestContext, name: str) -> Response:
    authorize(context.caller, admin_for="undo")
    return json_response(await (await _authorized_graphs(context)).undo(name))


@routes.post(
    "/api/graphs/<name>/redo", "redo_graph_change", "Bring back an undone change", errors=(400, 409, 503)
)
async def redo(context: RequestContext, name: str) -> Response:
    authorize(context.caller, admin_for="redo")
    return json_response(await (await _authorized_graphs(context)).redo(name))


@routes.get(
    "/api/minds/<name>", "get_mind", "A Druid's goals, beliefs and thoughts", query=_PAGE, errors=(503,)
)
async def get_mind(context: RequestContext, name: str) -> Response:
    graphs, limit, offset = await _authorized_graphs(context), _limit(20), _offset()
    return json_response(await graphs.read(name, lambda rows: introspect(rows, limit, offset)))


async def _authorized_graphs(context: RequestContext) -> Graphs:
    # A graph has no owner, so a token that is limited to some nodes sees only what those nodes return.
    if not context.caller.admin:
        authorize(context.caller, all_nodes_for="reading graphs and minds")
    return await open_graphs(context.runtime.services)


def _limit(default: int) -> int:
    return parse_whole_number("limit", request.args.get("limit"), default, MAX_PAGE_SIZE)


def _offset() -> int:
    return parse_whole_number("offset", request.args.get("offset"), 0)
