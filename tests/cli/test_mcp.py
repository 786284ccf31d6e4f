import json
import os
import signal
import subprocess
import sys

import pytest
import trio
from mcp import Client, StdioServerParameters, types

from tests.cli.conftest import GIVE_UP
from tests.servers import until

NODES = {
    "echo": {"type": "transform", "template": "{{.input.text}}"},
    "wait": {"type": "command", "command": "sh", "args": ["-c", "echo $$; exec sleep 600"]},
    "fetch": {"type": "http", "url": "{{.input.url}}"},
}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


def alive(pid):
    return os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_calls_streams_cancels_and_is_notified_of_edits(cli, mode):
    cli.write(NODES | {"hidden": NODES["echo"]})
    arguments = ["-m", "lcdata", "mcp", "--allow", "echo,wait,fetch"]
    program = StdioServerParameters(
        command=sys.executable, args=arguments, cwd=cli.root, env=dict(os.environ)
    )
    pids, news = [], []

    async def hear(progress, total, message):
        if message.strip().isdecimal():
            pids.append(int(message))
            scope.cancel()

    async def note(message):
        news.append(type(message))

    async with Client(program, mode=mode, message_handler=note) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["echo", "fetch", "wait"]
        assert (await client.call_tool("echo", {"text": "é"})).structured_content == {"result": "é"}
        with trio.CancelScope() as scope:
            await client.call_tool("wait", progress_callback=hear)
        await until(lambda: not alive(pids[0]))
        own = await trio.open_tcp_listeners(0, host="127.0.0.1")
        async with own[0]:
            url = f"http://127.0.0.1:{own[0].socket.getsockname()[1]}"
            assert "allow_private_hosts" in (await client.call_tool("fetch", {"url": url})).content[0].text
        if mode == "legacy":
            news.clear()
            cli.write({"echo": NODES["echo"] | {"description": "New."}})
            await until(lambda: types.ToolListChangedNotification in news)
        else:
            with trio.fail_after(GIVE_UP):
                async with client.listen(tools_list_changed=True) as changes:
                    cli.write({"echo": NODES["echo"] | {"description": "New."}})
                    while (await client.list_tools()).tools[0].description != "New.":
                        await anext(changes)


@pytest.mark.parametrize("end", ["input", "signal"])
def test_shutdown_cancels_the_runs_and_stdout_holds_only_the_protocol(cli, end):
    cli.write(NODES | {"bad": {"type": "nope"}})
    process = cli.start("mcp", stdin=subprocess.PIPE)
    process.stdin.write(b"not JSON\n")
    for message in (
        {"id": 1, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "wait", "_meta": {"progressToken": 0}}},
    ):
        process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
    process.stdin.flush()
    told = (json.loads(line).get("params", {}).get("message", "") for line in process.stdout)
    pid = int(next(message for message in told if message.strip().isdecimal()))
    process.stdin.close() if end == "input" else process.send_signal(signal.SIGTERM)
    assert process.wait(GIVE_UP) == 0 and not alive(pid)
    assert all(json.loads(line)["jsonrpc"] for line in process.stdout)
    assert b"Traceback" not in process.stderr.read()


def test_mistakes_are_explained(cli):
    cli.write(NODES, {"max_body_mb": 0.001})
    assert 'did you mean "echo"' in cli.refused("mcp", "--allow", "ech")
    assert "staging" in cli.refused("mcp", "--env", "staging")
    assert "max_body_mb" in cli.refused("mcp", stdin=b"x" * 5000, status=1)
    cli.program = [
        sys.executable,
        "-c",
        "import sys, lcdata.cli; sys.modules['mcp'] = None; lcdata.cli.main()",
    ]
    assert "'mcp' extra" in cli.refused("mcp", status=1)
