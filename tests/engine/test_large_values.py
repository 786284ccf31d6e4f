import hashlib

import pytest
import trio.testing

from tests.projects import call, finish, opened, pipeline

ENDLESS = {"type": "transform", "template": "{{range 1000000000000}}{{end}}"}


async def test_a_large_file_with_a_secret_in_it_is_whole_and_masked_everywhere(tmp_path):
    text = "GET /posts/1 200\n" * 120_000 + "postgres\n"
    nodes = {"main": pipeline(call("a", "work", {"chunk": "{{.input.text}}"}), output={"a": "{{.a.chunk}}"})}
    async with opened(tmp_path, nodes) as project:
        record, events = await finish(project.start("main", {"text": text, "password": "postgres"}))
    shown, [step] = text.replace("postgres", "***"), record.steps
    assert "".join(event.data for event in events if event.event == "chunk") == shown
    assert step.input == step.output == events[-2].output == {"chunk": shown}
    assert record.output == events[-1].output == {"a": shown}
    assert record.input == {"text": shown, "password": "***"}


async def test_chunks_keep_their_order_around_a_large_one(tmp_path):
    lines = ["a", "x" * 300_000, "b"]
    show = {"type": "command", "command": "cat", "stdin": '{{join .input.lines "\\n"}}'}
    async with opened(tmp_path, {"show": show}) as project:
        _, events = await finish(project.start("show", {"lines": lines}))
    assert [event.data for event in events if event.event == "chunk"] == lines


async def test_each_item_of_a_map_has_its_own_token_masked(tmp_path):
    tokens = [hashlib.sha1(bytes(n)).hexdigest() for n in range(900)]
    given = {"token": "{{.item}}", "text": "Bearer {{.item}}"}
    each = {"id": "m", "map": {"over": "{{.input.items}}", "node": "echo", "input": given}}
    async with opened(tmp_path, {"main": pipeline(each)}) as project:
        record, _ = await finish(project.start("main", {"items": tokens}))
    assert record.output == {"m": {"results": [{"result": "Bearer ***"}] * 900}}
    assert record.input == {"items": ["***"] * 900}


@pytest.mark.parametrize(
    "step",
    [call("a", "endless", timeout=0.01), call("a", "echo", {"text": ENDLESS["template"]}, timeout=0.01)],
    ids=["transform", "input"],
)
async def test_a_timeout_stops_a_render(tmp_path, step):
    async with opened(tmp_path, {"endless": ENDLESS, "main": pipeline(step)}) as project:
        record, _ = await finish(project.start("main", {}))
    assert record.error_code == "timeout"


async def test_a_transform_can_be_cancelled_while_it_renders(tmp_path):
    async with opened(tmp_path, {"endless": ENDLESS, "main": pipeline(call("a", "endless"))}) as project:
        run = project.start("main", {})
        await trio.testing.wait_all_tasks_blocked()
        await run.cancel("a")
        record, _ = await finish(run)
    assert (record.error_code, record.steps[0].status) == ("step_cancelled", "cancelled")
