import pytest
import trio

from lcdata.errors import StepError
from lcdata.providers.local import piper
from lcdata.providers.protocols import SpeakRequest

np = pytest.importorskip("numpy")
pytest.importorskip("piper")


async def speak(text, **options):
    chunks = []
    await piper.PiperSpeaker(None, None).speak(
        SpeakRequest(text=text, **options), lambda *chunk: chunks.append(chunk)
    )
    return chunks


async def phonemes(text):
    voice = await piper._voices.get(piper.DEFAULT_VOICE)
    return ["".join(sentence) for sentence in piper._sentences(voice, text)]


async def test_each_sentence_is_a_chunk_of_pcm():
    chunks = await speak("Good morning. How are you?")
    assert [rate for _, rate in chunks] == [22050, 22050]
    for pcm, rate in chunks:
        samples = np.frombuffer(pcm, "<i2")
        assert 0.4 < len(samples) / rate < 2.5
        assert np.abs(samples).max() == pytest.approx(29490, abs=1)


async def test_speed_changes_the_length():
    [(slow, _)], [(fast, _)] = [await speak("This is how fast I talk.", speed=speed) for speed in (0.5, 2)]
    assert len(slow) > 2 * len(fast)


@pytest.mark.parametrize("speed", [0, -1, 100, float("nan")])
async def test_an_impossible_speed_is_an_error(speed):
    with pytest.raises(StepError, match="0.25 to 4"):
        await speak("Hello.", speed=speed)


@pytest.mark.parametrize("text", ["", " \n", "...", "!", "---", "**", "[[]]", "\0"])
async def test_text_with_nothing_to_pronounce_gives_no_audio(text):
    assert await speak(text) == []


@pytest.mark.parametrize("text", ["See [[cat]] now", "See [[[cat]]] now", "See\0cat\ud800now"])
async def test_text_is_never_read_as_phonemes_or_commands(text):
    assert "kˈat" in "".join(await phonemes(text))


async def test_an_endless_sentence_is_split_between_words():
    parts = await phonemes("cat " * 200)
    assert max(map(len, parts)) <= piper.MAX_PHONEMES
    assert sum(part.count("kˈat") for part in parts) == 200


async def test_a_voice_can_be_named_by_its_path():
    path = str(await piper._fetch(piper.DEFAULT_VOICE))
    assert piper.PiperSpeaker(None, None).is_cached(voice=path)
    assert len(await speak("Hello.", voice=path)) == 1


async def test_a_linked_voice_takes_the_settings_beside_the_link(steady_voice):
    assert await speak("Hello.", voice=steady_voice) == await speak("Hello.", voice=steady_voice)
    assert await speak("Hello.") != await speak("Hello.")


async def test_cancel_ends_a_sentence_midway(monkeypatch):
    await piper.PiperSpeaker(None, None).warm()
    results, synthesise = [], piper._synthesize

    def cancel_as_it_starts(*arguments):
        trio.from_thread.run_sync(scope.cancel)
        results.append(synthesise(*arguments))
        return results[-1]

    monkeypatch.setattr(piper, "_synthesize", cancel_as_it_starts)
    with trio.CancelScope() as scope:
        await speak("many words " * 100)
    assert scope.cancelled_caught
    assert len(results) == 1
    assert "terminate" in str(results[0])


async def test_concurrent_callers_all_get_audio():
    counts = []

    async def count(sentences):
        counts.append(len(await speak("Yes. " * sentences)))

    async with trio.open_nursery() as nursery:
        for sentences in (1, 2, 3):
            nursery.start_soon(count, sentences)
    assert sorted(counts) == [1, 2, 3]
