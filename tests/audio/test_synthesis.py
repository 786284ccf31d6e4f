import random
import re

import pytest
import trio

from lcdata.audio.synthesis import speak
from lcdata.errors import StepError


class Scenario:
    """A script of text pieces and waits, and a voice that gives each word as one chunk of audio."""

    def __init__(self, *script, delay=lambda sentence: 0.125):
        self.script = list(script)
        self.delay = delay
        self.started, self.cancelled, self.sent = [], [], []
        self.previous = {}
        self.running = self.most_running = 0

    async def read(self):
        while self.script and not isinstance(self.script[0], str):
            await trio.sleep(self.script.pop(0))
        return self.script.pop(0) if self.script else ""

    async def synthesise(self, sentence, previous, on_audio):
        self.started.append((trio.current_time(), sentence))
        self.previous[sentence] = previous
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            for word in sentence.split():
                await trio.sleep(self.delay(sentence))
                on_audio(word.encode(), 16000)
        except trio.Cancelled:
            self.cancelled.append(sentence)
            raise
        finally:
            self.running -= 1

    def emit(self, pcm, sample_rate, sentence, end):
        assert sample_rate == 16000
        self.sent.append((trio.current_time(), pcm.decode(), sentence, end))

    async def play(self, **options):
        await speak(self.read, self.synthesise, self.emit, **options)
        return self

    @property
    def sentences_sent(self):
        return list(dict.fromkeys((sentence, end) for _, _, sentence, end in self.sent))


async def test_the_head_is_sent_at_once_and_the_next_is_buffered(autojump_clock):
    scenario = await Scenario("Slow one. Quick two. Last.", delay=lambda s: 2 if "Slow" in s else 0.5).play()
    assert scenario.started[:2] == [(0, "Slow one."), (0, "Quick two.")]
    assert scenario.sent == [
        (2, "Slow", "Slow one.", 9),
        (4, "one.", "Slow one.", 9),
        (4, "Quick", "Quick two.", 20),
        (4, "two.", "Quick two.", 20),
        (4.5, "Last.", "Last.", 26),
    ]


async def test_sentences_start_in_order_two_at_a_time(autojump_clock):
    sentences = [f"Number {n} here." for n in range(100)]
    scenario = await Scenario(" ".join(sentences)).play()
    assert [sentence for _, sentence in scenario.started] == sentences
    assert scenario.most_running == 2


async def test_a_likely_end_is_spoken_during_a_pause(autojump_clock):
    scenario = await Scenario("Let me check.", 3, " Found it.").play()
    assert scenario.started == [(0, "Let me check."), (3, "Found it.")]
    assert scenario.sentences_sent == [("Let me check.", 13), ("Found it.", 23)]


async def test_chinese_starts_at_the_first_full_stop(autojump_clock):
    scenario = await Scenario("你好", "。", 1, "今天很好。").play()
    assert scenario.started == [(0, "你好。"), (1, "今天很好。")]


async def test_an_unlikely_end_is_spoken_only_after_a_pause(autojump_clock):
    scenario = await Scenario("It was 1999.", 3, " Then 2000.", 0.25, "5 came.").play()
    assert scenario.started == [(0.4, "It was 1999."), (3.25, "Then 2000.5 came.")]


async def test_abbreviations_prices_and_hosts_are_one_sentence_in_any_split(autojump_clock):
    text = "Dr. Lee paid $3.50 at example.com."
    for cut in range(1, len(text)):
        assert (await Scenario(text[:cut], 0.05, text[cut:]).play()).sentences_sent == [(text, len(text))]


async def test_a_tag_is_not_cut_even_by_a_pause(autojump_clock):
    scenario = await Scenario('<speed ratio="1.', 3, '2"/>Hi.').play()
    assert scenario.started == [(3, '<speed ratio="1.2"/>Hi.')]


async def test_emphasis_split_over_chunks_is_not_spoken(autojump_clock):
    assert (await Scenario("*", 1, "*Sa", 1, "m*", 1, "*!").play()).sentences_sent == [("Sam!", 8)]


async def test_a_confirmed_tentative_sentence_is_synthesised_once(autojump_clock):
    scenario = await Scenario("**Hello.", 0.05, "**", 0.05, " Bye").play()
    assert [sentence for _, sentence in scenario.started] == ["Hello.", "Bye"]
    assert scenario.sentences_sent == [("Hello.", 10), ("Bye", 14)]


async def test_a_withdrawn_sentence_is_cancelled(autojump_clock):
    scenario = await Scenario("See example.", 0.05, "com now.").play()
    assert scenario.cancelled == ["See example."]
    assert scenario.sentences_sent == [("See example.com now.", 20)]


async def test_the_previous_sentence_is_never_a_withdrawn_one(autojump_clock):
    scenario = await Scenario("Hi. See example.", 0.05, "com now. Bye.").play()
    assert scenario.previous == {
        "Hi.": "",
        "See example.": "Hi.",
        "See example.com now.": "Hi.",
        "Bye.": "See example.com now.",
    }


async def test_buffered_audio_of_a_withdrawn_sentence_is_never_sent(autojump_clock):
    scenario = Scenario("Slow. See example.", 1, "com now.", delay=lambda s: 5 if "Slow" in s else 0.1)
    assert (await scenario.play()).sentences_sent == [("Slow.", 5), ("See example.com now.", 26)]


async def test_once_audio_is_sent_the_rest_is_a_new_sentence(autojump_clock):
    scenario = await Scenario("See example.", 0.2, "com now.").play()
    assert scenario.sentences_sent == [("See example.", 12), ("com now.", 20)]


async def test_late_closing_marks_do_not_open_the_next_sentence(autojump_clock):
    scenario = await Scenario('**"Go.', 1, '"', 1, "** Now.").play()
    assert scenario.sentences_sent == [('"Go.', 6), ("Now.", 14)]


@pytest.mark.parametrize("script", [[], ["---\n", "...", 1, " 🙂"]])
async def test_nothing_to_pronounce_is_not_synthesised(script, autojump_clock):
    assert (await Scenario(*script).play()).started == []


async def test_a_long_text_lets_other_tasks_run(autojump_clock):
    turns = 0
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Scenario("-" * 100_000).play)
        while nursery.child_tasks:
            turns += 1
            await trio.lowlevel.checkpoint()
    assert turns >= 100_000 // 400


async def test_a_provider_that_returns_nothing_is_an_error(autojump_clock):
    async def silent(sentence, previous, on_audio):
        on_audio(b"", 16000)

    scenario = Scenario("Hello.", 5)
    with pytest.raises(StepError, match="no audio") as caught:
        await speak(scenario.read, silent, scenario.emit)
    assert (caught.value.code, scenario.sent) == ("provider", [])


@pytest.mark.parametrize("part", ["read", "synthesise", "emit"])
async def test_an_error_is_raised_unwrapped_and_no_task_is_left(part, autojump_clock):
    scenario, error = Scenario("One two. Three four. ", 0.2, "Five."), OSError("broken")
    working, calls = getattr(scenario, part), []

    def second_call_fails(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise error
        return working(*arguments)

    setattr(scenario, part, second_call_fails)
    with pytest.raises(OSError, match="broken") as caught:
        await scenario.play()
    assert caught.value is error
    assert scenario.running == 0


async def test_cancelling_stops_synthesis_and_drops_late_audio(autojump_clock):
    scenario, callbacks = Scenario("One. Two. Three.", 9), []

    async def stuck(sentence, previous, on_audio):
        callbacks.append(on_audio)
        await trio.sleep_forever()

    with trio.move_on_after(1) as scope:
        await speak(scenario.read, stuck, scenario.emit)
    for on_audio in callbacks:
        on_audio(b"late", 16000)
    assert (scope.cancelled_caught, len(callbacks), scenario.sent) == (True, 2, [])


@pytest.mark.parametrize("seed", range(60))
async def test_every_word_is_spoken_once_and_in_order(seed, autojump_clock):
    rng = random.Random(seed)
    forms = ["w{}", "W{}", "w{}x.", "{}.", "$3.{}", "Dr. W{}", "**w{}x!**", "a{}x.com", "`w{}. x`", "好{}。"]
    forms += ["\n- w{}", "\n\n# W{}\n", "\n{}. w", '"w{}x?"', "w{},", "w{}...", "[w{}. x](#)"]
    text = " ".join(rng.choice(forms).format(n) for n in range(40))
    cuts = sorted(rng.sample(range(1, len(text)), rng.choice([3, 60, 200])))
    script = []
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        script += [text[start:end], rng.choice([0, 0.01, 0.1, 0.4, 1])]
    scenario = Scenario(*script, delay=lambda _: rng.choice([0, 0.01, 0.1, 0.5]))
    await scenario.play(max_chars=rng.choice([25, 400]))

    def letters(text):
        return re.sub(r"[\W_]", "", text)

    assert letters("".join(word for _, word, _, _ in scenario.sent)) == letters(text)
    heard = ""
    for sentence, end in scenario.sentences_sent:
        heard += letters(sentence)
        assert heard == letters(text[:end])
        assert "*" not in sentence
