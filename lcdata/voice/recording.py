"""Mixes a conversation's recording: the caller on the left, and on the right what was played to them.

The caller of each method supplies the time. Reply audio is sent ahead of its playback, so it is placed where
it will play, and taken back at a pause or an interruption. What lies in the past no longer changes, and
`take` hands that over, so memory holds only a second or two and the rest of one reply.
"""

import struct

import numpy as np

from lcdata.audio.encoding import Encoder
from lcdata.audio.session import RATE

HEADER_BYTES = 44
MAX_BYTES = 2**32 - 64  # of samples, in a WAV file
FRAME_BYTES = 4
_JITTER = RATE // 2  # the caller's audio may be this many samples late, and still follow on without a gap


def wav_header(size: int) -> bytes:
    """Return the header for `size` bytes of what `Recording.take` gives."""
    format = struct.pack("<IHHIIHH", 16, 1, 2, RATE, RATE * FRAME_BYTES, FRAME_BYTES, 16)
    return b"RIFF%bWAVEfmt %bdata%b" % (struct.pack("<I", size + 36), format, struct.pack("<I", size))


class Recording:
    def __init__(self, now: float) -> None:
        self._origin = now
        self._taken = 0  # in samples; both buffers start here
        self._heard = 0  # the sample at which the caller's audio ends
        self._caller, self._agent = bytearray(), bytearray()
        self._paused: bytearray | None = None  # what plays after `resume`
        self._resampler = Encoder("pcm16", RATE)
        self._has_ended = False

    def hear(self, pcm: bytes, now: float) -> None:
        """Add the caller's audio, at 16 kHz, that has just come."""
        if self._has_ended:
            return
        began = self._offset(now) - len(pcm)
        if self._taken + began // 2 - self._heard > _JITTER:  # the client had stopped sending
            _pad(self._caller, began)
        self._caller += pcm
        self._heard = self._taken + len(self._caller) // 2
        # Audio that comes faster than real time moves the clock on.
        self._origin -= max(0, len(self._caller) - self._offset(now)) / 2 / RATE

    def play(self, pcm: bytes, sample_rate: int, now: float) -> None:
        self._queue(self._resampler.encode(pcm, sample_rate), now)

    def flush(self, now: float) -> None:
        self._queue(self._resampler.flush(), now)

    def pause(self, now: float) -> None:
        if self._paused is None:
            self._paused = self._agent[self._offset(now) :]
            del self._agent[self._offset(now) :]

    def resume(self, now: float) -> None:
        rest, self._paused = self._paused, None
        self._queue(bytes(rest or b""), now)

    def drop(self, now: float) -> None:
        """Forget the reply audio that has not played."""
        del self._agent[self._offset(now) :]
        self._paused, self._resampler = None, Encoder("pcm16", RATE)

    def end(self, now: float) -> None:
        if not self._has_ended:
            self.drop(now)
            _pad(self._caller, self._offset(now))
            self._has_ended = True

    def seconds_at(self, now: float) -> float:
        """Return where a time lies in the recording."""
        return now - self._origin

    def take(self, now: float, max_bytes: int) -> bytes:
        """Return the next of the stereo samples that can no longer change, or nothing."""
        size = len(self._caller)
        if not self._has_ended:
            # Room is left for late audio, and for the window that the detector is filling.
            size = max(min(size, self._offset(now)), self._offset(now) - 4 * _JITTER)
        size = min(size, max_bytes // FRAME_BYTES * 2)
        frames = np.zeros((size // 2, 2), "<i2")
        for channel, buffer in enumerate((self._caller, self._agent)):
            samples = np.frombuffer(buffer[:size], "<i2")
            frames[: len(samples), channel] = samples
            del buffer[:size]
        self._taken += size // 2
        return frames.tobytes()

    def _queue(self, pcm: bytes, now: float) -> None:
        if self._paused is not None:
            self._paused += pcm
        elif pcm and not self._has_ended:
            _pad(self._agent, self._offset(now))
            self._agent += pcm

    def _offset(self, now: float) -> int:
        """Return where a time lies in the buffers, in bytes."""
        return 2 * max(0, round((now - self._origin) * RATE) - self._taken)


def _pad(buffer: bytearray, size: int) -> None:
    buffer += bytes(max(0, size - len(buffer)))
