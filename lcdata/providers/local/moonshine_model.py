"""A loaded Moonshine model, which decodes one window of speech at a time. Call it in a Trio thread."""

import math
from pathlib import Path

import numpy as np
import trio
from numpy.typing import NDArray
from tokenizers import Tokenizer

from lcdata.providers.local import intonation
from lcdata.providers.local.decode import RATE
from lcdata.providers.local.threads import open_session, thread_count
from lcdata.providers.local.windows import as_floats, next_speech
from lcdata.providers.protocols import Transcript

START, END = 1, 2  # tokens
WINDOW = 15 * RATE  # the encoder cannot be stopped, and its cost grows faster than the window
SHORTEST = RATE // 2  # shorter audio is padded, since the encoder's convolutions need some length
TOKENS_PER_SECOND = 8  # more than anybody speaks, so this ends only a loop of repeated words


class Moonshine:
    rate = RATE

    def __init__(self, encoder: Path, decoder: Path, tokenizer: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        # Nothing else in a turn can start before the transcript, so Moonshine gets every core.
        self._encoder = open_session(encoder, thread_count(1))
        self._decoder = open_session(decoder, thread_count(1))
        self._intonation = intonation.model_for(encoder)
        # The attention cache's inputs, in the order of the outputs that follow the logits.
        self._cache_names = [
            output.name.replace("present", "past_key_values") for output in self._decoder.get_outputs()[1:]
        ]
        shapes = {given.name: given.shape for given in self._decoder.get_inputs()}
        self._empty_cache = {
            name: np.zeros((1, shapes[name][1], 0, shapes[name][3]), np.float32) for name in self._cache_names
        }

    def warm(self) -> None:
        silence = np.zeros(RATE, np.int16)
        next_speech(silence, 0, WINDOW)
        self._recognize(silence)

    def read_window(self, samples: NDArray[np.int16], start: int) -> tuple[Transcript, int]:
        """Return the transcript of the window at `start`, and the next window's start."""
        speech, end = next_speech(samples, start, WINDOW)
        return Transcript(transcript="") if speech is None else self._recognize(samples[speech]), end

    def _recognize(self, samples: NDArray[np.int16]) -> Transcript:
        """Decode greedily. The confidence is the geometric mean of the tokens' probabilities."""
        trio.from_thread.check_cancelled()
        audio = np.pad(as_floats(samples), (0, max(SHORTEST - len(samples), 0)))
        (encoded,) = self._encoder.run(None, {"input_values": audio[None]})
        cache = dict(self._empty_cache)
        tokens, log_probability = [START], 0.0
        while tokens[-1] != END and len(tokens) <= 4 + TOKENS_PER_SECOND * len(audio) / RATE:
            trio.from_thread.check_cancelled()
            is_first = len(tokens) == 1
            step = {
                "input_ids": np.array([tokens[-1:]], np.int64),
                "encoder_hidden_states": encoded,
                "use_cache_branch": np.array([not is_first]),
            }
            logits, *present = self._decoder.run(None, step | cache)
            for name, value in zip(self._cache_names, present, strict=True):
                if is_first or ".decoder." in name:  # only the first step computes the encoder's part
                    cache[name] = value
            scores = logits[0, -1]
            tokens.append(int(scores.argmax()))
            log_probability -= math.log(np.exp(scores - scores[tokens[-1]]).sum())
        return Transcript(
            transcript=self._tokenizer.decode(tokens).strip(),
            confidence=math.exp(log_probability / (len(tokens) - 1)),
            intonation=self._intonation.probability_of_end(encoded[0]) if self._intonation else None,
        )
