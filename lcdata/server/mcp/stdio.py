"""Serves the nodes as MCP tools to one client over standard streams. This module imports the SDK."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio
from mcp import types
from mcp.server import NotificationOptions, ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from lcdata._core.scopes import unwrapping_nursery
from lcdata.executors.mcp.transports import over_pipes
from lcdata.runtime import ProjectFiles, open_runtime
from lcdata.runtime.registry import RunHandle
from lcdata.runtime.reload import watch
from lcdata.runtime.telemetry.logs import json_logs
from lcdata.server.auth.tokens import Caller
from lcdata.server.mcp.tools import tool_server
from lcdata.workspace.versions import Workspace

_RELOAD_POLL_SECONDS = 0.5


async def serve_pipes(
    files: ProjectFiles, caller: Caller, env: str, source: trio.abc.ReceiveStream, sink: trio.abc.SendStream
) -> None:
    """Serve until the input ends. Runs that are left are cancelled, and waited for."""
    settings, bus = files.settings, InMemorySubscriptionBus()

    async def start(name: str, input: dict[str, Any]) -> RunHandle:
        await trio.to_thread.run_sync(runtime.checked, name, input)
        return runtime.launch(runtime.prepare(name, input, env=env))

    async def notify_legacy_client(context: ServerRequestContext[Any], _: object) -> None:
        await _notify_on_reload(runtime.workspace, context.session.send_tool_list_changed)

    async with open_runtime(files) as runtime, unwrapping_nursery() as background:
        await background.start(watch, runtime.workspace)
        background.start_soon(_notify_on_reload, runtime.workspace, lambda: bus.publish(ToolsListChanged()))
        server = tool_server(runtime, caller, start, on_subscriptions_listen=ListenHandler(bus))
        server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, notify_legacy_client
        )
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        with json_logs(settings.log_level, runtime.services.mask):
            async with over_pipes(source, sink, settings.max_body_mb, "max_body_mb") as (reader, writer):
                await server.run(reader, writer, options)
        background.cancel_scope.cancel()


async def _notify_on_reload(workspace: Workspace, notify: Callable[[], Awaitable[None]]) -> None:
    notified = workspace.newest
    while True:
        await trio.sleep(_RELOAD_POLL_SECONDS)
        if workspace.newest is not notified:
            notified = workspace.newest
            await notify()
