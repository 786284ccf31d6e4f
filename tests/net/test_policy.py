from contextlib import aclosing

import pytest

from lcdata.net import Http
from lcdata.net.policy import sdk_client, tls_context
from tests.net.exchanges import answer, fails, fetch


@pytest.fixture
async def proxy(net, monkeypatch):
    async with net.serve(answer("from the proxy")) as server:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, server.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield server


async def test_only_the_sdks_client_honours_proxy_variables(net, proxy):
    async with net.serve(answer("direct")) as server, sdk_client() as sdk, aclosing(Http()) as http:
        assert (await sdk.get(f"{server.url}/a")).text == "from the proxy"
        assert await fetch(http, f"{server.url}/b") == b"direct"
    assert [request.target for request in proxy.requests] == [f"{server.url}/a"]


async def test_no_proxy_exempts_a_host(net, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    async with net.serve(answer("direct")) as server, sdk_client() as sdk:
        assert (await sdk.get(server.url)).text == "direct"


@pytest.mark.parametrize("system_store", [False, True])
def test_a_missing_certificate_file_is_explained(tmp_path, monkeypatch, system_store):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with fails("config", "check SSL_CERT_FILE"):
        tls_context(system_store=system_store)
