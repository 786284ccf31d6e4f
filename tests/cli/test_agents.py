"""`lcdata test`, `wizard`, `knowledge`, `mind` and `versions`, on the shipped nodes."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import trio

from tests.doubles.chat import Pause, serve_chat
from tests.doubles.search import Wikipedia
from tests.models import ROOT, small_models  # noqa: F401
from tests.servers import until

THOUGHT = {
    "thought": "Hm.",
    "beliefs": [{"statement": "The boat is Heron", "holds": True}],
    "action": "reply",
}
POET = {"members": [{"name": "write", "job": "Write a poem"}], "shape": "sequence"}


@pytest.fixture
def shipped(cli):
    shutil.copytree(ROOT / "nodes", cli.root / "nodes")
    return cli


async def in_thread(command, *arguments, **options):
    return await trio.to_thread.run_sync(partial(command, *arguments, **options))


def test_every_shipped_node_with_logic_has_cases_and_they_pass(shipped):
    report = json.loads(shipped("test", "--json").stdout)
    files = {
        path.stem: json.loads(path.read_text())
        for path in ROOT.glob("nodes/*/*.json")
        if path.stem != "tests"
    }
    logic = {
        name
        for name, file in files.items()
        if file["type"] in ("pipeline", "agent", "druid") or "template_file" in file
    }
    assert {case["node"] for case in report["cases"]} == logic | {"receptionist"}
    assert (report["pass_rate"], report["input_tokens"]) == (1, 0)
    assert not (shipped.root / "lcdata.db").exists()


def test_a_wrong_route_order_and_an_invalid_mock_are_reported(shipped):
    members = [{"id": "a", "description": "A"}, {"id": "b", "description": "B"}]
    case = {"input": {"message": "m"}, "mocks": {"a": "A", "b": {"$fail": "down"}}}
    routes = [case | {"expect": {"error": "down", "route": list(route)}} for route in ("ab", "ba")]
    unfit = {"input": {"message": "m"}, "mocks": {"think": {"beliefs": ["x"]}}}
    shipped.write(
        {
            "pair/pair.json": {"nodes": members, "edges": [{"source": "a", "target": "b"}]},
            "pair/tests.json": {"cases": routes},
            "druid/tests.json": {"cases": [unfit]},
        }
    )
    cases = json.loads(shipped("test", "pair", "druid", "--json", status=1).stdout)["cases"]
    assert [case["passed"] for case in cases] == [True, False, False]
    assert "$.beliefs[0]" in cases[2]["faults"][0]


def test_each_kind_of_expectation_can_fail(shipped):
    mocks = {"front_desk": {"intent": "billing"}, "billing": "Pay."}
    wrong = [
        {"route": ["billing", "front_desk"]},
        {"output": {"response": "No"}},
        {"contains": {"response": "x"}},
        {"error": "x"},
    ]
    cases = [{"input": {"message": "m"}, "mocks": mocks, "expect": expect} for expect in [{}, *wrong]]
    cases += [cases[0] | {"mocks": mocks | {"biling": "x"}}, {"name": "no input"}]
    shipped.write(
        {"support_desk/tests.json": {"cases": cases}, "druid/tests.json": {"cases": [{"expct": {}}]}}
    )
    printed = shipped("test", "support_desk", "druid", status=1).stdout
    for fault in (
        "the route is",
        'is "Pay.", and not "No"',
        'lacks "x"',
        "was to fail",
        'mock "biling"',
        "is required",
        'mean "expect"',
    ):
        assert fault in printed
    assert "1 of 8 passed" in printed
    assert "there are no cases" in shipped.refused("test", "say", status=1)


def test_show_and_graph_draw_an_agent(shipped):
    assert "└─ editor: validator\n   └─ → writer: Validates" in shipped("graph", "careful_writer").stdout
    assert '-->|"Delegates To, if billing"|' in shipped("graph", "support_desk", "--format", "mermaid").stdout
    assert json.loads(shipped("show", "wizard", "--json").stdout)["graph"]["entry"] == "executive"


async def test_the_wizard_builds_enriches_questions_and_undoes(shipped, no_real_credentials):
    facts = {"facts": [{"subject": "Owls", "relation": "hunt", "object": 'voles "{{x}}"'}]}
    replies = facts, {"subject": "owls"}, "Voles."
    pages = [("Owl", "https://example.com/Owl", "Owls are birds.")]
    async with serve_chat(*replies) as model, Wikipedia(pages).serving() as wikipedia:
        environments = {"default": model.environment("openai") | wikipedia.credentials}
        no_real_credentials.write_text(json.dumps({"environments": environments}))
        assert "2 added" in (await in_thread(shipped, "wizard", "Owls hunt voles", "--task", "build")).stdout
        assert (
            "Owls are birds."
            in (await in_thread(shipped, "wizard", "Look up owls", "--task", "enrich")).stdout
        )
        assert (
            await in_thread(shipped, "wizard", "What do owls hunt?", "--task", "question")
        ).stdout == "Voles.\n"
    assert 'Owls: Owls are birds.\nOwls hunt voles "{{x}}".' in model.asked[-1].question
    assert "Owls are birds." in shipped("knowledge", "main").stdout
    shipped("knowledge", "main", "--undo")
    assert "birds" not in shipped("knowledge", "main").stdout
    assert shipped("knowledge").stdout.split()[-4:] == ["main", "2", "1", "3"]


async def test_a_draft_is_written_only_when_confirmed(shipped, no_real_credentials):
    async with serve_chat(POET) as model:
        model.use(no_real_credentials, "anthropic")
        draft = partial(in_thread, shipped, "wizard", "A poet", "--task", "agent", "--name", "poet")
        assert '"Write a poem."' in (await draft()).stdout
        assert not (shipped.root / "nodes/poet").exists()
        await draft("--yes")
        assert "already" in (await draft("--yes", status=1)).stderr
    assert "write: executor (entry)" in shipped("graph", "poet").stdout


async def test_a_druids_edit_of_itself_is_rolled_back(cli, no_real_credentials):
    druid = {"type": "druid", "system_prompt": "Old.", "self_edit": True, "meaning": False}
    case = {"input": {"message": "Hi"}, "mocks": {"think": THOUGHT, "reply": "Hi"}}
    cli.write({"d": druid, "d/tests.json": {"cases": [case]}})
    async with serve_chat(
        THOUGHT | {"action": "edit_self", "input": {"system_prompt": "New."}}, THOUGHT, "Done."
    ) as model:
        model.use(no_real_credentials, "openai")
        await in_thread(cli, "run", "d", "-i", "message=Change")
    assert "New." in cli("show", "d").stdout
    assert "88% The boat is Heron\n      for" in cli("mind", "d").stdout
    assert cli("versions", "d").stdout.splitlines()[1].startswith("1 ")
    cli("versions", "d", "--restore", "1")
    assert json.loads((cli.root / "nodes/d/d.json").read_text()) == druid


async def test_a_kill_in_a_cycle_leaves_the_cycles_before_it(cli, no_real_credentials):
    cli.write(
        {
            "d": {"type": "druid", "meaning": False, "tools": ["say"]},
            "say": {"type": "transform", "template": "x"},
        }
    )
    async with serve_chat(THOUGHT | {"action": "say"}, THOUGHT, Pause()) as model:
        model.use(no_real_credentials, "openai")
        process = cli.start("run", "d", "-i", "message=Go")
        await until(lambda: len(model.asked) == 3)
        process.kill()
        process.wait()
    mind = json.loads(cli("mind", "d", "--json").stdout)
    assert (mind["revision"], len(mind["thoughts"]), len(mind["beliefs"][0]["evidence"])) == (1, 1, 1)


def test_a_kill_in_a_batch_leaves_the_revision_before_it(cli):
    cli.write({"apply": {"type": "knowledge", "operation": "apply", "graph": "g"}})
    cli("run", "apply", "-i", 'operations=[{"op": "add_node", "name": "first"}]')
    text = " ".join(f"word{n}" for n in range(200))
    batch = [{"op": "add_node", "name": f"n{n}", "description": text} for n in range(10_000)]
    (cli.root / "batch.json").write_text(json.dumps(batch))
    process, log = cli.start("run", "apply", "-i", "operations=@batch.json"), Path(cli.root, "lcdata.db-wal")
    while not log.exists() or log.stat().st_size < 1_000_000:  # pages of the open transaction are on disk
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert json.loads(cli("knowledge", "--json").stdout) == [
        {"name": "g", "revision": 1, "nodes": 1, "edges": 0}
    ]
    with closing(sqlite3.connect(cli.root / "lcdata.db")) as db:
        assert db.execute("SELECT count(*) FROM graph_words").fetchall() == [(1,)]


def test_graphs_of_the_first_format_open(cli):
    with closing(sqlite3.connect(cli.root / "lcdata.db")) as db:
        db.executescript((ROOT / "tests/store/knowledge-1.sql").read_text())
    assert "Moon → Earth orbits" in cli("knowledge", "sky").stdout
    cli("knowledge", "sky", "--undo")
    [node] = json.loads(cli("knowledge", "sky", "--json").stdout)["nodes"]
    assert (node["name"], node["confidence"], node["data"]) == ("Earth", 0.5, {"colour": "blue"})
    assert "Restored 1 node (Moon)" in cli("knowledge", "sky", "--redo").stdout
    assert "nothing to redo" in cli.refused("knowledge", "sky", "--redo", status=1)


def test_the_wizard_refuses_a_graphs_name_before_it_asks_a_model(shipped):
    assert shipped.refused("wizard", "Owls hunt.", "--graph", "a/b").count('"a/b" cannot name a graph') == 1


@pytest.mark.usefixtures("small_models")
def test_on_a_real_model_the_wizard_builds_a_graph_and_the_druid_recalls_after_a_restart(shipped):
    shipped("wizard", "The Moon orbits the Earth.", "--task", "build")
    graph = json.loads(shipped("knowledge", "main", "--json").stdout)
    assert graph["edges"] and "moon" in graph["text"].lower()
    shipped("run", "druid", "-i", "message=My boat is called Heron.")
    output = json.loads(shipped("run", "druid", "-i", "message=What is my boat called?").stdout)
    assert "The user said: My boat is called Heron." in output["recalled"]
