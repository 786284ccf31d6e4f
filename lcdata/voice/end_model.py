"""Estimates how likely it is that a caller who has paused after some English words has finished.

It is a logistic regression on the words, without their punctuation, which recognisers guess. The weights come
from `bench/turn_taking/training.py`, and must be trained again whenever `features` changes.
"""

import math
from importlib.resources import files
from itertools import pairwise

import msgspec

from lcdata.voice import grammar
from lcdata.voice.words import DAYS, NUMBERS, word_set

_CLASSES = {
    "<number>": NUMBERS,
    "<day>": DAYS,
    "<month>": word_set("january february march april june july august september october november december"),
    "<hesitation>": grammar.HESITATIONS,
    "<determiner>": grammar.DETERMINERS,
    "<conjunction>": grammar.CONJUNCTIONS,
    "<subject>": grammar.SUBJECTS,
    "<contraction>": grammar.CONTRACTIONS,
    "<preposition>": grammar.PREPOSITIONS,
    "<auxiliary>": grammar.AUXILIARIES,
    "<question>": grammar.QUESTION_WORDS,
    "<adjective>": grammar.ADJECTIVES,
}
_CLASS_OF = {word: name for name, words in _CLASSES.items() for word in words}
_ENDINGS = ("ing", "ed", "ly", "s")
_WEIGHTS = msgspec.json.decode(
    files(__package__).joinpath("end_model.json").read_bytes(), type=dict[str, float]
)


def probability_of_end(words: list[str], asked: list[str]) -> float:
    """`asked` has the words of the agent's last sentence."""
    return 1 / (1 + math.exp(-sum(_WEIGHTS.get(feature, 0) for feature in features(words, asked))))


def is_known(word: str) -> bool:
    return word in NUMBERS or f"has {word}" in _WEIGHTS or f"last {word}" in _WEIGHTS


def features(words: list[str], asked: list[str]) -> set[str]:
    words = ["<number>" if word in NUMBERS or word[0].isdecimal() else word for word in words]
    padded = ["^", "^", "^", *words]
    classes = [_class_of(word) for word in padded]
    last, length = words[-1], f"length {min(len(words), 8 + len(words) // 3, 14)}"
    clause = words[_start_of_clause(words) :]
    asks = f"asks {_is_question(words)}"
    prompt = "invited" if grammar.is_invitation(asked) else " ".join(asked[:1])
    found = {
        "bias", length, asks, f"{asks} {length}", f"{asks} {last}", f"{asks} {classes[-1]}",
        f"suffix {last[-2:]}", f"suffix {last[-3:]}", f"before {padded[-2]}", f"earlier {padded[-3]}",
        f"before {padded[-2]} {classes[-1]}", f"after {classes[-2]} {last}",
        f"leads on {grammar.may_lead_on(words)}",
        f"first {words[0]}", f"first {' '.join(words[:2])}",
        f"clause {clause[0]}", f"clause {' '.join(clause[:2])}", f"clause length {min(len(clause), 8)}",
        f"prompt {prompt}", f"prompt {prompt} {length}", f"prompt {prompt} {asks}",
        f"prompt {prompt} first {words[0]}", f"prompt {prompt} {classes[-1]}",
    }  # fmt: skip
    found |= {f"last {' '.join(padded[-count:])}" for count in (1, 2, 3)}
    found |= {f"classes {' '.join(classes[-count:])}" for count in (1, 2, 3, 4)}
    found |= {f"has {word}" for word in words[:-1]}
    # What was asked tells "Forty-two" as an age from "Forty-two" as the start of an address.
    if len(words) <= 3 or classes[-1] == "<number>":
        found |= {f"asked {word} {classes[-1]}" for word in asked}
    return found


def _class_of(word: str) -> str:
    if word in ("^", "<number>"):
        return word
    return _CLASS_OF.get(word) or next((f"-{end}" for end in _ENDINGS if word.endswith(end)), "word")


def _start_of_clause(words: list[str]) -> int:
    return max((at for at, word in enumerate(words) if word in grammar.CONJUNCTIONS), default=0)


def _is_question(words: list[str]) -> bool:
    """Whether a question begins anywhere, as in "can you" or "what"."""
    pronouns = grammar.SUBJECTS | {"you", "there", "it", "that"}
    pairs = pairwise(words)
    return words[0] in grammar.QUESTION_WORDS or any(
        a in grammar.AUXILIARIES and b in pronouns for a, b in pairs
    )
