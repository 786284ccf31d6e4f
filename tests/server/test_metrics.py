import re

import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from lcdata.runtime import open_runtime
from lcdata.runtime.registry import RunRegistry
from tests.doubles.chat import serve_chat
from tests.projects import call, load, pipeline
from tests.servers import bearer, read_until, serving, until
from tests.test_docs import ROOT

NODES = {
    "chat": {"type": "llm"},
    "nap": pipeline({"id": "a", "sleep": "1h"}),
    "many": pipeline({"id": "each", "map": {"over": "{{.input.items}}", "as": "item", "node": "echo"}}),
    "slow": pipeline(call("a", "work", {"seconds": 100, "cleanup": 2})),
}


async def scrape(server):
    families = text_string_to_metric_families((await server.get("/metrics")).text)
    return {(s.name, *(s.labels[k] for k in sorted(s.labels))): s.value for f in families for s in f.samples}


async def test_a_scrape_shows_runs_steps_tokens_and_the_queue(tmp_path, no_real_credentials):
    async with serve_chat(["One", "two"]) as model:
        model.use(no_real_credentials, "ollama")
        async with serving(tmp_path, NODES, max_concurrent_runs=1) as server:
            await server.run("chat", {"message": "Hi"})
            await server.run("work", {"fail": 1})
            await server.run("nap")
            async with server.socket("/ws/voice/echo") as socket:
                await socket.send_message('{"type": "start"}')
                await socket.send_message('{"type": "stop"}')
                await read_until(socket, "conversation_ended")
            await server.detach("work", {"seconds": 1000})
            await server.post(f"/api/runs/{await server.detach('work')}/cancel")
            await server.detach("work")
            await server.detach("work")
            seen = await scrape(server)
    expected = {
        ("lcdata_runs_total", "chat", "completed"): 1,
        ("lcdata_runs_total", "work", "failed"): 1,
        ("lcdata_runs_total", "work", "cancelled"): 1,
        ("lcdata_conversations_total", "echo", "stop"): 1,
        ("lcdata_suspensions_total", "nap"): 1,
        ("lcdata_runs_running",): 1,
        ("lcdata_queue_depth",): 2,
        ("lcdata_tokens_total", "input", "chat"): 7,
        ("lcdata_tokens_total", "output", "chat"): 2,
        ("lcdata_first_chunk_seconds_count", "text", "chat"): 1,
        ("lcdata_step_duration_seconds_count", "work", "failed"): 1,
        ("lcdata_cancel_seconds_count", "run"): 1,
    }
    assert {key: seen.get(key) for key in expected} == expected
    names = {re.sub("_(bucket|count|sum)$", "", name) for name, *_ in seen if not name.endswith("_created")}
    documented = re.findall(r"`(lcdata_\w+)`", (ROOT / "docs/monitoring.md").read_text())
    assert {name for name in names if name.startswith("lcdata_")} == set(documented)


async def test_a_scrape_needs_a_token_for_all_nodes_and_each_server_has_its_own_counts(tmp_path):
    async with serving(tmp_path / "a") as server, serving(tmp_path / "b") as other:
        await server.run("echo")
        assert (await server.get("/metrics", headers={"Authorization": ""})).status_code == 401
        assert (await server.get("/metrics", headers=bearer(nodes=["echo"]))).status_code == 403
        assert ("lcdata_runs_total", "echo", "completed") in await scrape(server)
        assert ("lcdata_runs_total", "echo", "completed") not in await scrape(other)


@pytest.fixture
async def measured(tmp_path):
    async with open_runtime(load(tmp_path, NODES)) as runtime:
        registry = RunRegistry(runtime, None).collect_metrics()
        runtime.recorder = None
        yield runtime, lambda name, **labels: registry.get_sample_value(f"lcdata_{name}", labels)


@pytest.mark.parametrize("kind", ["run", "step"])
async def test_a_cancel_is_timed_until_the_work_has_stopped(measured, autojump_clock, kind):
    runtime, value = measured
    run = runtime.start("slow", {})
    await trio.sleep(5)
    if kind == "step":
        await run.cancel_step("a")
    else:
        run.stop()
        await trio.sleep(1)
        run.stop()
    await run.finished.wait()
    assert value("cancel_seconds_sum", kind=kind) == 2
    step = {"node": "work", "status": "cancelled"}
    assert [value("step_duration_seconds_bucket", le=le, **step) for le in ("5.0", "10.0")] == [0, 1]
    assert value("step_duration_seconds_sum", **step) == 7


async def test_the_steps_of_a_long_run_are_counted_a_slice_at_a_time(measured):
    runtime, value = measured
    await runtime.start("many", {"items": [0] * 5000}).finished.wait()
    echo = {"node": "echo", "status": "completed"}
    assert value("step_duration_seconds_count", **echo) < 5000
    await until(lambda: value("step_duration_seconds_count", **echo) == 5000)


async def test_a_node_that_is_not_saved_makes_no_label(measured, tmp_path):
    runtime, value = measured
    draft = load(tmp_path / "draft", {"made_up": {"type": "work"}}).catalog
    await runtime.start("made_up", {}, catalog=draft).finished.wait()
    assert value("runs_total", node="(other)", status="completed") == 1


async def test_the_known_cost_is_counted_even_if_the_runs_total_is_unknown(tmp_path, no_real_credentials):
    steps = [call(name, name, {"message": "Hi"}) for name in ("priced", "chat")]
    nodes = NODES | {"priced": {"type": "llm", "model": "m"}, "both": pipeline(*steps)}
    prices = {"anthropic/m": {"input_mtok": 10_000, "output_mtok": 10_000}}
    async with serve_chat() as model:
        model.use(no_real_credentials, "anthropic")
        async with serving(tmp_path, nodes, prices=prices) as server:
            await server.run("both")
            await server.run("priced", {"message": "Hi"})
            seen = await scrape(server)
            summaries = (await server.get("/api/runs?summary=true")).json()["runs"]
    assert seen["lcdata_cost_dollars_total", "both"] == 0.08
    assert seen["lcdata_unknown_cost_requests_total", "both"] == 1
    assert seen["lcdata_usage_total", "both", "cached_tokens"] == 4
    assert [(run["usage"]["input_tokens"], run["cost"]) for run in summaries] == [(7, 0.08), (14, None)]
