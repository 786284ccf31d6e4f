"""Conversations with a file that is not saved, over a real socket. No speech provider is set up."""

import json
from contextlib import asynccontextmanager

import pytest
from trio_websocket import ConnectionRejected

from lcdata._core.scopes import unwrapping_nursery
from lcdata.workspace.editing import node_file
from tests.projects import call, pipeline
from tests.servers import bearer, serving, until
from tests.voice.calls import operation
from tests.voice.talking import Talker, history_of, talking

ADMIN = bearer(admin=True)


def desk(word, **conversation):
    """An agent that echoes after `word`, and hands the message "billing" off."""
    routes = {"routes": {"billing": "pass_on"}, "defaultRoute": "echo", "template": "{{.task}}"}
    members = [
        {"id": "triage", "agentConfig": routes},
        {"id": "echo", "agentConfig": {"template": word + " {{.task}}"}},
        {"id": "pass_on", "node": "to_billing"},
    ]
    return {"nodes": members, "conversation": conversation}


def billing(word):
    return pipeline(call("back", "to_desk"), output={"response": word}, conversation={})


NODES = {
    "billing": billing("Paid."),
    "to_billing": operation("hand_off", to="billing"),
    "to_desk": operation("hand_off", to="desk"),
    "save": {"type": "file", "operation": "append"},
}


async def reply_to(talker, text):
    await talker.send("text", text=text)
    return (await talker.next("run_completed"))["output"]["response"]


@asynccontextmanager
async def unstarted(server, path):
    async with server.socket(path, ADMIN) as socket, unwrapping_nursery() as nursery:
        nursery.start_soon((talker := Talker(socket, {})).listen)
        yield talker
        nursery.cancel_scope.cancel()


async def test_turns_hand_offs_and_on_end_use_the_draft_whatever_is_saved_meanwhile(tmp_path):
    on_end = {"node": "save", "input": {"path": "ended", "content": "{{toJSON .conversation.transcript}}"}}
    draft = desk("Draft", greeting="Hello.", on_end=on_end)
    async with serving(tmp_path, NODES) as server:
        async with talking(server, "desk/draft", ADMIN, config=draft, speak=False) as talker:
            await talker.next("listening")
            assert await reply_to(talker, "one") == "Draft one"
            assert (await server.run("desk", {"message": "one"})).status_code == 404

            saved = {"desk": desk("Saved"), "billing": billing("Changed.")}
            await server.runtime.workspace.save({n: {f"{n}.json": node_file(c)} for n, c in saved.items()})
            async with talking(server, "desk", speak=False) as other:
                assert await reply_to(other, "two") == "Saved two"

            await reply_to(talker, "billing")
            assert await reply_to(talker, "thanks") == "Paid."
            await talker.next("listening")
            assert await reply_to(talker, "three") == "Draft three"
            assert [event["node"] for event in talker.all("handed_off")] == ["billing", "desk"]
            await talker.send("stop")
            await talker.next("conversation_ended")
        await until(lambda: not server.runtime.conversations)
    transcript = [message["content"] for message in json.loads((tmp_path / "data/ended").read_text())]
    assert transcript[:3] == ["Hello.", "one", "Draft one"]
    assert transcript[-3:] == ["Hello.", "three", "Draft three"]


async def test_a_draft_with_errors_is_refused_and_one_without_a_conversation_key_keeps_history(tmp_path):
    echo = {"nodes": [{"id": "echo", "agentConfig": {"template": "Heard {{.task}}"}}]}
    async with serving(tmp_path) as server, unstarted(server, "/ws/voice/new/draft") as talker:
        for type, fields, hint in [
            ("text", {"text": "Hi"}, '"config" is the draft'),
            ("start", {"config": []}, '"config" is the draft'),
            ("start", {"config": echo | {"edges": [{"source": "echo", "target": "nobody"}]}}, "nobody"),
        ]:
            await talker.send(type, **fields)
            assert hint in (await talker.next_of("error", "ready"))["error"]
        await talker.send("start", config=echo, speak=False)
        assert [await reply_to(talker, text) for text in ("one", "two")] == ["Heard one", "Heard two"]
        run_id = talker.all("run_completed")[-1]["run_id"]
        assert await history_of(server, run_id) == [("user", "one"), ("assistant", "Heard one")]
    assert not (tmp_path / "nodes/new").exists()


async def test_only_an_admin_on_the_draft_route_may_send_a_draft_of_limited_size(tmp_path):
    async with serving(tmp_path, NODES | {"desk": desk("Saved")}, max_body_mb=1) as server:
        with pytest.raises(ConnectionRejected) as refused:
            async with server.socket("/ws/voice/desk/draft"):
                pass
        assert refused.value.status_code == 403
        async with unstarted(server, "/ws/voice/desk") as talker:
            await talker.send("start", config=desk("Draft"), speak=False)
            assert "config" in (await talker.next_of("error", "ready"))["error"]
        async with unstarted(server, "/ws/voice/desk/draft") as talker:
            await talker.send("start", config=desk("x" * 1_100_000))
            await talker.closed.wait()
            assert (talker.socket.closed.code, talker.got) == (1009, [])


async def test_a_caller_who_types_can_turn_on_silence_off(tmp_path):
    start = {"config": desk("Draft", on_silence={"after": "10ms", "say": "Hello?"}), "speak": False}
    async with (
        serving(tmp_path, NODES) as server,
        talking(server, "desk/draft", ADMIN, on_silence=False, **start) as typist,
        talking(server, "desk/draft", ADMIN, **start) as silent,
    ):
        assert (await silent.next("conversation_ended"))["reason"] == "silence"
        assert [event["event"] for event in typist.got] == ["ready", "listening"]
