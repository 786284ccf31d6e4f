import random

import pytest
import trio

from lcdata.errors import ConflictError, NotFoundError
from tests.projects import call, finish, opened, pipeline


async def test_no_tick_of_a_nested_pipeline_follows_a_cancel(tmp_path, autojump_clock):
    ticker = pipeline(
        {"id": "l", "loop": {"max_iterations": 99, "steps": [call("t", "work", {"seconds": 1})]}}
    )
    main = pipeline(call("a", "ticker", on_error="work"), call("hook", "work", {"tag": "hook"}))
    async with opened(tmp_path, {"ticker": ticker, "main": main}) as project:
        run = project.start("main")
        await trio.sleep(1.5)
        assert (await run.cancel()).status == "cancelled"
        await trio.sleep(10)
        record, _ = await finish(run)
        assert project.seen.started == [(None, 0), (None, 1)]  # and so neither the handler nor the hook
        assert [step.status for step in record.steps] == ["cancelled", "cancelled", "completed", "cancelled"]


async def test_cancel_returns_only_when_the_work_has_stopped(tmp_path, autojump_clock):
    async with opened(tmp_path, {}) as project:
        run = project.start("work", {"seconds": 99, "cleanup": 3})
        await trio.sleep(1)
        await run.cancel()
        assert (trio.current_time(), project.seen.alive) == (4, 0)


async def test_a_run_cancelled_before_it_starts_does_nothing(tmp_path):
    async with opened(tmp_path, {}) as project:
        run = project.start("work")
        await run.cancel()
        assert [event.event for event in (await finish(run))[1]] == ["run_cancelled"]
        assert project.seen.started == []


@pytest.mark.parametrize("concurrency", [1, 500])
async def test_a_map_over_transforms_lets_others_run_and_stops_at_once(tmp_path, concurrency):
    body = {"over": "{{.input.all}}", "node": "echo", "input": {"text": "x"}, "concurrency": concurrency}
    async with opened(tmp_path, {"main": pipeline({"id": "m", "map": body})}) as project:
        run = project.start("main", {"all": list(range(50_000))})
        async for event in run.events():
            if event.event == "map_progress":
                break
        assert (await project.run("echo", {"text": "served"})).output == {"result": "served"}
        started = len(run.record.steps)
        record = await run.cancel()
        assert record.status == "cancelled"
        assert len(record.steps) == started < 10_000


@pytest.mark.parametrize("handled", [True, False])
async def test_a_cancelled_step_is_not_retried_and_goes_to_its_handler(tmp_path, autojump_clock, handled):
    slow = call(
        "slow", "work", {"seconds": 99, "cleanup": 1}, retry_count=3, on_error="work" if handled else None
    )
    main = pipeline({"id": "g", "parallel": [slow, call("other", "work", {"seconds": 5})], "retry_count": 3})
    async with opened(tmp_path, {"main": main}) as project:
        run = project.start("main")
        await trio.sleep(1)
        with pytest.raises(NotFoundError, match='did you mean "g/slow"'):
            await run.cancel("g/slo")
        assert (await run.cancel("g/slow")).steps[1].status == "cancelled"
        assert trio.current_time() == 2
        with pytest.raises(ConflictError):
            await run.cancel("g/slow")
        record, events = await finish(run)
    assert "retry" not in [event.event for event in events]
    if handled:
        assert record.output["g"]["slow"] == {"error": "the step was cancelled", "step_id": "slow"}
    else:
        assert (record.status, record.error_code, record.duration_ms) == ("failed", "step_cancelled", 2000)


def random_pipelines(rng):
    nodes, ids = {}, iter(range(10**6))

    def steps(depth):
        listed = [step(depth) for _ in range(rng.randint(1, 3))]
        if rng.random() < 0.3:
            pieces = rng.choices(["a", "b", "choke", None], [6, 6, 1, 1], k=3)
            writer = call(f"s{next(ids)}", "writer", {"pieces": pieces}, **policies())
            text = f"{{{{.{writer['id']}.response}}}}"
            listed += [writer, call(f"s{next(ids)}", "reader", {"text": text, "seconds": 1}, **policies())]
        return listed

    def policies():
        handler = {"node": "work", "input": {"seconds": rng.randint(0, 2), "response": "sorry"}}
        options = {"timeout": rng.randint(1, 5), "retry_count": 2, "on_error": handler, "if": False}
        return {key: value for key, value in options.items() if rng.random() < (0.03 if key == "if" else 0.2)}

    def step(depth):
        kinds = ["work", "echo"] + ["switch", "parallel", "race", "loop", "map", "steps", "nested"] * (
            depth < 3
        )
        kind, id = rng.choice(kinds), f"s{next(ids)}"
        if kind == "work":
            given = {"tag": id, "seconds": rng.randint(0, 3), "cleanup": rng.choice([0, 0, 0.5])}
            keys = {
                "node": "work",
                "input": given | {"fail": rng.choice([0] * 6 + [1, 9]), "transient": True},
            }
        elif kind == "echo":
            keys = {"node": "echo", "input": {"text": id}}
        elif kind == "switch":
            keys = {
                "switch": f"{{{{{rng.randint(0, 1)}}}}}",
                "cases": {"0": step(depth + 1), "1": step(depth + 1)},
            }
        elif kind in ("parallel", "race"):
            keys = {kind: [step(depth + 1) for _ in range(rng.randint(1, 3))]}
        elif kind == "loop":
            keys = {"loop": {"max_iterations": 2, "steps": steps(depth + 1)}}
        elif kind == "map":
            keys = {"map": {"over": [1, 2, 3], "concurrency": rng.randint(1, 3), "steps": steps(depth + 1)}}
        elif kind == "steps":
            keys = {"steps": steps(depth + 1)}
        else:
            nodes[id] = pipeline(*steps(depth + 1))
            keys = {"node": id}
        return {"id": id, **keys, **policies()}

    return nodes | {"main": pipeline(*steps(0))}


@pytest.mark.parametrize("seed", range(150))
async def test_random_pipelines_stop_cleanly_at_random_moments(tmp_path, autojump_clock, seed):
    rng = random.Random(seed)
    async with opened(tmp_path, random_pipelines(rng)) as project:
        tasks = trio.lowlevel.current_statistics().tasks_living
        for action in ("nothing", "cancel", "cancel", "step", "step", "timeout"):
            project.seen.started.clear()
            moment = rng.choice([rng.randint(0, 4), rng.uniform(0, 6)])
            run = project.start("main", timeout=moment + 0.25 if action == "timeout" else 0)
            await trio.sleep(moment)
            for _ in range(rng.randint(0, 5)):
                await trio.lowlevel.checkpoint()
            before = run.record
            running = [step.path for step in before.steps if step.status == "running"]
            if action == "cancel":
                after = await run.cancel()
                assert after.status == ("cancelled" if before.ended_at is None else before.status)
                assert project.seen.alive == 0
            elif action == "step" and running:
                path = rng.choice(running)
                steps = {step.path: step for step in (await run.cancel(path)).steps}
                assert steps[path].status == "cancelled"
            record, _ = await finish(run)
            if action == "cancel":
                assert len(record.steps) == len(before.steps)
            assert record.error_code != "internal"
            assert all(step.status != "running" and step.error_code != "internal" for step in record.steps)
            assert project.seen.alive == 0
            await trio.lowlevel.checkpoint()
            assert trio.lowlevel.current_statistics().tasks_living == tasks
