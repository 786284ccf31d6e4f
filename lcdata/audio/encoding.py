"""Converts between a client's audio and 16-bit PCM: mu-law coding and resampling."""

import math
from functools import cache
from typing import Literal

import numpy as np
import soxr
from numpy.typing import NDArray

from lcdata.audio.pcm import whole_samples

Encoding = Literal["pcm16", "mulaw"]
Samples = NDArray[np.int16]

_FILTER_RADIUS = 32  # how many samples, at the lower rate, the filter needs on each side


class Resampler:
    """Resamples overlapping blocks, with under 5 ms of delay. soxr's own stream has up to 100 ms."""

    def __init__(self, source: int, target: int) -> None:
        self.source, self._target = source, target
        self._period = source // math.gcd(source, target)  # input samples until both rates align again
        self._margin = _FILTER_RADIUS * source // min(source, target)
        self._buffer: Samples = np.zeros(0, np.int16)
        self._emitted = 0  # how many output samples for `_buffer` were already returned

    def convert(self, samples: Samples, last: bool = False) -> Samples:
        if self.source == self._target:
            return samples
        block = np.concatenate([self._buffer, samples])
        end = max(self._emitted, (len(block) - (0 if last else self._margin)) * self._target // self.source)
        whole = soxr.resample(block.astype(np.float32), self.source, self._target, "MQ")
        output: Samples = whole[self._emitted : end].round().clip(-32768, 32767).astype(np.int16)
        consumed = max(0, end * self.source // self._target - self._margin) // self._period * self._period
        self._buffer, self._emitted = block[consumed:], end - consumed * self._target // self.source
        return output


class Decoder:
    """Decodes a client's frames, which may end inside a sample, to PCM at the rate `target`."""

    def __init__(self, encoding: Encoding, rate: int, target: int) -> None:
        self._encoding, self._resampler, self._odd_byte = encoding, Resampler(rate, target), b""
        self._is_at_target = rate == target

    def decode(self, frame: bytes) -> bytes:
        if self._encoding == "mulaw":
            samples = _mulaw_values()[np.frombuffer(frame, np.uint8)]
        else:
            whole, self._odd_byte = whole_samples(self._odd_byte + frame)
            if self._is_at_target:
                return whole
            samples = np.frombuffer(whole, "<i2")
        return self._resampler.convert(samples).tobytes()


class Encoder:
    """Encodes PCM of any sample rate in a client's encoding and rate."""

    def __init__(self, encoding: Encoding, rate: int) -> None:
        self._encoding, self._rate, self._resampler = encoding, rate, Resampler(rate, rate)

    def encode(self, pcm: bytes, rate: int) -> bytes:
        before = self.flush() if rate != self._resampler.source else b""
        if rate != self._resampler.source:
            self._resampler = Resampler(rate, self._rate)
        return before + self._to_bytes(self._resampler.convert(np.frombuffer(pcm, "<i2")))

    def flush(self) -> bytes:
        return self._to_bytes(self._resampler.convert(np.zeros(0, np.int16), last=True))

    def _to_bytes(self, samples: Samples) -> bytes:
        return (_mulaw_codes()[samples.view(np.uint16)] if self._encoding == "mulaw" else samples).tobytes()


@cache
def _mulaw_values() -> Samples:
    """Return the G.711 table from byte to sample."""
    code = 255 - np.arange(256)
    size = (((code & 15) * 8 + 132) << (code >> 4 & 7)) - 132
    values: Samples = np.where(code & 128, -size, size).astype(np.int16)
    return values


@cache
def _mulaw_codes() -> NDArray[np.uint8]:
    """Return the G.711 table from sample to byte, indexed by the sample's bits."""
    sample = np.arange(65536).astype(np.uint16).view(np.int16).astype(int)
    biased = np.minimum(abs(sample), 32635) + 132
    exponent = np.log2(biased).astype(int) - 7
    codes: NDArray[np.uint8] = (
        255 - ((sample < 0) << 7 | exponent << 4 | biased >> exponent + 3 & 15)
    ).astype(np.uint8)
    return codes
