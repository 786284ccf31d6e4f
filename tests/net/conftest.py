import errno
from contextlib import aclosing, asynccontextmanager

import pytest
import trio

from lcdata.net import Http
from tests import loopback


class Network:
    """A fake resolver, and a connector that reaches only the servers that this test started."""

    def __init__(self, connect):
        self.names, self.ports = {}, set()
        self.lookups, self.dialled, self.streams = [], [], []
        self._connect = connect

    async def resolve(self, host, port):
        self.lookups.append(host)
        return self.names.get(host, ["127.0.0.1"])

    async def connect(self, host, port, **options):
        self.dialled.append(host)
        if host != "127.0.0.1" or port not in self.ports:
            raise OSError(errno.ECONNREFUSED, "refused by the test")
        self.streams.append(await self._connect(host, port, **options))
        return self.streams[-1]

    @asynccontextmanager
    async def serve(self, handler, tls=None):
        async with loopback.serve(handler, tls) as server:
            self.ports.add(server.port)
            yield server
            self.ports.remove(server.port)

    @property
    def open_sockets(self):
        return sum(stream.socket.fileno() != -1 for stream in self.streams)


@pytest.fixture(autouse=True)
def net(monkeypatch):
    network = Network(trio.open_tcp_stream)
    monkeypatch.setattr(trio, "open_tcp_stream", network.connect)
    return network


@pytest.fixture
async def http(net):
    async with aclosing(Http(net.resolve)) as client:
        yield client
    assert net.open_sockets == 0
