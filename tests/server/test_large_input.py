import json

from tests.servers import SECRET, read_until, serving

COUNT = {"type": "transform", "template": "{{index .input.numbers 0}}", "input": {"numbers": "[]int"}}


async def test_an_input_that_is_checked_in_a_thread_is_converted_and_its_faults_are_masked(tmp_path):
    numbers = ["1"] * 20_000
    async with serving(tmp_path, {"count": COUNT}) as server, server.socket("/ws/nodes/count") as socket:
        assert (await server.run("count", {"numbers": numbers})).json()["input"] == {"numbers": [1] * 20_000}
        await socket.send_message(json.dumps({"input": {"numbers": [*numbers, SECRET]}}))
        [refusal] = await read_until(socket, "error")
        assert refusal["error"] == 'count: input "numbers[20000]": expected an integer, got "***"'
