"""What is durable in a conversation, and what `on_cancel` does there."""

import json
from contextlib import asynccontextmanager

import pytest

from tests.doubles.speech import Deepgram, ElevenLabs
from tests.projects import call, pipeline
from tests.servers import bearer, serving, until
from tests.voice.talking import SPEECH, talking
from tests.voice.test_record import SPEECH_NODES, hang_up, parrot, path_of, reply_to

ASK = {"id": "ok", "wait": {"prompt": "File it?", "input": {"approved": "bool"}}}
READ = "{{len .conversation.transcript}} {{.conversation.end_reason}} {{.conversation.input.pin}}"
ENDING = {
    "parrot": parrot(on_end="last") | {"durable": True},
    "last": pipeline(ASK, call("file", "work", {"tag": READ})),
}
ENDING["parrot"]["input"] = {"message": "string", "pin": {"type": "string", "secret": True}}


async def answer(server, id):
    return await server.post(
        f"/api/runs/{id}/resume", json={"input": {"approved": True}}, headers=bearer(admin=True)
    )


async def test_on_end_waits_past_the_conversation_and_a_turn_is_not_durable(tmp_path):
    async with (
        serving(tmp_path, ENDING) as server,
        talking(server, "parrot", speak=False, input={"pin": "made-up-pin"}) as talker,
    ):
        turn = (await server.get(f"/api/runs/{(await reply_to(talker, 'Hi'))['run_id']}")).json()
        record = await hang_up(server, talker)
    assert (turn["status"], turn["durable"]) == ("completed", False)
    assert (record["status"], record["end_reason"]) == ("ended", "stop")
    assert (record["on_end"]["status"], record["on_end"]["error"]) == ("suspended", None)
    async with serving(tmp_path, ENDING) as server:
        done = await answer(server, record["on_end"]["run_id"])
        assert (done.status_code, server.seen.tags) == (200, ["2 stop made-up-pin"])
        assert "made-up-pin" not in done.text
        record["on_end"]["status"] = "completed"
        assert (await server.get(path_of(talker))).json() == record


async def test_a_durable_on_end_that_a_shutdown_starts_is_left_to_the_next_server(tmp_path):
    nodes = ENDING | {
        "last": pipeline(call("file", "work", {"tag": "{{.conversation.end_reason}}"}), durable=True)
    }
    async with serving(tmp_path, nodes) as server, talking(server, "parrot", speak=False):
        server.runtime.close()
        await until(lambda: not server.runtime.conversations)
        assert server.seen.tags == []
    async with serving(tmp_path, nodes) as server:
        await until(lambda: server.seen.tags == ["shutdown"])


@asynccontextmanager
async def looking_up(tmp_path, credentials, release_seconds):
    """Its first turn says a sentence, beside a step that never ends and that has an `on_cancel`."""
    release = {"node": "work", "input": {"tag": "release", "seconds": release_seconds}, "timeout": 15}
    steps = (
        call("say", "speak", {"text": "One moment."}),
        call("look", "reader", {"seconds": 999}, on_cancel=release) | {"if": "{{not .input.history}}"},
    )
    keys = {
        "input": {"message": "string", "history": "[]message"},
        "conversation": {"stt": "hear", "tts": "speak"},
    }
    desk = pipeline({"id": "both", "parallel": steps}, **keys)
    async with Deepgram().serving() as stt, ElevenLabs().serving() as tts:
        credentials.write_text(json.dumps({"environments": {"default": stt.credentials | tts.credentials}}))
        async with serving(tmp_path, SPEECH_NODES | {"desk": desk}) as server:
            yield server


def looking(server):
    return [run for run in server.runtime.active.values() if "look" in (s.id for s in run.record.steps)]


async def test_a_discarded_speculative_turn_runs_no_on_cancel(tmp_path, no_real_credentials):
    async with (
        looking_up(tmp_path, no_real_credentials, 0) as server,
        talking(server, "desk", silence_ms=5000) as talker,
    ):
        await talker.say(SPEECH, then=0.5)
        await until(lambda: looking(server))
        [run] = looking(server)
        await talker.say(SPEECH, then=0)
        await until(run.finished.is_set)
    assert (run.provisional, run.status, server.seen.started) == (True, "cancelled", [])
    assert "on_cancel" not in [step.id for step in run.record.steps]


@pytest.mark.parametrize("by_speech", [False, True])
async def test_on_cancel_does_not_delay_interrupted(tmp_path, no_real_credentials, by_speech):
    async with looking_up(tmp_path, no_real_credentials, 900) as server, talking(server, "desk") as talker:
        await talker.send("text", text="Look it up")
        await talker.next("audio")
        await until(lambda: looking(server))
        [run] = looking(server)
        try:
            await (talker.say(SPEECH) if by_speech else talker.send("interrupt"))
            await talker.next("interrupted")
            await until(lambda: server.seen.alive)
            assert (server.seen.tags, run.finished.is_set()) == (["release"], False)
        finally:
            await server.post(f"/api/runs/{run.id}/cancel", json={"path": "both/look/on_cancel"})
