"""Trains `lcdata.providers.local.intonation`: `cd bench && python -m turn_taking.intonation_training`.

Some of the turns in `callers/` are synthesised as the benchmark's are, then sped up or slowed down, and
given noise. Each pause in the sound is an example of an unfinished turn, and its end is one of a finished
turn. The first run takes about ten minutes, and later ones use its cache.

It first reports, for each voice, how a model that was trained without that voice does on it. Given
the folder under which Debian's asterisk-core-sounds-en and -en-wav are installed, such as `/`, it also
reports how the model does on those recordings of a person.
"""

import gzip
import json
import random
import re
import sys
from functools import cache
from pathlib import Path

import numpy as np
import soxr
import trio
from faster_whisper.vad import VadOptions, get_speech_timestamps

from lcdata.providers.local import cache as models
from lcdata.providers.local import intonation
from lcdata.providers.local.decode import decode
from lcdata.providers.local.threads import open_session
from turn_taking.corpus import VOICES, Case
from turn_taking.recordings import RATE, cached, sound_of
from turn_taking.training import FILES

TURNS, COPIES = 660, 3
PENALTY = 400.0  # L2, on standardised features
# Chosen on the tuning half. The log-odds are added to those of the words, which they partly repeat, so they
# are scaled down. They are shifted since cutting in costs more than waiting.
SCALE, SHIFT = 0.75, -1.9
PAUSES = VadOptions(min_speech_duration_ms=100, min_silence_duration_ms=130, speech_pad_ms=0)


def cases() -> list[Case]:
    texts = [line.partition("> ")[2] for file in FILES for line in file.read_text().splitlines()]
    short = [text for text in texts if text.count("|") <= 1 and len(text.split()) <= 14]
    return [Case("sentence", text, seed=at) for at, text in enumerate(random.Random(0).sample(short, TURNS))]


@cache
def encoder_file() -> Path:
    folder = trio.run(models.fetch, "moonshine", "onnx-community/moonshine-base-ONNX")
    return next(folder / encoder for encoder, _ in models.MOONSHINE_FILES if (folder / encoder).exists())


@cache
def _encoder():
    return open_session(encoder_file(), 1)


def features_of(samples: np.ndarray) -> np.ndarray:
    audio = np.pad(samples, (0, max(RATE // 2 - len(samples), 0))).astype(np.float32)
    return intonation.features(_encoder().run(None, {"input_values": audio[None]})[0][0])


def varied(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """At another speed, pitch and volume, with quiet around it. Two in three get a noisy line."""
    samples = np.pad(soxr.resample(sound, RATE * rng.uniform(0.85, 1.15), RATE), RATE // 2)
    if rng.random() < 2 / 3:
        level = np.sqrt(np.mean(sound**2)) * 10 ** (rng.uniform(-35, -12) / 20)
        noisy = samples + rng.normal(0, level, len(samples))
        samples = soxr.resample(soxr.resample(noisy, RATE, 8000), 8000, RATE)
    return (samples * rng.uniform(0.2, 0.8)).astype(np.float32)


def _up_to(span: dict, spans: list[dict], samples: np.ndarray, quiet: float) -> np.ndarray:
    """What the recogniser is given once the caller has been quiet for that many seconds after `span`."""
    return samples[max(spans[0]["start"] - round(0.3 * RATE), 0) : span["end"] + round(quiet * RATE)]


def examples_of(case: Case) -> np.ndarray:
    """Return a row for each pause: 1 if the turn ends there, and then the features."""
    if not (file := cached("intonation", case, COPIES).with_suffix(".npy")).exists():
        rng, sound, rows = np.random.default_rng(case.seed), sound_of(case), []
        for samples in (varied(sound, rng) for _ in range(COPIES)):
            spans = get_speech_timestamps(samples, PAUSES)
            for span in spans:
                heard = _up_to(span, spans, samples, rng.uniform(0.13, 0.2))
                rows.append([span is spans[-1], *features_of(heard)])
        np.save(file, np.array(rows, np.float32))
    return np.load(file)


def train(examples: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit by Newton's method, with both labels weighted alike. Returns the bias and the weights."""
    labels, found = examples[:, 0], examples[:, 1:].astype(float)
    mean, spread = found.mean(0), found.std(0)
    inputs = np.column_stack([np.ones(len(found)), (found - mean) / spread])
    importance = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    weights, penalty = np.zeros(inputs.shape[1]), np.diag([0, *[PENALTY] * found.shape[1]])
    for _ in range(12):
        chance = 1 / (1 + np.exp(-inputs @ weights))
        gradient = inputs.T @ ((chance - labels) * importance) + penalty @ weights
        weights -= np.linalg.solve(
            (inputs.T * chance * (1 - chance) * importance) @ inputs + penalty, gradient
        )
    return weights[0] - weights[1:] @ (mean / spread), weights[1:] / spread


def area_under_curve(ends: np.ndarray, pauses: np.ndarray) -> float:
    """The chance that an end scores higher than a pause."""
    return float((ends[:, None] > pauses).mean())


def examples_by_voice() -> dict[str, np.ndarray]:
    found = [(case.voice, examples_of(case)) for case in cases()]
    return {voice: np.concatenate([e for v, e in found if v == voice and len(e)]) for voice in VOICES}


def recorded_prompts(root: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the features at the ends of whole sentences, and at those of prompts written with "..."."""
    listing = root / "usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz"
    found: dict[bool, list[np.ndarray]] = {True: [], False: []}
    for name, text in re.findall(
        r"(?m)^(\S+): ([^\[\n]*[.!?])$", gzip.decompress(listing.read_bytes()).decode()
    ):
        file = root / f"usr/share/asterisk/sounds/en_US_f_Allison/{name}.wav"
        if 3 <= len(text.split()) <= 25 and file.exists():
            samples = np.pad(decode(file.read_bytes(), 60, lambda: None) / np.float32(32768), RATE // 2)
            spans = get_speech_timestamps(samples, PAUSES)
            found[not text.endswith("...")].append(features_of(_up_to(spans[-1], spans, samples, 0.16)))
    return np.array(found[True]), np.array(found[False])


def main() -> None:
    by_voice = examples_by_voice()
    for voice, own in by_voice.items():
        _, weights = train(np.concatenate([by_voice[other] for other in VOICES if other != voice]))
        scores, is_end = own[:, 1:] @ weights, own[:, 0] == 1
        print(f"{voice}, left out: ROC AUC {area_under_curve(scores[is_end], scores[~is_end]):.2f}")
    bias, weights = train(np.concatenate(list(by_voice.values())))
    for root in sys.argv[1:]:
        ends, pauses = (found @ weights for found in recorded_prompts(Path(root)))
        area = area_under_curve(ends, pauses)
        print(f"{len(ends)} ends and {len(pauses)} pauses of a person: ROC AUC {area:.2f}")
    model = {
        "encoder_sha256": intonation.sha256_of(encoder_file()),
        "bias": round((bias + SHIFT) * SCALE, 4),
        "weights": [float(f"{weight:.4g}") for weight in weights * SCALE],
    }
    Path(intonation.__file__).with_suffix(".json").write_text(json.dumps(model) + "\n")


if __name__ == "__main__":
    main()
