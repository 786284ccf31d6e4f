"""Conversations with a real server and real voice detection, and doubles of the providers."""

import gc
import json
import random
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected

from lcdata._core.faults import fault_counts
from lcdata.engine import Run
from lcdata.providers.deepgram import live as deepgram_live
from lcdata.voice.forwarding import EventForwarder
from lcdata.voice.turn import Turn
from lcdata.voice.utterances import UtteranceDetector
from tests.doubles.chat import Call, Pause, Status, serve_chat
from tests.doubles.live_speech import LiveDeepgram, LiveElevenLabs
from tests.doubles.speech import Deepgram, ElevenLabs, pcm_of
from tests.projects import call, pipeline
from tests.servers import bearer, read_until, serving, tasks, until
from tests.voice.talking import SPEECH, STEPS, VOICE, history_of, silence, talking

QUESTION = "Why is the sky blue?"
NODES = {
    "hear": {"type": "stt", "provider": "deepgram", "language": "en"},
    "think": {"type": "llm", "provider": "openai", "model": "m", "tools": ["reader"]},
    "speak": {"type": "tts", "provider": "elevenlabs"},
    "voice": VOICE,
    "acting": pipeline(*STEPS[:2], call("act", "work"), STEPS[2]),
}


@pytest.fixture
def world(tmp_path, no_real_credentials):
    @asynccontextmanager
    async def world(*replies, stt=None, tts=None, **settings):
        async with (
            (stt or LiveDeepgram()).serving() as stt,
            (tts or LiveElevenLabs()).serving() as tts,
            serve_chat(*replies) as model,
        ):
            env = model.environment("openai") | stt.credentials | tts.credentials
            no_real_credentials.write_text(json.dumps({"environments": {"default": env}}))
            async with serving(tmp_path, NODES, **settings) as server:
                yield SimpleNamespace(server=server, stt=stt, tts=tts, model=model)

    return world


async def typed(talker, text="Hi"):
    await talker.send("text", text=text)
    return await talker.next("turn_completed", status="completed")


async def test_a_spoken_turn_streams_both_ways_over_sockets_that_stay_open(world):
    async with world(["**Sa", "m**! It ", "scatters."]) as w, talking(w.server, sample_rate=24000) as talker:
        await talker.say(SPEECH[:30000], then=0)
        assert (await talker.next("transcript", final=False))["text"] == "Why"  # before the speech has ended
        await talker.say(SPEECH[30000:])
        await talker.next("speech_ended")
        assert (await talker.next("transcript", final=True))["text"] == QUESTION
        first = await talker.next("turn_completed", status="completed")
        assert 0 <= first["transcript_ms"] <= first["first_token_ms"] <= first["first_audio_ms"]
        assert talker.audio_by_run() == {first["run_id"]: pcm_of("Sam!It scatters.")}
        seqs = [event["seq"] for event in talker.got if "seq" in event]
        assert seqs == list(range(1, len(seqs) + 1))

        await talker.send("played", run_id=first["run_id"], ms=99_000)
        second = await typed(talker)
        assert await history_of(w.server, second["run_id"]) == [
            ("user", QUESTION),
            ("assistant", "**Sam**! It scatters."),
        ]
        assert (talker.all("interrupted"), w.tts.connections, w.model.asked[-1].messages[-1][1]) == (
            [],
            1,
            "Hi",
        )
        await talker.send("stop")
        await talker.closed.wait()
        await until(lambda: w.tts.open == w.stt.open == 0)


async def test_providers_that_have_no_socket_get_the_recording_and_requests(world):
    async with world("Fine.", stt=Deepgram(), tts=ElevenLabs()) as w, talking(w.server) as talker:
        await talker.say(silence(3) + SPEECH)
        await talker.next("turn_completed", status="completed")
        assert SPEECH in w.stt.heard[-1] and len(w.stt.heard[-1]) < len(SPEECH + silence(1))
        assert [body["text"] for body in w.tts.spoken] == ["Fine."]


async def test_a_finalize_that_gets_no_answer_is_not_waited_for(world, monkeypatch):
    monkeypatch.setattr(deepgram_live, "FINALIZE_TIMEOUT", 0.3)
    async with world("Fine.", stt=LiveDeepgram(answers_finalize=False)) as w, talking(w.server) as talker:
        await talker.say(SPEECH[:30000], then=0)
        await talker.next("transcript", text=QUESTION)
        await talker.say(SPEECH[30000:], then=0.45)
        await until(lambda: w.model.asked)
        await talker.say(b"")
        await talker.next("turn_completed", status="completed")


async def test_deepgrams_own_end_of_speech_starts_the_turn_before_the_pause_and_does_not_end_it(world):
    stt = LiveDeepgram(endpoints=[QUESTION], hearing=999)
    async with world("Fine.", stt=stt, voice_pause="500ms") as w, talking(w.server) as talker:
        await talker.say(SPEECH, then=0.3)
        await until(lambda: w.model.asked)
        await talker.settle()
        assert talker.all("speech_ended") == []
        await talker.say(b"", then=0.5)
        await talker.next("turn_completed", status="completed")
        assert [asked.question for asked in w.model.asked] == [QUESTION]


async def test_a_last_word_that_comes_after_such_an_early_start_is_not_lost(world):
    stt = LiveDeepgram(hearing=999)
    async with world("Fine.", stt=stt, voice_pause="500ms") as w, talking(w.server) as talker:
        await talker.say(SPEECH, then=0)
        for count, words in enumerate(["Why is the sky", "blue?"], 1):
            stt.endpoints.append(words)
            await talker.say(b"", then=0.3 if count == 1 else 0.07)
            await until(lambda count=count: len(w.model.asked) == count)
        await talker.say(b"", then=0.5)
        assert (await talker.next("transcript", final=True))["text"] == QUESTION


async def test_barge_in_stops_model_and_speech_and_keeps_only_what_was_heard(world):
    story = ["Once upon a time there was a fox. It ran far away. ", Pause()]
    async with (
        world(story, "Yes.", tts=LiveElevenLabs(pace=0, chunk_bytes=80_000)) as w,
        talking(w.server) as talker,
    ):
        await talker.send("text", text="A story")
        id = (await talker.next("chunk", kind="audio"))["run_id"]
        await talker.send("played", run_id=id, ms=1150)
        await talker.say(SPEECH, then=0)
        assert (await talker.next("interrupted"))["heard"] == "Once upon a time"
        await talker.next("turn_completed", run_id=id, status="cancelled")
        await w.model.server.requests[-1].abandoned.wait()
        await until(lambda: (w.tts.connections, w.tts.open) == (2, 1))

        await talker.say(b"")
        second = await talker.next("turn_completed", status="completed")
        assert await history_of(w.server, second["run_id"]) == [
            ("user", "A story"),
            ("assistant", "Once upon a time"),
        ]


async def test_a_reply_that_has_ended_but_still_plays_is_cut_by_the_clock_or_a_late_report(world):
    long = "First. " + "And on " * 50 + "to the end."
    async with world(long) as w, talking(w.server) as talker:
        first = await typed(talker)
        await talker.send("interrupt")
        assert "the end" not in (await talker.next("interrupted", run_id=first["run_id"]))["heard"]
        await talker.send("played", ms=400)
        assert (await history_of(w.server, (await typed(talker))["run_id"]))[-1] == ("assistant", "First.")


async def test_after_six_quick_interruptions_the_seventh_reply_plays(world):
    tts = LiveElevenLabs(pace=0)
    async with world("One. Two. Three.", tts=tts) as w, talking(w.server, sample_rate=24000) as talker:
        for _ in range(6):
            await talker.send("text", text="Count")
            await talker.next("audio")
        tts.pace = float("inf")
        last = await typed(talker)
        assert len(talker.all("interrupted")) == 6
        assert talker.audio_by_run()[last["run_id"]] == pcm_of("One.Two.Three.")


async def test_a_sentence_is_spoken_while_a_tool_runs_and_barge_in_stops_a_tool_that_only_reads(world):
    replies = ["Let me check.", Call("reader", {"seconds": 999})], "Fine."
    async with world(*replies) as w, talking(w.server) as talker:
        await talker.send("text", text="Look it up")
        await talker.next("chunk", text="Let me check.")
        await until(lambda: any(step["node"] == "reader" for step in talker.all("step_started")))
        await talker.send("played", ms=0)
        await talker.send("interrupt")
        await talker.next("turn_completed", status="cancelled")
        assert "reader" in [step["node"] for step in talker.all("step_cancelled")]
        await typed(talker)
        assert "Let me check" not in str(w.model.asked[-1].messages)


async def test_failed_turns_are_reported_and_unspoken_text_is_not_history(world):
    tts = LiveElevenLabs()
    async with world(Status(400), "Unheard.", "Fine.", tts=tts) as w, talking(w.server) as talker:
        for cause in ("HTTP 400", "returned no audio"):
            tts.silent = True
            await talker.send("text", text="Hello?")
            assert cause in (await talker.next("turn_completed", status="failed"))["error"]
        tts.silent = False
        assert await history_of(w.server, (await typed(talker))["run_id"]) == [("user", "Hello?")] * 2


async def test_a_speculative_turn_is_held_and_if_discarded_leaves_no_trace(world, tmp_path):
    async with world("Fine.", stt=Deepgram()) as w, talking(w.server, "acting", silence_ms=1400) as talker:

        def waiting_to_act():
            return any(
                run.record.steps[-1].id == "act"
                for run in w.server.runtime.active.values()
                if run.record.steps
            )

        await talker.say(SPEECH, then=0.45)
        await until(waiting_to_act)
        await talker.say(SPEECH, then=0)
        await until(lambda: not w.server.runtime.active)
        await talker.say(b"", then=0.45)
        await until(waiting_to_act)
        await talker.settle()
        assert {event["event"] for event in talker.got} == {"ready", "speech_started", "error"}
        assert (w.server.seen.started, (await w.server.get("/api/runs")).json()["runs"]) == ([], [])

        await talker.say(b"", then=1.5)
        done = await talker.next("turn_completed", status="completed")
        assert (len(w.server.seen.started), len(w.model.asked), w.stt.heard[-1].count(SPEECH)) == (1, 2, 2)
        assert [run["run_id"] for run in (await w.server.get("/api/runs")).json()["runs"]] == [done["run_id"]]


async def test_a_fully_synthesized_speculative_turn_sends_and_saves_nothing(world, tmp_path):
    async with world("Fine.") as w:
        async with talking(w.server, silence_ms=600) as talker:
            await talker.say(SPEECH, then=0.45)
            await until(
                lambda: any("audio" in run.record.first_chunk_ms for run in w.server.runtime.active.values())
            )
            await talker.settle()
            assert talker.audio_by_run() == {}
        await until(lambda: not w.server.runtime.active)
        assert (
            (await w.server.get("/api/runs")).json()["runs"] == [] == list(tmp_path.glob(".lcdata/audio/*"))
        )


async def test_words_that_were_cut_off_before_their_transcript_join_the_next_turn(world):
    async with world("Fine.", stt=Deepgram(hearing=999)) as w, talking(w.server) as talker:
        await talker.say(SPEECH)
        await until(lambda: w.stt.heard)
        w.stt.hearing = 0
        await talker.say(SPEECH)
        await talker.next("turn_completed", status="completed")
        assert w.stt.heard[-1].count(SPEECH) == 2


async def test_a_click_a_cough_or_a_hum_is_no_turn_and_no_interruption(world):
    rng, time = np.random.default_rng(1), np.arange(32000) / 16000
    cough = rng.normal(0, 9000, 4000) * np.exp(-time[:4000] * 14)
    noises = [np.array([30000, -30000] * 8), cough, np.sin(time * 2 * np.pi * 50) * 5000]
    async with world(["Once. ", Pause()]) as w, talking(w.server) as talker:
        await talker.send("text", text="A story")
        await talker.next("audio")
        for noise in [*(n.astype(np.int16).tobytes() for n in noises), SPEECH[8000:10500]]:
            await talker.say(noise)
        await talker.settle()
        assert talker.all("speech_started") == talker.all("interrupted") == []


@pytest.mark.parametrize("vad", [True, False])
async def test_push_to_talk(world, vad):
    async with world("Fine.", stt=Deepgram()) as w, talking(w.server, vad=vad) as talker:
        await talker.send("commit")
        assert "no audio" in (await talker.next("error"))["error"]
        await talker.say(SPEECH if vad else SPEECH + silence(2) + SPEECH, then=0)
        await talker.send("commit")
        await talker.next("turn_completed", status="completed")
        assert w.stt.heard[-1].count(SPEECH) == 2 - vad and len(talker.all("run_started")) == 1


async def test_a_turn_ends_when_frames_stop_or_at_its_limit(world):
    async with (
        world("Fine.", stt=Deepgram(), voice_max_utterance="3s") as w,
        talking(w.server, silence_ms=900) as talker,
    ):
        await talker.say(SPEECH * 2, then=0)
        await talker.next("speech_ended")
        await talker.say(SPEECH[:30000], then=0)
        await talker.next("speech_ended")
        await talker.next("turn_completed", status="completed")
        assert max(map(len, w.stt.heard)) < len(silence(3.1 + 2.5))


async def test_typed_text_goes_to_a_message_input_and_history_is_bounded(world, tmp_path):
    given = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Old"}]
    async with world("Fine.", voice_history=3) as w:
        (tmp_path / "nodes/think/think.json").write_text(
            json.dumps(NODES["think"] | {"input": {"message": "string"}})
        )
        await w.server.runtime.workspace.reload()
        async with talking(w.server, "think", input={"history": given}) as talker:
            ids = [(await typed(talker, f"Turn {n}"))["run_id"] for n in range(3)]
        assert await history_of(w.server, ids[2]) == [
            ("system", "Be brief"),
            ("user", "Turn 1"),
            ("assistant", "Fine."),
        ]


async def test_bad_messages_are_explained_and_the_conversation_goes_on(world):
    async with world("Fine.") as w, w.server.socket("/ws/voice/voice") as socket:
        for message, cause in [
            ('{"type": "start", "sample_rate": 5}', "sample_rate"),
            ('{"type": "start", "encoding": "ulaw"}', 'did you mean "mulaw"'),
            ('{"type": "start", "env": "nope"}', "unknown environment"),
            ('{"type": "start", "input": {"history": [1]}}', "history[0]"),
            ('{"type": "txt"}', 'did you mean "text"'),
            ('{"type": "text"}', '"text" is required'),
            ("[" * 5000, "deep"),
        ]:
            await socket.send_message(message)
            assert cause in json.loads(await socket.get_message())["error"]
        await socket.send_message('{"type": "start"}')
        assert json.loads(await socket.get_message())["event"] == "ready"


async def test_idle_time_the_number_of_conversations_and_the_token_are_limits(world):
    async with world("Fine.", max_conversations=1, voice_idle="1s") as w:
        async with talking(w.server) as talker:
            for headers, status in ((None, 429), ({}, 401), (bearer(nodes=["echo"]), 403)):
                with pytest.raises(ConnectionRejected) as rejected:
                    async with w.server.socket("/ws/voice/voice", headers):
                        pass
                assert rejected.value.status_code == status
            await talker.say(silence(1))
            await talker.next("error", code="idle")
            await talker.closed.wait()
        await until(lambda: not w.server.state.conversations)


async def test_a_silent_socket_is_closed_at_shutdown(tmp_path):
    async def listen(server, task_status):
        async with (
            type(server)(server.state, server.url) as client,
            client.socket("/ws/voice/voice") as socket,
        ):
            task_status.started()
            with pytest.raises(ConnectionClosed) as closed:
                await socket.get_message()
            assert closed.value.reason.code == 1001

    async with trio.open_nursery() as nursery, serving(tmp_path, NODES) as server:
        await nursery.start(listen, server)


async def test_conversations_that_end_at_random_moments_leave_nothing(world):
    rng = random.Random(5)
    async with world(["One. ", Pause(0.005), "Two."], keep_alive="100ms") as w:

        def alive():
            gc.collect()
            kept = sum(isinstance(thing, Turn | Run) for thing in gc.get_objects())
            return kept + sum("lcdata.voice" in task.name or "_live" in task.name for task in tasks())

        before = alive()
        for _ in range(40):
            async with talking(w.server) as talker:
                for _ in range(rng.randint(1, 3)):
                    await rng.choice(
                        [
                            lambda: talker.send("text", text="Hi"),
                            lambda: talker.say(SPEECH[:20000], rng.random()),
                        ]
                    )()
                    await trio.sleep(rng.random() / 50)
        await until(
            lambda: not (w.server.runtime.active or w.server.state.conversations or w.tts.open or w.stt.open)
        )
        await until(lambda: alive() <= before)


async def test_audio_with_no_start_begins_with_the_defaults(world):
    async with world() as w, w.server.socket("/ws/voice/voice") as socket:
        await socket.send_message(b"")
        assert (await read_until(socket, "ready"))[0]["sample_rate"] == 16000


@pytest.mark.parametrize("wrong", [{"sample_rate": 1}, {"env": "typo"}])
async def test_a_refused_start_is_not_replaced_by_the_defaults(world, wrong):
    async with world() as w, w.server.socket("/ws/voice/voice") as socket:
        for message in ({"type": "start", **wrong}, silence(0.1), {"type": "text", "text": "Hi"}):
            await socket.send_message(message if isinstance(message, bytes) else json.dumps(message))
        await socket.send_message('{"type": "start", "sample_rate": 8000}')
        events = await read_until(socket, "ready")
        assert [event["event"] for event in events] == ["error", "error", "ready"]
        assert events[-1]["sample_rate"] == 8000


@pytest.mark.parametrize("when", ["before_speech", "during_speech"])
async def test_speech_after_the_token_has_expired_calls_no_provider(world, monkeypatch, when):
    async with world("Fine.") as w, talking(w.server, headers=bearer(seconds=600)) as talker:
        if when == "during_speech":
            await talker.say(SPEECH[:30000], then=0)
            await talker.next("transcript")
            await talker.settle()
        later = time.time() + 601
        monkeypatch.setattr(time, "time", lambda: later)
        for _ in range(2):
            await talker.say(SPEECH)
            await talker.next("error", code="unauthorized")
        await talker.send("text", text="Hi")
        await talker.next("error", code="unauthorized")
        await until(lambda: not w.stt.open)
        assert w.stt.connections == (when == "during_speech") and w.stt.received <= 30000
        assert (w.model.asked, w.tts.spoken, talker.all("run_started")) == ([], [], [])


async def test_speech_past_the_rate_limit_calls_no_provider(world):
    async with world("Fine.", rate_limit_rps=0.001, rate_limit_burst=3) as w, talking(w.server) as talker:
        await talker.say(SPEECH)  # the socket, its start and this turn are the three
        await talker.next("turn_completed", status="completed")
        await talker.say(SPEECH)
        await talker.next("error", code="busy")
        assert (w.stt.connections, len(w.model.asked)) == (1, 1)


@pytest.mark.parametrize(
    ("part", "name"),
    [
        (UtteranceDetector, "feed"),
        (EventForwarder, "forward"),
        (deepgram_live.DeepgramUtterance, "on_message"),
    ],
    ids=["listening", "following_a_turn", "a_providers_socket"],
)
async def test_a_fault_ends_one_conversation_and_tells_its_client(world, monkeypatch, caplog, part, name):
    def broken(*args):
        raise KeyError("a private detail")

    before = fault_counts().get("conversation", 0)
    async with world("Fine.") as w, talking(w.server) as other:
        with monkeypatch.context() as patch:
            patch.setattr(part, name, broken)
            async with talking(w.server) as talker:
                with suppress(ConnectionClosed):
                    await talker.say(SPEECH)
                assert "private" not in (await talker.next("error", code="internal"))["error"]
                await talker.closed.wait()
                assert talker.socket.closed.code == 1011
        await until(lambda: not w.server.runtime.active and len(w.server.state.conversations) == 1)
        await typed(other)
    assert fault_counts()["conversation"] == before + 1
    assert "KeyError: 'a private detail'" in caplog.text


async def test_a_client_that_declines_run_events_gets_the_same_audio(world):
    heard, names = {}, {}
    async with world("Fine.", "Fine.", "Fine.") as w:
        for wanted in ("all", "audio", "none"):
            async with talking(w.server, run_events=wanted) as talker:
                await talker.send("text", text="Hi")
                completed = await talker.next("turn_completed", status="completed")
                assert completed["first_token_ms"] <= completed["first_audio_ms"]
                heard[wanted] = b"".join(event["pcm"] for event in talker.all("audio"))
                events = [event for event in talker.got if "seq" in event]
                names[wanted] = {event.get("kind") or event["event"] for event in events}
    assert heard["all"] and heard["all"] == heard["audio"] == heard["none"]
    assert names["all"] > {"run_started", "text", "audio", "run_completed"}
    assert (names["audio"], names["none"]) == ({"audio"}, set())
