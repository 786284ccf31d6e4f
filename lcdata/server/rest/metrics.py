"""The route that Prometheus scrapes."""

import trio
from prometheus_client.exposition import choose_encoder
from quart import Response, request
from quart_trio.wrappers import TrioResponse

from lcdata.runtime.monitoring import measure
from lcdata.server.auth.rights import authorize
from lcdata.server.routing import Reply, Router
from lcdata.server.state import RequestContext

routes = Router()

_EXPOSITION = Reply("OK", {"text/plain": None, "application/openmetrics-text": None})


@routes.get("/metrics", "metrics", "Metrics for Prometheus", replies={200: _EXPOSITION})
async def metrics(context: RequestContext) -> Response:
    authorize(context.caller, all_nodes_for="reading metrics")  # they name every node
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    text = await trio.to_thread.run_sync(encode, measure(context.runtime, context.server.run_registry))
    return TrioResponse(text, content_type=content_type)
