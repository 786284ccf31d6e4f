"""What the callers of the spoken rows say: sentences from the turn-taking corpus."""

import random
from pathlib import Path

import numpy as np
from clips import RATE, Clip, clip_of
from turn_taking import corpus, recordings, tuning_varied

from lcdata.providers.local.decode import decode
from lcdata.voice.completeness import last_sentence
from lcdata.voice.grammar import is_invitation

_QUESTION = Path(__file__).parent.parent / "examples/question.wav"


def _pcm(samples: np.ndarray) -> bytes:
    return (samples * 16383).astype("<i2").tobytes()


def _spoken(case: corpus.Case) -> Clip:
    before, _, after = case.text.partition(" | ")
    if not after:
        return clip_of([(before, _pcm(recordings.speech(before, case.voice)))])
    pause = round(np.random.default_rng(case.seed).uniform(*recordings.PAUSE) * RATE)
    # The comma keeps the voice from falling as at a sentence's end.
    first, second = (_pcm(recordings.speech(text, case.voice)) for text in (f"{before},", after))
    return clip_of([(before, first), ("", bytes(2 * pause)), (after, second)])


def sentences() -> list[Clip]:
    """Only sentences that open a call, since this agent asks no question."""
    cases = [case for case in corpus.cases_of(tuning_varied) if case.kind == "sentence"]
    cases = [case for case in cases if is_invitation(last_sentence(case.question))]
    random.Random(0).shuffle(cases)
    return [_spoken(case) for case in cases]


def sentence(text: str) -> Clip:
    return _spoken(next(case for half in corpus.halves() for case in half if case.text == text))


def recorded_question() -> Clip:
    """For the quick mode, since it needs no voice."""
    samples = decode(_QUESTION.read_bytes(), 60, lambda: None) / 32768
    return clip_of([("Why is the sky blue?", _pcm(recordings.trimmed(samples)))])
