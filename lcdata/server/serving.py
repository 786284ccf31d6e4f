"""The server's lifecycle: start-up, serving, and a graceful shutdown that loses no run."""

import gc
import importlib
import logging
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import hypercorn
import trio

from lcdata._core.scopes import unwrapping_nursery
from lcdata.cluster import import_from_cluster
from lcdata.config.settings import MB, Settings
from lcdata.runtime import ProjectFiles, open_runtime
from lcdata.runtime.audio_store import AudioLinks, AudioStore, FileAudioStore
from lcdata.runtime.durable.upkeep import keep_up_forever
from lcdata.runtime.memory import trim_heap_forever
from lcdata.runtime.registry import RunRegistry
from lcdata.runtime.reload import watch
from lcdata.runtime.resuming import resume_due_forever
from lcdata.runtime.telemetry.logs import json_logs
from lcdata.runtime.warming import warm_and_log
from lcdata.server.app import create_app
from lcdata.server.auth.access import AccessControl
from lcdata.server.auth.tokens import EXAMPLE_SECRET, signing_secret
from lcdata.server.connections import listen, raise_open_file_limit, serve_app, shut_down_connections
from lcdata.server.mcp.http import with_mcp
from lcdata.server.phone.routes import taking_calls
from lcdata.server.state import ServerState
from lcdata.store import journal, open_history
from lcdata.store.conversations import open_conversation_history
from lcdata.triggers.firing import Launcher
from lcdata.triggers.scheduler import Scheduler

_FINAL_EVENTS_TIMEOUT = 1.0  # how long clients get to read their final events

logger = logging.getLogger("lcdata")


async def serve(files: ProjectFiles, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. A second signal ends the grace period."""
    raise_open_file_limit()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_server_state(files, freeze=True) as server, unwrapping_nursery() as nursery:
            runtime, grace = server.runtime, trio.CancelScope()

            async def run() -> None:
                with json_logs(files.settings.log_level, runtime.services.mask):
                    _log_startup_warnings(files)
                    async with listening(server, warm_up=True) as url:
                        gc.freeze()  # else a full collection walks every imported module, and pauses all runs
                        on_ready(url)
                        ready.set()
                        await stop_requested.wait()
                        logger.info("shutting down", extra={"fields": {"runs": len(runtime.active)}})
                        grace.relative_deadline = files.settings.shutdown_grace
                        with grace:
                            await server.run_registry.drain()
                nursery.cancel_scope.cancel()

            ready, stop_requested = trio.Event(), trio.Event()
            nursery.start_soon(trim_heap_forever)
            nursery.start_soon(run)
            async for _ in signals:
                if not ready.is_set():
                    nursery.cancel_scope.cancel()
                elif stop_requested.is_set():
                    grace.cancel()
                stop_requested.set()


@asynccontextmanager
async def open_server_state(files: ProjectFiles, freeze: bool = False) -> AsyncIterator[ServerState]:
    settings = files.settings
    secret = await trio.to_thread.run_sync(signing_secret, settings)
    # Not left to the watcher's thread. This import builds syntax trees, as adding routes does, and CPython
    # 3.11 can raise SystemError when two threads do that at once.
    await trio.to_thread.run_sync(importlib.import_module, "watchfiles")
    open_backend = _open_standalone
    if settings.cluster_url:
        open_backend = await trio.to_thread.run_sync(import_from_cluster, "front:open_front")
    async with (
        open_backend(files) as (run_registry, audio_store),
        open_conversation_history(settings) as conversations,
        unwrapping_nursery() as background,
    ):
        runtime, run_registry.conversations = run_registry.runtime, conversations
        runtime.services.mask.add(secret)
        await background.start(watch, runtime.workspace, freeze)
        background.start_soon(audio_store.sweep_forever)
        access = AccessControl(settings, secret)
        yield ServerState(
            runtime, run_registry, audio_store, conversations, access, Launcher(runtime), trio.Event()
        )
        background.cancel_scope.cancel()


@asynccontextmanager
async def _open_standalone(files: ProjectFiles) -> AsyncIterator[tuple[RunRegistry, AudioStore]]:
    settings = files.settings
    async with (
        open_history(settings.store_path, settings.run_history, settings.run_history_mb) as history,
        open_runtime(files) as runtime,
    ):
        audio_store = await trio.to_thread.run_sync(
            FileAudioStore, settings, lambda id: id in runtime.active, runtime.durable.store.clips_held_among
        )
        registry, durable = RunRegistry(runtime, history), runtime.durable
        durable.owner, durable.clips_for = f"server/{durable.owner}", partial(AudioLinks, audio_store)
        if await durable.store.exists():  # this server has the store's lock, so any earlier one is dead
            await durable.store.write(partial(journal.expire_leases, owner_prefix="server/"))
        async with unwrapping_nursery() as background:
            background.start_soon(resume_due_forever, runtime)
            background.start_soon(keep_up_forever, durable.store, history, settings)
            yield registry, audio_store
            background.cancel_scope.cancel()


@asynccontextmanager
async def listening(server: ServerState, warm_up: bool = False, schedules: bool = True) -> AsyncIterator[str]:
    """Serve HTTP and yield the server's URL. On exit, cancel the runs and send their final events."""
    settings, stopped = server.runtime.settings, trio.Event()
    with listen(settings) as listener:
        host, port = listener.getsockname()[:2]
        if warm_up:
            await warm_and_log(server.runtime)
        config = _hypercorn_config(settings, listener.detach())

    async def run() -> None:
        async with taking_calls(app := create_app(server), server):
            await serve_app(with_mcp(app), config, until=server.drained.wait)
        stopped.set()

    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    async with unwrapping_nursery() as nursery:
        nursery.start_soon(run)
        try:
            async with unwrapping_nursery() as background:
                if schedules:
                    links = AudioLinks(server.audio_store, settings.public_url.rstrip("/") or url)
                    background.start_soon(Scheduler(server.launcher, links).run_forever)
                yield url
                background.cancel_scope.cancel()
            server.run_registry.close()
            await server.run_registry.drain()
            server.drained.set()
            with trio.move_on_after(_FINAL_EVENTS_TIMEOUT):
                await stopped.wait()
        finally:
            shut_down_connections(port)


def _hypercorn_config(settings: Settings, listener: int) -> hypercorn.Config:
    config = hypercorn.Config()
    config.bind = [f"fd://{listener}"]
    config.backlog = socket.SOMAXCONN
    config.errorlog = logging.getLogger("hypercorn")
    config.graceful_timeout = _FINAL_EVENTS_TIMEOUT
    config.keep_alive_timeout = settings.keep_alive
    config.keep_alive_max_requests = 2**31
    config.include_server_header = False
    config.websocket_max_message_size = int(settings.max_body_mb * MB)
    return config


def _log_startup_warnings(files: ProjectFiles) -> None:
    settings = files.settings
    for problem in files.catalog.problems:
        logger.warning("%s", problem)
    if settings.jwt_secret == EXAMPLE_SECRET:
        logger.warning("jwt_secret is the well-known example, so a generated secret is used instead")
    elif 0 < len(settings.jwt_secret) < 32:
        logger.warning("jwt_secret has under 32 characters, and could be guessed from any token")
    if not settings.require_jwt:
        logger.warning("require_jwt is off: whoever can reach %s can run every node", settings.host)
