import os
import sys
from pathlib import Path

import pytest

from lcdata.executors import command
from tests.projects import finish, load, opened


def shell(script, **keys):
    return {"type": "command", "command": "bash", "args": ["-c", script], **keys}


def python(script, **keys):
    return {"type": "command", "command": sys.executable, "args": ["-c", script], **keys}


async def run(tmp_path, node, input=None, **settings):
    async with opened(tmp_path, {"main": node}, settings) as project:
        record, events = await finish(project.start("main", input))
    return record, [event.data for event in events if event.kind == "line"]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


async def test_input_stays_text_in_arguments_variables_and_stdin(tmp_path):
    text = "a b; $(touch x) \"'\\ é *"
    node = shell('printf "%s\\n" "$1" "$WORD" "${PWD##*/}"; cat; echo oops >&2; exit 3')
    node |= {"env": {"WORD": "{{.input.text}}"}, "stdin": "{{.input.text}}\n"}
    node["args"] += ["name", "{{.input.text}}"]
    record, lines = await run(tmp_path, node, {"text": text})
    assert lines == [text, text, "main", text]
    assert record.output == {"stdout": "\n".join(lines), "stderr": "oops\n", "exit_code": 3}


async def test_fail_on_error_quotes_stderr_and_may_be_retried(tmp_path):
    node = shell(
        "echo x >> tries; echo no disk >&2; exit 2", fail_on_error=True, retry_count=2, retry_delay=0
    )
    record, _ = await run(tmp_path, node)
    assert (record.error_code, record.error) == ("command", 'step "main": "bash" exited with 2: no disk')
    assert (tmp_path / "nodes/main/tries").read_text() == "x\n" * 3


@pytest.mark.parametrize("ending", ["cancel", "timeout", "exit"])
@pytest.mark.parametrize("start", ["sleep 60", "set -m; sleep 60", "(trap '' TERM; exec sleep 60)"])
async def test_no_descendant_outlives_the_step(tmp_path, start, ending):
    quiet = " >/dev/null 2>&1" * (ending == "exit")
    node = shell(f"{start}{quiet} & echo $!", timeout=1 if ending == "timeout" else 0)
    async with opened(tmp_path, {"main": node}) as project:
        started = project.start("main")
        async for event in started.events():
            if event.kind == "line":
                child = int(event.data)
                if ending == "cancel":
                    assert is_alive(child)
                    await started.cancel()
        assert not is_alive(child)
    record = started.record
    assert (record.error_code or record.status) == {"cancel": "cancelled", "exit": "completed"}.get(
        ending, ending
    )


async def test_long_lines_much_stderr_and_stray_bytes(tmp_path):
    script = "import sys; sys.stderr.write('e'*200_000); "
    script += "sys.stdout.buffer.write('é'.encode()*150_000+b'\\r\\n\\xff')"
    record, lines = await run(tmp_path, python(script, stdin="x" * 300_000))
    assert lines == ["é" * 150_000, "\ufffd"]
    assert record.output["stderr"] == "e" * 200_000


@pytest.mark.parametrize("script", ["yes", "yes >&2", "cat /dev/zero"])
async def test_endless_output_meets_its_limit(tmp_path, script, monkeypatch):
    monkeypatch.setattr(command, "MAX_LINE_CHUNKS", 100)
    record, _ = await run(tmp_path, shell(script), max_output_mb=2)
    assert record.error_code == "limit" and "max_output_mb" in record.error


async def test_our_secrets_are_not_inherited(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "COPY_OF_IT", "LCDATA_TOKEN"):
        monkeypatch.setenv(name, "made-up-key")
    monkeypatch.setenv("ORDINARY", "kept")
    record, _ = await run(tmp_path, shell('echo "[$OPENAI_API_KEY$COPY_OF_IT$LCDATA_TOKEN]$ORDINARY"'))
    assert record.output["stdout"] == "[]kept"


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ({"command": "echo hello"}, 'put its arguments in "args"'),
        ({"command": "./main.json"}, "Permission denied"),
        ({"command": "echo", "args": ["a\0b"]}, "null byte"),
        ({"command": "echo", "args": ["x" * 3_000_000]}, "too long"),
    ],
)
async def test_a_program_that_cannot_start(tmp_path, node, words):
    before = len(os.listdir("/dev/fd"))
    record, _ = await run(tmp_path, {"type": "command", **node})
    assert record.error_code == "command" and words in record.error
    assert len(os.listdir("/dev/fd")) <= before


def test_input_that_would_become_code_is_found_at_load(tmp_path):
    nodes = {"a": shell("echo {{.input.x}}"), "b": {"type": "command", "command": "{{.input.x}}"}}
    found = [(problem.severity, problem.path) for problem in load(tmp_path, nodes).catalog.problems]
    assert found == [("warning", "$.args[1]"), ("error", "$.command")]
