"""Limits how many runs execute at once. The others wait in a first-in, first-out queue."""

from typing import Any

import msgspec
import trio

from lcdata.config.documents import encode_json
from lcdata.config.settings import MB
from lcdata.errors import BusyError

# About how many bytes CPython needs for the value that each of these characters of JSON stands for.
_OBJECT_BYTES = {b",": 24, b'"': 20, b"[": 80, b"{": 120}
_SAMPLES, _SAMPLE_BYTES = 256, 1024
_encode = msgspec.json.Encoder(enc_hook=str).encode


class Admission:
    def __init__(self, max_running: int, max_waiting: int, max_waiting_mb: float) -> None:
        self._max_running, self._max_waiting = max_running, max_waiting
        self._max_waiting_mb = max_waiting_mb
        self.running = 0
        # Not a CapacityLimiter: a place must be taken when the run is accepted, not when its task first runs.
        self.waiting: dict[str, trio.Event] = {}
        self.waiting_bytes = 0
        self._sizes: dict[str, int] = {}

    @property
    def is_saturated(self) -> bool:
        """Whether a new run would have to wait."""
        return self.running >= self._max_running

    def enter(self, id: str, input: dict[str, Any], size: int | None = None) -> trio.Event | None:
        """Take a place. If it is one in the queue, the event is set when the run may start.

        `size` is `memory_of(input)`, if that is known.
        Raises `BusyError` if the queue is full. An empty queue takes an input of any size.
        """
        if not self.is_saturated:
            self.running += 1
            return None
        if len(self.waiting) >= self._max_waiting:
            raise self._busy(f"{len(self.waiting)} are waiting (max_queued_runs)")
        size = memory_of(input) if size is None else size
        if self.waiting and self.waiting_bytes + size > self._max_waiting_mb * MB:
            raise self._busy(
                f"the inputs of those that wait would take over {self._max_waiting_mb:g} MB of memory "
                "(max_queued_mb)"
            )
        self._sizes[id] = size
        self.waiting_bytes += size
        return self.waiting.setdefault(id, trio.Event())

    def leave(self, id: str) -> None:
        if id in self.waiting:
            self._dequeue(id)
        elif self.waiting:
            self._dequeue(next(iter(self.waiting))).set()
        else:
            self.running -= 1

    def _dequeue(self, id: str) -> trio.Event:
        self.waiting_bytes -= self._sizes.pop(id)
        return self.waiting.pop(id)

    def _busy(self, reason: str) -> BusyError:
        return BusyError(
            f"{self.running} runs are going (max_concurrent_runs) and {reason}; try again shortly"
        )


def memory_of(value: Any) -> int:
    """Estimate the bytes of memory that a parsed JSON value takes, which can be many times its length.

    Measuring millions of objects would be slow, so this counts punctuation in the encoded value,
    and in evenly spaced samples of a long one.
    """
    encoded = sample = encode_json(value, _encode)
    if (stride := len(encoded) // _SAMPLES) > _SAMPLE_BYTES:
        sample = b"".join(encoded[at : at + _SAMPLE_BYTES] for at in range(0, len(encoded), stride))
    objects = sum(size * sample.count(mark) for mark, size in _OBJECT_BYTES.items())
    return len(encoded) + objects * len(encoded) // len(sample)
