import pytest

import lcdata
from tests.projects import call, finish, opened, pipeline

KEY = "-----BEGIN-----\nhush-first\nhush-second\n-----END-----\n"
SECRET = {"type": "string", "secret": True}
PRINTS = {"type": "command", "command": "printf", "args": ["hush%s\\n", "-made"]}


def chunks(events):
    return [event.data for event in events if event.event == "chunk"]


@pytest.mark.parametrize("key", [KEY, KEY.replace("\n", "\r\n"), '{\n "a": "hush"\n}\n'])
async def test_a_secret_of_several_lines_is_masked_in_the_lines_of_a_command(tmp_path, key):
    show = {"type": "command", "command": "cat", "stdin": "a\n{{.input.key}}b\n", "input": {"key": SECRET}}
    async with opened(tmp_path, {"show": show}) as project:
        record, events = await finish(project.start("show", {"key": key}))
    assert chunks(events) == ["a", "***", "b"]
    assert "hush" not in repr(record) + repr(events)


async def test_lines_that_only_start_like_a_secret_still_leave(tmp_path):
    script = "echo -----BEGIN-----; exit 1"
    show = {"type": "command", "command": "sh", "args": ["-c", script], "fail_on_error": True}
    async with opened(tmp_path, {"show": show}) as project:
        _, events = await finish(project.start("show", {"token": KEY}))
    assert chunks(events) == ["-----BEGIN-----"]


@pytest.mark.parametrize("name", ["mint", "passes", "declares"])
async def test_a_secret_output_is_in_no_event(tmp_path, name):
    nodes = {
        "plain": PRINTS,
        "mint": PRINTS | {"output": {"stdout": SECRET}},
        "passes": pipeline(call("a", "mint"), output={"key": "{{.a.stdout}}"}),
        "declares": pipeline(call("a", "plain"), output={"a": {"type": "object", "secret": True}}),
    }
    async with opened(tmp_path, nodes) as project:
        record, events = await finish(project.start(name, {}))
    assert (record.status, chunks(events)) == ("completed", ["***"])
    assert "hush" not in repr(record) + repr(events)


async def test_the_rows_of_a_secret_output_keep_only_their_keys(tmp_path):
    keys = {"type": "database", "connection": "a.db", "query": "SELECT 'hu' || 'sh' AS key"}
    async with opened(tmp_path, {"keys": keys | {"output": {"rows": {"secret": True}}}}) as project:
        record, events = await finish(project.start("keys", {}))
    assert chunks(events) == record.output["rows"] == [{"key": "***"}]


async def test_secret_text_reaches_neither_the_answer_nor_an_early_reader(tmp_path, autojump_clock):
    nodes = {
        "mint": {"type": "writer", "output": {"response": SECRET}},
        "main": pipeline(
            call("a", "mint", {"pieces": ["hu", "sh-", "made"]}),
            call("b", "reader", {"text": "{{.a.response}}"}),
            output={"response": "{{.a.response}}"},
        ),
    }
    async with opened(tmp_path, nodes) as project:
        run = lcdata.Run(project._runtime.start("main", {}, answering=True))
        record, events = await finish(run)
    assert record.output == {"response": "***"}
    assert {event.data for event in events if event.event in ("chunk", "answer")} == {"***"}
