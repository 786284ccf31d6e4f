"""A write happens once, whatever retries or recovers around it."""

import sqlite3
from contextlib import closing

import pytest

from lcdata.errors import StepError
from tests import projects
from tests.loopback import serve
from tests.programs import free_port
from tests.projects import Probe, Work, call, finish, load, opened, pipeline

FAULT = {"tag": "fault", "fail": 1, "transient": True}
RETRY = {"retry_count": 2, "retry_delay": 0}


class Read(Work):
    pure = True


class Forbidding(Probe):
    async def execute(self, context, input):
        context.forbid_retry()
        if input.get("fail"):
            raise StepError("it broke", transient=True)
        return {}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setitem(projects.TYPES, "read", Read)
    monkeypatch.setitem(projects.TYPES, "forbidding", Forbidding)

    async def run(main, **nodes):
        types = {"read": {"type": "read"}, "forbidding": {"type": "forbidding"}}
        async with opened(tmp_path, types | nodes | {"main": main}) as project:
            record, run.events = await finish(project.start("main"))
            run.tags = project.seen.tags
        return record

    return run


def write(id, **input):
    return call(id, "work", {"tag": id, **input})


def read(id, **input):
    return call(id, "read", {"tag": id, **input})


async def test_a_retry_repeats_neither_an_insert_nor_an_append(run, tmp_path):
    with closing(sqlite3.connect(tmp_path / "x.db")) as db:
        db.execute("CREATE TABLE t (n)")
    record = await run(
        pipeline(
            call("insert", "insert"),
            call("log", "append", {"path": "log", "content": "row {{(index .insert.rows 0).n}}\n"}),
            call("fault", "read", FAULT | {"fail": 2}),
            **RETRY,
        ),
        insert={"type": "database", "connection": "x.db", "query": "INSERT INTO t VALUES (7) RETURNING n"},
        append={"type": "file", "operation": "append"},
    )
    assert (record.status, record.output["insert"]["rows"]) == ("completed", [{"n": 7}])
    assert (tmp_path / "data/log").read_text() == "row 7\n"
    with closing(sqlite3.connect(tmp_path / "x.db")) as db:
        assert db.execute("SELECT n FROM t").fetchall() == [(7,)]
    assert [(step.path, step.write) for step in record.steps] == [
        ("insert", "finished"),
        ("log", "finished"),
        *((path, None) for path in ("fault", "fault#2", "fault#3")),
    ]


@pytest.mark.parametrize("nested", [False, True])
async def test_steps_after_the_last_write_run_again_and_those_before_do_not(run, nested):
    steps = [read("prepare"), write("submit"), read("poll")]
    first = [call("job", "job")] if nested else steps
    record = await run(pipeline(*first, call("check", "read", FAULT), **RETRY), job=pipeline(*steps))
    assert record.status == "completed"
    assert run.tags == ["prepare", "submit", "poll", "fault", "poll", "fault"]


@pytest.mark.parametrize("where", ["node", "pipeline"])
async def test_an_idempotent_write_is_repeated(run, where):
    main = pipeline(call("w", "again", {"tag": "w"}), call("f", "read", FAULT), **RETRY)
    await run(
        main | {"idempotent": where == "pipeline"}, again={"type": "work", "idempotent": where == "node"}
    )
    assert run.tags == ["w", "fault"] * 2


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ([read("r", chunk="x"), write("w", chunk="y")], "completed"),
        ([write("w"), read("r", chunk="x")], "failed"),
        ([{"id": "p", "parallel": [write("w"), read("r", chunk="x")]}], "failed"),
        ([call("sub", "idempotent")], "failed"),
    ],
)
async def test_a_retry_never_sends_a_chunk_again(run, steps, status):
    sub = pipeline(read("r", chunk="x"), write("w"), idempotent=True)
    record = await run(pipeline(*steps, call("f", "read", FAULT), **RETRY), idempotent=sub)
    chunks = [event.data for event in run.events if event.event == "chunk"]
    assert (record.status, len(chunks)) == (status, len(set(chunks)))


async def test_a_write_in_doubt_stops_the_retries_above_it_and_the_error_says_so(run, autojump_clock):
    record = await run(pipeline(write("pay", seconds=9) | {"timeout": 1}, **RETRY))
    assert (run.tags, record.error_code, record.steps[0].write) == (["pay"], "timeout", "begun")
    assert 'not retried: step "pay" may have done its write' in record.error


async def test_retry_count_on_the_very_call_repeats_a_write_that_timed_out(run, autojump_clock):
    await run(pipeline(write("pay", seconds=9) | {"timeout": 1, **RETRY}))
    assert run.tags == ["pay"] * 3


@pytest.mark.parametrize(("code", "times"), [(0, 1), (1, 2)])
async def test_a_command_that_exits_non_zero_may_run_again(run, tmp_path, code, times):
    probe = {"type": "command", "command": "sh", "args": ["-c", f"echo x >> tries; exit {code}"]}
    record = await run(pipeline(call("c", "probe"), call("f", "read", FAULT), **RETRY), probe=probe)
    assert (record.status, (tmp_path / "nodes/probe/tries").read_text()) == ("completed", "x\n" * times)


async def test_a_post_that_was_answered_is_reused(run):
    async def created(request, reply):
        await reply.send(b"order 1", 201)

    async with serve(created) as server:
        post = {"type": "http", "method": "POST", "url": server.url, "retry_count": 1}
        record = await run(pipeline(call("p", "post"), call("f", "read", FAULT), **RETRY), post=post)
    assert (record.output["p"]["body"], len(server.requests)) == ("order 1", 1)


async def test_a_post_that_found_no_connection_is_retried(run):
    post = {"type": "http", "method": "POST", "url": f"http://127.0.0.1:{free_port()}/"}
    record = await run(pipeline(call("p", "post"), **RETRY), post=post)
    assert [(step.error_code, step.write) for step in record.steps] == [("network", None)] * 3


@pytest.mark.parametrize("fails", [True, False])
async def test_forbid_retry_holds_for_the_step_and_all_above(run, fails):
    steps = call("x", "forbidding", {"fail": fails}, **RETRY), call("f", "read", FAULT)
    record = await run(pipeline(*steps, **RETRY))
    assert record.status == "failed" and "retry" not in [event.event for event in run.events]


async def test_a_handler_reuses_a_write_with_the_same_input_and_may_ask_for_the_calls(run):
    record = await run(
        pipeline(call("a", "first", on_error="second")),
        first=pipeline(write("hold"), read("f", fail=1)),
        second=pipeline(
            write("hold"),
            write("other"),
            input={"calls": "[]object"},
            output={"held": "{{.hold.tag}}", "calls": "{{.input.calls}}"},
        ),
    )
    assert run.tags == ["hold", "f", "other"]
    made = {"node": "work", "input": {"tag": "hold"}, "finished": True, "output": {"tag": "hold"}}
    assert record.output["a"] == {"held": "hold", "calls": [made]}


async def test_a_handler_that_is_the_failed_pipeline_goes_on_where_that_stopped(run):
    same, flaky = call("w", "work", {"tag": "same"}), {"tag": "f{{.loop.index}}", "fail": "{{.loop.index}}"}
    body = {"max_iterations": 3, "steps": [same, call("f", "read", flaky)]}
    sub = pipeline({"id": "l", "loop": body})
    await run(pipeline(call("a", "sub", on_error="sub")), sub=sub)
    assert run.tags == ["same", "f0", "same", "f1", "f1", "same", "f2"]


async def test_a_handler_does_not_repeat_a_write_in_doubt(run, autojump_clock):
    slow = write("pay", seconds=9) | {"timeout": 1}
    record = await run(pipeline(slow | {"on_error": {"node": "work", "input": slow["input"]}}))
    assert (run.tags, record.error_code) == (["pay"], "in_doubt")


@pytest.mark.parametrize(("handler", "times"), [("work", 1), ("reporting", 2)])
async def test_a_handler_that_is_itself_the_write_repeats_it_only_if_it_asks_for_the_error(
    run, handler, times
):
    charge = {"node": handler, "input": {"tag": "charge"}}
    await run(
        pipeline(call("a", "first", on_error=charge)),
        first=pipeline({"id": "c", **charge}, read("f", fail=1)),
        reporting={"type": "work", "input": {"error": "string"}},
    )
    assert run.tags.count("charge") == times


async def test_a_retry_does_not_repeat_what_a_failed_handler_wrote(run):
    charge = write("charge", fail=1, transient=True)
    record = await run(
        pipeline(charge | {"on_error": "second"}, **RETRY), second=pipeline(charge, call("f", "read", FAULT))
    )
    assert (record.status, run.tags) == ("completed", ["charge", "charge", "fault"])


async def test_a_write_in_doubt_refuses_every_later_call_like_it(run, autojump_clock):
    pay = write("pay", seconds=9) | {"timeout": 1}
    record = await run(
        pipeline(call("a", "first", on_error="second")),
        first=pipeline(pay),
        second=pipeline(call("again", "first", on_error="read"), pay),
    )
    assert (run.tags.count("pay"), record.error_code) == (1, "in_doubt")


async def test_a_doubt_outlasts_a_later_attempt_that_did_nothing(run, tmp_path):
    script = "[ -e tried ] && exit 1; touch tried; sleep 60"
    flaky = {"type": "command", "command": "sh", "args": ["-c", script], "fail_on_error": True}
    record = await run(
        pipeline(call("a", "flaky", timeout=1, retry_count=1, retry_delay=0, on_error="report")),
        flaky=flaky,
        report={"type": "read", "input": {"calls": "[]object"}},
    )
    assert record.steps[0].write == "begun"
    assert [(made["node"], made["finished"]) for made in record.output["a"]["calls"]] == [("flaky", False)]


async def test_an_agents_fallback_does_not_repeat_a_write(run):
    members = [{"id": id, "node": id, "input": {"x": 1}} for id in ("first", "spare")]
    edges = [{"source": "first", "target": "spare", "type": "Fallback To"}]
    agent = {"type": "agent", "nodes": members, "edges": edges}
    record = await run(
        pipeline(call("a", "agent", {"message": "Book it."})),
        agent=agent,
        first=pipeline(write("book"), read("f", fail=1)),
        spare=pipeline(write("book"), write("mail")),
    )
    assert (record.status, run.tags) == ("completed", ["book", "f", "mail"])


async def test_a_race_copies_back_only_its_winners_own_names(run, autojump_clock):
    slow = {"id": "r", "race": [read("slow", seconds=2)]}
    each = {"id": "m", "map": {"over": [1], "node": "read", "input": {"seconds": 1}, "collect_as": "all"}}
    both = {"id": "p", "parallel": [slow, each]}
    main = pipeline({"id": "l", "loop": {"max_iterations": 1, "steps": [both]}}, output={"all": "{{.all}}"})
    assert (await run(main)).output == {"all": [{"seconds": 1}]}


@pytest.mark.parametrize(
    ("main", "places"),
    [
        (pipeline(write("w"), retry_count=1), ["$.retry_count"]),
        (pipeline({"id": "s", "steps": [call("w", "sub")], "retry_count": 1}), ["$.steps[0].retry_count"]),
        (pipeline(call("w", "sub", retry_count=1)), ["$.steps[0].retry_count"]),
        (pipeline(write("w") | {"retry_count": 1}), []),
        (pipeline(write("w"), retry_count=1, idempotent=True), []),
        (pipeline(call("w", "again"), call("e", "echo"), retry_count=1), []),
    ],
)
def test_a_retry_around_a_write_gets_a_note_at_load(tmp_path, main, places):
    nodes = {"main": main, "sub": pipeline(write("w")), "again": pipeline(write("w"), idempotent=True)}
    problems = load(tmp_path, nodes).catalog.problems
    assert [(problem.severity, problem.path) for problem in problems] == [("warning", at) for at in places]
    assert all('step "w"' in problem.message and '"idempotent"' in problem.message for problem in problems)
