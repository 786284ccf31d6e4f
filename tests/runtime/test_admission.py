"""The queue is bounded by the memory of its inputs, as well as by their number."""

import tracemalloc

import msgspec
import pytest
import trio.testing

from lcdata.runtime.admission import memory_of
from tests.projects import opened
from tests.servers import serving

SHAPES = {
    "text": "word " * 100_000,
    "floats": [n / 7 for n in range(50_000)],
    "words": [f"w{n}" for n in range(50_000)],
    "objects": [{"a": 1}] * 50_000,
    "messages": [{"role": "user", "content": "What is the time?"}] * 20_000,
    "empty lists": [[]] * 100_000,
    "uneven": ["x" * 300_000, [{"a": []}] * 20_000],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_estimate_is_near_the_memory_that_parsing_takes(shape):
    encoded = msgspec.json.encode(SHAPES[shape])
    tracemalloc.start()
    try:
        parsed = msgspec.json.decode(encoded)
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.8 < memory_of(parsed) / taken < 2


async def test_waiting_inputs_are_bounded_in_bytes(tmp_path):
    large = {"items": [{"a": 1}] * 10_000}  # 80 kB of JSON, and 2 MB once parsed
    async with serving(tmp_path, max_concurrent_runs=1, max_queued_mb=5) as server:
        first = await server.detach("work", {"seconds": 600})
        waiting = [await server.detach("echo", large) for _ in range(2)]
        refused = await server.run("echo", large, detach=True)
        assert refused.json()["code"] == "busy" and "max_queued_mb" in refused.text
        waiting.append(await server.detach("echo", {"text": "a small one still fits"}))
        await server.post(f"/api/runs/{waiting.pop(0)}/cancel")
        waiting.append(await server.detach("echo", large))
        await server.post(f"/api/runs/{first}/cancel")
        assert [(await server.ended(id))["status"] for id in waiting] == ["completed"] * 3
        assert "\nlcdata_queue_bytes 0.0" in (await server.get("/metrics")).text


async def test_an_empty_queue_takes_an_input_of_any_size(tmp_path):
    async with serving(tmp_path, max_concurrent_runs=1, max_queued_mb=0.01) as server:
        await server.detach("work", {"seconds": 600})
        assert (await server.run("echo", {"text": "x" * 100_000}, detach=True)).status_code == 202


async def test_submit_lets_other_tasks_run_while_it_measures_a_large_input(tmp_path):
    input = {"items": [{"a": 1}] * 100_000}
    async with opened(tmp_path, {}, {"max_concurrent_runs": 1}) as project:
        runtime, first = project._runtime, project.start("work", {"seconds": 600})
        with trio.testing.assert_checkpoints():
            await runtime.submit(runtime.prepare("echo", input))
        assert first.record.status == "running" and runtime.admission.waiting_bytes == memory_of(input)
