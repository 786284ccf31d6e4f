"""A real lcdata server on a free loopback port, in the test's own process."""

import json
from contextlib import asynccontextmanager

import httpx
import msgspec
import trio
from trio_websocket import open_websocket_url

from lcdata.server.auth.tokens import issue
from lcdata.server.serving import listening, open_server_state
from tests.projects import Seen, load

SECRET = "a secret that is only for these tests"
FINAL = ("run_completed", "run_failed", "run_cancelled")


def bearer(client="ada", **scope):
    return {"Authorization": f"Bearer {issue(SECRET, client, **scope)}"}


class Server(httpx.AsyncClient):
    """Also a client of the server, with a token for `ada`."""

    def __init__(self, state, url):
        super().__init__(base_url=url, headers=bearer(), timeout=120, trust_env=False, verify=False)
        self.state, self.url, self.runtime = state, url, state.runtime
        self.seen = state.runtime.services.shared.one(Seen)

    async def run(self, node, input=None, headers=None, **keys):
        return await self.post(f"/api/nodes/{node}/run", json={"input": input or {}, **keys}, headers=headers)

    async def detach(self, node, input=None, **keys):
        reply = await self.run(node, input, detach=True, **keys)
        assert reply.status_code == 202, reply.text
        return reply.json()["run_id"]

    async def ended(self, id):
        await until(lambda: id not in self.runtime.active)
        return (await self.get(f"/api/runs/{id}")).json()

    def socket(self, path, headers=None):
        given = [*(bearer() if headers is None else headers).items()]
        return open_websocket_url(f"ws{self.url[4:]}{path}", extra_headers=given, max_message_size=10**8)

    async def raw(self, method, path, body=b"", headers=None):
        """A connection on which a request has been sent, and nothing read."""
        stream = await trio.open_tcp_stream("127.0.0.1", self.base_url.port)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"Host": "localhost", "Content-Length": len(body), **bearer(), **(headers or {})}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
        await stream.send_all(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
        return stream


@asynccontextmanager
async def serving(root, nodes=None, **settings):
    files = load(root, nodes or {}, {"port": 0, "jwt_secret": SECRET} | settings)
    async with open_server_state(files) as state, listening(state) as url, Server(state, url) as server:
        yield server


async def until(condition):
    with trio.fail_after(20):  # only so that a hang is a failure
        while not condition():
            await trio.sleep(0.002)


def sse(text):
    """The events of an SSE body, each of whose messages must be an id and data."""
    events = []
    for message in filter(None, text.split("\n\n")):
        if not message.startswith(":"):
            id, data = message.split("\n")
            events.append(msgspec.json.decode(data.removeprefix("data: ")))
            assert id == f"id: {events[-1]['seq']}"
    return events


async def read_until(socket, *names):
    events = []
    while not events or events[-1]["event"] not in names:
        events.append(json.loads(await socket.get_message()))
    return events


def tasks():
    found, nurseries = set(), list(trio.lowlevel.current_root_task().child_nurseries)
    while nurseries:
        for task in nurseries.pop().child_tasks:
            found.add(task)
            nurseries += task.child_nurseries
    return found
