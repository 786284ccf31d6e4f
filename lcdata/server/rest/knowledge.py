"""Routes that show knowledge graphs and minds."""

from quart import Blueprint, Response, request

from lcdata.agents.druid.mind import introspect
from lcdata.knowledge.graphs import Graphs, open_graphs
from lcdata.server.auth.rights import authorize
from lcdata.server.requests import whole_number
from lcdata.server.state import answer, current
from lcdata.store.graphs import reading

routes = Blueprint("knowledge", __name__)


@routes.get("/api/graphs")
async def list_graphs() -> Response:
    listed = await (await _graphs()).listed()
    return answer({"count": len(listed), "graphs": listed})


@routes.get("/api/graphs/<name>")
async def show_graph(name: str) -> Response:
    graphs, limit = await _graphs(), _limit(200)
    return answer(await graphs.read(name, lambda rows: reading.whole(rows, limit)))


@routes.post("/api/graphs/<name>/undo")
async def undo(name: str) -> Response:
    authorize(current().caller, admin_for="undo")
    return answer(await (await _graphs()).undo(name))


@routes.get("/api/minds/<name>")
async def show_mind(name: str) -> Response:
    graphs, limit = await _graphs(), _limit(20)
    return answer(await graphs.read(name, lambda rows: introspect(rows, limit)))


async def _graphs() -> Graphs:
    visit = current()
    # A graph has no owner, so a token that is held to some nodes sees only what those nodes tell it.
    if not visit.caller.admin:
        authorize(visit.caller, all_nodes_for="reading graphs and minds")
    return await open_graphs(visit.site.runtime.services)


def _limit(default: int) -> int:
    return whole_number("limit", request.args.get("limit"), default, 1000)
