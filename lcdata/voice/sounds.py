"""Tells words from other sounds that a caller makes, by their transcript and their length."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches
from typing import Literal, NamedTuple

from lcdata.voice.grammar import QUESTION_WORDS
from lcdata.voice.words import DAYS, NUMBERS, is_question, without_annotations, word_set, words_of

SoundKind = Literal["words", "noise", "backchannel", "echo", "unclear"]

_LAST_CHARS = 600  # of the transcript and of the reply; it bounds the time that a comparison takes
_ECHO_SHARE = 0.75  # of the words that were heard, which the reply must have in the same order
_SHORT_MS = 650  # of voice after the onset: two or three syllables, or a cough
_ONSET_MS = 150
_SYLLABLES_PER_SECOND = 8  # more than anybody speaks
_SURE, _UNSURE = 0.8, 0.4  # a recogniser's confidence

_VOCAL_NOISE = re.compile(
    r"[ae]*h+e+m+|a+c?h+o{2,}|cough(?:s|ing)?|sighs?|sniff|u+g+h+|a+r+g+h+|p+f+t*|p?hew|(?:h[ae]h?)+"
    r"|u+h*m*|e+r+m*|[aeo]+h+|o{2,}f?|sh+|tsk"
)
# What Whisper writes for noise, having learnt from subtitles.
_HALLUCINATION = re.compile(
    r"you(?: you)*|the end|music|applause|silence|blank_audio"
    r"|(?:thanks|thank you)(?: \w+ much)? for (?:watching|listening)\b.*"
    r"|(?:please )?(?:like and )?subscribe(?: to (?:my|our|the) channel)?"
    r"|(?:subtitles|captions|transcribed) by .*"
    r"|(?:i'll |we'll )?see you in the next (?:video|one)"
)
# It writes these too, but so do callers say them. They only fail to stop a reply.
_COURTESY = re.compile(r"(?:(?:thank you(?: \w+ much)?|thanks|bye|so|i'm(?: sorry)?) ?)+")
# What a listener says in approval or surprise, besides the back-channels that are listed.
_ACKNOWLEDGEMENT = re.compile(
    r"(?:(?:(?:that's|that is|sounds|that sounds|very) )?(?:good|great|fine|nice|cool|perfect|lovely"
    r"|brilliant|excellent|wonderful|awesome|interesting|true|helpful|handy) ?|(?:wow|gotcha|got you|noted"
    r"|understood|i understand|(?:that )?makes sense|fair enough|of course|exactly|absolutely|indeed|really"
    r"|thanks|thank you|good to know|go on|i know|then|well) ?)+"
)
_REFUSAL = re.compile(r"\b(?:n?uh uh|mm mm)\b")
_STOP_WORDS = word_set("stop no nope not wait wrong cancel")
# What people say to take the floor, and what a recogniser may make of "no", "wait" and "stop".
_CUE = re.compile(
    r"k?no(?!w$)\w{0,3}|know|w(?:ai|eigh)t\w*|stop\w*|never|\w+n't|hold|hang|pause|enough|quiet|shut|slow\w*|louder"
    r"|what|sorry|pardon|excuse|repeat|again|back|hello|listen|actually|but|please|question"
    r"|help|agent|operator|human|person|representative|goodbye"
)
_SYLLABLE = re.compile(r"[aiouy][aeiouy]*|e(?![sd]?\b)[aeiouy]*")
_SPELLINGS = {
    re.compile(rf"\b(?:{spellings})\b"): usual
    for spellings, usual in {
        r"u+h* ?hu+[hm]|a+h? ?ha+h?": "uhhuh",
        r"[mh]*m[mh]*(?<!\bm)|hum|m(?= h)": "mm",
        r"o ?k|m*kay|okey": "okay",
        r"y+e+a+h*|yah?|yeh|y[eu]p": "yeah",
        r"all right": "alright",
        r"i c|icy": "i see",
    }.items()
}


class Evidence(NamedTuple):
    """What is known of a sound besides its transcript."""

    speech_ms: float
    confidence: float | None = None
    language: str | None = None
    intonation: float | None = None

    @property
    def is_unsure(self) -> bool:
        return self.confidence is not None and self.confidence < _UNSURE


def classify_sound(
    transcript: str,
    playing: Sequence[str] | None,
    backchannel: Sequence[str],
    is_partial: bool = False,
    evidence: Evidence | None = None,
) -> SoundKind:
    """`playing` has the reply's sentences that were just played, or is None if no reply is under way.

    It is empty if the reply has not begun. With `is_partial`, more words may follow. With `evidence`, words
    over a reply that may be a recogniser's invention, or a mere acknowledgement, are "unclear".
    """
    heard = words_of(without_annotations(transcript)[-_LAST_CHARS:])
    phrase = " ".join(heard)
    if _REFUSAL.search(phrase) and len(heard) == 2 and not (evidence and evidence.is_unsure):
        return "words"
    words = [word for word in _respelled(heard) if not _VOCAL_NOISE.fullmatch(word)]
    if not words or _HALLUCINATION.fullmatch(phrase):
        return "noise"
    if playing is None:
        return "words"
    if _is_echo(heard, playing, is_partial):
        return "echo"
    if not _STOP_WORDS.isdisjoint(words) or any(map(is_question, playing[-2:])):
        return "words"
    if _COURTESY.fullmatch(phrase) and not is_question(transcript):
        return "noise"
    if _is_backchannel(words, backchannel, is_partial):
        return "backchannel"
    # Before the reply has begun, any word may be the rest of what the caller was saying.
    if evidence is None or not playing or not backchannel:
        return "words"
    listed = {word for phrase in backchannel for word in _respelled(words_of(phrase))}
    if not is_question(transcript) and _ACKNOWLEDGEMENT.fullmatch(
        " ".join(w for w in words if w not in listed)
    ):
        return "unclear"
    return "words" if _takes_the_floor(transcript, words, listed, evidence) else "unclear"


def _takes_the_floor(transcript: str, words: list[str], listed: set[str], evidence: Evidence) -> bool:
    """A long sound is believed unless its words are unlikely. A short one needs a reason to be."""
    speech_ms, confidence, language = evidence.speech_ms, evidence.confidence, evidence.language
    if evidence.is_unsure:
        return False
    if language and not language.lower().startswith("en"):
        return True
    syllables = sum(len(_SYLLABLE.findall(word)) or 1 for word in words)
    if syllables > 1 + (speech_ms + _ONSET_MS) / 1000 * _SYLLABLES_PER_SECOND:
        return False
    if words == ["but"] and speech_ms <= _SHORT_MS:  # also a misheard "uh-huh"; a real one has more after it
        return False
    if any(map(_CUE.fullmatch, words)) or not (DAYS | NUMBERS - {"one"}).isdisjoint(words):
        return True
    if words[0] in QUESTION_WORDS and (len(words) > 1 or is_question(transcript)):
        return True
    is_sure = confidence is None or confidence >= _SURE
    if len(set(words) - listed) > 1:
        return is_sure or speech_ms > _SHORT_MS
    return is_sure and speech_ms > _SHORT_MS


def _respelled(words: list[str]) -> list[str]:
    phrase = " ".join(words)
    for spellings, usual in _SPELLINGS.items():
        phrase = spellings.sub(usual, phrase)
    return phrase.split()


def _is_backchannel(words: list[str], backchannel: Sequence[str], is_partial: bool) -> bool:
    """Whether the words are listed phrases and nothing else. A partial transcript may end inside one."""
    phrases = [[w for w in _respelled(words_of(p)) if not _VOCAL_NOISE.fullmatch(w)] for p in backchannel]
    ends = {0}
    for at in range(len(words)):
        if at in ends:
            rest = " ".join(words[at:])
            if is_partial and any(" ".join(phrase).startswith(rest) for phrase in phrases):
                return True
            ends |= {at + len(phrase) for phrase in phrases if words[at : at + len(phrase)] == phrase}
    return len(words) in ends


def _is_echo(heard: list[str], playing: Sequence[str], is_partial: bool) -> bool:
    """Whether the words are a stretch of the reply, give or take a recogniser's errors."""
    # Each word of the reply, its place in its sentence, and that sentence.
    places = [(word, at, text) for text in playing for at, word in enumerate(words_of(text))]
    places = places[-_LAST_CHARS // 4 :]
    reply = [word for word, _, _ in places]
    known = set(reply)
    # "Tuesday at ten" corrects "Tuesday at nine". The numbers left out here sound like other words.
    if (_STOP_WORDS | DAYS | NUMBERS - {"one", "two", "four"}).intersection(heard) - known:
        return False
    if len(heard) == 1 and heard[0] in _STOP_WORDS:
        return False
    if is_partial and heard[-1] not in known:
        heard = [*heard[:-1], next((word for word in reply if word.startswith(heard[-1])), heard[-1])]
    heard = [w if w in known else next(iter(get_close_matches(w, known, 1, 0.7)), w) for w in heard]
    *blocks, _ = SequenceMatcher(None, heard, reply, autojunk=False).get_matching_blocks()
    if not blocks:
        return False
    longest = max(blocks, key=lambda block: block.size)
    blocks = [block for block in blocks if abs(block.b - block.a - (longest.b - longest.a)) <= 2]
    matched = [word for block in blocks for word in heard[block.a : block.a + block.size]]
    if len(matched) < len(heard) * _ECHO_SHARE or _STOP_WORDS.intersection(heard).difference(matched):
        return False
    _, place, sentence = places[blocks[0].b]
    if is_partial or not is_question(sentence):
        return True
    # An answer often repeats a few words of the question, though seldom its first ones.
    return len(matched) >= (5 if place > 0 else 3 if " or " in sentence else 2)
