"""Builds the Quart app: its routes, authentication, CORS headers and error responses."""

import logging
import math
from typing import Any

import trio
from quart import Response, g, has_request_context, request, websocket
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException

from lcdata._core.faults import report_fault
from lcdata.config.settings import MB
from lcdata.errors import BusyError, LcdataError
from lcdata.server import console, hooks
from lcdata.server.auth.rights import authorize
from lcdata.server.auth.tokens import Caller
from lcdata.server.openai import chat
from lcdata.server.phone import routes as phone
from lcdata.server.rest import (
    agents,
    audio,
    conversations,
    discovery,
    editing,
    knowledge,
    retries,
    runs,
    stats,
    steps,
    tokens,
    waits,
)
from lcdata.server.routing import add_route, routes_of
from lcdata.server.state import RequestContext, ServerState, json_response
from lcdata.server.streams import FAULT_MESSAGE
from lcdata.server.ws import events, voice
from lcdata.server.ws import runs as run_sockets

STATUS_BY_ERROR_CODE = {
    "input": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "events_lost": 410,
    "too_large": 413,
    "broken_node": 422,
    "busy": 429,
    "missing_extra": 501,
    "missing_secret": 503,
    "shutting_down": 503,
    "store": 503,
}
_EXPOSED_HEADERS = "Content-Range, Location, Retry-After, X-Run-Id, X-Should-Retry"

logger = logging.getLogger("lcdata")


class _App(QuartTrio):
    async def handle_user_exception(self, error: Any) -> Any:
        """Report every unexpected exception in a group, where Quart-Trio would handle only the first."""
        if isinstance(error, BaseExceptionGroup):
            _, unexpected = error.split((LcdataError, HTTPException, trio.Cancelled))
            if unexpected is not None:
                return _fault_response(unexpected)
        return await super().handle_user_exception(error)


def create_app(server: ServerState) -> QuartTrio:
    app, settings = _App("lcdata.server", static_folder=None), server.runtime.settings
    app.config["RESPONSE_TIMEOUT"] = None
    app.config["MAX_CONTENT_LENGTH"] = int(max(settings.max_body_mb, settings.max_upload_mb) * MB)
    app.url_map.merge_slashes = False
    server.run_registry.collect_metrics()
    for module in (
        discovery,
        runs,
        stats,
        waits,
        retries,
        steps,
        chat,
        run_sockets,
        events,
        voice,
        phone,
        hooks,
        conversations,
        audio,
        knowledge,
        editing,
        agents,
        tokens,
        console,
    ):
        for route in module.routes:
            add_route(app, route)

    @app.before_request
    @app.before_websocket
    async def authenticate() -> None:
        incoming: Any = (request if has_request_context() else websocket)._get_current_object()  # type: ignore[union-attr]
        route = routes_of(app).get(incoming.endpoint)
        if (route is not None and route.public) or incoming.method == "OPTIONS":
            g.context = RequestContext(server, Caller(), incoming)
            return
        g.context = context = RequestContext(server, server.access.identify(incoming), incoming)
        authorize(context.caller)
        if route is None or route.rate_limited:
            context.charge_rate_limit()

    @app.after_request
    async def add_headers_and_log(response: Response) -> Response:
        headers = response.headers
        headers["X-Content-Type-Options"] = "nosniff"
        if settings.cors_origins:
            headers["Vary"] = "Origin"
            if (origin := request.headers.get("Origin")) and server.access.allows_origin(origin):
                headers["Access-Control-Allow-Origin"] = origin
                headers["Access-Control-Expose-Headers"] = _EXPOSED_HEADERS
                if request.method == "OPTIONS":
                    headers["Access-Control-Allow-Methods"] = headers.get("Allow", "")
                    headers["Access-Control-Allow-Headers"] = "Authorization, *"
                    headers["Access-Control-Max-Age"] = "600"
        if logger.isEnabledFor(logging.DEBUG):
            # The route's pattern and not the URL, which may hold a token or an audio link.
            route = str(request.url_rule)
            fields = {"method": request.method, "route": route, "status": response.status_code}
            logger.debug("request", extra={"fields": fields})
        return response

    @app.errorhandler(Exception)
    async def handle_error(error: Exception) -> Response:
        if isinstance(error, LcdataError):
            return _rejection_response(server, error)
        if isinstance(error, HTTPException):
            headers = {name: value for name, value in error.get_headers() if name != "Content-Type"}
            code = error.name.lower().replace(" ", "_")
            return _error_response(error.description or error.name, code, error.code or 500, headers)
        return _fault_response(error)

    return app


def _fault_response(error: BaseException) -> Response:
    report_fault("request", error)
    return _error_response(FAULT_MESSAGE, "internal", 500, chat.NO_RETRY_HEADERS)


def _rejection_response(server: ServerState, error: LcdataError) -> Response:
    status, headers = STATUS_BY_ERROR_CODE.get(error.code, 500), {}
    if isinstance(error, BusyError):
        headers["Retry-After"] = str(math.ceil(error.retry_after))
    elif status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    message = str(error).replace(f"{server.runtime.workspace.folder}/", "")
    return _error_response(server.runtime.services.mask.text(message), error.code, status, headers)


def _error_response(message: str, code: str, status: int, headers: dict[str, str]) -> Response:
    if has_request_context() and request.path.startswith("/v1/"):
        return json_response(chat.openai_error(message, code, status), status, headers)
    return json_response({"error": message, "code": code}, status, headers)
