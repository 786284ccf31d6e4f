"""`lcdata bench`. Counts and shapes are checked, and never times."""

import json
import signal
import sys

import pytest
import trio

from tests.doubles.chat import serve_chat
from tests.projects import call, pipeline

COPY = {
    "type": "transform",
    "template": "{{.input.text}}",
    "input": {"text": {"type": "string", "required": True}},
}


def python(code):
    return {"type": "command", "command": sys.executable, "args": ["-c", code]}


def test_the_items_of_a_map_are_one_step(cli):
    each = {"over": "{{.input.items}}", "node": "copy", "input": {"text": "{{.item}}"}}
    cli.write(
        {"copy": COPY, "flow": pipeline(call("one", "copy", {"text": "x"}), {"id": "all", "map": each})}
    )
    arguments = ["bench", "flow", "--input-json", '{"items": ["a", "b", "c"]}', "-n", "7", "-c", "3"]
    summary = json.loads(cli(*arguments, "--json").stdout)
    assert (summary["completed"], summary["failed"], summary["run_ms"]["count"]) == (7, 0, 7)
    assert {path: times["count"] for path, times in summary["step_ms"].items()} == {
        "one": 7,
        "all": 7,
        "all[]": 21,
    }
    ranks = [summary["run_ms"][rank] for rank in ("p50", "p90", "p99", "max")]
    assert ranks == sorted(ranks)
    assert "step all[]" in cli(*arguments).stdout


async def test_concurrency_overrides_the_project_limit_and_first_text_is_timed(cli, no_real_credentials):
    arrived, everyone = [], trio.Event()

    async def reply(asked):
        arrived.append(asked)
        if len(arrived) == 3:
            everyone.set()
        await everyone.wait()
        return "Hello."

    cli.write({"think": {"type": "llm", "provider": "openai"}}, {"max_concurrent_runs": 1})
    async with serve_chat(reply) as model:
        model.use(no_real_credentials, "openai")
        arguments = ["bench", "think", "-i", "message=hi", "-n", "3", "-c", "3", "--warmup", "0", "--json"]
        done = await trio.to_thread.run_sync(cli, *arguments)
    assert json.loads(done.stdout)["first_chunk_ms"]["text"]["count"] == len(arrived) == 3


def test_failures_are_counted_and_have_no_times(cli):
    cli.write({"fail": python("raise SystemExit(3)") | {"fail_on_error": True}})
    assert "failed while warming up" in cli.refused("bench", "fail", status=1)
    done = cli("bench", "fail", "-n", "2", "--warmup", "0", "--json", status=1)
    summary = json.loads(done.stdout)
    assert (summary["failed"], summary["run_ms"], summary["step_ms"]) == (2, None, {})
    assert "2 failed: " in done.stderr


def test_an_interrupt_prints_the_figures_so_far(cli):
    cli.write({"stop": python("import os, signal; os.kill(os.getppid(), signal.SIGINT); signal.pause()")})
    done = cli("bench", "stop", "--warmup", "0", status=128 + signal.SIGINT)
    assert "0 completed and 0 failed" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("copy -c 0", "--concurrency must be"),
        ("copy -n 2 -c 3", "--runs must be at least 3"),
        ("copy --warmup -1", "--warmup must be"),
        ("copy --timeout soon", "--timeout"),
        ("copy", "text"),
        ("copy --warmup 0 -c 4", "text"),
        ("cpoy", "cpoy"),
    ],
)
def test_a_mistake_runs_nothing(cli, arguments, message):
    cli.write({"copy": COPY})
    assert message in cli.refused("bench", *arguments.split())
