"""A connection that closes while the server writes to it is no fault."""

import socket
from contextlib import asynccontextmanager

import hypercorn
import pytest
import trio

from lcdata._core.faults import fault_counts
from lcdata.server.connections import serve_app

UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
CLOSE_FRAME = b"\x88\x80\0\0\0\0"
UPLOAD = b"POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n"


@asynccontextmanager
async def port_of(app):
    config = hypercorn.Config()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        config.bind = [f"fd://{listener.detach()}"]
    stop = trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve_app, app, config, stop.wait)
        yield port
        stop.set()


@pytest.mark.parametrize(
    ("request_head", "first", "ending", "last"),
    [
        (UPGRADE, {"type": "websocket.accept"}, CLOSE_FRAME, {"type": "websocket.close"}),
        (
            UPLOAD,
            {"type": "http.response.start", "status": 200, "headers": []},
            b"not a chunk\r\n",
            {"type": "http.response.body", "body": b"more", "more_body": True},
        ),
    ],
    ids=["both_close_a_websocket", "an_upload_breaks_during_its_reply"],
)
async def test_a_write_that_crosses_the_clients_end_is_dropped(request_head, first, ending, last):
    """Each delay is tried many times, as Trio runs the tasks that are ready in a random order."""
    delays = [turns for turns in range(8) for _ in range(25)]
    to_app, from_client = trio.open_memory_channel(1)
    written, before = [], fault_counts()

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            raise NotImplementedError
        await send(first)
        for _ in range(turns := await from_client.receive()):
            await trio.lowlevel.checkpoint()
        await send(last)
        written.append(turns)

    async with port_of(app) as port:
        for turns in delays:
            async with await trio.open_tcp_stream("127.0.0.1", port) as client:
                await client.send_all(request_head)
                await client.receive_some()
                to_app.send_nowait(turns)
                await client.send_all(ending)
                async for _ in client:
                    pass
    assert (sorted(written), fault_counts()) == (delays, before)
