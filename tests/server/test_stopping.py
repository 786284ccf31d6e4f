"""Every way in which work ends early leaves no task behind, and no reader can hold it up."""

import json
import socket

import pytest
import trio
from trio_websocket import ConnectionClosed

from tests.projects import call, pipeline
from tests.servers import FINAL, read_until, serving, sse, tasks, until

SLOW = call("slow", "work", {"tag": "slow", "seconds": 999, "cleanup": 0.02, "flood": "{{.input.flood}}"})
MAP = {"id": "m", "map": {"over": "{{.input.items}}", "node": "echo", "input": {"text": "x"}}}
NODES = {
    "job": pipeline(
        {"id": "both", "parallel": [SLOW, SLOW | {"id": "other"}]},
        call("hook", "work", {"tag": "hook"}),
        input={"flood": {"type": "int", "default": 0}},
    ),
    "guarded": pipeline(SLOW | {"on_error": "echo"}, input={"flood": {"type": "int", "default": 0}}),
    "wide": pipeline({"id": "again", "loop": {"max_iterations": 20, "steps": [MAP]}}),
}
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": 13,
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Content-Length": None,
}


def frame(message):
    payload = json.dumps(message).encode()
    return bytes([0x81, 0x80 | len(payload), 0, 0, 0, 0]) + payload


async def begin(server, transport, **request):
    """Start the run "r" on a connection that nobody reads."""
    request["run_id"] = "r"
    if transport == "socket":
        stream = await server.raw("GET", "/ws/nodes/job", headers=UPGRADE)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 101")
        await stream.send_all(frame(request))
    else:
        stream = await server.raw("POST", f"/api/nodes/job/{transport}", request)
    await until(lambda: len(server.seen.started) == 2)
    return stream


async def stall(server, transport):
    """Far more than the sockets' buffers hold has been emitted when this returns."""
    stream = await begin(server, transport, input={"flood": 150})
    await until(lambda: server.runtime.active["r"].log.size > 30_000_000)
    return stream


async def at_rest(server):
    """The tasks of a server that has started and has no client. Its later clients keep no connection."""
    server.headers["Connection"] = "close"
    await until(lambda: any(task.name.endswith("_serve_one_listener") for task in tasks()))
    return tasks()


@pytest.mark.parametrize("transport", ["run", "stream", "socket"])
@pytest.mark.parametrize("ending", ["disconnect", "cancel", "timeout"])
async def test_stopping_a_run_leaves_nothing_running(tmp_path, transport, ending):
    async with serving(tmp_path, NODES, keep_alive="300ms") as server:
        before = await at_rest(server)
        async with await begin(server, transport, timeout=0.2 if ending == "timeout" else 0):
            if ending == "cancel":
                await server.post("/api/runs/r/cancel")
                assert server.seen.alive == 0
            elif ending == "timeout":
                await server.ended("r")
        record = await server.ended("r")
        assert (record["status"], record["error_code"]) == (
            ("failed", "timeout") if ending == "timeout" else ("cancelled", None)
        )
        assert (server.seen.alive, server.seen.tags) == (0, ["slow", "slow"])
        await until(lambda: tasks() <= before)


@pytest.mark.parametrize("transport", ["stream", "socket"])
async def test_a_detached_run_outlives_its_client(tmp_path, transport):
    async with serving(tmp_path, NODES) as server:
        await (await begin(server, transport, detach=True)).aclose()
        await until(lambda: not any(task.name.endswith("task_group._handle") for task in tasks()))
        assert (await server.get("/api/runs/r")).json()["status"] == "running"


@pytest.mark.parametrize("transport", ["stream", "socket"])
@pytest.mark.parametrize("ending", ["disconnect", "cancel", "shutdown"])
async def test_a_stalled_reader_blocks_nothing(tmp_path, transport, ending):
    before = tasks()
    with trio.fail_after(50):
        async with serving(tmp_path, NODES, send_timeout="1h") as server:
            stream = await stall(server, transport)
            run = server.runtime.active["r"]
            if ending == "cancel" and transport == "socket":
                await stream.send_all(frame({"type": "cancel"}))
            elif ending == "cancel":
                await server.post("/api/runs/r/cancel")
            elif ending == "disconnect":
                await stream.aclose()
            if ending != "shutdown":
                await run.finished.wait()
    assert (run.record.status, server.seen.alive, tasks()) == ("cancelled", 0, before)
    await stream.aclose()


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="this system has no TCP_USER_TIMEOUT")
async def test_a_stalled_reader_is_dropped_in_the_end(tmp_path):
    async with serving(tmp_path, NODES, send_timeout="1s") as server, await stall(server, "stream"):
        assert (await server.ended("r"))["status"] == "cancelled"


async def test_a_reader_that_falls_behind_is_told_so(tmp_path):
    async with serving(tmp_path, NODES, event_buffer_mb=1) as server:
        async with server.stream("POST", "/api/nodes/work/stream", json={"input": {"flood": 600}}) as reply:
            await until(lambda: not server.runtime.active)
            last = (await reply.aread()).split(b"\n\n")[-2]
        assert json.loads(last.removeprefix(b"data: "))["code"] == "events_lost"


async def test_a_disconnect_is_noticed_behind_many_messages(tmp_path):
    async with serving(tmp_path, NODES) as server:
        async with await stall(server, "socket") as stream:
            await stream.send_all(frame({"type": "unknown"}) * 500)
        assert (await server.ended("r"))["status"] == "cancelled"


async def test_cancel_is_repeatable_but_not_after_another_end(tmp_path):
    async with serving(tmp_path, NODES) as server:
        id = await server.detach("job")
        first = (await server.post(f"/api/runs/{id}/cancel")).json()
        assert (first["cancelled"], first["status"]) == (id, "cancelled")
        assert (await server.post(f"/api/runs/{id}/cancel")).json() == first
        await server.run("echo", run_id="done")
        assert (await server.post("/api/runs/done/cancel")).status_code == 409
        assert (await server.post("/api/runs/done/cancel", json={"path": "echo"})).status_code == 409


async def test_the_client_of_a_cancelled_run_gets_its_record(tmp_path):
    async with serving(tmp_path, NODES) as server, trio.open_nursery() as nursery:

        async def cancel():
            await until(lambda: server.seen.alive)
            await server.post("/api/runs/r/cancel")

        nursery.start_soon(cancel)
        reply = await server.run("job", run_id="r")
        assert (reply.status_code, reply.json()["status"]) == (200, "cancelled")


async def test_cancelling_one_step(tmp_path):
    async with serving(tmp_path, NODES) as server:
        id = await server.detach("guarded")
        await until(lambda: server.seen.alive)
        assert (await server.post(f"/api/runs/{id}/cancel", json={"path": "slo"})).status_code == 404
        record = (await server.post(f"/api/runs/{id}/cancel", json={"path": "slow"})).json()
        assert (record["steps"][0]["status"], server.seen.alive) == ("cancelled", 0)
        assert (await server.ended(id))["status"] == "completed"


async def test_a_huge_map_lets_other_requests_through_and_stops_at_once(tmp_path):
    async with serving(tmp_path, NODES) as server:
        id = await server.detach("wide", {"items": [0] * 50_000})
        assert (await server.run("echo")).status_code == 200
        record = (await server.post(f"/api/runs/{id}/cancel")).json()
        assert record.get("status") == "cancelled", record
        assert len(record["steps"]) > 2


async def test_at_shutdown_every_transport_gets_its_final_event(tmp_path):
    heard = {}

    async def listen(url, task_status):
        async with type(server)(server.state, url) as client, client.socket("/ws/nodes/job") as socket:
            await socket.send_message("{}")
            async with client.stream("POST", "/api/nodes/job/stream") as reply:
                await until(lambda: server.seen.alive == 4)
                task_status.started()
                heard["stream"] = sse((await reply.aread()).decode())[-1]["event"]
            heard["socket"] = (await read_until(socket, *FINAL))[-1]["event"]
            with pytest.raises(ConnectionClosed) as closed:
                await socket.get_message()
            heard["close"] = closed.value.reason.code

    async with trio.open_nursery() as nursery, serving(tmp_path, NODES) as server:
        await nursery.start(listen, server.url)
    assert heard == {"stream": "run_cancelled", "socket": "run_cancelled", "close": 1001}


async def test_a_connection_is_reused_after_an_early_refusal_or_closed_openly(tmp_path):
    async with serving(tmp_path) as server:
        for size in (0, 10, 3_000_000) * 5:
            refused = await server.post(
                "/api/nodes/echo/run", content=b" " * size, headers={"Authorization": ""}
            )
            assert refused.status_code == 401
            assert (await server.run("echo")).status_code == 200
