"""An HTTP client for the SDKs, whose cost for a request does not grow with its connections.

httpx2's pool looks at every connection when a request starts and when it ends. So each connection here has a
client of its own, and the idle ones are on a stack. They are clients rather than transports, because only a
client reads the proxy variables.

Invariants:
- A client serves one request at a time, so no request waits for a connection.
- A client is busy, or idle with a connection that was open when its request ended, or closed.
"""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from http.cookiejar import CookieJar
from typing import Any

import httpx2
import trio

MAX_IDLE = 128


class PooledClient(httpx2.AsyncClient):
    """For requests to one origin. `settings` are the arguments of `httpx2.AsyncClient`."""

    def __init__(self, keepalive_seconds: float, **settings: Any) -> None:
        settings |= {"cookies": CookieJar(), "limits": httpx2.Limits(keepalive_expiry=keepalive_seconds)}
        super().__init__(**settings)
        self._new_client = partial(httpx2.AsyncClient, **settings)
        self._keepalive_seconds = keepalive_seconds
        self._busy: set[httpx2.AsyncClient] = set()
        self._idle: deque[tuple[float, httpx2.AsyncClient]] = deque()  # by the time that each expires

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if self.is_closed:
            return await super().send(request, **options)  # which raises
        client = self._idle.pop()[1] if self._idle else self._new_client()
        self._busy.add(client)
        try:
            response = await client.send(request, **options)
        except BaseException:
            await self._release(client, None)
            raise
        socket = response.extensions["network_stream"].get_extra_info("socket")
        if response.is_closed:
            await self._release(client, socket)
        else:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Body(response.stream, partial(self._release, client, socket))
        return response

    async def aclose(self) -> None:
        await super().aclose()
        await self._close_clients()

    async def __aexit__(self, *error: Any) -> None:
        await super().__aexit__(*error)
        await self._close_clients()

    async def _close_clients(self) -> None:
        clients = [*self._busy, *(client for _, client in self._idle)]
        self._busy.clear()
        self._idle.clear()
        await _close(clients)

    async def _release(self, client: httpx2.AsyncClient, socket: Any) -> None:
        self._busy.discard(client)
        now, closing = trio.current_time(), []
        if socket is None or socket.fileno() < 0 or self.is_closed:
            closing.append(client)
        else:
            self._idle.append((now + self._keepalive_seconds, client))
        while self._idle and (len(self._idle) > MAX_IDLE or self._idle[0][0] < now):
            closing.append(self._idle.popleft()[1])
        await _close(closing)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, on_close: Callable[[], Awaitable[None]]) -> None:
        self._stream = stream
        self._on_close: Callable[[], Awaitable[None]] | None = on_close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    async def aclose(self) -> None:
        on_close, self._on_close = self._on_close, None
        try:
            await self._stream.aclose()
        finally:
            if on_close:
                await on_close()


async def _close(clients: list[httpx2.AsyncClient]) -> None:
    for client in clients:
        with trio.CancelScope(shield=True):
            await client.aclose()
