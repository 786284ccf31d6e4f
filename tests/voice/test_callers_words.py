"""What a caller says is neither lost nor made up, however the utterance ends."""

import json
from functools import partial

import pytest
import trio

from lcdata.voice import listener, utterances
from tests.doubles.chat import Call, Pause
from tests.projects import call, pipeline
from tests.servers import until
from tests.voice.calls import GREETING, front_desk, hear_out, said, spoken
from tests.voice.talking import SPEECH, talking

SOUND = SPEECH[:20000]
HEAR = call("stt", "hear", {"audio_url": "{{.input.audio_url}}"})
REPLY = call("llm", "think", {"message": "{{.stt.transcript}}", "history": "{{.input.history}}"})


@pytest.fixture
def desk(tmp_path, no_real_credentials, monkeypatch):
    monkeypatch.setattr(utterances, "_STALL_SECONDS", 999)
    return partial(front_desk, tmp_path, no_real_credentials)


async def add_voice(w, root, *steps):
    """Add a pipeline without a `conversation` key."""
    nodes = {"hear": {"type": "stt"}, "think": {"type": "llm", "tools": ["book"]}, "voice": pipeline(*steps)}
    for name, node in nodes.items():
        (root / "nodes" / name).mkdir()
        (root / "nodes" / name / f"{name}.json").write_text(json.dumps(node))
    await w.server.runtime.workspace.reload()


async def begin_a_sentence(w, talker):
    await hear_out(talker)
    w.stt.transcript = "My number is"
    await talker.say(SOUND, then=0.4)
    await until(lambda: w.model.asked)  # the speculative turn has its words


async def last_transcript(w, talker):
    await talker.send("stop")
    await until(w.reports)
    return said(w.reports()[0]["transcript"])


async def test_words_just_before_a_hang_up_reach_on_end(desk):
    async with desk("Fine.") as w, talking(w.server, "desk") as talker:
        await begin_a_sentence(w, talker)
        assert await last_transcript(w, talker) == [("assistant", GREETING), ("user", "My number is")]


@pytest.mark.parametrize("quiet", [0, 0.4, 3], ids=["before the pause", "in the pause", "after the end"])
async def test_words_that_were_not_transcribed_at_a_hang_up_reach_on_end(desk, quiet):
    async with desk() as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        w.stt.transcript, w.stt.hearing = "Cancel my visit.", 999
        await talker.say(SPEECH, then=quiet)
        await talker.settle()
        await until(lambda: w.stt.heard or not quiet)
        w.stt.hearing = 0
        assert await last_transcript(w, talker) == [("assistant", GREETING), ("user", "Cancel my visit.")]
        await until(lambda: not w.server.runtime.conversations)
        record = await w.server.get(f"/api/conversations/{w.reports()[0]['id']}")
        assert record.json()["transcript"] == w.reports()[0]["transcript"] and not w.model.asked


async def test_a_turn_that_was_not_transcribed_at_a_hang_up_is_in_the_record(desk, tmp_path):
    async with desk() as w:
        await add_voice(w, tmp_path, HEAR, REPLY)
        async with talking(w.server, vad=False) as talker:
            w.stt.hearing = 999
            await talker.say(SOUND, then=0)
            await talker.send("commit")
            await until(lambda: w.stt.heard)
            w.stt.hearing = 0
            await talker.send("stop")
            id = (await talker.next("conversation_ended"))["conversation_id"]
        record = (await w.server.get(f"/api/conversations/{id}")).json()
        assert said(record["transcript"]) == [("user", w.stt.transcript)] and not w.model.asked


@pytest.mark.parametrize(("words", "hearing"), [("", 0), ("Too late.", 999)], ids=["no words", "too slow"])
async def test_on_end_runs_without_last_words_that_do_not_come(desk, monkeypatch, words, hearing):
    monkeypatch.setattr(listener, "LAST_WORDS_TIMEOUT", 0.3)
    async with desk() as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        w.stt.transcript, w.stt.hearing = words, hearing
        await talker.say(SPEECH, then=0)
        assert await last_transcript(w, talker) == [("assistant", GREETING)]


async def test_keys_just_before_a_hang_up_reach_on_end(desk):
    async with desk() as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        await talker.send("dtmf", digit="4")
        assert (await last_transcript(w, talker))[-1] == ("user", "4")


async def test_a_sentence_that_is_finished_on_the_keys_keeps_its_words(desk):
    async with desk("Fine.") as w, talking(w.server, "desk") as talker:
        await begin_a_sentence(w, talker)
        for key in "42#":
            await talker.send("dtmf", digit=key)
        await hear_out(talker)
        assert w.model.asked[-1].question.split() == ["My", "number", "is", "42"]


@pytest.mark.parametrize("words", ["Why is that?", ""])
async def test_the_pause_after_a_key_does_not_cut_into_speech(desk, words):
    async with desk("Fine.", conversation={"dtmf_pause": "500ms"}) as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        w.stt.transcript = words
        await talker.say(b"", then=0.1)
        await talker.settle()  # the detector has loaded
        await talker.send("dtmf", digit="4")
        await talker.say(SPEECH, then=0)
        await talker.next("speech_started")
        await trio.sleep(0.6)
        await talker.say(b"", then=3)
        await talker.next("turn_completed", status="completed")
        assert w.model.asked[-1].question.split() == ["4", *words.split()]


async def test_a_long_sound_without_words_does_not_lose_the_answer(desk):
    go_on = trio.Event()
    async with desk([Pause(go_on), "Blue."]) as w, talking(w.server, "desk", resume=True) as talker:
        await hear_out(talker)
        await talker.send("text", text="Which colour?")
        await until(lambda: w.model.asked)
        w.stt.transcript = ""
        await talker.say(SPEECH * 2, then=3)
        assert (await talker.next_of("resumed", "interrupted"))["event"] == "resumed"
        go_on.set()
        await hear_out(talker)
        assert spoken(talker) == [GREETING, "Blue."]


async def test_utterances_that_wait_for_a_write_all_reach_the_model(desk, tmp_path):
    async with desk(Call("book", {"slot": "9", "seconds": 999}), "Fine.") as w:
        await add_voice(w, tmp_path, HEAR, REPLY)
        async with talking(w.server, vad=False) as talker:
            await talker.send("text", text="Book nine")
            run_id = (await talker.next("step_started", node="work"))["run_id"]
            w.stt.hearing = 0.05
            for _ in range(2):
                await talker.say(SOUND, then=0)
                await talker.send("commit")
                await talker.next("speech_ended")
            await w.server.post(f"/api/runs/{run_id}/cancel")
            await talker.next("turn_completed", status="completed")
            assert len(w.stt.heard[-1]) > 2 * len(SOUND)


async def test_a_write_before_the_stt_step_does_not_delay_the_turn(desk, tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "TRANSCRIPT_TIMEOUT", 999)
    async with desk("Fine.") as w:
        await add_voice(w, tmp_path, call("log", "hold", {"slot": "call"}), HEAR, REPLY)
        async with talking(w.server) as talker:
            await talker.say(SPEECH, then=0.8)
            await talker.next("turn_completed", status="completed")


async def test_speech_past_the_longest_utterance_is_not_joined_without_end(desk):
    keys = {"max_utterance": "1s", "pause": "0s"}
    async with desk("Fine.", conversation=keys) as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        runtime, sizes, w.stt.hearing = w.server.runtime, [], 999
        launch = runtime.launch_for_conversation

        def measure(run, last):
            sizes.append(len(run.services.utterance.pcm) if run.services.utterance else 0)
            return launch(run, last)

        runtime.launch_for_conversation = measure
        await talker.say(SPEECH * 4, then=0)
        await talker.settle()
        w.stt.hearing = 0
        assert 32_000 <= max(sizes) < 2 * 32_000


async def test_a_client_that_stops_its_frames_in_a_pause_gets_one_turn(desk, monkeypatch):
    monkeypatch.setattr(utterances, "_STALL_SECONDS", 0.1)
    async with desk("Fine.") as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        await talker.say(SPEECH, then=0.4)
        await talker.next("speech_ended")
        await trio.sleep(0.8)
        await talker.settle()
        assert len(talker.all("speech_started")) == 1
