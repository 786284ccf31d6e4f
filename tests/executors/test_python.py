import gc
import re
import shutil
import subprocess
import sys

import pytest
import trio

from tests.durable.test_waits import answered, ended, started
from tests.executors.test_command import is_alive
from tests.projects import call, load, opened, pipeline, write_project
from tests.test_docs import ROOT, blocks, documents

both_kinds = pytest.mark.parametrize("kind", ["def", "async def"])


def python(code, name="it", **keys):
    return {name: {"type": "python", "function": "logic.py:run", **keys}, f"{name}/logic.py": code}


async def run(tmp_path, code, input=None, settings=None, **keys):
    async with opened(tmp_path, python(code, **keys), settings) as project:
        return await project.run("it", input)


async def test_the_manuals_example(tmp_path):
    [node] = [document for document in documents() if document.get("name") == "add_tax"]
    [code] = blocks("python", [ROOT / "docs/node-types.md"])
    async with opened(tmp_path, {"add_tax": node, "add_tax/logic.py": code}) as project:
        assert (await project.run("add_tax", {"net": "10.50"})).output == {"gross": "12.50"}


@both_kinds
async def test_the_result_becomes_json_and_the_input_is_a_copy(tmp_path, kind):
    code = f"""from __future__ import annotations
import dataclasses, datetime, pathlib

@dataclasses.dataclass
class Point:
    x: int

{kind} run(input):
    input["items"].append("é" * 200_000)
    folder = pathlib.Path(__file__).parent.name
    return dict(items=input["items"], point=Point(1), day=datetime.date(2030, 1, 2), count="3", folder=folder)
"""
    outer = pipeline(
        call("a", "it", {"items": "{{.input.items}}"}), output={"a": "{{.a}}", "items": "{{.input.items}}"}
    )
    async with opened(tmp_path, python(code, output={"count": "int"}) | {"outer": outer}) as project:
        record = await project.run("outer", {"items": [1]})
    returned = {"items": [1, "é" * 200_000], "point": {"x": 1}, "day": "2030-01-02", "count": 3}
    assert record.output == {"a": returned | {"folder": "it"}, "items": [1]}
    assert record.steps[-1].write == "finished"


@pytest.mark.parametrize(
    ("function", "code", "problem"),
    [
        ("logic.py", "", 'as in "logic.py:run"'),
        ("", "", 'as in "logic.py:run"'),
        ("logik.py:run", "", 'no file "logik.py" in the node\'s folder; did you mean "logic.py"?'),
        ("../other.py:run", "", "lies outside the node's folder"),
        ("logic.py:run", "def runs(input): ...", 'no "def run" at its top level; did you mean "runs"?'),
        ("logic.py:run", "\n\ndef run(input)\n  pass", "logic.py, line 3: expected ':'"),
        ("logic.py:run", "def run(input):\n  await input", "line 2: 'await' outside async function"),
        ("logic.py:run", "\ndef run(a, b): ...", "logic.py, line 2: run must take one argument"),
        ("logic.py:run", "def run(**input): ...", "logic.py, line 1: run must take one argument"),
        ("logic.py:run", "import asyncio\nasync def run(input): ...", "line 1: an async function runs under"),
        ("logic.py:run", "def run(input):\n  import rates", "line 2: rates.py in the node's folder cannot"),
    ],
)
def test_a_mistake_is_found_at_load(tmp_path, function, code, problem):
    [found] = load(tmp_path, python(code, function=function) | {"it/rates.py": ""}).catalog.problems
    assert problem in found.message
    assert found.path == "$.function"


@both_kinds
async def test_loading_runs_none_of_the_code(tmp_path, kind):
    code = f"open(__file__ + '.ran', 'w').close()\n{kind} run(input): ..."
    async with opened(tmp_path, python(code)) as project:
        body, services = project._runtime.workspace.newest.node("it").body, project._runtime.services
        assert await body.needs(services, None) == []
        await body.warm(services, None)
        assert not (tmp_path / "nodes/it/logic.py.ran").exists()
        assert (await project.run("it")).output == {}
    assert (tmp_path / "nodes/it/logic.py.ran").exists()


@both_kinds
@pytest.mark.parametrize(
    ("body", "error", "calls"),
    [
        ("return input['net']", "line 4: KeyError: 'net'", 2),
        ("return json.loads('{')", "line 4: json.decoder.JSONDecodeError: Expecting", 2),
        ("sys.exit(3)", "line 4: SystemExit: 3", 2),
        ("raise ExceptionGroup('all', [OSError('first')])", "line 4: OSError: first", 2),
        ("return [1]", "line 2: run returned a value of type list; return a dict", 1),
        ("return {'n': object()}", "line 2: run returned what JSON cannot hold: .*object", 1),
        ("input['n'] = input; return input", "line 2: run returned what JSON cannot hold", 1),
        ("return {'totl': 1}", r'line 2: run did not return the output "total" \(there is "totl"', 1),
        ("return {'total': 'a'}", 'line 2: run returned a wrong output "total": expected a number', 1),
    ],
)
async def test_a_fault_names_its_line_and_only_an_exception_is_retried(tmp_path, kind, body, error, calls):
    count = "with open(__file__ + '.n', 'a') as file: file.write('x')"
    code = f"import json, sys\n{kind} run(input):\n  {count}\n  {body}"
    record = await run(tmp_path, code, output={"total": "number"}, retry_count=1, retry_delay=0)
    assert record.error_code == "python"
    assert re.search(f"logic.py, {error}", record.error)
    assert (tmp_path / "nodes/it/logic.py.n").read_text() == "x" * calls
    assert record.steps[0].write == (None if calls == 2 else "begun")


@both_kinds
async def test_a_fault_at_the_top_level_names_its_line(tmp_path, kind):
    record = await run(tmp_path, f"\nimport not_installed\n{kind} run(input): ...")
    assert "logic.py, line 2: ModuleNotFoundError: No module named 'not_installed'" in record.error


@pytest.mark.parametrize(
    ("body", "cause"), [("os._exit(0)", "the exit code 0"), ("os.kill(os.getpid(), 9)", 'the signal "Killed')]
)
async def test_a_process_that_dies_may_have_taken_effect(tmp_path, body, cause):
    record = await run(tmp_path, f"import os\ndef run(input): {body}")
    assert f"run gave no result: its process ended with {cause}" in record.error
    assert record.steps[0].write == "begun"


@both_kinds
async def test_a_result_is_limited_in_size(tmp_path, kind):
    code = f"{kind} run(input): return dict(text='x' * 3_000_000)"
    assert (await run(tmp_path, code, settings={"max_output_mb": 1})).error_code == "limit"


async def test_an_idempotent_one_is_no_write(tmp_path):
    assert (await run(tmp_path, "async def run(input): ...", idempotent=True)).steps[0].write is None


async def appears(file):
    with trio.fail_after(60):
        while not (file.exists() and file.read_text()):
            await trio.sleep(0.01)
    return file.read_text()


async def test_a_cancel_kills_a_plain_function_and_its_children(tmp_path):
    code = """import os, pathlib, subprocess
def run(input):
    child = subprocess.Popen(["sleep", "60"])
    pathlib.Path(__file__ + ".pids").write_text(f"{os.getpid()} {child.pid}")
    while True: pass
"""
    async with opened(tmp_path, python(code)) as project:
        going = project.start("it")
        pids = (await appears(tmp_path / "nodes/it/logic.py.pids")).split()
        assert [is_alive(pid) for pid in pids] == [True, True]
        await going.cancel()
        assert (await going.wait()).status == "cancelled"
        assert [is_alive(pid) for pid in pids] == [False, False]


@pytest.mark.parametrize("then", ["pass", "1 / 0"])
async def test_a_cancel_is_raised_in_an_async_function_and_waits_for_its_clean_up(tmp_path, then):
    code = f"""import pathlib, trio
async def run(input):
    state = pathlib.Path(__file__ + ".state")
    state.write_text("waiting")
    try:
        await trio.sleep_forever()
    finally:
        state.write_text("released")
        {then}
"""
    async with opened(tmp_path, python(code)) as project:
        going = project.start("it")
        assert await appears(state := tmp_path / "nodes/it/logic.py.state") == "waiting"
        await going.cancel()
        record = await going.wait()
        assert (record.status, record.steps[0].write, state.read_text()) == ("cancelled", "begun", "released")


@both_kinds
async def test_prints_are_logged_with_secrets_masked(tmp_path, caplog, capfd, kind):
    code = f"""import sys
print("loaded")
{kind} run(input):
    print("token", input["token"])
    sys.stdout.buffer.write(b"bytes\\n")
    print("x" * 1_000_000)
    return dict(ok=True)
"""
    stdout = sys.stdout
    assert (await run(tmp_path, code, {"token": "hush-hush-hush"})).output == {"ok": True}
    [logged] = [record.getMessage() for record in caplog.records if record.name == "lcdata.python"]
    assert logged.startswith("it printed: loaded\ntoken ***\nbytes\nxxx") and len(logged) < 17_000
    assert capfd.readouterr().out == "" and sys.stdout is stdout


async def test_other_tasks_print_as_ever_meanwhile(tmp_path, capsys):
    code = "import trio\nasync def run(input):\n  await trio.Path(__file__ + '.in').write_text('x')\n"
    async with opened(tmp_path, python(code + "  await trio.sleep_forever()")) as project:
        going = project.start("it")
        await appears(tmp_path / "nodes/it/logic.py.in")
        print("mine")
        await going.cancel()
    assert capsys.readouterr().out == "mine\n"


def test_the_command_line_keeps_prints_out_of_the_result(tmp_path):
    code = "import os\ndef run(input):\n  os.system('echo noise')\n  return dict(n=1)"
    command = [sys.executable, "-m", "lcdata", "run", "it"]
    done = subprocess.run(command, cwd=write_project(tmp_path, python(code)), capture_output=True, text=True)
    assert "".join(done.stdout.split()) == '{"n":1}'
    assert "it printed: noise" in done.stderr


async def test_a_plain_function_gets_no_provider_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
    monkeypatch.setenv("COLOUR", "green")
    code = "import os\ndef run(input): return dict(names=list(os.environ))"
    names = (await run(tmp_path, code)).output["names"]
    assert "COLOUR" in names and "ANTHROPIC_API_KEY" not in names


@both_kinds
async def test_it_runs_the_text_that_was_loaded_until_a_reload(tmp_path, kind):
    async with opened(tmp_path, python(f"{kind} run(input): return dict(version=1)")) as project:
        write_project(tmp_path, python(f"{kind} run(input): return dict(version=2)"))
        assert (await project.run("it")).output == {"version": 1}
        await project._runtime.workspace.reload()
        assert (await project.run("it")).output == {"version": 2}


@both_kinds
async def test_a_durable_run_keeps_its_version(tmp_path, kind):
    outer = pipeline({"id": "ok", "wait": {"input": {"go": "bool"}}}, call("a", "it"), output={"a": "{{.a}}"})
    async with started(
        tmp_path, python(f"{kind} run(input): return dict(n=1)") | {"outer": outer}
    ) as runtime:
        assert (await ended(runtime.start("outer", {}, run_id="r"))).status == "suspended"
    shutil.rmtree(tmp_path / "nodes")
    async with started(tmp_path, {}) as runtime:
        assert (await ended(await answered(runtime, go=True))).output == {"a": {"n": 1}}


async def test_an_async_functions_module_is_loaded_once_and_goes_with_its_node(tmp_path):
    code = (
        "calls = []\nasync def run(input):\n  calls.append(1)\n  return dict(n=len(calls), module=__name__)"
    )
    async with opened(tmp_path, python(code)) as project:
        outputs = [(await going.wait()).output for going in [project.start("it") for _ in range(3)]]
    assert sorted(output["n"] for output in outputs) == [1, 2, 3]
    assert outputs[0]["module"] in sys.modules
    del project
    gc.collect()
    assert outputs[0]["module"] not in sys.modules
