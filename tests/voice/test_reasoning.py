"""A conversation asks for little reasoning, and keeps what the provider needs back."""

import json
from contextlib import asynccontextmanager

import pytest

from tests.doubles.chat import Call, Thought, serve_chat
from tests.doubles.live_speech import LiveDeepgram, LiveElevenLabs
from tests.doubles.speech import pcm_of
from tests.servers import serving
from tests.voice.talking import VOICE, talking

THOUGHT = "Ponder-4711"


@pytest.fixture
def conversation(tmp_path, no_real_credentials):
    @asynccontextmanager
    async def conversation(provider, *replies, **keys):
        nodes = {
            "hear": {"type": "stt", "provider": "deepgram"},
            "think": {"type": "llm", "tools": ["work"], **keys},
            "speak": {"type": "tts", "provider": "elevenlabs"},
            "voice": VOICE,
            "note": {"type": "conversation", "operation": "set", "input": {"name": "string"}},
        }
        async with (
            LiveDeepgram().serving() as stt,
            LiveElevenLabs().serving() as tts,
            serve_chat(*replies) as model,
        ):
            model.use(no_real_credentials, provider, **stt.credentials, **tts.credentials)
            async with serving(tmp_path, nodes) as server, talking(server, sample_rate=24000) as talker:
                yield talker, model

    return conversation


async def take_turn(talker):
    await talker.send("text", text="Hi")
    return (await talker.next("turn_completed", status="completed"))["run_id"]


@pytest.mark.parametrize(("written", "sent"), [(None, "none"), ("high", "high")])
async def test_a_turn_asks_for_the_least_reasoning_unless_the_node_says_more(conversation, written, sent):
    async with conversation("openai", "Hello.", reasoning=written) as (talker, model):
        await take_turn(talker)
    assert model.asked[0].body["reasoning_effort"] == sent


@pytest.mark.parametrize(("played_ms", "is_kept"), [(99_000, True), (0, False)])
async def test_state_is_not_spoken_and_is_kept_for_a_reply_that_was_heard(conversation, played_ms, is_kept):
    replies = [Thought(THOUGHT), Call("work", {})], "It is done.", "Yes."
    async with conversation("anthropic", *replies, reasoning="low") as (talker, model):
        run_id = await take_turn(talker)
        assert talker.audio_by_run() == {run_id: pcm_of("It is done.")}
        await talker.send("played", run_id=run_id, ms=played_ms)
        await take_turn(talker)
    assert (THOUGHT in json.dumps(model.asked[2].body)) == is_kept
    assert model.asked[2].calls == [("work", {})]


async def test_state_is_kept_when_a_set_runs_ahead_of_an_earlier_call(conversation):
    replies = [Thought(THOUGHT), Call("work", {}), Call("note", {})], "It is done.", "Yes."
    async with conversation("anthropic", *replies, reasoning="low", tools=["work", "note"]) as (
        talker,
        model,
    ):
        await talker.send("played", run_id=await take_turn(talker), ms=99_000)
        await take_turn(talker)
    assert THOUGHT in json.dumps(model.asked[2].body)
