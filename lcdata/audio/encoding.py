"""Between a client's audio and 16-bit PCM: mu-law, and sample rates."""

import math
from functools import cache
from typing import Literal

import numpy as np
import soxr
from numpy.typing import NDArray

from lcdata.audio.pcm import whole_samples

Encoding = Literal["pcm16", "mulaw"]
Samples = NDArray[np.int16]

_REACH = 32  # how many samples, at the lower rate, the filter needs on each side


class Resampler:
    """soxr's own stream holds up to 100 ms back. This gives it overlapping blocks, and holds back under 5."""

    def __init__(self, source: int, target: int) -> None:
        self.source, self._target = source, target
        self._period = source // math.gcd(source, target)  # where both rates have a sample
        self._margin = _REACH * source // min(source, target)
        self._kept: Samples = np.zeros(0, np.int16)
        self._made = 0  # how much of the output for `_kept` has been given

    def convert(self, samples: Samples, last: bool = False) -> Samples:
        if self.source == self._target:
            return samples
        block = np.concatenate([self._kept, samples])
        end = max(self._made, (len(block) - (0 if last else self._margin)) * self._target // self.source)
        whole = soxr.resample(block.astype(np.float32), self.source, self._target, "MQ")
        made: Samples = whole[self._made : end].round().clip(-32768, 32767).astype(np.int16)
        spent = max(0, end * self.source // self._target - self._margin) // self._period * self._period
        self._kept, self._made = block[spent:], end - spent * self._target // self.source
        return made


class Decoder:
    """A client's frames, which may end inside a sample, as PCM at `target`."""

    def __init__(self, encoding: Encoding, rate: int, target: int) -> None:
        self._encoding, self._resampler, self._half = encoding, Resampler(rate, target), b""

    def decode(self, frame: bytes) -> bytes:
        if self._encoding == "mulaw":
            samples = _mulaw_values()[np.frombuffer(frame, np.uint8)]
        else:
            whole, self._half = whole_samples(self._half + frame)
            samples = np.frombuffer(whole, "<i2")
        return self._resampler.convert(samples).tobytes()


class Encoder:
    """PCM at any rate, as a client's frames."""

    def __init__(self, encoding: Encoding, rate: int) -> None:
        self._encoding, self._rate, self._resampler = encoding, rate, Resampler(rate, rate)

    def encode(self, pcm: bytes, rate: int) -> bytes:
        before = self.flush() if rate != self._resampler.source else b""
        if rate != self._resampler.source:
            self._resampler = Resampler(rate, self._rate)
        return before + self._encoded(self._resampler.convert(np.frombuffer(pcm, "<i2")))

    def flush(self) -> bytes:
        return self._encoded(self._resampler.convert(np.zeros(0, np.int16), last=True))

    def _encoded(self, samples: Samples) -> bytes:
        return (_mulaw_codes()[samples.view(np.uint16)] if self._encoding == "mulaw" else samples).tobytes()


@cache
def _mulaw_values() -> Samples:
    """What each byte stands for in G.711."""
    code = 255 - np.arange(256)
    size = (((code & 15) * 8 + 132) << (code >> 4 & 7)) - 132
    values: Samples = np.where(code & 128, -size, size).astype(np.int16)
    return values


@cache
def _mulaw_codes() -> NDArray[np.uint8]:
    """The byte for each sample, indexed by the sample's bits."""
    sample = np.arange(65536).astype(np.uint16).view(np.int16).astype(int)
    biased = np.minimum(abs(sample), 32635) + 132
    exponent = np.log2(biased).astype(int) - 7
    codes: NDArray[np.uint8] = (
        255 - ((sample < 0) << 7 | exponent << 4 | biased >> exponent + 3 & 15)
    ).astype(np.uint8)
    return codes
