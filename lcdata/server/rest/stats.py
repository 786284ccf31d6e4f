"""The route that gives figures about the stored runs and calls."""

from datetime import UTC, datetime
from typing import cast, get_args

from quart import Response, request

from lcdata.errors import InputError
from lcdata.server.rest.run_queries import read_query
from lcdata.server.routing import STRING, Router
from lcdata.server.state import RequestContext, json_response
from lcdata.store.figures import PeriodName, Stats, period_at, stats_of

routes = Router()

_PERIODS = get_args(PeriodName)


@routes.get(
    "/api/stats",
    "get_stats",
    "Counts, times and costs of the runs and calls of a period",
    query={"period": {"enum": [*_PERIODS], "default": "day"}, "node": STRING, "client": STRING},
    returns=Stats,
    errors=(503,),
)
async def get_stats(context: RequestContext) -> Response:
    if (name := request.args.get("period") or "day") not in _PERIODS:
        raise InputError(f'period must be day, week or month, not "{name:.40}"')
    query = read_query({key: request.args.get(key, "") for key in ("node", "client")}, context.caller)
    server, period = context.server, period_at(cast(PeriodName, name), datetime.now(UTC))
    await server.run_registry.report_durable_runs()
    runs = await server.run_registry.history.sums(period, query)
    calls = await server.conversation_history.sums(period, query)
    return json_response(stats_of(period, runs, calls))
