"""An HTTP client that costs far less than the server that it loads."""

import re
import socket

import msgspec
import trio
from trio_websocket import open_websocket

from tests.servers import bearer

_TOKEN = bearer()["Authorization"]


def websocket(port, path):
    options = {"extra_headers": [("Authorization", _TOKEN)], "max_message_size": 10**8}
    return open_websocket("127.0.0.1", port, path, use_ssl=False, **options)


class Connection:
    """It connects when it must, and again after `drop`."""

    def __init__(self, port, token=_TOKEN):
        self._token = token
        self.port, self._stream, self._buffer, self._used = port, None, bytearray(), 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop()

    def drop(self, reset=False):
        if self._stream is not None:
            if reset:
                self._stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
            self._stream.socket.close()
        self._stream, self._buffer = None, bytearray()

    async def send(self, path, body=None):
        if trio.current_time() - self._used > 1:  # the server may be about to close it
            self.drop()
        if self._stream is None:
            self._stream = await trio.open_tcp_stream("127.0.0.1", self.port)
        data = b"" if body is None else body if isinstance(body, bytes) else msgspec.json.encode(body)
        head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Authorization: {self._token}\r\nContent-Length: {len(data)}\r\n\r\n"
        await self._stream.send_all(head.encode() + data)

    async def head(self):
        """The status. `header` then gives the rest."""
        self._head = (await self._through(b"\r\n\r\n")).decode()
        return int(self._head[9:12])

    def header(self, name):
        found = re.search(f"\r\n{name}: (.*?)\r", self._head, re.IGNORECASE)
        return found and found[1]

    async def body(self):
        if not self.header("transfer-encoding"):
            pieces = [await self._take(int(self.header("content-length") or 0))]
        else:
            pieces = []
            while not pieces or pieces[-1]:
                pieces.append((await self._take(int(await self._through(b"\r\n"), 16) + 2))[:-2])
        self._used = trio.current_time()
        return b"".join(pieces)

    async def ask(self, path, body=None):
        await self.send(path, body)
        return await self.head(), await self.body()

    async def _through(self, mark):
        while (end := self._buffer.find(mark)) < 0:
            await self._fill()
        return await self._take(end + len(mark))

    async def _take(self, count):
        while len(self._buffer) < count:
            await self._fill()
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    async def _fill(self):
        data = await self._stream.receive_some()
        if not data:
            raise trio.BrokenResourceError("the server hung up")
        self._buffer += data
