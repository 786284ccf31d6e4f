import shutil
import ssl
from functools import partial

import pytest
import trio
from trio_websocket import serve_websocket

from lcdata._core.scopes import on_cancel
from lcdata.errors import StepError
from lcdata.net import sockets


async def echo(request):
    socket = await request.accept()
    await socket.send_message(f"{request.path} {await socket.get_message()}")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_a_secure_socket_verifies_the_name(net, nursery, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost -addext"
    await trio.run_process(
        [*command.split(), "subjectAltName=DNS:localhost"], cwd=tmp_path, capture_stderr=True
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    monkeypatch.setattr(sockets, "_tls", sockets._tls.__wrapped__)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server = await nursery.start(partial(serve_websocket, echo, "127.0.0.1", 0, tls))
    net.ports.add(server.port)
    monkeypatch.setattr(trio, "open_tcp_stream", lambda host, port: net.connect("127.0.0.1", port))
    async with sockets.open_socket("Echo", f"https://localhost:{server.port}/a?b=c", {}) as socket:
        await socket.send_message("hello")
        assert await socket.get_message() == "/a?b=c hello"
    with pytest.raises(StepError, match="the socket to Echo broke"):
        async with sockets.open_socket("Echo", f"https://127.0.0.1:{server.port}/", {}):
            pass


async def test_a_cancel_is_reacted_to_before_any_task_runs_and_an_end_is_not():
    reactions = []
    async with on_cancel(lambda: reactions.append("ended")):
        await trio.testing.wait_all_tasks_blocked()
    with trio.CancelScope() as scope:
        async with on_cancel(lambda: reactions.append("cancelled")):
            await trio.testing.wait_all_tasks_blocked()
            scope.cancel()
            reactions.append("after")
    assert reactions == ["cancelled", "after"]


async def test_a_socket_that_breaks_as_it_is_cancelled_is_only_cancelled(net, nursery):
    async def break_when_cancelled():
        try:
            await trio.sleep_forever()
        finally:
            raise trio.BrokenResourceError

    server = await nursery.start(partial(serve_websocket, lambda r: r.accept(), "127.0.0.1", 0, None))
    net.ports.add(server.port)
    with trio.CancelScope() as scope:
        async with (
            sockets.open_socket("Echo", f"http://127.0.0.1:{server.port}/", {}),
            trio.open_nursery() as own,
        ):
            own.start_soon(break_when_cancelled)
            scope.cancel()
            await trio.sleep_forever()
    assert scope.cancelled_caught
