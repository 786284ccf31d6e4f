"""What an operator does with a call: reading its timeline, ending it, and saving it as a test case."""

import json
import sys
from functools import partial

import numpy as np
import pytest
import trio

from lcdata.runtime import open_runtime, read_project
from lcdata.runtime.foreground import run_to_end
from lcdata.testing.cases import CaseRunner
from lcdata.voice import control
from lcdata.voice.cases import hold_conversation
from tests.doubles.chat import Call, Pause, Status, serve_chat
from tests.projects import TYPES, call, pipeline
from tests.servers import bearer, serving, until
from tests.voice.calls import GREETING, front_desk, hear_out, operation
from tests.voice.talking import SPEECH, VOICE, silence, talking
from tests.voice.test_phone import phone_desk, reports, seconds  # noqa: F401
from tests.voice.test_record import channels, hang_up, parrot, path_of, reply_to, short_call, world  # noqa: F401

STORY = "Once upon a time there was a fox who ran far away over the hills and never came back."


async def ask(talker, text):
    await talker.send("text", text=text)
    return await hear_out(talker)


async def save_case(server, record):
    made = await server.get(f"/api/conversations/{record['conversation_id']}/case")
    assert made.status_code == 200, made.text
    node, case = made.json()["node"], made.json()["case"]
    saved = await server.post(f"/api/nodes/{node}/cases", json={"case": case}, headers=bearer(admin=True))
    assert saved.status_code == 200, saved.text
    return case


async def faults_of_case(root, node):
    """Run the node's only case as `lcdata test` does, with the tests' node types."""
    files, results = read_project(root, TYPES), []

    async def report(result):
        results.append(result)

    async with open_runtime(files) as runtime:
        env, hold = files.credentials.environment("default"), partial(hold_conversation, files)
        runner = CaseRunner(files.catalog, env, partial(run_to_end, runtime), True, hold)
        await runner.run_suite(runtime.services, node, report)
    [result] = results
    return result.faults


async def test_the_timeline_says_where_each_message_is_in_the_recording(tmp_path, no_real_credentials):
    history = [{"role": "user", "content": "Earlier"}, {"role": "assistant", "content": "Yes"}]
    replies = [Pause(may_answer := trio.Event()), "It scatters."], STORY
    async with (
        front_desk(tmp_path, no_real_credentials, *replies, conversation={"record": True}) as desk,
        talking(desk.server, "desk", input={"history": history}) as talker,
    ):
        await hear_out(talker)
        await talker.say(silence(3) + SPEECH, then=2)
        await talker.settle()  # audio faster than real time moves the clock on, which would split the answer
        may_answer.set()
        await hear_out(talker)
        await talker.say(b"", then=3)
        await talker.send("text", text="A story")
        run_id = (await talker.next("turn_completed"))["run_id"]
        await talker.say(b"", then=1)
        await talker.send("played", run_id=run_id, ms=1000)
        await talker.send("interrupt")
        await talker.next("interrupted")
        await talker.say(b"", then=2)
        record = await hang_up(desk.server, talker)
        caller, agent = channels((await desk.server.get(record["recording_url"])).content)
        assert "start_ms" not in repr([asked.messages for asked in desk.model.asked]) + repr(desk.reports())

    greeting, first, second = (turn["run_id"] for turn in record["turns"])
    assert len(record["timeline"]) == len(record["transcript"])
    assert [at and at["run_id"] for at in record["timeline"]] == [
        None,
        None,
        greeting,
        first,
        first,
        second,
        second,
    ]
    hello, question, answer, typed, story = record["timeline"][2:]
    spoken_at = caller.tobytes().index(SPEECH) / 32
    assert question["start_ms"] == pytest.approx(spoken_at, abs=700)
    assert question["end_ms"] == pytest.approx(spoken_at + len(SPEECH) / 32, abs=700)
    assert typed["start_ms"] == typed["end_ms"] > answer["start_ms"]
    sounds = np.flatnonzero(agent) / 16
    stretches = np.split(sounds, np.searchsorted(sounds, [question["end_ms"], typed["start_ms"]]))
    for at, stretch in zip((hello, answer, story), stretches, strict=True):
        assert (at["start_ms"], at["end_ms"]) == pytest.approx((stretch[0], stretch[-1]), abs=150)


async def test_ending_a_call_cuts_its_reply_and_runs_on_end_once(tmp_path, no_real_credentials):
    async with (
        front_desk(tmp_path, no_real_credentials, STORY) as desk,
        talking(desk.server, "desk") as talker,
    ):
        await hear_out(talker)
        await talker.send("text", text="A story")
        await talker.next("turn_completed")
        end, records = f"{path_of(talker)}/end", []
        assert (await desk.server.post(end, headers=bearer("eve"))).status_code == 404
        assert (await desk.server.get(f"{path_of(talker)}/case")).status_code == 409

        async def hang_up_as_admin():
            records.append((await desk.server.post(end, headers=bearer("root", admin=True))).json())

        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(hang_up_as_admin)
        await talker.next("interrupted")
        await talker.next("conversation_ended", reason="hang_up")
        await until(lambda: not desk.server.runtime.conversations)
        records.append((await desk.server.post(end)).json())
        assert [(record["end_reason"], record["ended_by"]) for record in records] == [("hang_up", "root")] * 4
        assert (records[-1]["status"], len(desk.reports())) == ("ended", 1)
        assert "ended" not in (await save_case(desk.server, records[-1]))["expect"]


async def test_ending_a_phone_call_hangs_up_without_an_apology(phone_desk):  # noqa: F811
    async with phone_desk() as desk:
        await (phone := desk.twilio.ring("desk")).heard(seconds(GREETING))
        admin = bearer("root", admin=True)
        [live] = (await desk.server.get("/api/conversations", headers=admin)).json()["conversations"]
        await desk.server.post(f"/api/conversations/{live['conversation_id']}/end", headers=admin)
        await until(phone.ended.is_set)
        assert (phone.spoken_by_twilio, (await reports(desk))[0]["end_reason"]) == ([], "hang_up")


async def test_a_suspended_on_end_is_shown_as_its_run_stands(tmp_path):
    wait = {"id": "ask", "wait": {"prompt": "File it?", "input": {"note": "string"}}}
    async with serving(tmp_path, {"parrot": parrot(on_end="last"), "last": pipeline(wait)}) as server:
        record = await short_call(server)
        path, run_id = f"/api/conversations/{record['conversation_id']}", record["on_end"]["run_id"]
        assert record["on_end"]["status"] == "suspended"
        assert "which has none" in (await server.get(f"{path}/case")).text
        answer = {"input": {"note": "Filed"}}
        (
            await server.post(f"/api/runs/{run_id}/resume", json=answer, headers=bearer(admin=True))
        ).raise_for_status()
        assert (await server.get(path)).json() == record | {
            "on_end": record["on_end"] | {"status": "completed"}
        }
        await save_case(server, record)
        assert await faults_of_case(tmp_path, "parrot") == []
        await server.state.run_registry.delete([run_id])
        assert (await server.get(path)).json()["on_end"]["status"] == "unknown"


async def test_a_saved_call_passes_without_its_model_and_its_writes(tmp_path, no_real_credentials):
    replies = [
        [Call("remember", {"patient": 7}), Call("book", {"slot": "Mon"}), Call("book", {"slot": "Tue"})],
        Call("book", {"seconds": "soon"}),
        "Both are booked.",
        Status(400, "No such model"),
        Pause(),
        Call("goodbye", {}),
        STORY,
        Call("to_billing", {}),
        "One moment, please.",
        Call("goodbye", {}),
        "Goodbye.",
    ]
    async with front_desk(tmp_path, no_real_credentials, *replies) as desk:
        async with talking(desk.server, "desk") as talker:
            await hear_out(talker)
            await talker.say(SPEECH, then=2)
            await hear_out(talker)
            await ask(talker, "This one fails")
            await talker.send("text", text="This one is cut short")
            await until(lambda: len(desk.model.asked) == 5)
            await talker.send("text", text="This hang-up is withdrawn")
            await talker.next("turn_completed", status="completed")
            await talker.send("interrupt")
            await talker.next("listening")
            await ask(talker, "My bill")
            assert (await ask(talker, "Bye"))["reason"] == "hang_up"
        await until(lambda: not desk.server.runtime.conversations)
        record = (await desk.server.get(path_of(talker))).json()
        assert ["No such model" in turn["error"] for turn in record["turns"] if turn["error"]] == [True]
        case = await save_case(desk.server, record)
        assert len(case["turns"]) == 5
        assert (
            case["expect"].items() >= {"node": "billing", "state": {"patient": 7}, "ended": "hang_up"}.items()
        )
        assert await faults_of_case(tmp_path, "desk") == [], case

        del case["turns"][0]["mocks"]["book"]
        (tmp_path / "nodes/desk/tests.json").write_text(json.dumps({"version": 2, "cases": [case]}))
        assert 'the case has "writes": false' in "".join(await faults_of_case(tmp_path, "desk"))
        assert (len(desk.rows("holds")), len(desk.reports()), len(desk.model.asked)) == (2, 1, len(replies))


async def test_a_filler_in_the_agents_own_voice_is_not_saved_as_a_tool_call(
    tmp_path, no_real_credentials, monkeypatch
):
    monkeypatch.setattr(control, "FILLER_DELAY", 0)
    replies = Call("book", {"slot": "Mon", "seconds": 0.2}), "Booked."
    async with front_desk(tmp_path, no_real_credentials, *replies, conversation={"voice": "alto"}) as desk:
        async with talking(desk.server, "desk", sample_rate=24000) as talker:
            await hear_out(talker)
            await ask(talker, "Monday")
            record = await hang_up(desk.server, talker)
        assert record["transcript"][-1]["content"] == "One moment. Booked."
        case = await save_case(desk.server, record)
    assert case["turns"][0]["expect"]["tools"] == [{"name": "book", "times": 1}]
    assert await faults_of_case(tmp_path, "desk") == []


@pytest.mark.parametrize("kind", ["pipeline", "agent"])
async def test_a_call_with_a_pipeline_or_an_agent_is_replayed_step_by_step(
    tmp_path, no_real_credentials, kind
):
    tools = ["keep", "note", {"hang_up": True}]
    defaults = {
        "path": {"type": "string", "default": "notes.txt"},
        "content": {"type": "string", "default": "x"},
    }
    written = {"type": "file", "operation": "append", "input": defaults}
    conversation = {"state": {"name": "string"}, "on_end": "wrap_up"}
    steps = call("first", "note"), call("think", "think", {"message": "{{.input.message}}"})
    member = {"id": "clerk", "agentConfig": {"type": "executor", "prompt": "Help.", "tools": tools}}
    fronts = {
        "pipeline": pipeline(*steps, input={"message": "string"}, output={"response": "{{.think.response}}"}),
        "agent": {"type": "agent", "nodes": [member], "edges": []},
    }
    nodes = {
        "front": fronts[kind] | {"conversation": conversation},
        "think": {"type": "llm", "tools": tools},
        "keep": operation("set", input={"name": "string"}),
        "note": written,
        "wrap_up": pipeline(call("first", "note")),
    }
    replies = (
        "Hello.",
        [Call("keep", {"name": "Ada"}), Call("note", {})],
        "Kept.",
        Call("hang_up", {}),
        "Bye.",
    )
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, "openai")
        async with serving(tmp_path, nodes) as server:
            async with talking(server, "front", speak=False) as talker:
                for text in ("Hi", "I am Ada", "Bye"):
                    await reply_to(talker, text)
                await talker.next("conversation_ended", reason="hang_up")
            await until(lambda: not server.runtime.conversations)
            case = await save_case(server, (await server.get(path_of(talker))).json())
        [notes] = tmp_path.rglob("notes.txt")
        before = notes.read_text()
        assert await faults_of_case(tmp_path, "front") == [], case
        assert (notes.read_text(), len(model.asked), case["expect"]["state"]) == (before, 5, {"name": "Ada"})


async def test_lcdata_test_passes_a_call_with_a_pipeline_that_has_its_own_speech(world, tmp_path):  # noqa: F811
    async with world(
        {"voice": VOICE, "think": {"type": "llm"}}, "It scatters.", "You are welcome."
    ) as server:
        async with talking(server, "voice") as talker:
            await talker.say(SPEECH, then=2)
            done = await talker.next("turn_completed", status="completed")
            await talker.send("played", run_id=done["run_id"], ms=99_000)
            await reply_to(talker, "Thanks")
            record = await hang_up(server, talker)
        case = await save_case(server, record)
    assert [turn["say"] for turn in case["turns"]] == ["Why is the sky blue?", "Thanks"]
    command = [sys.executable, "-m", "lcdata", "test", "voice"]
    done = await trio.run_process(command, cwd=tmp_path, capture_stdout=True, check=False)
    assert (done.returncode, done.stdout.decode()[:20]) == (0, "pass  voice: call of"), done.stdout
