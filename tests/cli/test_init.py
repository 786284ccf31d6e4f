import json
import shlex

import pytest

from lcdata.runtime import NODE_TYPES


def contents(root):
    return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}


def test_a_new_project_is_valid_and_ignores_its_state(cli):
    printed = cli("-C", "my demo", "init").stdout
    assert shlex.split(printed.splitlines()[-1])[:7] == [
        *("lcdata", "-C", "my demo", "run", "voice_assistant"),
        *("-i", "audio_url=my demo/examples/question.wav"),
    ]
    assert (cli.root / "my demo/examples/question.wav").read_bytes().startswith(b"RIFF")
    assert (cli.root / "my demo/.gitignore").read_text() == "lcdata.db*\n.lcdata/\nnodes/env.json\n"
    assert cli("-C", "my demo", "validate").stdout.endswith("0 errors, 0 warnings\n")


def test_nothing_is_overwritten(cli):
    cli.write({"llm_chat": {"type": "llm"}})
    (cli.root / ".gitignore").write_text("mine\n/.lcdata/")
    cli("init")
    assert list(contents(cli.root / "nodes/llm_chat").values()) == [b'{"type": "llm"}']
    assert (cli.root / ".gitignore").read_text() == "mine\n/.lcdata/\nlcdata.db*\nnodes/env.json\n"
    (cli.root / "examples/question.wav").write_text("mine")
    before = contents(cli.root)
    cli("init")
    assert "exists" in cli.refused("init", "llm_chat", "transform", status=1)
    assert contents(cli.root) == before


@pytest.mark.parametrize("kind", [*NODE_TYPES, "pipeline"])
def test_a_new_node_of_any_type_is_valid(cli, kind):
    cli.write({}, {"nodes_path": "mine"})
    cli("init", "fresh", kind)
    assert json.loads((cli.root / "mine/fresh/fresh.json").read_text())["type"] == kind
    assert cli("validate").stdout.endswith("0 errors, 0 warnings\n")


def test_the_suggested_command_runs(cli):
    suggested = shlex.split(cli("init", "welcome", "pipeline").stdout.splitlines()[-1])
    assert json.loads(cli(*suggested[1:]).stdout) == {"greeting": "Hello, NAME!"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["../out", "llm"], "cannot be a node's name"), (["a"], "type too"), (["a", "lmm"], '"llm"')],
)
def test_a_wrong_name_or_type_creates_nothing(cli, arguments, message):
    assert message in cli.refused("init", *arguments)
    assert not list(cli.root.iterdir())


def test_a_folder_that_cannot_be_made_is_named(cli):
    (cli.root / "nodes").write_text("a file")
    assert "cannot create nodes" in cli.refused("init", status=1)
