import io
import os
from difflib import SequenceMatcher
from pathlib import Path

import pytest
import trio

from lcdata.errors import StepError
from lcdata.providers.local import whisper
from lcdata.providers.local.piper import PiperSpeaker
from lcdata.providers.protocols import SpeakRequest, TranscribeRequest

av = pytest.importorskip("av")
np = pytest.importorskip("numpy")
QUESTION = (Path(__file__).parents[3] / "examples/question.wav").read_bytes()  # spoken by Piper
SPEECH = np.frombuffer(QUESTION[44:], "<i2")
TEXT = "Why is the sky blue?"
RATE = 22050


def encode(samples, container="wav", codec="pcm_s16le", rate=RATE, layout="mono"):
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.astype("<i2")[None], format="s16", layout="mono")
        frame.sample_rate = RATE
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


async def transcribe(audio, on_text=None, model="tiny", **options):
    pieces = []
    request = TranscribeRequest(audio=audio, model=model, **options)
    result = await whisper.WhisperTranscriber(None, None).transcribe(request, on_text or pieces.append)
    assert on_text or "".join(pieces) == result.transcript
    return result


async def test_the_example_is_transcribed_and_its_language_detected():
    result = await transcribe(QUESTION)
    assert (result.transcript, result.language, result.words) == (TEXT, "en", [])
    assert result.duration == pytest.approx(len(SPEECH) / RATE, abs=0.01)
    assert 0.6 < result.confidence <= 1


@pytest.mark.parametrize(
    "form",
    [
        ("wav", "pcm_f32le", 96000, "stereo"),
        ("mp3", "libmp3lame", 44100, "stereo"),
        ("ogg", "libopus", 24000, "mono"),
        ("flac", "flac", 16000, "stereo"),
        ("ipod", "aac", 32000, "mono"),
        ("webm", "libopus", 48000, "stereo"),
    ],
    ids=lambda form: form[0],
)
async def test_common_formats_are_understood(form):
    result = await transcribe(encode(SPEECH, *form), language="en-US")
    assert result.transcript.startswith("Why is the sky")
    assert result.duration == pytest.approx(len(SPEECH) / RATE, abs=0.1)


async def test_a_file_may_change_its_rate_midway_and_end_in_half_a_packet():
    audio = encode(SPEECH, "adts", "aac", 48000, "stereo") + encode(SPEECH, "adts", "aac", 16000)[:-20]
    assert (await transcribe(audio)).transcript.lower().count("why is the sky") == 2


@pytest.mark.parametrize(("level", "seconds"), [(0, 3), (3000, 3), (0, 0.001)])
async def test_silence_and_noise_give_no_words(level, seconds):
    result = await transcribe(encode(np.random.default_rng(0).normal(0, level, int(RATE * seconds))))
    assert (result.transcript, result.confidence, result.words) == ("", None, [])


async def test_long_audio_comes_in_pieces_with_words_timed_from_its_start():
    # The second question straddles the end of the first window.
    audio = np.zeros(RATE * 60)
    starts = (1, 24, 55)
    for start in starts:
        audio[start * RATE :][: len(SPEECH)] = SPEECH
    pieces = []
    result = await transcribe(encode(audio), pieces.append, words=True)
    assert [piece.lower()[:-6].strip() for piece in pieces] == ["why is the sky"] * 3
    assert "".join(pieces) == result.transcript
    assert [word.word for word in result.words] == result.transcript.split()
    assert [word.start for word in result.words[::5]] == pytest.approx(starts, abs=0.5)


async def test_continuous_speech_loses_nothing_between_windows(steady_voice):
    text = (
        "The train left the station early in the morning. We watched the river from the window for an hour. "
        "My brother read a book about the history of music. A woman came by and sold us coffee and bread. "
        "Later the mountains appeared, covered in snow. The children began to count the bridges we crossed. "
        "Nobody could remember the name of the village. At noon we stopped to wait for another driver. "
        "A doctor told us a long story about his garden. In the evening we could finally see the ocean. "
        "Our family was waiting with a small yellow car."
    )
    chunks = []
    await PiperSpeaker(None, None).speak(
        SpeakRequest(text=text, voice=steady_voice), lambda pcm, rate: chunks.append(pcm)
    )
    result = await transcribe(encode(np.frombuffer(b"".join(chunks), "<i2")))
    assert result.duration > 25
    # A few words may be misheard; a lost sentence is 9.
    assert len(result.transcript.split()) == pytest.approx(len(text.split()), abs=5)
    assert SequenceMatcher(None, text, result.transcript, autojunk=False).ratio() > 0.9


@pytest.mark.parametrize(
    ("audio", "options", "message"),
    [
        (b"", {}, "empty"),
        (b"<html>Not found</html>" * 100, {}, "unknown format"),
        (QUESTION[:20], {}, "damaged"),
        (QUESTION, {"max_seconds": 1}, "longer than 1 seconds"),
        (QUESTION, {"language": "xx"}, 'language "xx". Use a code'),
    ],
    ids=["empty", "html", "header", "long", "language"],
)
async def test_bad_input_is_an_error(audio, options, message):
    with pytest.raises(StepError, match=message) as caught:
        await transcribe(audio, **options)
    assert caught.value.code == ("limit" if "max_seconds" in options else "input")


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile own.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nown.mp3\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "hls"],
)
async def test_a_playlist_cannot_read_a_file(playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.mp3").write_bytes(encode(SPEECH, "mp3", "libmp3lame"))
    with pytest.raises(StepError, match="unknown format"):
        await transcribe(playlist.encode())


async def test_a_ctranslate2_model_can_be_named_by_folder_or_repository(start_hub):
    folder = await whisper._fetch("whisper-tiny")
    assert (await transcribe(QUESTION, model=str(folder))).transcript == TEXT
    start_hub({"a/ct2": {name: (folder / name).read_bytes() for name in os.listdir(folder)}})
    assert (await transcribe(QUESTION, model="a/ct2")).transcript == TEXT


async def test_a_cancelled_window_is_dropped_and_the_next_caller_is_served():
    await whisper.WhisperTranscriber(None, None).warm("tiny")
    pieces = []
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(transcribe, encode(np.tile(SPEECH, 2)), pieces.append)
        while not whisper._inference_lock.locked():
            await trio.sleep(0.001)
        nursery.cancel_scope.cancel()
    assert (await transcribe(QUESTION)).transcript == TEXT
    assert pieces == []
