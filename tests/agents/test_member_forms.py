"""Members as Redstring and the agent specification write them, and members that act on a call."""

import subprocess
import sys

import pytest

from tests.agents.graphs import agent, asks, drawn, run, worker
from tests.doubles.chat import serve_chat
from tests.projects import load, write_project


def shaped(id, template):
    return {"id": id, "agentConfig": {"template": template}}


async def test_a_transformer_with_only_a_prompt_calls_a_model(tmp_path, no_real_credentials):
    graph = agent({"id": "t", "agentType": "transformer", "agentPrompt": "Put it in French."})
    assert load(tmp_path, {"a": graph}).catalog.problems == []
    async with serve_chat("Bonjour") as model:
        model.use(no_real_credentials, "openai")
        record, *_ = await run(tmp_path, graph)
    assert (record.output["response"], model.asked[0].system) == ("Bonjour", "Put it in French.")


async def test_a_transformer_with_nothing_to_do_passes_its_task_on(tmp_path):
    graph = agent(worker("w"), asks("t", type="transformer"), edges=drawn("w > t"))
    [problem] = load(tmp_path, {"a": graph}).catalog.problems
    assert (problem.severity, problem.path) == ("warning", "$.nodes[1]")
    record, *_ = await run(tmp_path, graph)
    assert record.output["results"]["t"] == record.output["results"]["w"]


async def test_the_output_schema_json_asks_for_any_object(tmp_path, no_real_credentials):
    graph = agent(
        asks("m", outputSchema={"type": "json"}), shaped("t", "{{.result.city}}"), edges=drawn("m > t")
    )
    async with serve_chat({"city": "Oslo"}) as model:
        model.use(no_real_credentials, "openai")
        record, *_ = await run(tmp_path, graph)
    assert record.output["response"] == "Oslo"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"aggregationStrategy": "merge", "prompt": "Join."}, {"x": 1, "y": 2}),
        ({"aggregationStrategy": "llm"}, {"response": "Both."}),
        ({"aggregationStrategy": "array", "prompt": "Join."}, {"response": '{"x": 1}\n\n{"y": 2}'}),
        ({"aggregationStrategy": "llm", "mode": "merge"}, {"x": 1, "y": 2}),
    ],
)
async def test_an_aggregation_strategy_is_a_mode(tmp_path, no_real_credentials, config, expected):
    join = {"id": "j", "agentConfig": {"type": "aggregator", **config}}
    members = worker("w"), shaped("x", '{"x": 1}'), shaped("y", '{"y": 2}'), join
    async with serve_chat("Both.") as model:
        model.use(no_real_credentials, "openai")
        record, *_ = await run(tmp_path, agent(*members, edges=drawn("w > x, w > y, x > j, y > j")))
    assert expected.items() <= record.output["results"]["j"].items()


def test_the_result_of_a_conversation_node_is_not_said(tmp_path, no_real_credentials):
    members = shaped("bye", "Goodbye."), {"id": "end", "node": "hang_up"}
    turn = {"say": "That is all.", "expect": {"said": "Goodbye.", "ended": True}}
    nodes = {
        "a": agent(*members, edges=drawn("bye > end"), conversation={}),
        "a/tests.json": {"version": 2, "cases": [{"name": "it ends", "turns": [turn]}]},
        "hang_up": {"type": "conversation", "operation": "hang_up"},
    }
    command = [sys.executable, "-m", "lcdata", "test", "a"]
    tested = subprocess.run(command, cwd=write_project(tmp_path, nodes), capture_output=True, text=True)
    assert (tested.returncode, "it ends" in tested.stdout) == (0, True), tested.stdout + tested.stderr
