import os
import shutil

import pytest
import trio

from lcdata.errors import StepError
from lcdata.providers.local import cache
from lcdata.providers.local.moonshine import is_moonshine
from lcdata.providers.local.piper import PiperSpeaker
from lcdata.providers.local.transcription import LocalTranscriber
from lcdata.providers.protocols import SpeakRequest, TranscribeRequest
from tests.providers.local.test_whisper import QUESTION, RATE, SPEECH, TEXT, encode, np

MODEL = "moonshine-base"


async def transcribe(audio, on_text=None, model=MODEL, **options):
    pieces = []
    request = TranscribeRequest(audio=audio, model=model, **options)
    result = await LocalTranscriber(None, None).transcribe(request, on_text or pieces.append)
    assert on_text or "".join(pieces) == result.transcript
    return result


def noise(level, samples):
    return np.random.default_rng(0).normal(0, level, samples)


async def test_the_example_is_transcribed_without_word_times():
    result = await transcribe(QUESTION, words=True, language="en-GB")
    assert (result.transcript, result.language, result.words) == (TEXT, "en", [])
    assert result.duration == pytest.approx(len(SPEECH) / RATE, abs=0.01)


async def test_noise_over_the_speech_lowers_the_confidence():
    clear, noisy = await transcribe(QUESTION), await transcribe(encode(SPEECH / 4 + noise(1200, len(SPEECH))))
    assert 0 < noisy.confidence < clear.confidence <= 1
    assert clear.confidence > 0.7


async def test_the_same_words_sound_more_finished_before_a_full_stop_than_before_a_comma():
    async def intonation(text):
        frames = []
        await PiperSpeaker(None, None).speak(SpeakRequest(text=text), lambda pcm, rate: frames.append(pcm))
        speech = np.frombuffer(b"".join(frames), np.int16).astype(float)
        end = np.flatnonzero(abs(speech) > abs(speech).max() / 100)[-1]
        return (await transcribe(encode(np.pad(speech[:end], RATE // 5)))).intonation

    # Piper says a text differently each time, so several are compared.
    texts = [
        f"I can come in on {day}" for day in ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
    ] * 2
    going_on, finished = [[await intonation(text + mark) for text in texts] for mark in ",."]
    assert 0 < np.mean(going_on) < np.mean(finished) < 1


def test_the_intonation_of_another_encoder_is_not_rated(tmp_path):
    from lcdata.providers.local.intonation import model_for

    (other := tmp_path / "encoder_model.onnx").write_bytes(b"fine-tuned")
    assert model_for(other) is None


@pytest.mark.parametrize(("level", "seconds"), [(0, 3), (3000, 3), (0, 0.001)])
async def test_silence_and_noise_give_no_words(level, seconds):
    result = await transcribe(encode(noise(level, int(RATE * seconds))))
    assert (result.transcript, result.confidence) == ("", None)


async def test_long_audio_comes_in_pieces_that_are_cut_at_pauses():
    audio, pieces = np.zeros(RATE * 50), []
    for start in (1, 14, 45):  # the second question straddles the end of the first window
        audio[RATE * start :][: len(SPEECH)] = SPEECH
    result = await transcribe(encode(audio), pieces.append)
    assert pieces == [TEXT, f" {TEXT}", f" {TEXT}"]
    assert result.transcript == "".join(pieces)


async def test_a_cancel_stops_it_between_two_tokens(monkeypatch):
    from lcdata.providers.local.moonshine import _models

    decoder, steps, scope = (await _models.get(MODEL))._decoder, [], trio.CancelScope()
    run = decoder.run

    def run_and_cancel(*arguments):
        steps.append(trio.from_thread.run_sync(scope.cancel))
        return run(*arguments)

    monkeypatch.setattr(decoder, "run", run_and_cancel)
    with scope:
        await transcribe(QUESTION)
    assert (scope.cancelled_caught, len(steps)) == (True, 1)


async def test_another_language_is_refused_before_any_download(start_hub):
    hub = start_hub({})
    with pytest.raises(StepError, match='only English, not "fr". Name a Whisper model'):
        await transcribe(QUESTION, model="someone/moonshine-new", language="fr")
    assert hub.requests == []


async def test_a_repository_without_the_onnx_files_is_explained(start_hub):
    start_hub({"someone/moonshine-torch": {"model.safetensors": b"x", "tokenizer.json": b"{}"}})
    with pytest.raises(StepError, match="Name an ONNX build of Moonshine"):
        await transcribe(QUESTION, model="someone/moonshine-torch")


async def test_a_folder_is_told_by_its_files(tmp_path):
    cached = await cache.fetch("moonshine", "onnx-community/moonshine-base-ONNX")
    folder = shutil.copytree(cached, tmp_path / "ears", copy_function=os.symlink)
    assert (await transcribe(QUESTION, model=str(folder))).transcript == TEXT
    (folder / "model.bin").touch()
    assert not is_moonshine(str(folder))


@pytest.mark.parametrize("name", ["", "base", "openai/whisper-base", "moonshine/whisper-small", "nonsense"])
def test_other_names_stay_with_whisper(name):
    assert not is_moonshine(name)
