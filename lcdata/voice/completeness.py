"""Judges from a transcript whether the speaker has finished.

Recognisers put a full stop on almost anything, so the words count for more than the punctuation. Rules
settle the clear cases, such as a last "the" or half a phone number, and `end_model` the rest. Both know only
English, and give no verdict on another language. If the recogniser has rated the intonation, that counts too.
"""

import re

from lcdata.voice.end_model import is_known, probability_of_end
from lcdata.voice.grammar import (
    ADJECTIVES,
    AUXILIARIES,
    CONJUNCTIONS,
    CONTRACTIONS,
    DETERMINERS,
    HESITATIONS,
    PREPOSITIONS,
    QUESTION_WORDS,
    SUBJECTS,
)
from lcdata.voice.turn_taking import Verdict
from lcdata.voice.words import DAYS, DIGITS, NUMBERS, is_question, without_annotations, word_set, words_of

_LAST_CHARS = 1000  # of a long text, only the end is read
_MISHEARD_BELOW = 0.7  # a recogniser's confidence
# Thresholds on the model's probability.
FINISHED_ABOVE = 0.8
_ASKED_ABOVE = 0.6  # for a question that begins with "what" or the like
_CERTAIN_ABOVE = 0.92  # after a trailing comma, or with a low confidence
_SHORT_ANSWER_ABOVE = 0.15  # for a day or the like, since the model rates any short turn low
_GOES_ON_BELOW = 0.2  # an intonation that makes any words doubtful
_QUESTION_AT_LEAST = 0.3  # a voice often rises at the end of a question, as it does before a pause

_NEVER_LAST = (
    HESITATIONS | DETERMINERS | CONJUNCTIONS | SUBJECTS | CONTRACTIONS
    | word_set("very quite just also gonna wanna dot dash double triple mr mrs ms dr")
)  # fmt: skip
_NEEDS_OBJECT = word_set(
    "need needs want wants wanted make get bring give tell take send wondering hoping looking trying prefer"
)
_NEEDS_OBJECT_AFTER_TO = word_set(
    "book schedule change move check ask see know order find buy speak talk say"
)
_YES_OR_NO = word_set("yes yeah yep yup no nope nah sure okay ok right correct alright fine")
_SHORT_ANSWERS = _YES_OR_NO | NUMBERS | DAYS | word_set(
    "please thanks thank you hello hi bye goodbye morning afternoon evening noon o'clock next at on pm"
)  # fmt: skip
# Common in English, and no word of the languages that are most like it.
_ENGLISH = (
    CONTRACTIONS | QUESTION_WORDS | DAYS
    | word_set(
        """the and you your that this with have it they would could should can can't don't doesn't didn't
        does please thanks thank need like about from there because but number think know yes yeah were
        been some any not our his she just book cancel appointment maybe next get got tell hold let"""
    )
)  # fmt: skip
_COMMON = (
    _NEVER_LAST | PREPOSITIONS | AUXILIARIES | _NEEDS_OBJECT | _SHORT_ANSWERS | _ENGLISH
    | word_set("me so well name address")
)  # fmt: skip

_ASKS_FOR_TIME = re.compile(
    r"\b(?:(?:hold|hang) on|let me (?:think|see|check|look)|let's see|(?:one|a) (?:moment|second|sec|minute)"
    r" please|(?:just|wait|give me) (?:a|one) (?:moment|second|sec|minute)|^one (?:moment|second|sec))$"
)
_LEADS_ON = re.compile(
    r"(?:^(?:well|so|actually|maybe|i think|i mean)"
    r"|\b(?:(?:yes|yeah|okay|and|um|uh) (?:so|well|then)|(?:is|was|think|said|mean) that"
    r"|(?:tell|give|send|told|show) (?:me|us)|(?:if|whether|when|because|and|but|that|think) (?:you|it|there)"
    r"|(?:can|could|would|will|do|did) you|(?:do you|let me) know))$"
)
_SUBORDINATE_CLAUSE = re.compile(r"(?:if|when|since|although|unless|while|after|before) (?:i|we|it|you)\b")
_STOCK_ANSWER = re.compile(
    r"(?:(?:yes|yeah|no) )?(?:i (?:don't )?(?:think|guess|hope) so|i don't (?:know|have one))"
)
_ASKS_FOR_ITS_OBJECT = re.compile(r"(?:what|which|who) (?:do|did|would|can|should) (?:i|we|you) \w+")
_CONFIRMATION = re.compile(r"(?:(?:yes|yeah|no|sure) )?(?:i|we|it|he|she|they|that|there|you) \S+")
_PARTICLE = re.compile(
    r"\b(?:come|came|coming|check|checked|log|sign|walk|go|going|it) (?:in|on|by)$|\b(?:fit|book|put) me in$"
)
_PHONE_NUMBER = re.compile(
    r"\b(?:phone|telephone|mobile|cell|(?:my|your|best|what|which|contact|callback) number"
    r"|(?:reach|call) \w+ (?:on|at))\b"
)
_ONE_AS_PRONOUN = re.compile(r"\b(?:have|got|this|that|same|other|new|old|first|last) one$")
_OTHER_NUMBER = re.compile(r"\b(?:card|account|policy|member|order|reference|booking|id|code|pin|zip)\b")
_ASKS_TO_BE_TOLD = re.compile(
    r"\b(?:i (?:have|get|take|ask|confirm)|you (?:give|tell|spell|read|repeat)|go ahead|listening)\b"
)
_ENGLISH_OPENINGS = word_set("i i'm i'd i've my we we're our it it's the")
_GREETINGS = word_set("hi hello")
_ASSENT = word_set("yes yeah yep sure okay ok right alright")


def is_complete(
    transcript: str,
    question: str = "",
    confidence: float | None = None,
    language: str | None = None,
    intonation: float | None = None,
) -> Verdict:
    """Return whether the speaker has finished, or "doubtful", or None if there is no telling.

    `question` is what they are answering. The rest is from the recogniser's Transcript.
    """
    text = without_annotations(transcript[-_LAST_CHARS:]).rstrip("\"'\u201d ")
    words, asked = words_of(text), last_sentence(question)
    if not words:
        return None
    if text.endswith(("...", "…", "-", "\u2013", "\u2014", "\uff0c", "、")):
        return False
    is_suspect = text.endswith(",") or (confidence is not None and confidence < _MISHEARD_BELOW)
    intonation = 0.5 if intonation is None else intonation
    if is_question(text):
        intonation = max(intonation, _QUESTION_AT_LEAST)
    verdict = _by_words(text, words, asked, is_suspect, (language or "").lower().startswith("en"), intonation)
    if verdict is not False and intonation < _GOES_ON_BELOW:
        return "doubtful"
    # Some recognisers end a lone word with a comma, and are never sure of one.
    if len(words) == 1:
        return None if text.endswith(",") and verdict is True else verdict
    return "doubtful" if verdict is None and is_suspect else verdict


def last_sentence(reply: str) -> list[str]:
    return words_of(re.split(r"[.!] ", reply[-_LAST_CHARS:].strip())[-1])


def _by_words(
    text: str, words: list[str], asked: list[str], is_suspect: bool, in_english: bool, intonation: float
) -> Verdict:
    if (digits := _final_digits(words)) and not _ONE_AS_PRONOUN.search(" ".join(words)):
        context = " ".join([*asked, *words])
        if _OTHER_NUMBER.search(context):
            return False if len(digits) < 4 else "doubtful"  # its length is not known
        if _PHONE_NUMBER.search(context):
            return _is_whole_phone_number(digits)
        if len(digits) >= 3 and (DIGITS.issuperset(words[-3:]) or len(digits) > 4 or words == [digits]):
            return None if words == [digits] and len(digits) in (4, 5) else _is_whole_phone_number(digits)
    spelled = [word for word in words if not word.isdecimal()]
    is_short_answer = _SHORT_ANSWERS.issuperset(spelled) or (len(words) == 1 and _is_english(asked))
    answers_in_english = _is_english(asked) and not _ENGLISH_OPENINGS.isdisjoint(words[:2])
    if not (in_english or is_short_answer or answers_in_english or _is_english(words)):
        return None
    sentence = words_of(re.split(r"[.!?] ", text)[-1]) or words
    if _is_whole_despite_its_last_word(sentence, is_question(text)):
        if is_question(text) or sentence[0] in _SHORT_ANSWERS:
            return True
    elif _breaks_off(words) or _is_subordinate_clause(sentence, text):
        return False
    if _STOCK_ANSWER.fullmatch(" ".join(words)) or (
        len(words) == 1 and is_short_answer and is_question(text)
    ):
        return True
    if _is_opener(words, asked):
        return "doubtful"
    if _YES_OR_NO.issuperset(words):  # a detail often follows after a breath
        return None
    if is_short_answer:
        threshold = _SHORT_ANSWER_ABOVE
    elif is_suspect:
        threshold = _CERTAIN_ABOVE
    else:
        threshold = _ASKED_ABOVE if is_question(text) and sentence[0] in QUESTION_WORDS else FINISHED_ABOVE
    by_words = probability_of_end(words, asked)
    ended, goes_on = by_words * intonation, (1 - by_words) * (1 - intonation)  # the two odds multiply
    return True if ended > threshold * (ended + goes_on) else "doubtful"


def _is_opener(words: list[str], asked: list[str]) -> bool:
    """As in "Hi", or "Sure" after a request for something: the answer itself is still to come."""
    asks_for_more = not QUESTION_WORDS.isdisjoint(asked[:1]) or bool(_ASKS_TO_BE_TOLD.search(" ".join(asked)))
    return _GREETINGS.issuperset(words) or (asks_for_more and _ASSENT.issuperset(words))


def _is_english(words: list[str]) -> bool:
    if len(words) > 1 and sum(not is_known(word) for word in words) <= len(words) / 6:
        return True
    common = sum(word in _COMMON for word in words)
    if _ENGLISH.isdisjoint(words):
        return common >= 2 and common >= len(words) * (0.5 if words[0] in ("i", "my") else 1)
    return common >= len(words) * 0.3


def _final_digits(words: list[str]) -> str:
    """Return the digits that the words end with. Only their count and their zeros are kept right."""
    digits = ""
    for word in reversed(words):
        if word.isdecimal():
            digits = word + digits
        elif word in ("zero", "oh", "o") and (digits or len(words) > 1):
            digits = "0" + digits
        elif word in DIGITS:
            digits = "1" + digits
        elif word in ("double", "triple") and digits:
            digits = digits[0] * (1 if word == "double" else 2) + digits
        elif word in NUMBERS:
            digits = ("1" if word.endswith("ty") and digits else "11") + digits
        else:
            break
    return digits


def _is_whole_phone_number(digits: str) -> bool | None:
    """Seven digits may be a local number, and ten that begin with a trunk prefix may lack one."""
    if len(digits) == 7 or (len(digits) == 10 and digits[0] == "0"):
        return None
    return len(digits) >= 10


def _is_whole_despite_its_last_word(sentence: list[str], is_asked: bool) -> bool:
    """As in "What is it for?", "What do you suggest?", "Yes, I do" and "Can I come in?"."""
    phrase, last = " ".join(sentence), sentence[-1]
    is_open_question = is_asked and sentence[0] in QUESTION_WORDS and len(sentence) > 3
    if is_open_question and last in PREPOSITIONS | AUXILIARIES | _NEEDS_OBJECT:
        # "How long does it take to" has not stranded its preposition, but "Who am I talking to" has.
        return last != "to" or sentence[-2].endswith("ing") or sentence[0] == "who"
    if is_asked and _ASKS_FOR_ITS_OBJECT.fullmatch(phrase):
        return True
    if last in AUXILIARIES and _CONFIRMATION.fullmatch(phrase):
        return sentence[0] in _YES_OR_NO or last not in ("have", "was", "would", "had")
    return bool(_PARTICLE.search(phrase) or (last == "am" and not NUMBERS.isdisjoint(sentence[-3:])))


def _breaks_off(words: list[str]) -> bool:
    before, last = ["", *words][-2:]
    phrase = " ".join(words)
    return bool(
        last in _NEVER_LAST | PREPOSITIONS | AUXILIARIES | _NEEDS_OBJECT
        or (last in _NEEDS_OBJECT_AFTER_TO and before in ("to", "you", "i", "please"))
        or (last in ADJECTIVES and before in DETERMINERS)
        or (last == "end" and before not in DETERMINERS | {"to", "it", "week"})  # a misheard "and"
        or _ASKS_FOR_TIME.search(phrase)
        or _LEADS_ON.search(phrase)
    )


def _is_subordinate_clause(sentence: list[str], text: str) -> bool:
    """As in "When I called you", with no main clause yet."""
    has_main_clause = (
        "," in text.rstrip(",") or is_question(text) or not (SUBJECTS | CONTRACTIONS).isdisjoint(sentence[2:])
    )
    return bool(_SUBORDINATE_CLAUSE.match(" ".join(sentence))) and not has_main_clause
