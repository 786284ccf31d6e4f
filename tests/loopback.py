"""An HTTP/1.1 server on 127.0.0.1, for tests.

async def handler(request, reply):
    await reply.send({"ok": True})  # or: start(), write() as often as needed, and perhaps drop()

async with serve(handler) as server:
    ...  # server.url, server.requests, await server.wait_closed()

If the client hangs up mid-response, the handler is cancelled and `request.abandoned` is set.
"""

import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import h11
import trio

from lcdata._core.faults import primary_error

GONE = (trio.BrokenResourceError, trio.ClosedResourceError, h11.RemoteProtocolError)


@dataclass
class Request:
    method: str
    target: str
    headers: dict  # names in lower case
    body: bytes = b""
    abandoned: trio.Event = field(default_factory=trio.Event)

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    def json(self):
        return json.loads(self.body)


class Reply:
    def __init__(self, stream, http):
        self._stream, self._http = stream, http
        self.dropped = False

    async def send(self, body=b"", status=200, headers=None):
        """A whole reply: bytes, text, or anything else as JSON."""
        if not isinstance(body, bytes | str):
            body, headers = json.dumps(body), {"content-type": "application/json", **(headers or {})}
        body = body.encode() if isinstance(body, str) else body
        await self.start(status, {"content-length": str(len(body)), **(headers or {})})
        await self.write(body)

    async def start(self, status=200, headers=None):
        """Begin a reply, which is chunked unless it has a length. It ends when the handler returns."""
        await self._event(h11.Response(status_code=status, headers=list((headers or {}).items())))

    async def write(self, piece):
        if piece:
            await self._event(h11.Data(data=piece.encode() if isinstance(piece, str) else piece))

    async def drop(self):
        """Close the connection without ending the reply."""
        self.dropped = True
        await trio.aclose_forcefully(self._stream)

    async def _event(self, event):
        if data := self._http.send(event):
            await self._stream.send_all(data)


class Server:
    def __init__(self, handler, port, tls):
        self.port = port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        self.requests = []
        self.connections = 0  # ever accepted
        self.open_connections = 0
        self._handler, self._tls = handler, tls
        self._closed_one = trio.Event()

    async def wait_closed(self, but=0):
        """Wait until no more than `but` connections are open."""
        while self.open_connections > but:
            await self._closed_one.wait()

    async def _connection(self, stream):
        self.connections += 1
        self.open_connections += 1
        if self._tls:
            stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
        http = h11.Connection(h11.SERVER)
        try:
            with suppress(*GONE):
                while (request := await _receive(stream, http)) and await self._answer(stream, http, request):
                    http.start_next_cycle()
        finally:
            self.open_connections -= 1
            self._closed_one.set()
            self._closed_one = trio.Event()
            await trio.aclose_forcefully(stream)

    async def _answer(self, stream, http, request):
        """Whether the connection can take another request."""
        self.requests.append(request)
        reply, finished = Reply(stream, http), False

        async def watch():
            with suppress(*GONE):
                while data := await stream.receive_some():
                    http.receive_data(data)
            if not reply.dropped:
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            with suppress(*GONE):
                await self._handler(request, reply)
                if not reply.dropped:
                    await reply._event(h11.EndOfMessage())
                finished = True
            nursery.cancel_scope.cancel()
        if not finished and not reply.dropped:
            request.abandoned.set()
        return finished and http.our_state is h11.DONE


async def _receive(stream, http):
    request, body = None, bytearray()
    while True:
        match event := http.next_event():
            case h11.NEED_DATA:
                http.receive_data(await stream.receive_some())
            case h11.Request():
                headers = {name.decode(): value.decode() for name, value in event.headers}
                request = Request(event.method.decode(), event.target.decode(), headers)
            case h11.Data():
                body += event.data
            case h11.EndOfMessage():
                request.body = bytes(body)
                return request
            case _:
                return None


@asynccontextmanager
async def serve(handler, tls=None):
    """Serve `handler(request, reply)`; `tls` is a server's SSLContext. An error leaves as itself."""
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    server = Server(handler, listeners[0].socket.getsockname()[1], tls)
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, server._connection, listeners)
            yield server
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = primary_error(group.split(trio.Cancelled)[1] or group)
    else:
        return
    raise error
