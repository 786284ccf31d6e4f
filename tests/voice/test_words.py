"""What a transcript says about the end of a turn, and about a sound. The labels are model-labelled."""

import pytest

from lcdata.config.settings import Settings
from lcdata.voice import completeness
from lcdata.voice.completeness import is_complete
from lcdata.voice.sounds import Evidence, classify_sound

PHONE = "Thanks. What is your phone number?"
STORY = ["We open at eight on Tuesday.", "There is no charge for parking behind the building."]
CHOICE = ["Would you like Tuesday at nine, or Friday?"]


@pytest.mark.parametrize("stop", ["", ".", "?"])
@pytest.mark.parametrize(
    "text",
    [
        "My number is", "five five five", "5-5-5", "555", "My number is 555", "My number is double five",
        "and, um", "Um", "I'd like to", "I need to see the", "It hurts when I", "Can you tell me",
        "I was hoping you could", "The problem is that", "I just wanted to ask", "I need a new",
        "Let me think", "Hold on", "Is there any chance of", "It’s", "My card ends in four two",
    ],
)  # fmt: skip
def test_an_unfinished_phrase_is_unfinished_whatever_its_punctuation(text, stop):
    assert is_complete(text + stop, "How can I help?") is False


@pytest.mark.parametrize(
    ("question", "text", "verdict"),
    [
        ("", "Why is the sky blue?", True),
        ("", "I'd like to book a checkup.", True),
        ("", "What is this charge for?", True),
        ("", "Can I come in?", True),
        ("", "Can you fit me in?", True),
        ("", "You can reach me on.", False),
        ("", "I don't think so.", True),
        ("", "I don't know.", True),
        ("", "If it's not too late.", False),
        ("", "I called yesterday...", False),
        ("", "I have a toothache end.", False),
        ("", "It hurts at the end.", True),
        ("", "I called yesterday", "doubtful"),
        ("", "Yes, I do.", True),
        ("", "Tomorrow at 9 am.", True),
        ("", "[coughs]", None),
        ("Which day?", "Tuesday", True),
        ("What is it about?", "Billing.", True),
        ("How many?", "Two.", True),
        ("How many?", "Twenty five.", True),
        ("What time?", "Ten thirty.", True),
        ("What time?", "At 10:30.", True),
        ("Which year?", "1980.", None),
        ("What is your zip code?", "90210.", "doubtful"),
        (PHONE, "Five.", False),
        (PHONE, "It's 415.", False),
        (PHONE, "212-555.", False),
        (PHONE, "Two one two, five five five, oh one.", False),
        (PHONE, "555-0142.", None),
        (PHONE, "(212) 555-0142.", True),
        (PHONE, "Two one two, triple five, oh one forty two.", True),
        (PHONE, "07700 900 12.", None),
        (PHONE, "I don't have one.", True),
        ("I have your phone number. How many are coming?", "Two.", True),
    ],
)
def test_the_verdict_depends_on_the_words_and_the_question(question, text, verdict):
    assert is_complete(text, question) is verdict


@pytest.mark.parametrize("question", ["How can I help you?", "Wie kann ich helfen?"])
@pytest.mark.parametrize(
    "text",
    [
        "Ich möchte einen.", "Also, ich rufe an.", "Was ist das?", "Je voudrais.", "Mi número es.",
        "No me va a.", "Okay, ich will in die.", "Mijn naam is.", "Eu preciso de um.",
        "我的号码是。", "Мой номер.",
    ],
)  # fmt: skip
def test_another_language_gets_no_verdict(question, text):
    assert is_complete(text, question) is None


def kind(text, playing=STORY, is_partial=False, backchannel=Settings().voice_backchannel):  # noqa: B008
    return classify_sound(text, playing, backchannel, is_partial)


@pytest.mark.parametrize("playing", [None, [], STORY, CHOICE])
@pytest.mark.parametrize(
    "text",
    ["", " ...", "[coughs]", "(clears throat)", "*sniffs*", "[BLANK_AUDIO]", "♪♪",
     "Ahem.", "Uh, um", "Ha ha ha!", "you", "Thanks for watching!", "Subtitles by the community"],
)  # fmt: skip
def test_a_sound_without_words_is_noise(text, playing):
    assert kind(text, playing) == "noise"


@pytest.mark.parametrize(
    "text",
    ["Mm hmm.", "Mm-hm", "Mhm.", "Mmmm", "M-hm", "Hmm?", "Uh-huh.", "Aha", "O.K.", "Oh, okay.",
     "Yeah, yeah, yeah", "Yep", "All right.", "Right, I see.", "[coughs] Okay"],
)  # fmt: skip
def test_a_backchannel_is_an_answer_only_after_a_question_or_in_silence(text):
    assert [kind(text, playing) for playing in (STORY, [], CHOICE, None)] == ["backchannel"] * 2 + [
        "words"
    ] * 2


def test_the_backchannels_are_a_setting():
    assert kind("Ja, genau.", backchannel=["ja", "Genau", ""]) == "backchannel"
    assert kind("Okay.", backchannel=["ja"]) == kind("Mm-hm.", backchannel=[]) == "words"


@pytest.mark.parametrize("text", ["Stop.", "No.", "No, no", "Wait", "Uh-uh.", "Okay, stop", "Yeah, no."])
@pytest.mark.parametrize("is_partial", [False, True])
def test_a_refusal_interrupts_even_if_it_is_listed_or_in_the_reply(text, is_partial):
    assert kind(text, STORY, is_partial, ["no", "stop", "okay", "yeah"]) == "words"


@pytest.mark.parametrize(
    ("text", "playing", "expected"),
    [
        ("We open at 8", STORY, "echo"),
        ("on Tuesday. There is no charge", STORY, "echo"),
        ("charged for barking behind a building", STORY, "echo"),
        ("Would you like", CHOICE, "echo"),
        ("like Tuesday at 9 or Friday", CHOICE, "echo"),
        ("今天的天气", ["今天的天气非常好。"], "echo"),
        ("We open at ten on Tuesday?", STORY, "words"),
        ("Which building?", STORY, "words"),
        ("for parking behind the stop", STORY, "words"),
        ("We open at eight. What about the weekend then?", STORY, "words"),
        ("Tuesday.", CHOICE, "words"),
        ("Tuesday at nine.", CHOICE, "words"),
        ("Yes.", ["Shall I book it?", "It takes a moment."], "words"),
        ("Okay, but when?", STORY, "words"),
        ("Thank you.", STORY, "noise"),
        ("I'm sorry.", STORY, "noise"),
        ("I'm sorry?", STORY, "words"),
        ("Thank you.", None, "words"),
    ],
)
def test_an_echo_is_told_from_an_answer_or_a_correction(text, playing, expected):
    assert kind(text, playing) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I", "backchannel"),
        ("okay got", "backchannel"),
        ("[cou", "noise"),
        ("for par", "echo"),
        ("I want", "words"),
    ],
)
def test_a_partial_transcript_interrupts_only_once_it_can_be_nothing_else(text, expected):
    assert kind(text, ["Ask for parking."], is_partial=True) == expected


@pytest.mark.parametrize(
    ("text", "confidence", "verdict"),
    [
        ("I'd like to book a checkup.", 0.9, True),
        ("I need to cancel my appointment", 0.9, True),
        ("I'd like to book a,", 0.5, False),
        ("Tomorrow.", 0.5, True),
        ("To-morrow,", 0.9, None),
        ("I need to see this.", None, "doubtful"),
        ("I think that the letter said.", None, "doubtful"),
        ("I would like to cancel.", None, "doubtful"),
        ("I would like to cancel my order.", None, True),
        ("What do you recommend?", None, True),
        ("I called yesterday.", None, "doubtful"),
        ("The addresses.", None, "doubtful"),
    ],
)
def test_words_that_may_be_whole_but_often_lead_on_are_doubtful(text, confidence, verdict):
    assert is_complete(text, "How can I help?", confidence) == verdict


@pytest.mark.parametrize(
    ("text", "evidence", "expected"),
    [
        ("Hen.", Evidence(250, 0.95), "unclear"),
        ("Now, look,", Evidence(300, 0.7), "unclear"),
        ("But,", Evidence(300, 0.7), "unclear"),
        ("Okay, cool.", Evidence(900, 0.95), "unclear"),
        ("Yeah, that makes sense.", Evidence(1100, 0.95), "unclear"),
        ("Oh, that's great, thanks.", Evidence(1200, 0.95), "unclear"),
        ("That's great, but when?", Evidence(1200, 0.95), "words"),
        ("Is that good?", Evidence(800, 0.95), "words"),
        ("In there.", Evidence(300, 0.7), "unclear"),
        ("Hello?", Evidence(200, 0.3), "unclear"),
        ("Uh-uh.", Evidence(100, 0.3), "noise"),
        ("I'm going to go to the next one.", Evidence(450), "unclear"),
        ("I'm going to go to the next one.", Evidence(1400), "words"),
        ("Stop.", Evidence(100, 0.2), "words"),
        ("North", Evidence(300, 0.5), "words"),
        ("Hold on.", Evidence(300, 0.5), "words"),
        ("Friday.", Evidence(300, 0.5), "words"),
        ("Which one", Evidence(300, 0.5), "words"),
        ("Too early.", Evidence(500, 0.9), "words"),
        ("Halt.", Evidence(200, 0.6, "de"), "words"),
        ("Halt.", Evidence(200, 0.2, "de"), "unclear"),
    ],
)
def test_a_short_or_unlikely_sound_needs_a_reason_to_end_a_reply(text, evidence, expected):
    assert classify_sound(text, STORY, Settings().voice_backchannel, evidence=evidence) == expected


@pytest.mark.parametrize(
    ("playing", "backchannel"), [(None, ["okay"]), ([], ["okay"]), (CHOICE, ["okay"]), (STORY, [])]
)
def test_a_short_word_is_believed_unless_a_statement_is_playing_and_backchannels_are_on(playing, backchannel):
    assert classify_sound("Invoice.", playing, backchannel, evidence=Evidence(250, 0.3)) == "words"


@pytest.mark.parametrize(
    ("question", "said", "verdict"),
    [
        ("How can I help?", "Hi.", "doubtful"),
        ("How can I help?", "Hello?", True),
        ("Can I have your name?", "Sure.", "doubtful"),
        ("Shall I book it?", "Sure.", None),
        ("What's the delivery address?", "Forty-two.", "doubtful"),
        ("How old are you?", "Forty-two.", True),
        ("Can I confirm your postcode?", "Yes.", "doubtful"),
        ("How can I help you?", "My cat has been limping for", False),
    ],
)
def test_an_opening_word_or_a_plain_english_fragment_does_not_end_a_turn(question, said, verdict):
    assert is_complete(said, question) == verdict


@pytest.mark.parametrize(
    ("said", "confidence", "probability", "verdict"),
    [
        ("I need a room.", 0.9, 0.85, True),
        ("I need a room.", 0.9, 0.7, "doubtful"),
        ("I need a room,", 0.9, 0.85, "doubtful"),
        ("I need a room.", 0.5, 0.85, "doubtful"),
        ("I need a room,", 0.5, 0.95, True),
        ("Where is the room?", 0.9, 0.7, True),
    ],
)
def test_a_comma_or_a_low_confidence_asks_more_of_the_model(
    monkeypatch, said, confidence, probability, verdict
):
    monkeypatch.setattr(completeness, "probability_of_end", lambda words, asked: probability)
    assert is_complete(said, "How can I help?", confidence) == verdict


@pytest.mark.parametrize(
    ("text", "verdicts"),
    [
        ("I need to cancel my appointment.", ["doubtful", True, True]),
        ("I lost my card.", ["doubtful", "doubtful", True]),
        ("Why is the sky blue?", [True, True, True]),
        ("My name is.", [False, False, False]),
    ],
)
def test_the_intonation_counts_unless_the_words_break_off(text, verdicts):
    assert [is_complete(text, "How can I help?", intonation=odds) for odds in (0.1, None, 0.95)] == verdicts


def test_the_recognisers_language_makes_a_few_rare_words_english():
    assert is_complete("Two paracetamol at.", "Any painkillers?") is None
    assert is_complete("Two paracetamol at.", "Any painkillers?", language="en-GB") is False
