import json

import pytest
import trio
from trio_websocket import ConnectionClosed

import lcdata
from lcdata.runtime import registry
from lcdata.server import streams
from tests.projects import call, pipeline
from tests.servers import FINAL, read_until, serving, sse, until

GREET = {
    "type": "transform",
    "description": "Says hello",
    "template": "Hello, {{.input.name}}",
    "input": {"name": {"type": "string", "required": True}},
}
NODES = {
    "greet": GREET,
    "welcome": pipeline(call("hi", "greet", {"name": "Ada"}), output={"text": "{{.hi.result}}"}),
    "five": pipeline(*(call(f"s{n}", "echo", {"text": "x"}) for n in range(5))),
    "broken": {"type": "transfrom"},
}


async def test_discovery_routes_describe_the_server_and_its_nodes(tmp_path):
    async with serving(tmp_path, NODES) as server:
        assert (await server.get("/api/health")).json() == {"status": "ok", "problems": []}
        info = (await server.get("/api/info")).json()
        assert info["version"] == lcdata.__version__
        assert {"llm", "pipeline"} <= set(info["node_types"])

        listed = (await server.get("/api/nodes")).json()
        nodes = {node["name"]: node for node in listed["nodes"]}
        assert listed["count"] == len(nodes) and "broken" not in nodes
        assert nodes["greet"]["input_schema"]["required"] == ["name"]
        assert nodes["welcome"]["output_schema"]["properties"] == {"text": {"type": "string"}}
        assert [(p["node"], p["file"], p["path"]) for p in listed["problems"]] == [
            ("broken", "broken/broken.json", "$.type")
        ]
        [step] = (await server.get("/api/nodes/welcome")).json()["steps"]
        assert (step["node"], step["type"], step["description"]) == ("greet", "transform", "Says hello")

        paths = (await server.get("/api/openapi.json")).json()["paths"]
        body = paths["/api/nodes/greet/run"]["post"]["requestBody"]["content"]["application/json"]["schema"]
        assert body["properties"]["input"]["properties"] == {"name": {"type": "string"}}


async def test_a_run_answers_with_its_record_and_is_in_history(tmp_path):
    async with serving(tmp_path, NODES) as server:
        reply = await server.run("welcome", run_id="first")
        record = reply.json()
        assert (reply.status_code, record["status"]) == (200, "completed")
        assert (record["run_id"], record["output"]) == ("first", {"text": "Hello, Ada"})
        assert [(step["id"], step["node"]) for step in record["steps"]] == [("hi", "greet")]
        assert (await server.get("/api/runs/first")).json() == record
        assert (await server.post("/api/nodes/welcome/run")).status_code == 200  # no body at all

        failed = await server.run("work", {"fail": 9})
        assert (failed.status_code, failed.json()["error"]) == (500, 'step "work": work broke')


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code", "words"),
    [
        ("POST", "/api/nodes/greet/run", "{}", 400, "input", '"name" is required'),
        ("POST", "/api/nodes/greet/stream", '{"input": {"name": []}}', 400, "input", "expected a string"),
        ("POST", "/api/nodes/greet/run", '{"inputs": {}}', 400, "input", 'did you mean "input"'),
        ("POST", "/api/nodes/greet/run", '{"input": 3}', 400, "input", "expected object"),
        ("POST", "/api/nodes/greet/run", "[]", 400, "input", "must be a JSON object"),
        ("POST", "/api/nodes/greet/run", '{"input": ', 400, "input", "not valid JSON"),
        ("POST", "/api/nodes/greet/run", b'{"env": "\xff"}', 400, "input", "not valid JSON"),
        ("POST", "/api/nodes/greet/run", '{"env": "\\ud800"}', 400, "input", "not valid JSON"),
        ("POST", "/api/nodes/greet/run", '{"input":' + "[" * 200 + "]" * 200 + "}", 400, "input", "128 deep"),
        pytest.param("POST", "/api/nodes/greet/run", "[" * 900_000, 400, "input", "128 deep", id="abyss"),
        pytest.param(
            "POST", "/api/nodes/greet/run", " " * 9_000_000, 413, "too_large", "max_body_mb", id="big"
        ),
        ("POST", "/api/nodes/welcome/run", '{"env": "prod"}', 400, "input", "unknown environment"),
        ("POST", "/api/nodes/welcome/run", '{"run_id": "a/b"}', 400, "input", "a run id has"),
        ("POST", "/api/nodes/welcome/run", '{"timeout": "soon"}', 400, "input", "timeout"),
        ("POST", "/api/nodes/welcome/audio", "{}", 400, "input", "multipart"),
        ("POST", "/api/nodes/gret/run", "{}", 404, "not_found", 'did you mean "greet"'),
        ("POST", "/api/nodes/broken/run", "{}", 422, "broken_node", ":\nbroken/broken.json: $.type"),
        ("GET", "/api/nodes/nobody", "", 404, "not_found", "unknown node"),
        ("GET", "/api/nodes/greet/run", "", 405, "method_not_allowed", "method"),
        ("GET", "/api/nowhere", "", 404, "not_found", "URL"),
        ("GET", "/api/runs/none", "", 404, "not_found", "no run"),
        ("GET", "/api/runs/none/events", "", 404, "not_found", "no run"),
        ("POST", "/api/runs/none/cancel", "", 404, "not_found", "no run"),
        ("GET", "/api/runs?status=done", "", 400, "input", "use one of"),
        ("GET", "/api/runs?limit=-1", "", 400, "input", "limit must be"),
        ("GET", "/api/audio/none.wav", "", 404, "not_found", "no such audio"),
    ],
)
async def test_a_bad_request_is_explained_and_the_next_is_served(
    tmp_path, method, path, body, status, code, words
):
    async with serving(tmp_path, NODES, max_body_mb=1) as server:
        reply = await server.request(method, path, content=body)
        assert (reply.status_code, reply.json()["code"]) == (status, code)
        assert words in reply.json()["error"]
        assert (await server.get("/api/runs")).json()["count"] == 0


async def test_a_body_without_a_length_is_limited_too(tmp_path):
    async def pieces():
        for _ in range(100):
            yield b" " * 50_000

    async with serving(tmp_path, NODES, max_body_mb=1, max_upload_mb=2) as server:
        assert (await server.post("/api/nodes/greet/run", content=pieces())).status_code == 413


async def test_a_body_saved_on_windows_is_accepted(tmp_path):
    async with serving(tmp_path, NODES) as server:
        body = '{\r\n"input": {"name": "Zoë"}\r\n}\r\n'.encode("utf-8-sig")
        reply = await server.post("/api/nodes/greet/run", content=body)
        assert reply.json()["output"] == {"result": "Hello, Zoë"}


async def test_the_same_run_id_twice(tmp_path):
    async with serving(tmp_path, NODES) as server:
        await server.detach("work", {"seconds": 999}, run_id="going")
        first = (await server.run("welcome", run_id="ended")).json()
        for id in ("going", "ended"):
            assert (await server.run("five", run_id=id)).status_code == 409
        assert (await server.get("/api/runs/going")).json()["status"] == "running"

        statuses = []

        async def race():
            statuses.append((await server.run("five", run_id="raced")).status_code)

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(race)
        assert sorted(statuses) == [200] + [409] * 7
    async with serving(tmp_path, NODES) as server:
        assert (await server.run("five", run_id="ended")).status_code == 409
        assert (await server.get("/api/runs/ended")).json() == first


async def test_runs_are_filtered_and_paged_newest_first(tmp_path):
    async with serving(tmp_path, NODES) as server:
        for n in range(5):
            await server.run("welcome", run_id=f"w{n}")
        await server.detach("work", {"seconds": 999}, run_id="slow")

        async def ids(query):
            page = (await server.get(f"/api/runs?{query}")).json()
            assert page["count"] == len(page["runs"])
            return page["total"], [run["run_id"] for run in page["runs"]]

        assert await ids("limit=2") == (6, ["slow", "w4"])
        assert await ids("node=welcome&limit=2&offset=3") == (5, ["w1", "w0"])
        assert await ids("status=running") == (1, ["slow"])
        [slow] = (await server.get("/api/runs?node=work")).json()["runs"]
        assert [step["status"] for step in slow["steps"]] == ["running"]


async def test_sse_and_its_replay(tmp_path):
    async with serving(tmp_path, NODES) as server:
        reply = await server.post("/api/nodes/five/stream", json={"run_id": "r"})
        assert reply.headers["content-type"] == "text/event-stream"
        assert (reply.headers["x-accel-buffering"], reply.headers["cache-control"]) == ("no", "no-cache")
        events = sse(reply.text)
        assert (len(events), events[-1]["event"]) == (12, "run_completed")

        assert sse((await server.get("/api/runs/r/events")).text) == events
        assert (
            sse((await server.get("/api/runs/r/events", headers={"Last-Event-ID": "10"})).text) == events[10:]
        )
        assert (await server.get("/api/runs/r/events?after=12")).status_code == 204
        assert (await server.get("/api/runs/r/events?after=13")).status_code == 400


async def test_an_idle_stream_gets_heartbeats_and_no_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.01)
    async with serving(tmp_path) as server:
        id = await server.detach("work", {"seconds": 999})
        async with server.stream("GET", f"/api/runs/{id}/events") as reply:
            text = ""
            async for piece in reply.aiter_text():
                if (text := text + piece).count(": still running") >= 2:
                    server.runtime.close()
        assert sse(text)[-1]["event"] == "run_cancelled"


@pytest.mark.parametrize("limit", ["age", "all_logs", "one_log"])
async def test_replay_ends_with_410(tmp_path, monkeypatch, limit):
    if limit == "age":
        monkeypatch.setattr(registry, "REPLAY_SECONDS", 0)
    settings = {"all_logs": {"replay_buffer_mb": 0.5}, "one_log": {"event_buffer_mb": 0.5}}.get(limit, {})
    async with serving(tmp_path, **settings) as server:
        await server.run("work", {"flood": 10}, run_id="r")
        assert (await server.get("/api/runs/r/events")).status_code == 410
        assert (await server.get("/api/runs/r")).json()["status"] == "completed"


async def test_a_socket_runs_cancels_and_runs_again(tmp_path):
    async with serving(tmp_path) as server, server.socket("/ws/nodes/work") as socket:
        await socket.send_message(json.dumps({"input": {"chunk": "Hi", "seconds": 999}}))
        assert (await read_until(socket, "chunk"))[-1]["data"] == "Hi"
        await socket.send_message('{"type": "cancel"}')
        assert [e["event"] for e in await read_until(socket, *FINAL)] == ["step_cancelled", "run_cancelled"]

        for wrong in (
            "nonsense",
            b"",
            '{"type": "stop"}',
            '{"env": "x"}',
            '{"type": "cancel", "run_id": "x"}',
        ):
            await socket.send_message(wrong)
            assert json.loads(await socket.get_message())["event"] == "error"

        await socket.send_message(b'{"input": {"tag": "again"}}')
        assert (await read_until(socket, *FINAL))[-1]["output"] == {"tag": "again"}

        await socket.send_message(json.dumps({"input": {"chunk": "Hi", "seconds": 999}}))
        await read_until(socket, "chunk")
        await socket.send_message('{"type": "cancel", "path": "work"}')
        assert (await read_until(socket, *FINAL))[-1]["error_code"] == "step_cancelled"


async def test_an_oversized_message_closes_the_socket(tmp_path):
    async with serving(tmp_path, max_body_mb=0.01) as server, server.socket("/ws/nodes/work") as socket:
        await socket.send_message(" " * 20_000)
        with pytest.raises(ConnectionClosed) as closed:
            await socket.get_message()
        assert closed.value.reason.code == 1009


async def test_runs_wait_in_order_under_the_limit(tmp_path):
    async with serving(tmp_path, max_concurrent_runs=10, max_queued_runs=40) as server:
        for n in range(10):
            await server.detach("work", {"tag": n, "seconds": 999}, run_id=f"r{n}")
        for n in range(10, 50):
            await server.detach("work", {"tag": n, "seconds": 0.005}, run_id=f"r{n}")
        full = await server.run("work")
        assert (full.status_code, full.headers["retry-after"]) == (429, "1")
        assert (await server.get("/api/runs?status=pending")).json()["total"] == 40

        waiting = (await server.post("/api/runs/r20/cancel")).json()
        assert (waiting["status"], waiting["steps"]) == ("cancelled", [])
        await server.post("/api/runs/r0/cancel")
        await until(lambda: len(server.runtime.active) == 9)
        assert server.seen.tags == [n for n in range(50) if n != 20]
        assert server.seen.most == 10


async def test_a_request_can_only_shorten_the_run_timeout(tmp_path):
    async with serving(tmp_path, run_timeout="50ms") as server:
        for asked, applied in (("1h", "0.05s"), (0, "0.05s"), ("10ms", "0.01s")):
            reply = await server.run("work", {"seconds": 999}, timeout=asked)
            assert (reply.status_code, reply.json()["error_code"]) == (500, "timeout")
            assert applied in reply.json()["error"]
