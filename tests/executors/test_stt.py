import base64
from pathlib import Path

import pytest

import lcdata
from lcdata.audio.pcm import to_wav
from tests.loopback import serve
from tests.models import QUESTION, chunks, words
from tests.projects import finish, write_project

pytestmark = pytest.mark.usefixtures("small_models")

AUDIO = QUESTION.read_bytes()
ASKED = words("Why is the sky blue?")
NODES = {
    "hear": {"type": "stt", "language": "en", "output": {"transcript": "string"}},
    "say": {"type": "tts"},
}


def data_url(audio, encode=base64.b64encode):
    return "data:audio/wav;base64," + encode(audio).decode()


async def send_audio(request, reply):
    await reply.send(AUDIO)


@pytest.fixture
def hear(tmp_path):
    async def run(url, trusted=False, **settings):
        async with lcdata.open(write_project(tmp_path, NODES, settings), trusted=trusted) as project:
            return await project.run("hear", {"audio_url": url})

    return run


async def test_a_file_gives_every_output(run_node):
    record, events = await run_node({"type": "stt"}, {"audio_url": str(QUESTION)})
    output = record.output
    assert words(output["transcript"]) == ASKED
    assert "".join(event.data for event in chunks(events, "transcript")) == output["transcript"]
    assert (output["language"], output["duration"]) == ("en", pytest.approx(2, abs=0.1))
    assert 0 < output["confidence"] <= 1
    assert "intonation" not in output
    assert words(" ".join(word["word"] for word in output["words"])) == ASKED
    assert all(0 <= word["start"] <= word["end"] <= output["duration"] for word in output["words"])


@pytest.mark.parametrize(
    "url", [str(QUESTION), QUESTION.as_uri(), "missing.wav"], ids=["path", "file:", "missing"]
)
async def test_an_untrusted_run_reads_no_file(hear, url):
    record = await hear(url)
    assert record.error_code == "input"
    assert "a path needs a trusted run" in record.error


async def test_a_trusted_run_reads_a_file_url(hear, tmp_path):
    (path := tmp_path / "a question.wav").write_bytes(AUDIO)
    record = await hear(path.as_uri(), trusted=True)
    assert (words(record.output["transcript"]), record.output["words"]) == (ASKED, [])


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("gone.wav", "No such file"), ("nodes", "not a file"), ("lcdata.json", "unknown format")],
)
async def test_a_path_without_audio_is_explained(hear, tmp_path, name, complaint):
    record = await hear(str(tmp_path / name), trusted=True)
    assert record.error_code == "input"
    assert complaint in record.error


@pytest.mark.parametrize(
    "encode",
    [base64.b64encode, base64.encodebytes, lambda audio: base64.urlsafe_b64encode(audio).rstrip(b"=")],
    ids=["plain", "in lines", "url-safe"],
)
async def test_a_data_url(hear, encode):
    record = await hear(data_url(AUDIO, encode))
    assert words(record.output["transcript"]) == ASKED


@pytest.mark.parametrize("payload", ["A", "AAAA*AAAA"])
async def test_damaged_base64_is_refused(hear, payload):
    record = await hear(f"data:audio/wav;base64,{payload}")
    assert record.error_code == "input"
    assert "not valid base64" in record.error


async def test_a_private_host_needs_trust_or_permission(hear):
    async with serve(send_audio) as server:
        assert ((await hear(server.url)).error_code, server.connections) == ("blocked", 0)
        for leave in {"trusted": True}, {"allow_private_hosts": [f"127.0.0.1:{server.port}"]}:
            assert words((await hear(server.url, **leave)).output["transcript"]) == ASKED


async def test_a_redirect_is_guarded_too(hear):
    async with (
        serve(send_audio) as private,
        serve(lambda request, reply: reply.send(status=302, headers={"location": private.url})) as allowed,
    ):
        record = await hear(allowed.url, allow_private_hosts=[f"127.0.0.1:{allowed.port}"])
    assert (record.error_code, len(allowed.requests), private.connections) == ("blocked", 1, 0)


async def test_an_error_page_is_not_taken_for_audio(hear):
    async with serve(lambda request, reply: reply.send("gone", 404)) as server:
        record = await hear(server.url, trusted=True)
    assert record.error_code == "provider"
    assert "HTTP 404" in record.error


async def test_the_size_limit_holds_for_every_source(hear):
    async def endless(request, reply):
        await reply.start()
        while True:
            await reply.write(AUDIO)

    async with serve(endless) as server:
        for url in str(QUESTION), data_url(AUDIO), server.url:
            record = await hear(url, trusted=True, max_upload_mb=0.05)
            assert record.error_code == "limit"
            assert "0.05 MB (max_upload_mb)" in record.error


async def test_the_length_limit(hear):
    record = await hear(data_url(AUDIO), max_audio_duration="1s")
    assert record.error_code == "limit"
    assert "max_audio_duration" in record.error


async def test_silence_gives_no_words(run_node):
    record, events = await run_node({"type": "stt"}, {"audio_url": data_url(to_wav(bytes(64000), 16000))})
    assert (record.output["transcript"], record.output["words"], record.output["duration"]) == ("", [], 2)
    assert chunks(events, "transcript") == []


async def test_an_untrusted_run_transcribes_the_projects_own_speech_while_it_exists(tmp_path):
    async with lcdata.open(write_project(tmp_path, NODES)) as project:
        clip = {"audio_url": (await project.run("say", {"text": "Good morning."})).output["audio_url"]}
        record, _ = await finish(project.start("hear", clip))
        assert words(record.output["transcript"]) == ["good", "morning"]
        Path(clip["audio_url"]).unlink()
        assert (await project.run("hear", clip)).error_code == "input"
