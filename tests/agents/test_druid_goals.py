"""A Druid's lasting goals, against the chat double."""

import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

import lcdata
from lcdata.agents.druid import working
from lcdata.knowledge.graphs import open_graphs
from lcdata.runtime.resuming import resume
from lcdata.store.graphs.operations import AddNode
from lcdata.triggers.scheduler import Scheduler
from tests.agents.test_druid import thinks
from tests.cli.conftest import Cli
from tests.databases import postgres, store  # noqa: F401
from tests.doubles.chat import Pause, Status, serve_chat
from tests.durable.test_models import APPROVED, hang_after_write, mind_of
from tests.durable.test_waits import answered, ended, events, notes, started
from tests.projects import Seen
from tests.servers import until
from tests.triggers.conftest import record_when, stored_runs
from tests.triggers.test_schedules import at, ticking

DRUID = {"type": "druid", "meaning": False, "tools": ["note", "echo"]}
STEPS = ["wind", "tide", "visitors"]


def decides(action, **more):
    return {"thought": f"Time to {action}.", "action": action, **more}


def goal_in(asked):
    return asked.question.rpartition("Your goal: ")[2]


def diligent(tool="note", field="text"):
    """A model that has no state of its own: it splits a goal in three, writes each step, and closes it."""

    def reply(asked):
        if (goal := goal_in(asked)).startswith("Log"):
            return decides("split goal", steps=STEPS)
        return decides(tool, input={field: goal}) if "Nothing yet" in asked.question else decides("goal met")

    return reply


async def run(runtime, **input):
    return await ended(runtime.start("d", input))


async def lasting(runtime):
    return (await mind_of(runtime))["lasting_goals"]


@pytest.fixture
def chat(no_real_credentials):
    @asynccontextmanager
    async def serve(*replies):
        async with serve_chat(*replies) as model:
            model.use(no_real_credentials, "openai")
            yield model

    return serve


async def test_the_example_meets_a_goal_of_three_steps_over_scheduled_runs_and_restarts(tmp_path, chat):
    page = (Path(__file__).parents[2] / "docs/druid.md").read_text()
    nodes = {node["name"]: node for node in map(json.loads, re.findall(r"```json\n(.*?)```", page, re.S))}
    outputs = []
    async with chat(diligent("write_log", "line")) as model:
        async with ticking(tmp_path, nodes) as server:
            await server.run("keeper", {"add_goal": "Log the wind, the tide and the visitors."})
            await server.tick("2026-06-01T00:30Z")
        for hour in range(1, 6):
            async with ticking(tmp_path, {}) as server:
                await Scheduler(server.state.launcher, server.runtime.services.clips).tick(
                    at(f"2026-06-01T0{hour}:00Z")
                )
                outputs.append((await record_when(server, (await stored_runs(server))[-1]))["output"])
                mind = (await server.get("/api/minds/keeper")).json()
    assert (tmp_path / "nodes/write_log/harbour.log").read_text().split() == STEPS
    assert [(o["cycles"], o["goal_met"]) for o in outputs] == [(2, False)] * 3 + [(1, True), (0, False)]
    assert len(model.asked) == 7 and outputs[3]["revision"] == outputs[4]["revision"] == mind["revision"]
    [goal] = mind["lasting_goals"]
    assert (goal["status"], goal["reason"]) == ("met", "All of its subgoals were met.")
    assert [(g["goal"], g["status"], g["reason"]) for g in goal["subgoals"]] == [
        (step, "met", "Time to goal met.") for step in STEPS
    ]


async def test_with_no_lasting_goal_nothing_is_asked_or_written(tmp_path, chat):
    old = [
        AddNode(name=f"Goal: {s}", type="goal", description=s, data={"status": s}) for s in ("open", "unmet")
    ]
    async with chat("Unused") as model, started(tmp_path, {"d": DRUID}) as runtime:
        graphs = await open_graphs(runtime.services)
        assert ((await run(runtime)).output["cycles"], await graphs.list_graphs()) == (0, [])
        await graphs.apply("d", old)
        output, mind = (await run(runtime)).output, await mind_of(runtime)
    assert (output["response"], mind["revision"], model.asked) == ("There is no goal to work on.", 1, [])
    assert [goal["status"] for goal in mind["goals"]] == ["unmet", "open"]


@pytest.mark.parametrize(
    ("reply", "written"),
    [
        (decides("note", input={"text": "x"}), ["x"]),
        (decides("echo", input={"text": "x"}), []),
        (decides("split goal", steps=["Stuck", "only"]), []),
        ("No JSON", []),
    ],
)
async def test_a_goal_without_progress_is_given_up_and_starves_no_other(tmp_path, chat, reply, written):
    async with (
        chat(lambda asked: reply if "Easy" not in asked.question else decides("goal met")) as model,
        started(tmp_path, {"d": DRUID | {"max_cycles": 2}}) as runtime,
    ):
        await run(runtime, add_goal="Stuck")
        await run(runtime, add_goal="Easy")
        assert (await run(runtime)).output["goal_met"]
        await run(runtime), await run(runtime)
        asked = len(model.asked)
        await run(runtime)
        _, stuck = await lasting(runtime)
    assert (stuck["status"], len(model.asked), notes(tmp_path)) == ("given up", asked, written)
    assert stuck["reason"].startswith("No progress in 3 cycles")


async def test_an_outage_of_the_model_gives_no_goal_up(tmp_path, chat):
    async with (
        chat(*[Status(400)] * 3, decides("goal met")),
        started(tmp_path, {"d": DRUID | {"max_goal_cycles": 2}}) as runtime,
    ):
        await run(runtime, add_goal="Count")
        for _ in range(3):
            assert (await run(runtime)).error
        assert (await run(runtime)).output["goal_met"]


async def test_a_goal_that_is_always_busy_has_a_limit(tmp_path, chat):
    async with (
        chat(lambda _: decides("echo", input={"text": str(len(model.asked))})) as model,
        started(tmp_path, {"d": DRUID | {"max_goal_cycles": 3, "token_budget": 1}}) as runtime,
    ):
        await run(runtime, add_goal="Count")
        for number in (1, 2, 3, 3, 3):
            await run(runtime)
            assert len(model.asked) == number
        assert "max_goal_cycles" in (await lasting(runtime))[0]["reason"]


@pytest.mark.usefixtures("store")
async def test_of_two_runs_at_once_one_writes(tmp_path, chat):
    go = trio.Event()
    async with (
        chat(lambda _: [Pause(go), decides("note", input={"text": f"n{len(model.asked)}"})]) as model,
        started(tmp_path, {"d": DRUID | {"max_cycles": 1}}) as one,
        started(tmp_path, {}) as other,
    ):
        await run(one, add_goal="wind")
        runs = [runtime.start("d", {}) for runtime in (one, other)]
        await until(lambda: len(model.asked) == 2)
        go.set()
        responses = sorted([(await ended(each)).output["response"] for each in runs])
    assert len(notes(tmp_path)) == 1
    assert responses == ["Left to another run, or closed meanwhile: wind", "wind: note"]


@pytest.mark.parametrize("write", range(1, 6))
async def test_a_durable_run_that_stops_after_any_commit_writes_once(tmp_path, chat, monkeypatch, write):
    async with chat(diligent()) as model, started(tmp_path, {"d": DRUID | {"durable": True}}) as runtime:
        await run(runtime, add_goal="wind")
        stored = await hang_after_write(runtime, monkeypatch, write)
        first = runtime.start("d", {}, run_id="r")
        await stored.wait()
        first.journal.hand_over()
        assert (await ended(first)).status == "suspended"
        record, mind = await ended(await resume(runtime, "r")), await mind_of(runtime)
    assert (record.output["goal_met"], notes(tmp_path)) == (True, ["wind"])
    assert len(model.asked) == len(mind["thoughts"]) == 2


async def test_a_call_that_waits_for_approval_keeps_its_goal(tmp_path, chat, monkeypatch):
    monkeypatch.setattr(working, "LOST_AFTER", -1)
    async with chat(diligent()) as model, started(tmp_path, {"d": DRUID | {"tools": [APPROVED]}}) as runtime:
        await run(runtime, add_goal="wind")
        assert (await ended(runtime.start("d", {}, run_id="r"))).status == "suspended"
        assert ((await run(runtime)).output["cycles"], len(model.asked)) == (0, 1)
        assert (await lasting(runtime))[0]["call"] == {"tool": "note", "run_id": "r"}
        assert (await ended(await answered(runtime, approved=True))).output["goal_met"]
    assert notes(tmp_path) == ["wind"]


async def test_the_call_of_a_lost_run_is_not_made_again(tmp_path, chat, monkeypatch):
    nodes = {"d": DRUID | {"tools": ["work"]}}
    async with chat(decides("work", input={"seconds": 999})) as model, started(tmp_path, nodes) as runtime:
        await run(runtime, add_goal="wind")
        first = lcdata.Project(runtime, True).start("d", {})
        await until(lambda: runtime.services.shared.one(Seen).started)
        await first.cancel()
        await first.wait()
        await run(runtime)
        assert (await lasting(runtime))[0]["status"] == "open"
        monkeypatch.setattr(working, "LOST_AFTER", -1)
        response = (await run(runtime)).output["response"]
    assert response.startswith("Given up: wind") and "may have taken effect" in response
    assert len(model.asked) == 1


async def test_a_user_adds_and_closes_goals_and_parents_follow(tmp_path, chat):
    async with chat(diligent()) as model, started(tmp_path, {"d": DRUID | {"max_cycles": 1}}) as runtime:
        await run(runtime, add_goal="Log it all")
        await run(runtime, add_goal="log it all.")
        await run(runtime)
        [goal] = await lasting(runtime)
        await run(runtime, close_goal=goal["subgoals"][0]["id"], close_as="met")
        assert (await lasting(runtime))[0]["status"] == "open"
        await run(runtime, close_goal="Tide", close_reason="No gauge")
        [goal] = await lasting(runtime)
        for input, error in [
            ({"close_goal": "rain"}, 'no lasting goal "rain"'),
            ({"close_goal": "tide", "close_as": "done"}, '"met" or "given up"'),
            ({"close_reason": "Why"}, "close_goal"),
            ({"add_goal": " "}, "1 to 1000 characters"),
            ({"goal": "Sail"}, 'use "add_goal"'),
            ({"message": ""}, "the message is empty"),
        ]:
            assert error in (await run(runtime, **input)).error
    assert (goal["status"], goal["reason"]) == ("given up", 'Its subgoal "tide" was given up.')
    assert [each["status"] for each in goal["subgoals"]] == ["met", "given up", "given up"]
    assert (goal["subgoals"][1]["reason"], len(model.asked)) == ("No gauge", 1)


async def test_events_and_the_mind_say_why_it_acted(tmp_path, chat):
    async with (
        chat(thinks(), "Noted.", diligent()),
        started(tmp_path, {"d": DRUID | {"max_cycles": 1}}) as runtime,
    ):
        await run(runtime, message="The wind is west", add_goal="wind")
        await ended(working_run := runtime.start("d", {}))
        thought = (await mind_of(runtime))["thoughts"][0]
    memory = "The user said: The wind is west"
    told = [(event["kind"], event["text"]) for event in events(working_run) if event["event"] == "thought"]
    assert told[:4] == [
        ("goal", "wind"),
        ("memory", memory),
        ("reasoning", "Time to note."),
        ("action", "note"),
    ]
    assert [thought[key] for key in ("goal", "recalled", "thought")] == ["wind", [memory], "Time to note."]
    assert told[4] == ("observation", thought["result"])
    shown = await trio.to_thread.run_sync(lambda: Cli(tmp_path)("mind", "d").stdout)
    assert re.search(r"Lasting goals\n  \w{12} open: wind\n", shown)
    assert re.search(rf"goal +wind\n +recalled +{memory}\n +thought +Time to note.\n +note ", shown)


async def test_a_goal_of_a_later_version_is_refused(tmp_path):
    async with started(tmp_path, {"d": DRUID}) as runtime:
        later = AddNode(name="Goal 0123456789ab: x", type="goal", data={"version": 2})
        await (await open_graphs(runtime.services)).apply("d", [later])
        assert "newer lcdata" in (await run(runtime)).error


async def test_a_model_that_only_names_an_action_is_asked_for_the_rest(tmp_path, chat):
    say = {
        "type": "transform",
        "input": {"text": {"type": "string", "required": True}},
        "template": "{{.input.text}}",
    }
    nodes = {"d": DRUID | {"tools": ["say"], "max_cycles": 2, "durable": True}, "say": say}
    replies = decides("split goal"), {"steps": STEPS}, decides("say"), {"input": {"text": "west"}}
    async with chat(*replies), started(tmp_path, nodes) as runtime:
        await run(runtime, add_goal="Log it all")
        await run(runtime)
        call, split = (await mind_of(runtime))["thoughts"]
    assert (split["outcome"], call["result"]) == ("wind; tide; visitors", '{"result":"west"}')
