import base64
import wave
from pathlib import Path

import pytest

from tests.models import chunks

pytestmark = pytest.mark.usefixtures("small_models")

TTS = {"type": "tts"}


def samples(record):
    with wave.open(record.output["audio_url"]) as file:
        assert (file.getnchannels(), file.getsampwidth()) == (1, 2)
        return file.readframes(file.getnframes()), file.getframerate()


def sentences(events):
    return list(dict.fromkeys((event.text, event.text_end) for event in chunks(events, "audio")))


async def test_the_file_holds_the_chunks(run_node):
    record, events = await run_node(TTS, {"text": "Built in 1999. It works."})
    pcm, rate = samples(record)
    assert pcm == b"".join(event.pcm for event in events)
    assert {event.sample_rate for event in chunks(events, "audio")} == {rate}
    assert [text for text, _ in sentences(events)] == ["Built in 1999.", "It works."]
    assert record.output == {
        "audio_url": record.output["audio_url"],
        "content_type": "audio/wav",
        "duration_s": round(len(pcm) / 2 / rate, 3),
        "size_bytes": Path(record.output["audio_url"]).stat().st_size,
    }


async def test_audio_base64_is_given_if_it_is_declared(run_node):
    record, _ = await run_node(TTS | {"output": {"audio_base64": "string"}}, {"text": "Hi."})
    assert base64.b64decode(record.output["audio_base64"]) == Path(record.output["audio_url"]).read_bytes()


async def test_markdown_is_not_spoken(run_node):
    text = "Hello **Sam**! See [the map](map.html)."
    _, events = await run_node(TTS, {"text": text})
    assert [text for text, _ in sentences(events)] == ["Hello Sam!", "See the map."]
    assert sentences(events)[-1][1] == len(text)


@pytest.mark.parametrize("text", ["", " \n", "***", "...", "😀"])
async def test_nothing_to_say_gives_an_empty_wav(run_node, text):
    record, events = await run_node(TTS, {"text": text})
    assert (samples(record)[0], record.output["duration_s"], chunks(events, "audio")) == (b"", 0, [])


async def test_speed(run_node):
    slow, fast = [(await run_node(TTS | {"speed": n}, {"text": "Good morning to you."}))[0] for n in (0.5, 2)]
    assert slow.output["duration_s"] > 1.5 * fast.output["duration_s"]


async def test_speech_stops_at_the_length_limit(run_node):
    record, events = await run_node(TTS, {"text": "Go on. " * 1000}, settings={"max_audio_duration": 2})
    assert record.error_code == "limit"
    assert 0 < sum(len(event.pcm) / 2 / event.sample_rate for event in chunks(events, "audio")) <= 2


async def test_an_unknown_voice_fails_the_run(run_node):
    record, _ = await run_node(TTS | {"voice_id": "nobody"}, {"text": "Hi."})
    assert record.error_code == "model"
    assert "nobody" in record.error
