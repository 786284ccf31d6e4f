"""Estimates from Moonshine's encoding of some speech whether the voice sounds finished.

It is a logistic regression on the encoder's last states, so it adds no measurable time to a transcript. The
weights come from `bench/turn_taking/intonation_training.py`, and fit only the encoder they were trained on.
"""

import hashlib
import math
from importlib.resources import files
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

# The encoder has a state for every 24 ms. The last ones cover the pause, and those before them the last word.
_PAUSE_STATES, _WORD_STATES = 8, 16


class IntonationModel(msgspec.Struct):
    encoder_sha256: str
    bias: float
    weights: list[float]

    def probability_of_end(self, encoded: NDArray[np.float32]) -> float:
        return 0.5 + math.tanh((self.bias + float(features(encoded) @ self.weights)) / 2) / 2


def features(encoded: NDArray[np.float32]) -> NDArray[np.float32]:
    word = encoded[-_PAUSE_STATES - _WORD_STATES : -_PAUSE_STATES]
    return np.concatenate([word.mean(0), encoded[-_PAUSE_STATES:].mean(0)])


def sha256_of(encoder: Path) -> str:
    return hashlib.sha256(encoder.read_bytes()).hexdigest()


def model_for(encoder: Path) -> IntonationModel | None:
    stored = files(__package__).joinpath("intonation.json").read_bytes()
    model = msgspec.json.decode(stored, type=IntonationModel)
    return model if model.encoder_sha256 == sha256_of(encoder) else None
