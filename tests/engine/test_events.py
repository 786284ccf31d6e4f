import json

import pytest
import trio

from lcdata.errors import EventsLostError, InputError
from tests.projects import call, finish, opened, pipeline


async def test_a_run_reports_its_steps_and_chunks_in_order(tmp_path, autojump_clock):
    main = pipeline(call("a", "writer", {"pieces": ["x", "y"]}), output={"text": "{{.a.response}}"})
    async with opened(tmp_path, {"main": main}) as project:
        run = project.start("main", run_id="abc")
        _, events = await finish(run)
        assert [
            (e.event, e.run_id, e.node, e.step_id, e.data or e.output, e.duration_ms) for e in events
        ] == [
            ("run_started", "abc", "main", None, None, None),
            ("step_started", "abc", "writer", "a", None, None),
            ("chunk", "abc", "writer", "a", "x", None),
            ("chunk", "abc", "writer", "a", "y", None),
            ("step_completed", "abc", "writer", "a", {"response": "xy"}, 2000),
            ("run_completed", "abc", "main", None, {"text": "xy"}, 2000),
        ]
        assert [event async for event in run.events(after=4)] == events[4:]
        assert [event async for event in run.events(after=99)] == []


async def test_a_reader_that_falls_behind_is_told_and_one_that_keeps_up_is_not(tmp_path, autojump_clock):
    async with opened(tmp_path, {}, {"event_buffer_mb": 0.01}) as project:
        run = project.start("writer", {"pieces": ["x" * 500] * 100, "final": "done"})
        record, events = await finish(run)
        assert (record.status, len(events)) == ("completed", 104)
        with pytest.raises(EventsLostError, match="event_buffer_mb"):
            await anext(run.events())


async def test_secrets_reach_nodes_but_no_record_or_event(tmp_path, no_real_credentials):
    stored = {"anthropicKey": "sk-stored", "dbConnections": {"main": "postgres://me:p%40ssw0rd@db/x"}}
    no_real_credentials.write_text(json.dumps({"environments": {"other": stored}}))
    main = pipeline(
        call(
            "a",
            "work",
            {"chunk": "Bearer {{.input.token}}", "n": "{{len .input.pin}}", "p": "{{.input.pin}}"},
        ),
        call("b", "echo", {"text": "{{toJSON .input}} {{urlquery .input.token}} sk-stored p@ssw0rd"}),
        call("c", "work", {"tag": "{{.input.token}}", "fail": 1}),
        input={"pin": {"type": "string", "secret": True}, "password": {"secret": False}},
    )
    async with opened(tmp_path, {"main": main}) as project:
        given = {"token": 'hush"&hush', "pin": "zq", "password": "shown"}
        record, events = await finish(project.start("main", given))
    assert record.input == {"token": "***", "pin": "***", "password": "shown"}
    assert record.steps[0].output == {"chunk": "Bearer ***", "n": 2, "p": "***"}
    assert record.error == 'step "c": *** broke'
    for secret in ("hush", "sk-stored", "ssw0rd"):
        assert secret not in repr(record) + repr(events)


async def test_a_secret_that_spells_a_status_or_a_name_breaks_nothing(tmp_path):
    async with opened(tmp_path, {}) as project:
        for secret in ("completed", "work", "1", '",'):
            record, events = await finish(project.start("work", {"password": secret}))
            assert (record.status, record.node, events[-1].output) == (
                "completed",
                "work",
                {"password": "***"},
            )


async def test_a_wrong_secret_input_is_not_quoted(tmp_path):
    node = {"type": "work", "input": {"token": "int"}}
    async with opened(tmp_path, {"login": node}) as project:
        with pytest.raises(InputError, match="expected an integer, got a value of 9 characters"):
            project.start("login", {"token": "hunter2"})


async def test_several_readers_wait_for_the_same_events(tmp_path, autojump_clock):
    seen = []

    async def read(run):
        seen.append([event.seq async for event in run.events()])

    async with opened(tmp_path, {}) as project, trio.open_nursery() as nursery:
        run = project.start("work", {"seconds": 5})
        for _ in range(3):
            nursery.start_soon(read, run)
    assert seen == [[1, 2, 3, 4]] * 3
