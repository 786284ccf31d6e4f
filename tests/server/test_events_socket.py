"""/ws/events, over real sockets."""

import json
from contextlib import AsyncExitStack

import pytest
import trio
from trio_websocket import ConnectionClosed, connect_websocket_url, wrap_client_stream

from lcdata.errors import StoreError
from lcdata.knowledge.graphs import open_graphs
from lcdata.server.ws import events, topics
from lcdata.store.graphs.operations import parse_operations
from tests.projects import pipeline, write_project
from tests.servers import bearer, read_until, serving, tasks, until

TOPICS = ("runs", "conversations", "waits", "nodes")
NODES = {
    "ask": pipeline({"id": "ok", "wait": {"prompt": "May I?", "approvers": ["ada"]}}),
    "parrot": {"type": "transform", "template": "{{.input.message}}", "input": {"message": "string"}},
}
SLOW = {"node": "work", "input": {"seconds": 999}}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(topics, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(events, "HEARTBEAT_SECONDS", 0.03)


async def send(socket, type, id="1", **fields):
    await socket.send_message(json.dumps({"type": type, "id": id, **fields}))


async def reply(socket):
    return (await read_until(socket, "watching", "changed", "events", "end", "error"))[-1]


async def watch(socket, *names):
    for name in names:
        await send(socket, "watch", name, topic=name)
        assert await reply(socket) == {"event": "watching", "id": name, "topic": name}


async def changes(socket, *expected):
    """Wait for the expected topics to change, and return all that have after several more polls."""
    heard = []
    with trio.fail_after(20):
        while not {message.get("topic") for message in heard} >= {*expected}:
            heard += await read_until(socket, "changed")
    await send(socket, "nonsense")  # its error comes after every heartbeat that was waiting
    for name in ("error", *["heartbeat"] * 4):
        heard += await read_until(socket, name)
    return {message["topic"] for message in heard if message["event"] == "changed"}


async def events_of(socket):
    messages = await read_until(socket, "end", "error")
    assert messages[-1]["event"] == "end"
    return [event for message in messages for event in message.get("events", ())]


async def test_a_watcher_hears_of_each_change_that_it_may_see_and_of_no_other(tmp_path):
    async with serving(tmp_path, NODES) as server, AsyncExitStack() as stack:
        tokens = (
            bearer(),
            bearer("root", admin=True),
            bearer("bob"),
            bearer(nodes=["echo"]),
            bearer(envs=["x"]),
        )
        sockets = [await stack.enter_async_context(server.socket("/ws/events", token)) for token in tokens]
        ada, admin, bob, other_node, other_env = sockets
        for socket in sockets:
            await watch(socket, *TOPICS)
        await watch(admin, "graphs")

        async def expect(*names):
            for socket in (ada, admin):
                assert await changes(socket, *names) >= {*names}

        id = await server.detach("work", {"seconds": 999})
        await expect("runs")
        await server.post(f"/api/runs/{id}/cancel")
        await expect("runs")
        id = (await server.run("ask")).json()["run_id"]
        await expect("runs", "waits")
        await server.post(f"/api/runs/{id}/resume")
        await expect("runs", "waits")
        async with server.socket("/ws/voice/parrot") as call:
            await call.send_message('{"type": "start", "speak": false}')
            id = (await read_until(call, "ready"))[-1]["conversation_id"]
            await expect("conversations")
            await call.send_message('{"type": "text", "text": "Hello"}')
            await expect("conversations")
            await call.send_message('{"type": "stop"}')
            await read_until(call, "conversation_ended")
            await expect("conversations")
        await server.delete(f"/api/conversations/{id}")
        await expect("conversations")
        assert [await changes(socket) for socket in (bob, other_node, other_env)] == [set()] * 3

        for edit in (NODES["parrot"] | {"template": "Squawk"}, "{broken"):
            write_project(tmp_path, {"parrot": edit})
            await expect("nodes")
        assert await changes(other_node) == set()
        graphs = await open_graphs(server.runtime.services)
        await graphs.apply("birds", parse_operations([{"op": "add_node", "name": "Owl"}]))
        assert await changes(admin, "graphs") == {"graphs"}
        await send(other_node, "watch", topic="graphs")
        assert (await reply(other_node))["code"] == "forbidden"


async def test_watchers_share_a_poll_which_outlasts_an_outage_and_ends_with_them(tmp_path, monkeypatch):
    async def fail(query):
        raise StoreError("the store is away")

    async with serving(tmp_path) as server:
        async with server.socket("/ws/events") as one, server.socket("/ws/events") as two:
            for socket in (one, two):
                await watch(socket, "runs")
            assert len(server.state.topic_polls) == 1
            with monkeypatch.context() as patch:
                patch.setattr(server.state.run_registry.history, "fingerprint", fail)
                await changes(one, "runs")
            await changes(one, "runs")
            await send(one, "unsubscribe", "runs")
            await changes(one), await changes(two)
            await server.run("echo")
            assert (await changes(two, "runs"), await changes(one)) == ({"runs"}, set())
        await until(lambda: not any("_EventsSocket" in task.name for task in tasks()))


async def test_a_run_is_started_and_followed_from_any_seq_by_its_client_alone(tmp_path):
    async with serving(tmp_path) as server, server.socket("/ws/events") as socket:
        await send(socket, "run", node="work", input={"n": 1234567890123456789}, run_id="mine")
        whole = await events_of(socket)
        assert whole[-1]["output"] == {"n": 1234567890123456789}
        assert [event["seq"] for event in whole] == [*range(1, len(whole) + 1)]
        for after in (0, 2, len(whole)):
            await send(socket, "follow", run_id="mine", after=after)
            assert await events_of(socket) == whole[after:]
        await send(socket, "follow", run_id="mine", after=99)
        assert (await reply(socket))["code"] == "input"
        await send(socket, "run", node="echo", run_id="mine")
        assert (await reply(socket))["code"] == "conflict"
        for token in (bearer("bob"), bearer(nodes=["echo"]), bearer(envs=["x"])):
            async with server.socket("/ws/events", token) as other:
                await send(other, "follow", run_id="mine")
                assert (await reply(other))["code"] == "not_found"


async def test_leaving_cancels_only_the_runs_that_were_started_here_and_not_detached(tmp_path):
    async with serving(tmp_path) as server:
        await server.detach("work", {"seconds": 999}, run_id="followed")
        async with server.socket("/ws/events") as socket:
            await send(socket, "follow", "followed", run_id="followed")
            for id in ("unsubscribed", "left", "detached"):
                await send(socket, "run", id, **SLOW, run_id=id, detach=id == "detached")
            await send(socket, "unsubscribe", "unsubscribed")
            await changes(socket)
            assert (await server.ended("unsubscribed"))["status"] == "cancelled"
            assert "left" in server.runtime.active
        assert (await server.ended("left"))["status"] == "cancelled"
        assert server.runtime.active.keys() == {"followed", "detached"}


async def test_a_wrong_message_gets_an_error_and_the_socket_goes_on(tmp_path):
    wrong = [
        ("{", "not valid JSON"),
        (b"", "must be a JSON object"),
        ('{"type": "watch", "topic": "runs"}', 'needs an "id"'),
        ('{"type": ["watch"], "id": "1"}', '"type" must be'),
        ('{"type": "watch", "id": "1", "topic": "run"}', 'did you mean "runs"'),
        ('{"type": "watch", "id": "nodes", "topic": "runs"}', "is in use"),
        ('{"type": "follow", "id": "1", "run_id": "x", "after": -1}', "after"),
        ('{"type": "follow", "id": "1", "run_id": "x\\u0000"}', "run_id"),
        ('{"type": "run", "id": "1"}', "node"),
        ('{"type": "run", "id": "1", "node": "ecco"}', 'did you mean "echo"'),
    ]
    async with serving(tmp_path) as server, server.socket("/ws/events") as socket:
        await watch(socket, "nodes")
        for message, words in wrong:
            await socket.send_message(message)
            assert words in (await reply(socket))["error"]
        for number in range(1, events.MAX_SUBSCRIPTIONS + 1):
            await send(socket, "watch", str(number), topic="nodes")
            assert (await reply(socket)).get("code") == (
                "busy" if number == events.MAX_SUBSCRIPTIONS else None
            )


async def test_the_socket_ends_with_its_token(tmp_path):
    async with serving(tmp_path) as server, server.socket("/ws/events", bearer(seconds=3)) as socket:
        await send(socket, "run", **SLOW, run_id="slow")
        assert (await read_until(socket, "error"))[-1]["code"] == "unauthorized"
        with pytest.raises(ConnectionClosed) as closed:
            await read_until(socket)
        assert (closed.value.reason.code, (await server.ended("slow"))["status"]) == (1008, "cancelled")


async def test_a_stalled_reader_delays_no_run_and_no_shutdown_and_can_still_cancel(tmp_path):
    headers = [*bearer().items()]
    async with trio.open_nursery() as clients:
        async with serving(tmp_path) as server:
            stream = await trio.open_tcp_stream("127.0.0.1", server.base_url.port)
            stalled = await wrap_client_stream(
                clients, stream, "localhost", "/ws/events", extra_headers=headers
            )
            await send(stalled, "run", "slow", **SLOW, run_id="slow")
            await send(stalled, "run", "flood", node="work", input={"flood": 300}, run_id="flood")
            await until(lambda: len(server.seen.started) == 2)
            assert (await server.ended("flood"))["status"] == "completed"
            await send(stalled, "unsubscribe", "slow")
            assert (await server.ended("slow"))["status"] == "cancelled"

            url = f"ws{server.url[4:]}/ws/events"
            reading = await connect_websocket_url(clients, url, extra_headers=headers, message_queue_size=999)
            await send(reading, "run", **SLOW)
            await until(lambda: len(server.seen.started) == 3)
        assert (await events_of(reading))[-1]["event"] == "run_cancelled"
        with pytest.raises(ConnectionClosed) as closed:
            await read_until(reading)
        assert closed.value.reason.code == 1001
        clients.cancel_scope.cancel()
    await stream.aclose()
