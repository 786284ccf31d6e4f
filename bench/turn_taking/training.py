"""Trains the weights of `lcdata.voice.end_model`: `cd bench && python -m turn_taking.training`.

`callers/` has one caller's turn to a line, in the format of `corpus.py`. A language model wrote the texts and
placed the pauses, so they are model-labelled. Every prefix of a turn is an example of an unfinished one. A
prefix at which no pause is marked counts for less, since people seldom pause there.

`--cross-validate` first reports, for each file, how a model that was trained without it does on it.
"""

import json
import sys
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcdata.voice import end_model
from lcdata.voice.completeness import FINISHED_ABOVE, last_sentence
from lcdata.voice.words import words_of

COMMA_WEIGHT, UNMARKED_WEIGHT = 0.3, 0.07
PENALTY = 3.0  # L2
MIN_COUNT, MIN_WEIGHT = 3, 0.04
FILES = sorted((Path(__file__).parent / "callers").glob("*.txt"))


class Example(NamedTuple):
    features: set[str]
    is_end: bool
    weight: float


def examples_in(file: Path) -> list[Example]:
    examples = []
    for line in file.read_text().splitlines():
        question, _, text = line.partition("> ")
        asked, words = last_sentence(question), words_of(text)
        marked, commas = (set(accumulate(len(words_of(part)) for part in text.split(at))) for at in "|,")
        for count in range(1, len(words) + 1):
            weight = 1 if count in marked else COMMA_WEIGHT if count in commas else UNMARKED_WEIGHT
            examples.append(Example(end_model.features(words[:count], asked), count == len(words), weight))
    return examples


def train(examples: list[Example]) -> dict[str, float]:
    """Fit by full-batch Adam, which needs no seed."""
    counts = Counter(feature for example in examples for feature in example.features)
    index = {name: at for at, name in enumerate(sorted(f for f, n in counts.items() if n >= MIN_COUNT))}
    pairs = [(row, index[f]) for row, e in enumerate(examples) for f in sorted(e.features) if f in index]
    rows, columns = np.array(pairs).T
    labels, importance = np.array([(example.is_end, example.weight) for example in examples]).T
    weights, mean, variance = np.zeros((3, len(index)))
    for step in range(1, 201):
        scores = np.bincount(rows, weights[columns], len(examples))
        errors = (1 / (1 + np.exp(-scores)) - labels) * importance
        gradient = np.bincount(columns, errors[rows], len(index)) + PENALTY * weights
        mean, variance = 0.9 * mean + 0.1 * gradient, 0.99 * variance + 0.01 * gradient**2
        rate = 0.05 * (1 - step / 201)
        weights -= rate * (mean / (1 - 0.9**step)) / (np.sqrt(variance / (1 - 0.99**step)) + 1e-8)
    return {
        name: round(w, 2) for name, w in zip(index, weights.tolist(), strict=True) if abs(w) >= MIN_WEIGHT
    }


def cross_validate(by_file: dict[Path, list[Example]]) -> None:
    for file, own in by_file.items():
        weights = train([example for other in FILES if other != file for example in by_file[other]])
        called_finished: dict[bool, list[bool]] = {True: [], False: []}
        for example in (example for example in own if example.weight == 1):
            score = sum(weights.get(feature, 0) for feature in example.features)
            called_finished[example.is_end].append(1 / (1 + np.exp(-score)) > FINISHED_ABOVE)
        ends, pauses = (np.mean(called_finished[is_end]) for is_end in (True, False))
        print(f"{file.stem}, left out: {ends:.0%} of its ends, {pauses:.0%} of its pauses called finished")


def main() -> None:
    by_file = {file: examples_in(file) for file in FILES}
    if "--cross-validate" in sys.argv:
        cross_validate(by_file)
    weights = train([example for own in by_file.values() for example in own])
    Path(end_model.__file__).with_suffix(".json").write_text(json.dumps(weights, indent=0) + "\n")


if __name__ == "__main__":
    main()
