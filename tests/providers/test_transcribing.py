import base64

import pytest

from lcdata.audio.pcm import to_wav
from tests.doubles.speech import Deepgram, OpenAI, WhisperServer, form_of
from tests.loopback import serve
from tests.models import QUESTION, chunks
from tests.projects import finish
from tests.providers.hosted import project_with, run

SPECIFICATION = {
    "name": "transcribe",
    "type": "stt",
    "provider": "whisper",
    "model": "whisper-large-v3",
    "language": "en",
    "input": {"audio_url": {"type": "string", "required": True}},
    "output": {
        "transcript": {"type": "string"},
        "confidence": {"type": "number"},
        "language": {"type": "string"},
    },
}
DOUBLES = {"deepgram": Deepgram, "openai": OpenAI, "whisper": WhisperServer}
WAV = to_wav(bytes(32000), 16000)


def given(audio=WAV):
    return {"audio_url": "data:audio/wav;base64," + base64.b64encode(audio).decode()}


async def transcribe(root, provider, input=None, settings=None, **keys):
    async with DOUBLES[provider]().serving() as double:
        node = {"type": "stt", "provider": provider, **keys}
        record, _ = await run(root, double.credentials, node, input or given(), settings=settings)
    return record, double


async def test_the_specifications_example_runs_and_the_server_gets_no_openai_key(tmp_path):
    async with (
        WhisperServer().serving() as double,
        serve(lambda request, reply: reply.send(QUESTION.read_bytes())) as files,
        project_with(
            tmp_path,
            double.credentials | {"openaiKey": "sk-private"},
            {"type": "work"},
            {"transcribe": SPECIFICATION},
        ) as project,
    ):
        record, events = await finish(project.start("transcribe", {"audio_url": f"{files.url}/question"}))
    wanted = {"transcript": "Why is the sky blue?", "confidence": 0.905, "language": "en"}
    assert record.output == wanted | {"duration": 2.5, "words": []}
    assert [event.data for event in chunks(events, "transcript")] == [wanted["transcript"]]
    assert double.heard == [QUESTION.read_bytes()]
    assert "sk-private" not in repr(double.server.requests)


@pytest.mark.parametrize(
    ("provider", "model", "confidence"),
    [("deepgram", "", 0.97), ("openai", "whisper-1", None), ("whisper", "", None)],
)
async def test_words_and_the_detected_language(tmp_path, provider, model, confidence):
    record, _ = await transcribe(tmp_path, provider, model=model)
    assert (record.output["transcript"], record.output["language"]) == ("Why is the sky blue?", "en")
    assert record.output["words"][-1] == {"word": "blue?", "start": 2, "end": 2.5, "confidence": confidence}
    assert 0.9 < record.output["confidence"] < 1


@pytest.mark.parametrize("model", ["", "gpt-4o-mini-transcribe"])
async def test_models_that_answer_only_json(tmp_path, model):
    record, double = await transcribe(tmp_path, "openai", model=model, language="de-AT")
    wanted = {"transcript": "Why is the sky blue?", "language": "de", "duration": 1, "confidence": 0.905}
    assert (record.output, len(double.server.requests)) == (wanted | {"words": []}, 1)


async def test_a_server_that_refuses_verbose_json_is_asked_for_it_once(tmp_path):
    node = {"type": "stt", "provider": "whisper", "model": "terse"}
    async with (
        WhisperServer().serving() as double,
        project_with(tmp_path, {"whisperBaseUrl": double.server.url}, node) as project,
    ):
        for _ in range(2):
            assert (await project.run("it", given())).output["transcript"] == double.transcript
    assert len(double.server.requests) == 3


async def test_deepgram_is_told_the_language(tmp_path):
    record, double = await transcribe(tmp_path, "deepgram", language="pt-BR", model="nova-2")
    assert double.server.requests[0].query == {"model": "nova-2", "smart_format": "true", "language": "pt-BR"}
    assert record.output["language"] == "pt-BR"


@pytest.mark.parametrize("provider", DOUBLES)
async def test_silence_is_an_empty_transcript(tmp_path, provider):
    async with DOUBLES[provider](transcript="").serving() as double:
        record, events = await run(
            tmp_path, double.credentials, {"type": "stt", "provider": provider}, given()
        )
    assert (record.output["transcript"], record.output["confidence"]) == ("", None)
    assert not chunks(events, "transcript")


@pytest.mark.parametrize(
    ("start", "name", "content_type"),
    [
        (WAV, "audio.wav", "audio/wav"),
        (b"ID3\x04", "audio.mp3", "audio/mpeg"),
        (b"\xff\xfb\x90", "audio.mp3", "audio/mpeg"),
        (b"\xff\xf1\x50", "audio.aac", "audio/aac"),
        (b"OggS", "audio.ogg", "audio/ogg"),
        (b"fLaC", "audio.flac", "audio/flac"),
        (b"\0\0\0\x1cftypM4A ", "audio.m4a", "audio/mp4"),
        (b"\x1aE\xdf\xa3", "audio.webm", "audio/webm"),
        (b"RIFF\0\0\0\0WAVE", "audio.wav", "audio/wav"),
        (b"words", "audio.bin", "application/octet-stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_the_name_and_type_follow_the_content_and_not_the_url(tmp_path, start, name, content_type):
    _, openai = await transcribe(tmp_path, "openai", given(start + bytes(64)))
    [file] = form_of(openai.server.requests[0])["file"]
    assert (file.get_filename(), file.get_content_type()) == (name, content_type)
    _, deepgram = await transcribe(tmp_path, "deepgram", given(start + bytes(64)))
    assert deepgram.server.requests[0].headers["content-type"] == content_type


@pytest.mark.parametrize(
    ("size", "settings", "code", "words"),
    [
        (0, {}, "input", "empty"),
        (25 * 2**20 + 1, {"max_upload_mb": 30}, "limit", "25 MiB"),
        (len(WAV), {"max_audio_duration": 0.5}, "limit", "max_audio_duration"),
    ],
)
async def test_audio_past_a_limit_is_not_sent(tmp_path, size, settings, code, words):
    (file := tmp_path / "audio").write_bytes(WAV[:size].ljust(size, b"\0"))
    record, double = await transcribe(tmp_path, "openai", {"audio_url": str(file)}, settings)
    assert (record.error_code, double.server.requests) == (code, [])
    assert words in record.error
