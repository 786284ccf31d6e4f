"""The Druid, against the chat double."""

import json

import pytest
import trio

from lcdata.agents.druid.mind import introspect
from lcdata.knowledge.graphs import open_graphs
from lcdata.store.graphs.operations import AddNode
from lcdata.workspace.editing import earlier_versions
from tests.databases import postgres, store  # noqa: F401
from tests.doubles.chat import Pause, Status, serve_chat
from tests.projects import finish, opened
from tests.servers import bearer, serving, until

DRUID = {"type": "druid", "system_prompt": "Be brief.", "tools": ["echo"], "meaning": False}


def thinks(action="reply", input=None, **beliefs):
    said = [{"statement": text.replace("_", " "), "holds": holds} for text, holds in beliefs.items()]
    return {"thought": "Hm.", "beliefs": said, "action": action, "input": input or {}}


def always(thought):
    return lambda asked: thought if "Think about" in asked.system else "Yes."


async def read_mind(project, name="d"):
    return await (await open_graphs(project._runtime.services)).read(name, lambda rows: introspect(rows, 100))


async def test_it_runs_cycles_until_it_replies(tmp_path, no_real_credentials):
    async with serve_chat(
        thinks("echo", {"text": "7 geese"}), thinks(There_are_7_geese=True), "Seven."
    ) as model:
        model.use(no_real_credentials, "anthropic")
        async with opened(tmp_path, {"d": DRUID}) as project:
            record, events = await finish(project.start("d", {"message": "Count the geese"}))
            mind = await read_mind(project)
    assert [record.output[key] for key in ("response", "cycles", "goal_met", "revision")] == [
        "Seven.",
        2,
        True,
        2,
    ]
    kinds = " ".join(event.kind for event in events if event.event == "thought")
    assert kinds == "goal observation reasoning action observation reasoning belief action"
    assert "7 geese" in model.asked[1].question and "7 geese" in model.asked[2].system
    assert mind["goals"] == [{"goal": "Count the geese", "status": "met"}]
    assert [(cycle["action"], cycle["outcome"]) for cycle in mind["thoughts"]] == [
        ("reply", "Seven."),
        ("echo", '{"text":"7 geese"}'),
    ]
    assert mind["beliefs"][0]["evidence"] == [{"observation": '{"result":"7 geese"}', "supports": True}]


@pytest.mark.parametrize(("keys", "cycles"), [({"max_cycles": 3}, 3), ({"token_budget": 10}, 1)])
async def test_it_stops_at_its_limits(tmp_path, no_real_credentials, keys, cycles):
    async with serve_chat(always(thinks("echo", {"text": "x"}))) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID | keys}) as project:
            output = (await project.run("d", {"message": "Go"})).output
    assert (output["cycles"], output["goal_met"]) == (cycles, False)


@pytest.mark.usefixtures("store")
async def test_confidence_moves_with_evidence_and_the_api_shows_why(tmp_path, no_real_credentials):
    replies = [reply for holds in (True, True, False) for reply in (thinks(It_rains=holds), "Noted.")]
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, "openai")
        async with serving(tmp_path, {"d": DRUID}) as server:
            seen = []
            for message in ("It rains", "Still rains", "It is dry"):
                await server.run("d", {"message": message, "mind": "weather"})
                [belief] = (await server.get("/api/minds/weather")).json()["beliefs"]
                seen.append(round(belief["confidence"], 2))
            assert (await server.get("/api/minds/wether")).status_code == 404
            assert (await server.get("/api/minds/weather", headers=bearer(nodes=["d"]))).status_code == 403
            assert (await server.post("/api/graphs/weather/undo")).status_code == 403
            assert (await server.post("/api/graphs/weather/undo", headers=bearer(admin=True))).is_success
            assert (await server.get("/api/graphs/weather?limit=3")).json()["total"] == 9
    assert seen == [0.73, 0.88, 0.73]
    assert belief["evidence"][0] == {"observation": "It is dry", "supports": False}


async def test_an_unreadable_thought_loses_no_memory_and_a_failed_cycle_writes_none(
    tmp_path, no_real_credentials
):
    async with serve_chat("?", "??", "Fine.", thinks(Lost=True), Status(400), always(thinks())) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID}) as project:
            await project.run("d", {"message": "My boat is Heron"})
            assert (await project.run("d", {"message": "My boat is lost"})).status == "failed"
            output = (await project.run("d", {"message": "Which boat?"})).output
    assert (output["recalled"], output["revision"]) == (["The user said: My boat is Heron"], 2)


async def test_the_prompt_stays_bounded_in_a_large_mind(tmp_path, no_real_credentials):
    notes = [
        AddNode(name=f"Note {n}", type="observation", description=f"{n} boat " * 300) for n in range(3000)
    ]
    async with serve_chat(always(thinks())) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID}) as project:
            await (await open_graphs(project._runtime.services)).apply("d", notes)
            output = (await project.run("d", {"message": "Which boat is 17?"})).output
    assert len(output["recalled"]) == 8 and output["recalled"][0].startswith("The user said: 17 boat")
    assert max(len(asked.system + asked.question) for asked in model.asked) < 4000


@pytest.mark.usefixtures("store")
async def test_runs_at_once_on_one_mind_lose_nothing(tmp_path, no_real_credentials):
    go = trio.Event()
    async with serve_chat(lambda asked: [Pause(go), always(thinks(It_rains=True))(asked)]) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID}) as one, opened(tmp_path, {}) as other:
            runs = [project.start("d", {"message": "Rain"}) for project in (one, other, one, other)]
            await until(lambda: len(model.asked) == 4)
            go.set()
            assert sorted([(await run.wait()).output["revision"] for run in runs]) == [1, 2, 3, 4]
            mind = await read_mind(one)
    [belief] = mind["beliefs"]
    assert (len(mind["goals"]), len(mind["thoughts"]), len(belief["evidence"])) == (1, 4, 4)
    assert belief["confidence"] == pytest.approx(0.98, abs=0.01)


CASE = {
    "input": {"message": "Hi"},
    "mocks": {"think": thinks()},
    "expect": {"contains": {"response": "hello"}},
}


@pytest.mark.parametrize(
    ("allowed", "cases", "edit", "outcome"),
    [
        (True, [CASE], {"system_prompt": "Be kind.", "tools": []}, "is applied"),
        (False, [CASE], {"system_prompt": "Be kind."}, '"self_edit" is off'),
        (True, [], {"system_prompt": "Be kind."}, "there is no case"),
        (True, [CASE], {"system_prompt": "Be mute."}, 'the case "case 1" fails'),
        (True, [CASE], {"system_prompt": "{{.nope"}, "system_prompt"),
        (True, [CASE], {"tools": ["echo", "work"]}, "never add a tool"),
        (True, [CASE], {"max_cycles": 999}, "unknown field"),
        (True, [CASE], {"triggers": [{"schedule": "* * * * *"}]}, "unknown field"),
        (True, [CASE], {"type": "python", "function": "logic.py:run"}, "unknown field"),
    ],
)
async def test_an_edit_of_itself_is_guarded(tmp_path, no_real_credentials, allowed, cases, edit, outcome):
    def script(asked):
        if "Think about" not in asked.system:
            return "..." if "mute" in asked.system else "Hello."
        return thinks("edit_self", edit) if len(model.asked) == 1 else thinks()

    written = DRUID | {"self_edit": allowed}
    async with serve_chat(script) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": written, "d/tests.json": {"cases": cases}}) as project:
            await project.run("d", {"message": "Change"})
            mind = await read_mind(project)
    assert outcome in mind["thoughts"][0]["observation"]
    assert len(mind["thoughts"]) == 2  # the cases ran on a store of their own
    applied = outcome == "is applied"
    assert json.loads((tmp_path / "nodes/d/d.json").read_text()) == (written | edit if applied else written)
    assert len(earlier_versions(project._runtime.settings, "d")) == applied


async def test_an_edit_that_proposes_nothing_is_a_reply(tmp_path, no_real_credentials):
    async with serve_chat(always(thinks("edit_self"))) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID}) as project:
            output = (await project.run("d", {"message": "Hi"})).output
    assert (output["cycles"], output["goal_met"]) == (1, True)


async def test_it_fails_once_it_has_spent_its_max_cost(tmp_path, no_real_credentials):
    settings = {"prices": {"anthropic": {"input_mtok": 1_000_000, "output_mtok": 0}}}
    async with serve_chat(always(thinks())) as model:
        model.use(no_real_credentials, "anthropic")
        async with opened(tmp_path, {"d": DRUID | {"max_cost": 1}}, settings) as project:
            record, _ = await finish(project.start("d", {"message": "Hi"}))
    assert (record.error_code, len(model.asked)) == ("max_cost", 1)
