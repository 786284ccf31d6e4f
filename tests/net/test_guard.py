import pytest

from lcdata.net import Guard
from lcdata.net.guard import check_addresses, is_public, parse_ip_literal
from tests.net.exchanges import answer, fails, fetch, redirect

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def test_only_global_addresses_are_public():
    private = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 192.0.0.100
        255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1
        2002:a00:1:: 2001::1 224.0.0.1"""
    assert list(filter(is_public, private.split())) == []
    assert all(map(is_public, ["11.0.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]))


def test_every_spelling_of_an_address_is_read():
    assert {parse_ip_literal(host) for host in ["2130706433", "0x7f000001", "0177.0.0.1", "127.1"]} == {
        "127.0.0.1"
    }
    assert parse_ip_literal("a.test") is None


@pytest.mark.parametrize("entry", ["db.test", "DB.test:81", "10.0.0.5", "10.0.0.5:81", "10.0.0.0/24"])
def test_an_allowed_host_passes(entry):
    check_addresses("db.test", 81, ["10.0.0.5", "::ffff:10.0.0.5", "11.0.0.1"], ["other.test", entry])


@pytest.mark.parametrize("entry", ["", "test", "db.test:82", "10.0.0.6", "10.0.1.0/24", "fd00::/8"])
def test_one_private_address_blocks_a_host(entry):
    with fails("blocked", "db.test .*allow_private_hosts"):
        check_addresses("db.test", 81, ["11.0.0.1", "10.0.0.5"], [entry])


@pytest.mark.parametrize("host", ["inner.test", "127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_the_guard_blocks_before_connecting(net, http, host):
    async with net.serve(answer()) as server:
        with fails("blocked", "allow_private_hosts"):
            await fetch(http, f"http://{host}:{server.port}", guard=Guard())
    assert net.dialled == []


async def test_the_connection_goes_to_the_address_that_was_checked(net, http):
    async with net.serve(answer()) as server:
        assert await fetch(http, f"http://a.test:{server.port}", guard=Guard(("127.0.0.1/32",))) == b"ok"
    assert (net.lookups, net.dialled) == (["a.test"], ["127.0.0.1"])


@pytest.mark.parametrize("earlier", [None, Guard(("a.test",)), Guard(trust_first=True)])
async def test_a_pooled_connection_does_not_bypass_the_guard(net, http, earlier):
    async with net.serve(answer()) as server:
        assert await fetch(http, f"http://a.test:{server.port}", guard=earlier) == b"ok"
        with fails("blocked"):
            await fetch(http, f"http://a.test:{server.port}", guard=Guard())
    assert len(server.requests) == 1


@pytest.mark.parametrize("guard", [Guard(("a.test",)), Guard(trust_first=True)])
async def test_each_redirect_to_another_host_is_checked(net, http, guard):
    async with net.serve(redirect) as server:
        url = f"http://a.test:{server.port}/?to=/?to=http://inner.test:{server.port}"
        with fails("blocked", "inner.test"):
            await fetch(http, url, guard=guard, follow_redirects=True)
    assert [request.headers["host"] for request in server.requests] == [f"a.test:{server.port}"] * 2
