from pathlib import Path

import pytest
import trio

import lcdata
from tests.projects import opened, write_project
from tests.released_surface import surface

GREET = {"type": "transform", "template": "Hello, {{.input.name}}!", "input": {"name": {"required": True}}}


def test_the_public_names_are_few_and_all_there():
    assert lcdata.__all__ == ["Event", "LcdataError", "Project", "Record", "Run", "open", "plugin"]
    assert [getattr(lcdata, name).__name__.split(".")[-1] for name in lcdata.__all__] == lcdata.__all__


async def test_open_and_run(tmp_path):
    async with lcdata.open(write_project(tmp_path, {"greet": GREET})) as project:
        record = await project.run("greet", {"name": tmp_path})
        assert project.nodes == ["greet"]
    assert (record.status, record.env) == ("completed", "default")
    assert record.output == {"result": f"Hello, {tmp_path}!"}
    with pytest.raises(lcdata.LcdataError, match="no more runs"):
        project.start("greet", {"name": "Ada"})


@pytest.mark.parametrize(
    ("name", "input", "options", "code", "message"),
    [
        ("gret", {}, {}, "not_found", 'did you mean "greet"'),
        ("greet", {"nmae": 1}, {}, "input", '"name" is required.*"nmae"'),
        ("greet", {"name": object()}, {}, "input", "JSON"),
        ("greet", {"name": "\ud800"}, {}, "input", "valid text"),
        ("greet", {"name": 1}, {"env": "prod"}, "input", 'unknown environment "prod"'),
        ("greet", {"name": 1}, {"run_id": "../x"}, "input", "run id"),
        ("greet", {"name": 1}, {"timeout": "soon"}, "input", "not a duration"),
        ("broken", {}, {}, "broken_node", "line 1"),
    ],
)
async def test_a_bad_request_raises_as_itself_before_any_work(tmp_path, name, input, options, code, message):
    with pytest.raises(lcdata.LcdataError, match=message) as caught:
        async with lcdata.open(write_project(tmp_path, {"greet": GREET, "broken": "{"})) as project:
            project.start(name, input, **options)
    assert caught.value.code == code


async def test_a_run_id_in_use_is_refused_and_the_first_run_is_untouched(tmp_path, autojump_clock):
    async with opened(tmp_path, {}) as project:
        first = project.start("work", {"seconds": 1}, run_id="same")
        with pytest.raises(lcdata.LcdataError, match="already in use"):
            project.start("work", run_id="same")
        assert (await first.wait()).output == {"seconds": 1}
        assert (await first.cancel()).status == "completed"


async def test_cancelling_the_caller_or_leaving_the_block_stops_the_run(tmp_path, autojump_clock):
    async with opened(tmp_path, {}) as project:
        with trio.move_on_after(1) as scope:
            await project.run("work", {"seconds": 99, "cleanup": 1})
        assert scope.cancelled_caught and project.seen.alive == 0
        left = project.start("work", {"seconds": 99})
        await trio.sleep(1)
    assert (left.record.status, project.seen.alive) == ("cancelled", 0)


def test_everything_that_the_release_offered_is_still_there():
    released = Path(__file__).with_name("released_surface.txt").read_text().splitlines()
    assert sorted(set(released) - set(surface())) == []
