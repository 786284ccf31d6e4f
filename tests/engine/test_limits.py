"""Limits on what a run piles up, none of which a single output would meet."""

import pytest

from lcdata._core.masking import MAX_SECRET_LENGTH, MAX_SECRETS
from lcdata.errors import InputError
from tests.projects import call, finish, opened, pipeline


def each(input, **keys):
    return {
        "id": "m",
        "map": {"over": "{{.input.items}}", "as": "item", "node": "echo", "input": input},
        **keys,
    }


async def run(tmp_path, step, input, **settings):
    async with opened(tmp_path, {"main": pipeline(step, output={})}, settings) as project:
        return (await finish(project.start("main", input)))[0]


@pytest.mark.parametrize(("field", "steps"), [("text", 5), ("unused", 10)])
async def test_the_inputs_and_outputs_of_steps_fill_the_record(tmp_path, field, steps):
    input = {"items": [0] * 1000, "page": "x" * 105_000}
    record = await run(tmp_path, each({field: "{{.input.page}}"}), input, max_record_mb=1)
    assert (record.error_code, len(record.steps)) == ("limit", 1 + steps)
    assert "max_record_mb" in record.error


async def test_a_handler_runs_after_the_record_refused_a_value(tmp_path):
    step = call("a", "echo", {"text": "{{.input.page}}"}, on_error="echo")
    record = await run(tmp_path, step, {"page": "x" * 2_000_000}, max_record_mb=1)
    assert [step.status for step in record.steps] == ["failed", "completed"]


async def test_a_value_that_a_loop_nests_never_gets_too_deep_to_mask(tmp_path):
    steps = [call("w", "work", {"inner": "{{.w}}", "token": "{{.input.token}}"})]
    loop = {"id": "l", "loop": {"max_iterations": 2000, "steps": steps}}
    record = await run(tmp_path, loop, {"token": "hidden"})
    assert record.error.endswith("values are nested more than 256 deep")
    assert record.steps[-2].output["token"] == "***"


async def test_secrets_past_the_limit_fail_the_step_and_are_not_shown(tmp_path):
    step = each({"token": "secret-{{.item}}."})
    record = await run(tmp_path, step, {"items": [*range(2 * MAX_SECRETS)]})
    assert '"secret": false' in record.error
    assert [step.input for step in record.steps[1:]] == [{"token": "***"}] * (MAX_SECRETS + 1)


@pytest.mark.parametrize(
    "secret", [[*range(MAX_SECRETS + 1)], "x" * (MAX_SECRET_LENGTH + 1)], ids=["many", "long"]
)
async def test_a_run_with_too_much_to_mask_is_refused(tmp_path, secret):
    async with opened(tmp_path, {}) as project:
        with pytest.raises(InputError, match='"password": a run holds up to'):
            project.start("echo", {"password": secret})
