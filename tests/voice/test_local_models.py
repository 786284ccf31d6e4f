"""Whole conversations on the real local models."""

import io
import os
import shutil
import subprocess
import sys
import wave
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pytest
import trio

from tests.models import QUESTION, ROOT, small_models, words  # noqa: F401
from tests.projects import write_project
from tests.servers import bearer, serving
from tests.voice.talking import history_of, pcm_in, talking

pytestmark = pytest.mark.usefixtures("small_models")
SAID = [
    "What is the capital of France?",
    "Tell me a long story about a dog.",
    "What is the weather like today?",
]


@pytest.mark.parametrize(("rate", "encoding"), [(8000, "mulaw"), (48000, "pcm16")])
async def test_three_turns_with_the_second_interrupted_by_speaking(tmp_path, rate, encoding):
    shutil.copytree(ROOT / "nodes", tmp_path / "nodes")
    write_project(tmp_path, {"llm_chat": {"type": "llm", "temperature": 0, "max_tokens": 60}})
    async with serving(tmp_path) as server:
        links = [
            (await server.run("speak_response", {"text": text})).json()["output"]["audio_url"]
            for text in SAID
        ]
        speech = [pcm_in((await server.get(link)).content) for link in links]
        async with talking(
            server, "voice_chat", sample_rate=rate, encoding=encoding, silence_ms=900
        ) as talker:
            await talker.say(speech[0], then=1.5)
            first = await talker.next("turn_completed", status="completed")
            output = (await server.get(f"/api/runs/{first['run_id']}")).json()["output"]
            with wave.open(io.BytesIO((await server.get(output["audio_url"])).content)) as clip:
                seconds = clip.getnframes() / clip.getframerate()
            frames = len(talker.audio_by_run()[first["run_id"]]) / (1 if encoding == "mulaw" else 2)
            assert frames / rate == pytest.approx(seconds, abs=0.01)
            await talker.send("played", run_id=first["run_id"], ms=seconds * 1000)

            await talker.say(speech[1], then=1.5)
            second = (await talker.next("chunk", kind="audio"))["run_id"]
            await talker.send("played", run_id=second, ms=800)
            await talker.say(speech[2], then=1.5)
            heard = (await talker.next("interrupted", run_id=second))["heard"]
            third = await talker.next("turn_completed", status="completed")
            if third["run_id"] == second:
                third = await talker.next("turn_completed", status="completed")

        transcripts = [event["text"] for event in talker.all("transcript") if event["final"]]
        assert len(transcripts) == 3 == len(talker.audio_by_run())
        # The smallest Whisper mishears a word now and then, most of all at 8 kHz.
        for transcript, text in zip(transcripts, SAID, strict=True):
            assert SequenceMatcher(None, " ".join(words(transcript)), " ".join(words(text))).ratio() > 0.6
        story = "".join(
            e["data"] for e in talker.all("chunk") if e["run_id"] == second and e["kind"] == "text"
        )
        assert heard and story.strip().startswith(heard) and len(heard) < len(story) / 1.5
        assert await history_of(server, third["run_id"]) == [
            ("user", transcripts[0]),
            ("assistant", output["response"].strip()),
            ("user", transcripts[1]),
            ("assistant", heard),
        ]


async def test_a_reply_goes_on_after_its_own_echo_and_ends_at_other_words_as_quiet(tmp_path):
    shutil.copytree(ROOT / "nodes", tmp_path / "nodes")
    hours = "We are open on weekdays from nine in the morning until five in the afternoon."
    greeter = {"type": "llm", "max_tokens": 1, "conversation": {"greeting": f"{hours} " * 6}}
    async with serving(tmp_path, {"greeter": greeter}) as server:

        async def at_minus_20_db(text):
            link = (await server.run("speak_response", {"text": text})).json()["output"]["audio_url"]
            return (np.frombuffer(pcm_in((await server.get(link)).content), "<i2") // 10).tobytes()

        echo, question = await at_minus_20_db(hours), await at_minus_20_db(SAID[0])
        async with talking(server, "greeter", resume=True) as talker:
            run_id = (await talker.next("turn_completed"))["run_id"]
            await talker.send("played", run_id=run_id, ms=5000)
            await talker.say(echo, then=1.5)
            await talker.next("paused", run_id=run_id)
            assert (await talker.next_of("resumed", "interrupted"))["event"] == "resumed"
            assert not [event for event in talker.all("transcript") if event["final"]]
            await talker.say(question, then=1.5)
            await talker.next("interrupted", run_id=run_id)


def test_lcdata_talk_with_files(tmp_path):
    shutil.copytree(ROOT / "nodes", tmp_path / "nodes")
    write_project(tmp_path, {"llm_chat": {"type": "llm", "temperature": 0, "max_tokens": 6}})

    def talk(*arguments):
        command = [sys.executable, "-m", "lcdata", "talk", "voice_assistant", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    done = talk("--audio", QUESTION, QUESTION, "--save-audio", "out.wav")
    assert (done.returncode, done.stdout.lower().count("you: why is the sky blue")) == (0, 2), done
    assert done.stdout.count("(first audio") == 2 and "interrupted" not in done.stdout
    with wave.open(str(tmp_path / "out.wav")) as clip:
        assert clip.getnframes() > 16000
    refused = talk("--audio", "nodes/say/say.json")
    assert refused.returncode == 2 and "unknown format" in refused.stderr


async def test_the_example_client(tmp_path):
    async with serving(tmp_path, nodes_path=str(ROOT / "nodes")) as server:
        env = os.environ | {"LCDATA_SERVER": server.url, "LCDATA_TOKEN": bearer()["Authorization"].split()[1]}
        command = [sys.executable, ROOT / "examples/voice_client.py"]
        done = await trio.run_process(command, env=env, cwd=tmp_path, capture_stdout=True)
    assert b"interrupted" in done.stdout and b"sky" in done.stdout
    assert Path(tmp_path, "reply.wav").stat().st_size > 16000
