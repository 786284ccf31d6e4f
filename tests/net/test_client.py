import gc
import gzip
import random
import shutil
import ssl
import subprocess
import sys
import time
import tracemalloc
import zlib
from email.utils import formatdate

import pytest
import trio

from lcdata.net import Guard, status_error
from lcdata.net.pool import MAX_IDLE
from lcdata.net.text import read_text
from tests.net.exchanges import answer, endless, fails, fetch, redirect

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


async def text_of(response):
    pieces = []

    async def keep(piece):
        pieces.append(piece)

    assert await read_text(response, 100, keep)
    return "".join(pieces)


def test_importing_does_not_import_httpx():
    code = "import sys, lcdata.net as o; o.Http(); print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_a_request_and_its_reply(net, http):
    async with net.serve(answer(b"caf\xe9", 201, Content_Type="text/plain; charset=latin-1")) as server:
        url = f"http://me:p%40ss@api.test:{server.port}/a?x=a%20b"
        options = {"headers": {"X-Name": "Zoë"}, "params": {"y": "1&2"}, "content": b"hi"}
        async with http.stream("post", url, **options) as response:
            assert (response.status, response.headers["CONTENT-length"]) == (201, "4")
            assert response.url == f"http://api.test:{server.port}/a?x=a%20b&y=1%262"
            assert await text_of(response) == "café"
    [request] = server.requests
    assert (request.method, request.target, request.body) == ("POST", "/a?x=a%20b&y=1%262", b"hi")
    assert request.headers["host"] == f"api.test:{server.port}"
    assert (request.headers["x-name"], request.headers["authorization"]) == ("Zoë", "Basic bWU6cEBzcw==")


@pytest.mark.parametrize("kind", ["text/plain", "text/plain; charset=nope", "text/plain; charset=hex"])
async def test_the_encoding_falls_back_to_utf8(net, http, kind):
    reply = answer("café".encode(), content_type=kind)
    async with net.serve(reply) as server, http.stream("GET", server.url) as response:
        assert await text_of(response) == "café"


async def test_forms_and_files_are_encoded(net, http):
    async with net.serve(answer()) as server:
        await fetch(http, server.url, "POST", data={"a": "b c"})
        await fetch(
            http, server.url, "POST", data={"a": "b"}, files={"file": ("a.wav", b"RIFF", "audio/wav")}
        )
    assert server.requests[0].body == b"a=b+c"
    assert b'filename="a.wav"\r\nContent-Type: audio/wav\r\n\r\nRIFF' in server.requests[1].body


async def test_a_connection_is_reused_and_cookies_are_not(net, http):
    async with net.serve(answer(set_cookie="id=1")) as server:
        assert [await fetch(http, server.url) for _ in range(3)] == [b"ok"] * 3
    assert server.connections == 1
    assert not any("cookie" in request.headers for request in server.requests)


async def test_a_connection_that_the_server_closed_is_replaced(net, http):
    async with net.serve(answer(connection="close")) as server:
        assert [await fetch(http, server.url) for _ in range(2)] == [b"ok"] * 2
    assert server.connections == 2


async def test_the_next_address_is_tried(net, http):
    net.names["two.test"] = ["::1", "127.0.0.1"]
    async with net.serve(answer()) as server:
        assert await fetch(http, f"http://two.test:{server.port}") == b"ok"
    assert net.dialled == ["::1", "127.0.0.1"]


@pytest.mark.parametrize("cancel", [True, False])
async def test_cancelling_or_leaving_closes_the_socket(net, http, cancel, recwarn):
    async with net.serve(endless) as server:
        with trio.CancelScope() as scope:
            async with http.stream("GET", server.url) as response:
                async for chunk in response.chunks(100):
                    assert chunk == b"first"
                    if not cancel:
                        break
                    scope.cancel()
        assert (scope.cancelled_caught, net.open_sockets) == (cancel, 0)
        await server.requests[0].abandoned.wait()
        await server.wait_closed()
    del response
    gc.collect()
    assert [str(warning.message) for warning in recwarn if "generator" in str(warning.message)] == []


async def test_300_streams_with_half_cancelled_leak_nothing(net, http):
    rng, bodies = random.Random(1), []

    async def handler(request, reply):
        await reply.start()
        for piece in "abc":
            await reply.write(piece)
        if request.path == "/cancelled":
            await trio.sleep_forever()

    async def kept():
        bodies.append(await fetch(http, server.url))

    async def cancelled(checkpoints):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fetch, http, server.url + "/cancelled")
            for _ in range(checkpoints):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()

    await http.warm()
    async with net.serve(handler) as server:
        for _ in range(2):  # the second round meets idle connections
            async with trio.open_nursery() as nursery:
                for _ in range(150):
                    nursery.start_soon(kept)
                    nursery.start_soon(cancelled, rng.randrange(60))
            assert net.open_sockets == MAX_IDLE
        assert bodies == [b"abc"] * 300
        await http.aclose()
        assert net.open_sockets == 0
        await server.wait_closed()


async def test_cancelling_a_tls_handshake_closes_the_socket(net, http):
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    net.ports.add(port := listener.socket.getsockname()[1])
    async with listener, trio.open_nursery() as nursery:
        nursery.start_soon(fetch, http, f"https://api.test:{port}")
        peer = await listener.accept()
        assert await peer.receive_some()
        nursery.cancel_scope.cancel()
    assert (len(net.streams), net.open_sockets) == (1, 0)
    await peer.aclose()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_tls_verifies_the_name_not_the_address(net, http, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=api.test -addext"
    await trio.run_process(
        [*command.split(), "subjectAltName=DNS:api.test"], cwd=tmp_path, capture_stderr=True
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    guard = Guard(("127.0.0.1",))
    async with net.serve(answer(), tls) as server:
        for _ in range(2):
            assert await fetch(http, f"https://api.test:{server.port}", guard=guard) == b"ok"
        assert server.connections == 1
        with fails("network", "TLS failed .*mismatch"):
            await fetch(http, f"https://other.test:{server.port}", guard=guard)


@pytest.mark.parametrize(
    ("host", "path", "cause"),
    [("gone", "", "cannot find"), ("down", "", "refused"), ("up", "early", "broke"), ("up", "late", "broke")],
)
async def test_network_faults_are_transient_and_name_only_the_host(net, http, host, path, cause):
    async def handler(request, reply):
        if request.path == "/late":
            await reply.start()
            await reply.write("half")
        await reply.drop()

    net.names |= {"gone.test": [], "down.test": ["::1"]}
    async with net.serve(handler) as server:
        with fails("network", cause) as caught:
            await fetch(http, f"http://me:secret@{host}.test:{server.port}/{path}?key=secret")
    assert caught.value.transient
    assert f"{host}.test" in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"url": url}
            for url in ["", "a.test/secret", "ftp://a.test", "http://", "http://a b/", "http://[x"]
        ),
        *({"url": f"http://a.test{rest}"} for rest in [":0", ":99999", ":secret", "/a\nsecret"]),
        {"url": "http://xn--a/"},
        {"headers": {"X-Key": "secret\r\nHost: b"}},
        {"headers": {"Key: secret": "a"}},
        {"method": "GET /"},
    ],
)
async def test_a_bad_request_is_refused_before_connecting(net, http, options):
    with fails("input") as caught:
        await fetch(http, **{"url": "http://a.test", **options})
    assert "secret" not in str(caught.value)
    assert net.dialled == []


async def test_a_url_that_is_too_long_says_so(http):
    with fails("input", "more than 65536 characters"):
        await fetch(http, "http://a.test/?q=" + "x" * 65536)


async def test_a_declared_length_is_refused_before_the_body(net, http):
    async def handler(request, reply):
        await reply.start(200, {"content-length": "101"})
        if request.method != "HEAD":
            await trio.sleep_forever()

    async with net.serve(handler) as server:
        assert await fetch(http, server.url, "HEAD", limit=100) == b""
        with fails("limit", "100 bytes"):
            await fetch(http, server.url, limit=100)


async def test_a_stream_is_refused_once_it_passes_the_limit(net, http):
    async with net.serve(endless) as server:
        with fails("limit"):
            await fetch(http, server.url, limit=4)


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
    ],
)
async def test_a_compressed_reply_is_inflated(net, http, encoding, pack):
    body = b"abcd" * 65536
    async with net.serve(answer(pack(body), content_encoding=encoding)) as server:
        assert await fetch(http, server.url, limit=len(body)) == body


@pytest.mark.parametrize("body", [b"not gzip", gzip.compress(b"cut short")[:-6]], ids=["wrong", "short"])
async def test_a_damaged_compressed_reply_is_a_fault(net, http, body):
    async with net.serve(answer(body, content_encoding="gzip")) as server:
        with fails("network", "damaged"):
            await fetch(http, server.url)


async def test_a_compression_bomb_is_not_inflated_whole(net, http):
    async with net.serve(answer(gzip.compress(bytes(30_000_000)), content_encoding="gzip")) as server:
        await http.warm()
        tracemalloc.start()
        try:
            with fails("limit"):
                await fetch(http, server.url, limit=100_000)
            assert tracemalloc.get_traced_memory()[1] < 5_000_000
        finally:
            tracemalloc.stop()


async def test_redirects_are_followed_only_when_asked(net, http):
    async with net.serve(redirect) as server:
        async with http.stream("GET", server.url + "/?to=/b") as response:
            assert response.status == 302
        async with http.stream("GET", server.url + "/?to=/b", follow_redirects=True) as response:
            assert (response.url, await response.read(9)) == (server.url + "/b", b"arrived")


@pytest.mark.parametrize(
    ("status", "method", "body"), [(302, "GET", b""), (303, "GET", b""), (307, "POST", b"x")]
)
async def test_a_redirect_keeps_the_body_only_if_its_status_says_so(net, http, status, method, body):
    async with net.serve(redirect) as server:
        await fetch(http, f"{server.url}/?to=/b&status={status}", "POST", content=b"x", follow_redirects=True)
    assert (server.requests[1].method, server.requests[1].body) == (method, body)


async def test_credentials_stay_with_their_origin(net, http):
    headers = {"Authorization": "a", "X-Vendor-Key": "b", "Cookie": "c", "Accept": "text/csv"}
    async with net.serve(redirect) as first, net.serve(redirect) as second:
        await fetch(http, f"{first.url}/?to=/?to={second.url}", headers=headers, follow_redirects=True)
    assert first.requests[1].headers["x-vendor-key"] == "b"
    assert set(second.requests[0].headers) == {"host", "accept", "accept-encoding", "user-agent"}
    assert second.requests[0].headers["accept"] == "text/csv"


@pytest.mark.parametrize(("location", "code", "requests"), [("/", "limit", 11), ("ftp://a.test", "input", 1)])
async def test_endless_and_non_http_redirects_fail(net, http, location, code, requests):
    async with net.serve(answer("", 302, location=location)) as server:
        with fails(code, "redirect"):
            await fetch(http, server.url, follow_redirects=True)
    assert len(server.requests) == requests


def test_a_status_says_whether_to_retry():
    statuses = [400, 401, 404, 408, 409, 422, 429, 500, 529]
    assert [s for s in statuses if status_error("x", s, {}, "").transient] == [408, 409, 429, 500, 529]
    error = status_error("Ollama", 404, {}, "no such\nmodel")
    assert (str(error), error.code) == ("Ollama answered HTTP 404: no such model", "provider")


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("2", 2), ("0.5", 0.5), ("-1", 0), ("soon", None), ("inf", None), (formatdate(1030, usegmt=True), 30)],
)
def test_retry_after_is_seconds_or_a_date(value, seconds, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000)
    assert status_error("x", 429, {"Retry-After": value}, "").retry_after == seconds
