"""A WebSocket to a provider."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache

import trio
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    HandshakeError,
    WebSocketConnection,
    open_websocket_url,
)

from lcdata.errors import StepError, sole

_CONNECT_SECONDS = 5
_MOST_BYTES = 16_000_000


@asynccontextmanager
async def open_socket(who: str, url: str, headers: Mapping[str, str]) -> AsyncIterator[WebSocketConnection]:
    """`url` may start with http. A fault of the connection, also inside the block, is a `StepError`."""
    url = "ws" + url.removeprefix("http")
    try:
        async with open_websocket_url(
            url,
            await trio.to_thread.run_sync(_tls) if url.startswith("wss") else None,
            extra_headers=[(name.encode(), value.encode()) for name, value in headers.items()],
            max_message_size=_MOST_BYTES,
            connect_timeout=_CONNECT_SECONDS,
            disconnect_timeout=1,
        ) as socket:
            yield socket
    except Exception as group:
        error = sole(group)
        if isinstance(error, ConnectionRejected):
            raise StepError(f"{who} answered HTTP {error.status_code} to its socket", "provider") from None
        if isinstance(
            error, HandshakeError | ConnectionClosed | OSError | ValueError | trio.BrokenResourceError
        ):
            raise StepError(f"the socket to {who} broke", "network", transient=True) from None
        raise error from None


_tls = cache(ssl.create_default_context)
