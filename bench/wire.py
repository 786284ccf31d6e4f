"""Just enough HTTP and WebSocket, so that the providers and the load cost far less than what they measure."""

import base64
import json
import os
from collections.abc import AsyncIterator
from contextlib import aclosing

import trio
from results import WrongResult
from wsproto.frame_protocol import FrameProtocol, Opcode


class Wire:
    def __init__(self, stream: trio.SocketStream, client: bool) -> None:
        self.stream, self._unread = stream, b""
        self._frames = FrameProtocol(client, [])
        self._sending = trio.StrictFIFOLock()

    async def read(self) -> tuple[str, dict[str, str], bytes]:
        """The first line, headers and body of a request or a reply."""
        while b"\r\n\r\n" not in self._unread:
            await self.more()
        head, self._unread = self._unread.split(b"\r\n\r\n", 1)
        first, *lines = head.decode().split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        size = int(headers.get("content-length", 0))
        while len(self._unread) < size:
            await self.more()
        body, self._unread = self._unread[:size], self._unread[size:]
        return first, headers, body

    async def more(self) -> None:
        if not (data := await self.stream.receive_some()):
            raise trio.BrokenResourceError("the other side hung up")
        self._unread += data

    async def send(self, message: str | bytes) -> None:
        await self._write(self._frames.send_data(message))

    async def close(self) -> None:
        await self._write(self._frames.close(1000))

    async def messages(self) -> AsyncIterator[str | bytes]:
        pieces = []
        while True:
            self._frames.receive_bytes(self._unread)
            self._unread = b""
            for frame in self._frames.received_frames():
                if frame.opcode is Opcode.CLOSE:
                    return
                if frame.opcode is Opcode.PING:
                    await self._write(self._frames.pong(frame.payload))
                elif frame.opcode is not Opcode.PONG:
                    pieces.append(frame.payload)
                    if frame.message_finished:
                        yield ("" if frame.opcode is Opcode.TEXT else b"").join(pieces)
                        pieces = []
            await self.more()

    async def _write(self, data: bytes) -> None:
        async with self._sending:
            await self.stream.send_all(data)


async def connect(port: int) -> Wire:
    return Wire(await trio.open_tcp_stream("127.0.0.1", port), client=True)


def request(method: str, path: str, token: str, body: bytes = b"", more: str = "") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n{more}"
    if body:
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n".encode() + body


async def start_call(wire: Wire, **fields: object) -> None:
    """Start a conversation without its runs' events, which no peer sends, and wait until it is ready."""
    await wire.send(json.dumps({"type": "start", "run_events": "none", **fields}))
    async with aclosing(wire.messages()) as messages:
        async for message in messages:
            if isinstance(message, bytes):
                continue
            if "run_events: unknown key" in message:  # an earlier lcdata, which cannot decline them
                await wire.send(json.dumps({"type": "start", **fields}))
            elif '"error":"' in message:
                raise WrongResult(message)
            elif '"ready"' in message:
                return
    raise WrongResult("the server hung up")


async def open_socket(port: int, path: str, token: str) -> Wire:
    wire, key = await connect(port), base64.b64encode(os.urandom(16)).decode()
    upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\n"
    upgrade += f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n"
    await wire.stream.send_all(request("GET", path, token, more=upgrade))
    if " 101" not in (status := (await wire.read())[0]):
        raise WrongResult(status)
    return wire
