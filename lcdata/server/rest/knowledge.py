"""Routes that show knowledge graphs and minds."""

from quart import Response, request

from lcdata.agents.druid.mind import introspect
from lcdata.knowledge.graphs import Graphs, open_graphs
from lcdata.server.auth.rights import authorize
from lcdata.server.requests import whole_number
from lcdata.server.routing import MAX_PAGE_SIZE, OBJECT, PAGE_SIZE, Router, listing_of
from lcdata.server.state import RequestContext, answer
from lcdata.store.graphs import reading

routes = Router()


@routes.get("/api/graphs", "list_graphs", "The knowledge graphs", returns=listing_of("graphs"), errors=(503,))
async def list_graphs(visit: RequestContext) -> Response:
    listed = await (await _graphs(visit)).listed()
    return answer({"count": len(listed), "graphs": listed})


@routes.get(
    "/api/graphs/<name>",
    "get_graph",
    "A graph's newest nodes, with their edges",
    query={"limit": PAGE_SIZE},
    returns=OBJECT,
    errors=(400, 404, 503),
)
async def show_graph(visit: RequestContext, name: str) -> Response:
    graphs, limit = await _graphs(visit), _limit(200)
    return answer(await graphs.read(name, lambda rows: reading.whole(rows, limit)))


@routes.post(
    "/api/graphs/<name>/undo",
    "undo",
    "Take back a graph's last change",
    returns=OBJECT,
    errors=(400, 404, 409, 503),
)
async def undo(visit: RequestContext, name: str) -> Response:
    authorize(visit.caller, admin_for="undo")
    return answer(await (await _graphs(visit)).undo(name))


@routes.get(
    "/api/minds/<name>",
    "get_mind",
    "A Druid's goals, beliefs and thoughts",
    query={"limit": PAGE_SIZE},
    returns=OBJECT,
    errors=(400, 404, 503),
)
async def show_mind(visit: RequestContext, name: str) -> Response:
    graphs, limit = await _graphs(visit), _limit(20)
    return answer(await graphs.read(name, lambda rows: introspect(rows, limit)))


async def _graphs(visit: RequestContext) -> Graphs:
    # A graph has no owner, so a token that is held to some nodes sees only what those nodes tell it.
    if not visit.caller.admin:
        authorize(visit.caller, all_nodes_for="reading graphs and minds")
    return await open_graphs(visit.site.runtime.services)


def _limit(default: int) -> int:
    return whole_number("limit", request.args.get("limit"), default, MAX_PAGE_SIZE)
