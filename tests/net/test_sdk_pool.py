import pytest
import trio

from lcdata.net import sdk_pool
from lcdata.net.policy import sdk_client
from lcdata.net.sdk_pool import PooledClient
from tests.net.exchanges import answer, endless


async def by_path(request, reply):
    await (endless if request.path == "/endless" else answer())(request, reply)


async def begin(sdk, url):
    return await sdk.send(sdk.build_request("GET", url), stream=True)


async def burst(sdk, url, count):
    for response in [await begin(sdk, url) for _ in range(count)]:
        assert await response.aread() == b"ok"


async def test_a_burst_leaves_a_limited_number_of_connections_to_reuse(net, monkeypatch):
    monkeypatch.setattr(sdk_pool, "MAX_IDLE", 4)
    async with net.serve(answer()) as server:
        async with sdk_client() as sdk:
            await burst(sdk, server.url, 7)
            assert (len(net.dialled), net.open_sockets) == (7, 4)
            await burst(sdk, server.url, 4)
            assert len(net.dialled) == 7
        assert net.open_sockets == 0


async def test_an_abandoned_reply_does_not_hide_an_open_connection(net):
    async with net.serve(by_path) as server, sdk_client() as sdk:
        await burst(sdk, server.url, 2)
        await (await begin(sdk, f"{server.url}/endless")).aclose()
        assert net.open_sockets == 1
        assert (await sdk.get(server.url)).text == "ok"
        assert len(net.dialled) == 2


async def test_a_request_closes_the_connections_that_have_expired(net, mock_clock):
    async with net.serve(answer()) as server, PooledClient(90, trust_env=False) as sdk:
        await burst(sdk, server.url, 3)
        mock_clock.jump(91)
        await sdk.get(server.url)
        assert net.open_sockets == 1


async def test_closing_ends_replies_in_progress_and_refuses_more(net):
    async with net.serve(by_path) as server:
        sdk = sdk_client()
        response = await begin(sdk, f"{server.url}/endless")
        await sdk.aclose()
        assert net.open_sockets == 0
        await response.aclose()
        with pytest.raises(RuntimeError, match="closed"):
            await sdk.get(server.url)


async def test_a_cancel_at_any_moment_leaves_no_connection(net):
    async with net.serve(endless) as server, sdk_client() as sdk:
        for checkpoints in range(40):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(sdk.get, server.url)
                for _ in range(checkpoints):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            assert net.open_sockets == 0
        assert server.requests


async def test_connections_share_cookies(net):
    async with net.serve(answer(set_cookie="route=a")) as server, sdk_client() as sdk:
        await burst(sdk, server.url, 2)
    assert server.requests[1].headers["cookie"] == "route=a"
