"""What the clients of the soak do. Each notes the runs that were accepted, and the ends that it was told."""

import json
from collections import Counter, defaultdict

import trio
from msgspec.json import decode

from tests.runtime.plugins import ERRORS, SURROGATES
from tests.servers import FINAL, sse
from tests.soak.client import Connection, websocket

CHEAP = {"echo": 600, "chain": 340}
COSTLY = {"anthropic": 5, "openai": 5, "ollama": 8, "spoken": 8, "fetch": 15, "shell": 4, "query": 12}
NODES = CHEAP | COSTLY | {"family": 1.5, "slow_query": 1.5, "awkward": 15, "huge": 0.5, "faulty": 10}
ACTS = [*ERRORS, *SURROGATES, "two errors", "exit in a task"]  # what `faulty` does
_ON_A_SOCKET = 20


class Clients:
    def __init__(self, port, random):
        self.port, self.random = port, random
        self.sent, self.done, self.told = 0, Counter(), {}

    def request(self, **keys):
        self.sent += 1
        own_id = {"run_id": f"chosen-{self.sent}"} if self.random.random() < 0.05 else {}
        return {"input": {"text": f"run-{self.sent}", "act": ACTS[self.sent % len(ACTS)]}, **own_id, **keys}

    def note(self, id, status=None):
        self.told.setdefault(id, set()).update([status] if status else [])

    def note_events(self, events):
        """All of one run's."""
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1)), events
        assert [event for event in events if event["event"] in FINAL] == events[-1:], events
        self.note(events[0]["run_id"], events[-1]["event"].removeprefix("run_"))

    async def work(self, until):
        visits = {self.sync: 50, self.streamed: 16, self.detached: 10, self.cancelled: 6, self.socket: 6}
        visits |= {self.leaving: 5, self.leaving_a_stream: 5, self.stalled: 0.1}
        with Connection(self.port) as connection:
            while self.sent < until:
                [visit] = self.random.choices([*visits], [*visits.values()])
                await self.visit(visit, connection, *self.random.choices([*NODES], [*NODES.values()]))

    async def visit(self, visit, connection, node):
        with trio.fail_after(120):  # only so that a hang is a failure
            await visit(connection, node)
        self.done[visit.__name__] += 1

    async def sync(self, connection, node):
        status, body = await connection.ask(f"/api/nodes/{node}/run", self.request())
        record = decode(body)
        assert (status, record.get("status")) in ((200, "completed"), (500, "failed")), record
        self.note(record["run_id"], record["status"])

    async def streamed(self, connection, node):
        status, body = await connection.ask(f"/api/nodes/{node}/stream", self.request())
        assert status == 200, body
        self.note_events(sse(body.decode()))

    async def detached(self, connection, node):
        id = await self.detach(connection, node)
        if self.random.random() < 0.5:
            status, body = await connection.ask(f"/api/runs/{id}/events")
            if status != 410:  # a flood may have pushed it out of the replay buffer
                self.note_events(sse(body.decode()))

    async def cancelled(self, connection, node):
        id = await self.detach(connection, node)
        await self._dawdle()
        await self._cancel(connection, id)

    async def leaving(self, connection, node):
        await connection.send(f"/api/nodes/{node}/run", self.request())
        await self._dawdle()
        connection.drop(reset=self.random.random() < 0.5)

    async def leaving_a_stream(self, connection, node):
        await self._open_stream(connection, node)
        await self._dawdle()
        connection.drop(reset=self.random.random() < 0.5)

    async def stalled(self, connection, node):
        """More is sent than the buffers of a socket hold, and none is read."""
        with Connection(self.port) as reader:
            async with websocket(self.port, "/ws/nodes/flood") as socket:
                await socket.send_message(json.dumps(self.request()))
                ids = [decode(await socket.get_message())["run_id"], await self._open_stream(reader, "flood")]
                await trio.sleep(1)
                for id in ids:
                    await self._cancel(connection, id)

    async def socket(self, connection, node):
        count = _ON_A_SOCKET if node in CHEAP else 3
        ending, runs = self.random.choices(["read", "cancel", "leave"], [8, 1, 1])[0], defaultdict(list)
        async with websocket(self.port, f"/ws/nodes/{node}") as socket:
            for _ in range(count):
                await socket.send_message(json.dumps(self.request()))
            if ending == "cancel":
                await self._dawdle()
                await socket.send_message('{"type": "cancel"}')
            while count and not (runs and ending == "leave"):
                event = decode(await socket.get_message())
                assert "seq" in event, event
                runs[id := event["run_id"]].append(event)
                self.note(id)
                if event["event"] in FINAL:
                    self.note_events(runs[id])
                    count -= 1

    async def converse(self, speech):
        """One spoken turn, which is heard out, interrupted or walked away from."""
        ending = self.random.choices(["heard out", "interrupted", "left"], [3, 1, 1])[0]
        async with websocket(self.port, "/ws/voice/voice") as socket:

            async def until(*names):
                while True:
                    message = await socket.get_message()
                    event = decode(message) if isinstance(message, str) else {"event": "audio"}
                    assert event["event"] != "error", event
                    if event["event"] in FINAL:
                        self.note(event["run_id"], event["event"].removeprefix("run_"))
                    if event["event"] in names:
                        return event["event"]

            with trio.fail_after(120):
                for start in range(0, len(speech), 8000):
                    await socket.send_message(speech[start : start + 8000])
                if await until("audio", "turn_completed") == "audio" and ending != "left":
                    if ending == "interrupted":
                        await socket.send_message('{"type": "interrupt"}')
                    await until("turn_completed")
        self.done[f"conversation {ending}"] += 1

    async def _dawdle(self):
        await trio.sleep(self.random.choice([0, 0.002, 0.02, 0.1]))

    async def detach(self, connection, node):
        status, body = await connection.ask(f"/api/nodes/{node}/run", self.request(detach=True))
        assert status == 202, body
        self.note(id := decode(body)["run_id"])
        return id

    async def _open_stream(self, connection, node):
        await connection.send(f"/api/nodes/{node}/stream", self.request())
        assert await connection.head() == 200
        self.note(id := connection.header("x-run-id"))
        return id

    async def _cancel(self, connection, id):
        status, body = await connection.ask(f"/api/runs/{id}/cancel", b"")
        assert status in (200, 409), body
        self.note(id, "cancelled" if status == 200 else decode(body)["error"].split()[-1])
