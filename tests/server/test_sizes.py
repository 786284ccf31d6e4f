import json

from tests.projects import call, pipeline
from tests.server.test_mcp import connected
from tests.servers import SECRET, read_until, serving, until

COUNT = {"type": "transform", "template": "{{index .input.numbers 0}}", "input": {"numbers": "[]int"}}


async def test_an_input_that_is_checked_in_a_thread_is_converted_and_its_faults_are_masked(tmp_path):
    numbers = ["1"] * 20_000
    async with serving(tmp_path, {"count": COUNT}) as server, server.socket("/ws/nodes/count") as socket:
        assert (await server.run("count", {"numbers": numbers})).json()["input"] == {"numbers": [1] * 20_000}
        await socket.send_message(json.dumps({"input": {"numbers": [*numbers, SECRET]}}))
        [refusal] = await read_until(socket, "error")
        assert refusal["error"] == 'count: input "numbers[20000]": expected an integer, got "***"'


async def test_a_page_counts_the_current_size_of_active_runs(tmp_path):
    steps = [call("first", "work", {"seconds": 60}, on_error="echo")]
    steps += [call("second", "work", {"seconds": 60, "page": "x" * 60_000})]
    async with serving(tmp_path, {"growing": pipeline(*steps)}, max_output_mb=0.1) as server:
        ids = [await server.detach("growing") for _ in range(3)]
        for id in ids:
            await server.post(f"/api/runs/{id}/cancel", json={"path": "first"})
        await until(lambda: len(server.seen.started) == 6)
        page = (await server.get("/api/runs")).json()
        assert (page["count"], page["total"]) == (2, 3)


async def test_a_socket_is_not_compressed_since_that_would_block_the_loop(tmp_path):
    offer = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": 13,
        "Content-Length": None,
    }
    offer |= {"Sec-WebSocket-Key": "a" * 22 + "==", "Sec-WebSocket-Extensions": "permessage-deflate"}
    async with serving(tmp_path) as server, await server.raw("GET", "/ws/nodes/echo", b"", offer) as stream:
        head = await stream.receive_some()
        assert head.startswith(b"HTTP/1.1 101") and b"deflate" not in head


async def test_large_arguments_reach_an_mcp_tool_and_are_checked(tmp_path):
    async with serving(tmp_path, {"count": COUNT}) as server, connected(server) as client:
        result = await client.call_tool("count", {"numbers": ["7"] * 20_000})
        assert result.structured_content == {"result": "7"}
        refused = await client.call_tool("count", {"numbers": [*["7"] * 20_000, "x"]})
        assert refused.is_error and "numbers[20000]" in refused.content[0].text
