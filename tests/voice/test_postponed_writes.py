"""What is in the store while a caller waits for a reply's first audio."""

import json
from contextlib import asynccontextmanager
from math import inf

import pytest
import trio

from lcdata.voice import record
from tests.doubles.live_speech import LiveElevenLabs
from tests.projects import call, pipeline
from tests.servers import serving
from tests.voice.talking import talking


@pytest.fixture
def waiting(tmp_path, no_real_credentials, monkeypatch):
    """Starts a turn that never ends. Gives a function that tells whether it and its run are stored."""

    @asynccontextmanager
    async def waiting(*steps, limit=inf, **conversation):
        monkeypatch.setattr(record, "_MAX_POSTPONEMENT", limit)
        nodes = {
            "speak": {"type": "tts", "provider": "elevenlabs"},
            "stuck": {"type": "http", "url": "", "pure": True},
            "write": {"type": "file", "operation": "write"},
            "agent": pipeline(
                *steps,
                call("stuck", "stuck"),
                input={"message": "string"},
                output={"response": "Done."},
                conversation=conversation,
            ),
        }
        [silent] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nodes["stuck"]["url"] = f"http://127.0.0.1:{silent.socket.getsockname()[1]}"
        async with silent, LiveElevenLabs().serving() as tts:
            no_real_credentials.write_text(json.dumps({"environments": {"default": tts.credentials}}))
            async with serving(tmp_path, nodes) as server, talking(server, "agent") as talker:
                await talker.send("text", text="Hello")
                run_id = (await talker.next("run_started"))["run_id"]
                registry, id = server.runtime.recorder, talker.all("ready")[0]["conversation_id"]

                async def stored():
                    turns = json.loads(await registry.conversations.record(id) or "{}").get("turns")
                    return bool(turns), await registry.history.get(run_id) is not None

                yield server, stored

    return waiting


async def until_stored(stored):
    with trio.fail_after(20):
        while await stored() != (True, True):
            await trio.sleep(0.02)


async def test_nothing_is_written_before_the_first_audio_unless_it_is_listed(waiting):
    async with waiting() as (server, stored):
        await trio.sleep(0.3)
        assert await stored() == (False, False)
        await server.get("/api/runs")
        await server.get("/api/conversations")
        assert await stored() == (True, True)


async def test_a_turn_is_written_after_its_first_audio(waiting):
    async with waiting(call("say", "speak", {"text": "One moment."})) as (_, stored):
        await until_stored(stored)


async def test_a_slow_turn_is_written_without_audio(waiting):
    async with waiting(limit=0.1) as (_, stored):
        await until_stored(stored)


async def test_a_recording_is_not_held_back(waiting):
    async with waiting(record=True) as (_, stored):
        await until_stored(stored)


async def test_a_turn_that_may_have_a_side_effect_does_not_wait_for_its_audio(waiting):
    async with waiting(call("note", "write", {"path": "note.txt", "content": "x"})) as (_, stored):
        await until_stored(stored)
