"""Limits how many runs execute at once. The others wait in a first-in, first-out queue."""

from typing import Any

import trio

from lcdata.config.documents import encode_json
from lcdata.config.settings import MB, Settings
from lcdata.engine import encode
from lcdata.errors import BusyError

# About how many bytes CPython needs for the value that each of these characters of JSON stands for.
_OBJECT_BYTES = {b",": 24, b'"': 20, b"[": 80, b"{": 120}
_SAMPLES, _SAMPLE_BYTES = 256, 1024


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.running = 0
        # Not a CapacityLimiter: a place must be taken when the run is accepted, not when its task first runs.
        self.waiting: dict[str, trio.Event] = {}
        self.waiting_bytes = 0
        self._sizes: dict[str, int] = {}

    @property
    def is_saturated(self) -> bool:
        """Whether a new run would have to wait."""
        return self.running >= self._settings.max_concurrent_runs

    def require_room(self, size: int) -> None:
        """Raise `BusyError` if the queue cannot take an input of `size` bytes. An empty one takes any."""
        if not self.is_saturated:
            return
        limit = self._settings.max_queued_mb
        if len(self.waiting) >= self._settings.max_queued_runs:
            full = f"{len(self.waiting)} are waiting (max_queued_runs)"
        elif self.waiting and self.waiting_bytes + size > limit * MB:
            full = f"the inputs of those that wait would take over {limit:g} MB of memory (max_queued_mb)"
        else:
            return
        raise BusyError(f"{self.running} runs are going (max_concurrent_runs) and {full}; try again shortly")

    def enter(self, id: str, input: dict[str, Any], size: int | None = None) -> trio.Event | None:
        """Take a place. If it is one in the queue, the event is set when the run may start.

        `size` is `memory_of(input)`, if that is known. Raises as `require_room` does.
        """
        if not self.is_saturated:
            self.running += 1
            return None
        size = memory_of(input) if size is None else size
        self.require_room(size)
        self._sizes[id] = size
        self.waiting_bytes += size
        return self.waiting.setdefault(id, trio.Event())

    def readmit(self, id: str, at_once: bool) -> trio.Event | None:
        """Do as `enter` for a run that goes on, whatever the length of the queue."""
        if at_once or not self.is_saturated:
            self.running += 1
            return None
        self._sizes[id] = 0
        return self.waiting.setdefault(id, trio.Event())

    def admit_now(self, id: str) -> None:
        """Let a queued run start, over the limit."""
        if id in self.waiting:
            self.running += 1
            self._dequeue(id).set()

    def leave(self, id: str) -> None:
        if id in self.waiting:
            self._dequeue(id)
        elif self.waiting and self.running <= self._settings.max_concurrent_runs:
            self._dequeue(next(iter(self.waiting))).set()
        else:
            self.running -= 1

    def _dequeue(self, id: str) -> trio.Event:
        self.waiting_bytes -= self._sizes.pop(id)
        return self.waiting.pop(id)


def memory_of(value: Any) -> int:
    """Estimate the bytes of memory that a parsed JSON value takes, which can be many times its length.

    Measuring millions of objects would be slow, so this counts punctuation in the encoded value,
    and in evenly spaced samples of a long one.
    """
    encoded = sample = encode_json(value, encode)
    if (stride := len(encoded) // _SAMPLES) > _SAMPLE_BYTES:
        sample = b"".join(encoded[at : at + _SAMPLE_BYTES] for at in range(0, len(encoded), stride))
    objects = sum(size * sample.count(mark) for mark, size in _OBJECT_BYTES.items())
    return len(encoded) + objects * len(encoded) // len(sample)
