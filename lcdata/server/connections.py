"""Connection handling between Hypercorn and Quart: the listening socket, and the end of each request."""

import os
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import hypercorn.trio.run
import trio
from hypercorn.events import Event
from hypercorn.trio.tcp_server import TCPServer

from lcdata._core.faults import report_fault
from lcdata.config.settings import Settings
from lcdata.errors import ConfigError

_ON_CLOSE = "lcdata.on_close"
_MESSAGES = "lcdata.messages"
_MAX_UNREAD_MESSAGES = 10
_LINGER_SECONDS = 2.0


async def serve_app(app: Any, config: hypercorn.Config, until: Callable[[], Awaitable[None]]) -> None:
    """Serve an ASGI app until `until` returns."""
    hypercorn.trio.run.TCPServer = _Connection  # type: ignore[attr-defined]  # there is no setting for it
    await hypercorn.trio.serve(_DisconnectMiddleware(app), config, shutdown_trigger=until)


def on_close(scope: Any, callback: Callable[[], None]) -> None:
    """Call `callback` when the client of this ASGI scope disconnects, or its response ends."""
    scope[_ON_CLOSE].append(callback)


def take_messages(scope: Any) -> trio.MemoryReceiveChannel[str | bytes]:
    """Return a WebSocket's messages, which then bypass Quart's slower queue. Call this before accepting it.

    Once the channel is closed, they are discarded.
    """
    scope[_MESSAGES], messages = trio.open_memory_channel[str | bytes](_MAX_UNREAD_MESSAGES)
    return messages


class _Connection(TCPServer):
    """Hypercorn's connection, whose faults would otherwise stop the whole server."""

    async def run(self) -> None:
        try:
            await super().run()
        except Exception as error:
            report_fault("request", error)

    async def protocol_send(self, event: Event) -> None:
        # Hypercorn closes a connection without its lock on writes. Drop a write that meets the close.
        with suppress(trio.BusyResourceError):
            await super().protocol_send(event)


class _DisconnectMiddleware:
    """ASGI middleware that runs `on_close` callbacks, lets responses finish, and reports escaped faults."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        try:
            if scope["type"] == "websocket":
                _decline_compression(send)
                await self._serve_websocket(scope, receive, send)
            else:
                await self._serve_http(scope, receive, send)
        except Exception as error:  # Hypercorn then answers 500, or closes what has begun
            report_fault("request", error)

    async def _serve_websocket(self, scope: Any, receive: Any, send: Any) -> None:
        last = ""

        async def wrapped_receive() -> Any:
            nonlocal last
            while True:
                message = await receive()
                last = message["type"]
                if last != "websocket.receive" or (taken := scope.get(_MESSAGES)) is None:
                    return message
                data = message["bytes"] if message["text"] is None else message["text"]
                try:
                    taken.send_nowait(data)  # `send` would cost a task switch
                except trio.WouldBlock:
                    with suppress(trio.BrokenResourceError):
                        await taken.send(data)
                except trio.BrokenResourceError:
                    pass

        await self._app(scope, wrapped_receive, send)
        scope.pop(_MESSAGES, None)
        # Hypercorn never closes a socket whose queue of unread messages is full, so discard what still comes.
        with trio.move_on_after(_LINGER_SECONDS):
            while last == "websocket.receive":
                await wrapped_receive()

    async def _serve_http(self, scope: Any, receive: Any, send: Any) -> None:
        callbacks: list[Callable[[], None]] = scope.setdefault(_ON_CLOSE, [])
        body_received = trio.Event()

        def run_callbacks() -> None:
            while callbacks:
                callbacks.pop()()

        async def wrapped_receive() -> Any:
            message = await receive()
            if not message.get("more_body"):
                body_received.set()
            if message["type"] == "http.disconnect":
                run_callbacks()
            return message

        async def wrapped_send(message: Any) -> None:
            if message["type"] == "http.response.start":
                if not body_received.is_set() and _has_body(scope):
                    message["headers"].append((b"connection", b"close"))
            elif message["type"] == "http.response.body" and not message.get("more_body"):
                # Closing on a client that is still sending would reset the connection, and lose the reply.
                if not body_received.is_set():
                    with trio.move_on_after(_LINGER_SECONDS):
                        await body_received.wait()
                # Hypercorn cleans up inside this call, and notifies Quart-Trio, which would then cancel it.
                with trio.CancelScope(shield=True):
                    await send(message)
                return
            await send(message)

        try:
            await self._app(scope, wrapped_receive, wrapped_send)
        finally:
            run_callbacks()


def _decline_compression(send: Any) -> None:
    """Hypercorn would deflate each message whole, on the event loop, and has no setting against that."""
    send.__self__.handshake.extensions = None


def _has_body(scope: Any) -> bool:
    sizes = (b"content-length", b"transfer-encoding")
    return any(name in sizes and value != b"0" for name, value in scope["headers"])


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host.strip("[]"), settings.port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConfigError(f"cannot listen on {host}:{port}: {cause}; see --host and --port") from None
    # Hypercorn shields its writes, so only the system can give up on a client that has stopped reading.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        milliseconds = min(int(settings.send_timeout * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def raise_open_file_limit() -> None:
    """The usual 1,024 is too few: Hypercorn holds a socket for `keep_alive` after its client has left."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def shut_down_connections(port: int) -> None:
    """Shut down the port's remaining connections. Hypercorn does not expose them, so this scans /dev/fd."""
    for name in os.listdir("/dev/fd"):
        try:
            connection = socket.socket(fileno=int(name))
        except OSError:
            continue
        with suppress(OSError):
            if connection.family in (socket.AF_INET, socket.AF_INET6) and connection.getsockname()[1] == port:
                connection.shutdown(socket.SHUT_RDWR)
        connection.detach()
