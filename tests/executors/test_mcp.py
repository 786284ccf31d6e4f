"""The `mcp` node, against the SDK's own server, an older one, and lcdata's."""

import json
import os
import sys

import pytest
import trio

from tests.doubles.chat import Call, serve_chat
from tests.loopback import serve
from tests.programs import free_port
from tests.projects import finish, opened
from tests.servers import bearer, serving, until

OFFICIAL = """
import os
from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("test")

@server.tool(structured_output=False)
async def look(word: str, ctx: Context):
    await ctx.report_progress(1, 2)
    await ctx.report_progress(2, 2, "looking")
    seen = [os.path.basename(os.getcwd()), os.environ["GIVEN"], os.environ.get("LCDATA_TOKEN", "none")]
    return [word, *seen, Image(data=b"png", format="png")]

server.run()
"""
# It knows only the handshake, starts a child, and never exits by itself.
OLDER = """
import json, os, subprocess, sys, time

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

print("a banner", flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    method, params = asked["method"], asked.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "older", "version": "1"}}
        send(id=asked["id"], result={"protocolVersion": "2025-06-18", **about})
    elif method == "notifications/cancelled":
        open("cancelled", "w").close()
    elif method == "tools/call" and params["name"] == "wait":
        child = subprocess.Popen(["sleep", "600"])
        told = {"progressToken": params["_meta"]["progressToken"], "progress": 1}
        send(method="notifications/progress", params=told | {"message": f"{os.getpid()} {child.pid}"})
    elif method == "tools/call" and params["name"] == "flood":
        print("x" * 2_000_000, flush=True)
    elif method == "tools/call" and params["name"] == "die":
        sys.exit("out of luck")
    elif "id" in asked:
        send(id=asked["id"], error={"code": -32601, "message": "never heard of it"})
time.sleep(600)
"""


def program(tool, **keys):
    return {"type": "mcp", "command": sys.executable, "args": ["server.py"], "tool": tool, **keys}


def remote(server, tool, **keys):
    return {"type": "mcp", "url": f"{server.url}/mcp", "headers": bearer(), "tool": tool, **keys}


def running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


async def test_a_program_is_called_in_the_nodes_folder_without_our_secrets(run_node, monkeypatch):
    monkeypatch.setenv("LCDATA_TOKEN", "not for it")
    node = program("look", env={"GIVEN": "{{.input.b}}"}, arguments={"word": "{{.input.a}}"})
    record, events = await run_node(node, {"a": "one", "b": "two"}, {"server.py": OFFICIAL})
    assert record.error is None
    assert record.output["text"] == "one\nit\ntwo\nnone"
    assert record.output["attachments"] == [{"type": "image", "data": "cG5n", "mimeType": "image/png"}]
    assert [event.data for event in events if event.event == "chunk"] == ["1/2", "looking"]


async def test_a_cancel_reaches_a_program_and_ends_all_that_it_started(tmp_path):
    async with opened(tmp_path, {"it": program("wait"), "it/server.py": OLDER}) as project:
        run = project.start("it", {})
        async for event in run.events():
            if event.event == "chunk":
                pids = event.data.split()
                await run.cancel()
        assert run.record.status == "cancelled"
        assert os.path.exists(tmp_path / "nodes/it/cancelled") and not any(map(running, pids))


@pytest.mark.parametrize(
    ("node", "cause", "retries"),
    [
        (program("die"), "ended before it answered: out of luck", 1),
        (program("any", args=["-c", "raise SystemExit('no config')"]), "before it answered: no config", 1),
        (program("flood"), "max_output_mb", 0),
        (program("other"), "refused the call: never heard of it", 0),
        (program("any", command="./absent"), "cannot start", 0),
    ],
)
async def test_a_programs_faults_are_explained(run_node, node, cause, retries):
    node = node | {"retry_count": 1, "retry_delay": "1ms"}
    record, events = await run_node(node, {}, {"server.py": OLDER}, {"max_output_mb": 1})
    assert cause in record.error
    assert sum(event.event == "retry" for event in events) == retries


async def test_a_url_is_called_and_its_faults_are_explained(tmp_path, run_node):
    async with serving(tmp_path / "far") as server:
        record, events = await run_node(remote(server, "work"), {"chunk": "so far"})
        assert record.output["structured"] == {"chunk": "so far"}
        assert "so far" in [event.data for event in events]
        for node, input, cause in [
            (remote(server, "work"), {"tag": "t", "fail": 1}, 'the tool "work" failed: step "work": t broke'),
            (remote(server, "wrk"), {}, 'did you mean "work"'),
            (remote(server, "work", headers={}), {}, "HTTP 401"),
            (remote(server, "work"), {"flood": 20}, "max_output_mb"),
        ]:
            record, _ = await run_node(node, input, settings={"max_output_mb": 1})
            assert cause in record.error


async def test_a_cancel_reaches_a_url(tmp_path):
    async with (
        serving(tmp_path / "far") as server,
        opened(tmp_path, {"it": remote(server, "work")}) as project,
    ):
        run = project.start("it", {"seconds": 600})
        await until(lambda: server.seen.alive)
        await run.cancel()
        assert (await finish(run))[0].status == "cancelled"
        await until(lambda: not server.runtime.active)


async def test_an_older_url_is_told_of_a_cancel_and_of_the_sessions_end(tmp_path):
    heard, headers = [], {"Content-Type": "application/json", "Mcp-Session-Id": "s"}

    async def older(request, reply):
        asked = request.json() if request.method == "POST" else {"method": request.method}
        heard.append(asked["method"])
        if asked["method"] == "tools/call":
            try:
                await trio.sleep_forever()
            finally:
                heard.append("hung up")
        if asked["method"] == "server/discover" or "id" not in asked:
            return await reply.send(status=400 if "id" in asked else 202)
        about = {"capabilities": {}, "serverInfo": {"name": "older", "version": "1"}, "tools": []}
        body = {"jsonrpc": "2.0", "id": asked["id"], "result": {"protocolVersion": "2025-06-18", **about}}
        return await reply.send(json.dumps(body).encode(), headers=headers)

    async with serve(older) as server, opened(tmp_path, {"it": remote(server, "any")}) as project:
        run = project.start("it", {})
        await until(lambda: "tools/call" in heard)
        await run.cancel()
        assert {"notifications/cancelled", "DELETE"} <= set(heard)
        await until(lambda: "hung up" in heard)


async def test_a_model_uses_it_as_a_tool(tmp_path, no_real_credentials):
    async with serving(tmp_path / "far") as server, serve_chat() as model:
        model.use(no_real_credentials, "ollama")
        model.replies = [[Call("far", {"text": "snow"})], "It snows."]
        nodes = {
            "it": {"type": "llm", "tools": ["far"]},
            "far": remote(server, "echo", input={"text": "string"}),
        }
        async with opened(tmp_path, nodes) as project:
            assert (await project.run("it", {"message": "Hi"})).output["response"] == "It snows."
        assert model.asked[0].tools["far"]["parameters"]["properties"] == {"text": {"type": "string"}}
        assert json.loads(model.asked[1].messages[-1][1])["structured"] == {"result": "snow"}


async def test_a_timeout_closes_the_connection_to_a_silent_server(run_node):
    async def silent(request, reply):
        await trio.sleep_forever()

    async with serve(silent) as server:
        record, _ = await run_node(remote(server, "any", timeout="200ms"), {})
        assert record.error_code == "timeout"
        await server.wait_closed()


async def test_a_dead_url_is_retried(run_node):
    url = f"http://127.0.0.1:{free_port()}/mcp"
    record, events = await run_node({"type": "mcp", "url": url, "tool": "t", "retry_count": 1}, {})
    assert "127.0.0.1" in record.error and "retry" in [event.event for event in events]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({}, 'either "url" or "command"'),
        ({"url": "http://localhost", "command": "x"}, 'either "url" or "command"'),
        ({"url": "localhost"}, "must start with http"),
        ({"url": "http://{{.input.host}}"}, "is not a template"),
        ({"command": "x", "headers": {"a": "b"}}, 'goes with "url"'),
    ],
)
def test_mistakes_are_found_at_load(problems, keys, problem):
    assert problem in problems({"type": "mcp", "tool": "t", **keys})
