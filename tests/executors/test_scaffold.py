import json

import pytest

from lcdata.errors import ForbiddenError
from lcdata.workspace.authoring import save_new_node
from tests.projects import call, opened, pipeline

NODES = {
    name: {"type": "scaffold", "operation": name} for name in ("list", "read", "create", "delete", "run")
}
NODES["shell"] = {"type": "command", "command": "echo", "args": ["ran"], "env": {"KEY": "hush-hush"}}
NODES["wrapper"] = pipeline(call("a", "shell"))
SHOUT = {"type": "transform", "template": "{{upper .input.text}}"}


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


async def test_a_node_is_made_and_used_in_one_run_and_then_deleted(tmp_path):
    build = pipeline(
        call("made", "create", {"name": "shout", "config": "{{.input.config}}"}),
        call("ran", "run", {"name": "{{.made.name}}", "input": {"text": "hi"}}),
        call("all", "list"),
    )
    async with opened(tmp_path, NODES | {"build": build}) as project:
        record = await project.run("build", {"config": f"```json\n{json.dumps(SHOUT)}\n```"})
        assert record.output["ran"] == {"ok": True, "result": "HI"}
        assert "shout" in [node["name"] for node in record.output["all"]["nodes"]]
        assert "ran/shout" in [step.path for step in record.steps]
        assert (await project.run("shout", {"text": "a"})).output == {"result": "A"}
        assert (await project.run("read", {"name": "shout"})).output["object"] == {"name": "shout", **SHOUT}
        assert (await project.run("run", {"name": "shout", "input": {"text": []}})).status == "completed"

        assert (await project.run("delete", {"name": "shout"})).output["deleted"]
        assert "shout" not in project.nodes
    assert (tmp_path / ".lcdata/versions/shout/000001/shout.json").exists()


async def test_a_system_prompt_is_written_beside_its_node_and_secrets_are_not_read(tmp_path):
    async with opened(tmp_path, NODES) as project:
        await project.run("create", {"name": "poet", "config": {"type": "llm"}, "system_prompt": "Rhyme."})
        assert (await project.run("read", {"name": "poet"})).output["object"][
            "system_prompt_file"
        ] == "system.md"
        assert "hush" not in (await project.run("read", {"name": "shell"})).output["config"]
    assert (tmp_path / "nodes/poet/system.md").read_text() == "Rhyme."


@pytest.mark.parametrize(
    ("operation", "input", "cause"),
    [
        ("create", {"name": "x", "config": NODES["shell"]}, "a model may only write"),
        ("create", {"name": "x", "config": pipeline(call("a", "shell"))}, "authoring_allow"),
        ("create", {"name": "x", "config": pipeline(call("a", "wrapper"))}, "authoring_allow"),
        ("create", {"name": "x", "config": pipeline(call("a", "echo", on_error="create"))}, "create"),
        ("create", {"name": "x", "config": pipeline(call("a", "echo", on_cancel="shell"))}, 'calls "shell"'),
        ("create", {"name": "shell", "config": SHOUT}, "a model may only write"),
        ("create", {"name": "wrapper", "config": SHOUT}, "authoring_allow"),
        ("delete", {"name": "wrapper"}, "authoring_allow"),
        ("run", {"name": "shell"}, "a model may only write"),
        ("create", {"name": "../x", "config": SHOUT}, "cannot name a node"),
        ("create", {"name": "x", "config": SHOUT, "scripts": {"../shell/run.sh": ""}}, "no plain path"),
        ("create", {"name": "x", "config": {"type": "transform", "templte": ""}}, 'did you mean "template"'),
        ("delete", {"name": "echo"}, 'unknown node "echo"'),
    ],
)
async def test_what_a_model_may_not_do_changes_nothing(tmp_path, operation, input, cause):
    async with opened(tmp_path, NODES | {"user": pipeline(call("a", "echo"))}) as project:
        before = files(tmp_path)
        assert cause in (await project.run(operation, input)).error
        assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("allowed", "config"), [(["shell"], pipeline(call("a", "shell"))), ("*", NODES["shell"])]
)
async def test_authoring_allow(tmp_path, allowed, config):
    async with opened(tmp_path, NODES, {"authoring_allow": allowed}) as project:
        assert (await project.run("create", {"name": "x", "config": config})).output["created"]
        assert "ran" in str((await project.run("run", {"name": "x"})).output)


DAILY = SHOUT | {"triggers": [{"schedule": "0 7 * * *"}]}
CODE = {"config": {"type": "python", "function": "logic.py:run"}, "scripts": {"logic.py": "def run(i): ..."}}


@pytest.mark.parametrize("allowed", [[], "*"])
@pytest.mark.parametrize(("input", "cause"), [(CODE, "may never write"), ({"config": DAILY}, "has triggers")])
async def test_no_setting_lets_a_model_write_python_or_triggers(tmp_path, allowed, input, cause):
    async with opened(tmp_path, NODES, {"authoring_allow": allowed}) as project:
        assert cause in (await project.run("create", {"name": "x"} | input)).error
    assert not (tmp_path / "nodes/x").exists()


async def test_the_wizards_draft_may_not_have_triggers(tmp_path):
    async with opened(tmp_path, {"check": {"type": "scaffold", "operation": "check"}}) as project:
        assert "has triggers" in (await project.run("check", {"name": "x", "config": DAILY})).output["reason"]
        with pytest.raises(ForbiddenError, match="has triggers"):
            await save_new_node(project._runtime.workspace, {"name": "x"} | DAILY)
    assert not (tmp_path / "nodes/x").exists()


@pytest.mark.parametrize("operation", ["create", "delete"])
async def test_a_model_cannot_take_a_nodes_triggers_away(tmp_path, operation):
    async with opened(tmp_path, NODES | {"daily": DAILY}) as project:
        assert "has triggers" in (await project.run(operation, {"name": "daily", "config": SHOUT})).error
    assert json.loads((tmp_path / "nodes/daily/daily.json").read_text()) == DAILY
