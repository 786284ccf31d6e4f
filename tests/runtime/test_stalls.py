"""A task that holds the event loop is named. A busy machine adds stalls, so none of these counts on quiet."""

import gc
import time

import pytest
import trio

from lcdata.runtime.telemetry.stalls import monitor_stalls
from tests.projects import call, opened, pipeline
from tests.servers import serving


def stalls(caplog, **fields):
    found = [line.fields for line in caplog.records if line.name == "lcdata.stalls"]
    return [stall for stall in found if fields.items() <= stall.items()]


@pytest.mark.parametrize("how", [{}, {"then_wait": True}, {"in_task": True}])
async def test_a_blocking_plugin_is_named_with_its_run_and_step(tmp_path, caplog, how):
    branches = [call("culprit", "blocking", how), call("bystander", "work", {"seconds": 0.2})]
    main = pipeline(call("before", "echo"), {"id": "both", "parallel": branches}, call("after", "echo"))
    async with opened(tmp_path, {"blocking": {"type": "blocking"}, "main": main}) as project:
        record = await project.run("main")
    [stall, *_] = stalls(caplog, run_id=record.run_id, node="main", step="both/culprit", step_node="blocking")
    assert stall["wall_ms"] >= 150 and stall["cpu_ms"] < 100
    assert 'step "both/culprit" of "main" held the event loop' in caplog.text


async def test_computing_counts_as_the_tasks_own_cpu_and_shows_in_the_metrics(tmp_path, caplog):
    async with serving(tmp_path, {"blocking": {"type": "blocking"}}) as server:
        await server.run("blocking", {"compute": True})
        metrics = (await server.get("/metrics")).text
    assert max(stall["cpu_ms"] for stall in stalls(caplog, step="blocking")) >= 150
    assert float(metrics.partition("\nlcdata_stalls_total ")[2].split()[0]) >= 1


async def test_a_task_outside_any_run_is_named_once_however_many_runtimes_watch(caplog):
    async def block():
        gc.collect()
        time.sleep(0.11)

    with monitor_stalls(), monitor_stalls():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(block, name="watched")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(block, name="unwatched")
    [stall] = stalls(caplog, task="watched")
    assert "run_id" not in stall and stall["full_gc"]
    assert not stalls(caplog, task="unwatched")
