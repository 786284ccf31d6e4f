"""`on_cancel` in runs that are not durable."""

import pytest
import trio

from tests.projects import call, finish, opened, pipeline


def release(tag="release", seconds=1, **keys):
    return {"node": "work", "input": {"tag": tag, "seconds": seconds, "fail": keys.pop("fail", 0)}, **keys}


def hold(id="hold", **keys):
    return call(id, "work", {"tag": "hold", "seconds": 99, "cleanup": 1}, **{"on_cancel": release()} | keys)


async def test_a_cancel_runs_the_handlers_innermost_first_before_it_returns(tmp_path, autojump_clock):
    group = {"id": "group", "steps": [hold(), hold(id="later")], "on_cancel": release("{{.first.tag}}")}
    main = pipeline(call("first", "work", {"tag": "outer"}, on_cancel=release("never")), group)
    async with opened(tmp_path, {"main": main}) as project:
        run = project.start("main")
        await trio.sleep(1)
        assert (await run.cancel()).status == "cancelled"
        assert (trio.current_time(), project.seen.alive) == (4, 0)
        record, _ = await finish(run)
    assert project.seen.started == [("outer", 0), ("hold", 0), ("release", 2), ("outer", 3)]
    assert [(step.path, step.status) for step in record.steps[1:]] == [
        ("group", "cancelled"),
        ("group/hold", "cancelled"),
        ("group/hold/on_cancel", "completed"),
        ("group/on_cancel", "completed"),
    ]


async def test_a_cancelled_step_is_released_before_its_error_handler(tmp_path, autojump_clock):
    async with opened(tmp_path, {"main": pipeline(hold(on_error=release("handler")))}) as project:
        run = project.start("main")
        await trio.sleep(1)
        await run.cancel("hold")
        assert (await finish(run))[0].status == "completed"
    assert project.seen.started == [("hold", 0), ("release", 2), ("handler", 3)]


@pytest.mark.parametrize(
    ("main", "status", "tags"),
    [
        (pipeline(hold(timeout=2)), "failed", "hold release"),
        (pipeline(hold(timeout=2, retry_count=1)), "failed", "hold release hold release"),
        (pipeline(hold(), timeout=2), "failed", "hold release"),
        (
            pipeline({"id": "r", "race": [hold(), call("b", "reader", {"seconds": 1})]}),
            "completed",
            "hold release",
        ),
        (
            pipeline({"id": "p", "parallel": [hold(), call("b", "writer", {"pieces": [None]})]}),
            "failed",
            "hold release",
        ),
        (pipeline(call("a", "work", {"tag": "hold", "fail": 1}, on_cancel=release())), "failed", "hold"),
    ],
    ids=["timeout", "each attempt", "outer timeout", "race", "sibling fails", "not for its own failure"],
)
async def test_what_makes_it_run(tmp_path, autojump_clock, main, status, tags):
    async with opened(tmp_path, {"main": main}) as project:
        record, _ = await finish(project.start("main"))
    assert (record.status, " ".join(project.seen.tags), record.warnings) == (status, tags, [])


@pytest.mark.parametrize(
    ("handler", "ends_at", "why"),
    [
        (release(seconds=99), 7, "timed out after 5s"),
        (release(seconds=99, timeout=20), 22, "timed out after 20s"),
        (release(fail=1), 3, "release broke"),
    ],
)
async def test_a_slow_or_failing_handler_only_adds_a_warning(tmp_path, autojump_clock, handler, ends_at, why):
    async with opened(tmp_path, {"main": pipeline(hold(on_cancel=handler))}) as project:
        run = project.start("main")
        await trio.sleep(1)
        await run.cancel()
        assert (trio.current_time(), project.seen.alive) == (ends_at, 0)
        record, _ = await finish(run)
    assert (record.status, record.warnings) == ("cancelled", [f'the on_cancel of "hold" failed: {why}'])
