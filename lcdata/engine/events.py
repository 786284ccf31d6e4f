"""Events, and the log that a run appends them to.

A run only ever appends, and never waits for a reader. Events are kept as encoded JSON: that fixes their
content, gives their size, and lets any number of readers send them on without further work.
"""

from datetime import UTC, datetime
from typing import Any

import msgspec
import trio
from msgspec import UNSET, Struct, UnsetType

from lcdata.engine.records import Waiting
from lcdata.engine.usage import Usage
from lcdata.errors import EventsLostError

_READ_BYTES = 256_000


class Event(Struct, omit_defaults=True, gc=False):
    """Something that happened in a run. Fields that do not apply to `event` are None."""

    event: str
    run_id: str
    seq: int
    timestamp: datetime
    step_id: str | None = None
    node: str | None = None
    path: str | None = None
    output: Any = None
    duration_ms: float | None = None
    kind: str | None = None
    data: Any = None
    sample_rate: int | None = None
    text: str | None = None
    text_end: int | None = None
    error: str | None = None
    error_code: str | None = None
    iteration: int | None = None
    index: int | None = None
    completed: int | None = None
    total: int | None = None
    attempt: int | None = None
    delay_ms: float | None = None
    usage: Usage | None = None
    cost: float | UnsetType | None = UNSET  # only in the final event, where None means unknown
    waiting: list[Waiting] | None = None
    source: str | None = None
    target: str | None = None
    type: str | None = None
    member: str | None = None

    @property
    def pcm(self) -> bytes:
        """The samples of an audio chunk: 16-bit, mono, little-endian. Empty for any other event."""
        return msgspec.convert(self.data, bytes) if self.kind == "audio" else b""


class EventLog:
    def __init__(self, max_bytes: int) -> None:
        self.count = 0  # the `seq` of the newest event
        self.size = 0
        self.closed = False
        self._max_bytes = max_bytes
        self._events: list[bytes] = []
        self._appended: trio.Event | None = None

    def next_event(self, run_id: str, name: str, **fields: Any) -> Event:
        """Return an event with the next `seq` and the present time, without appending it."""
        return Event(name, run_id, self.count + 1, datetime.now(UTC), **fields)

    def append(self, encoded: bytes) -> None:
        self._events.append(encoded)
        self.count += 1
        self.size += len(encoded)
        if self.size > self._max_bytes:
            self._drop_oldest()
        if self._appended is not None:
            self._appended.set()
            self._appended = None

    def close(self, final: bytes) -> None:
        self.closed = True
        self.append(final)

    @property
    def dropped(self) -> int:
        return self.count - len(self._events)

    def skip_to(self, count: int) -> None:
        """In a copy of a log, drop the events up to that `seq`."""
        self.count, self.size, self._events = count, 0, []

    def decoded(self) -> list[Event]:
        return [msgspec.json.decode(event, type=Event) for event in self._events]

    def check(self, after: int) -> None:
        """Raise `EventsLostError` if some events after that `seq` have been dropped."""
        if after < (dropped := self.dropped):
            raise EventsLostError(
                f"the reader fell too far behind: events up to {dropped} have left the log, which keeps "
                f"{self._max_bytes / 1e6:g} MB (event_buffer_mb)"
            )

    async def read(self, after: int) -> list[bytes]:
        """Return the next events after that `seq`, waiting for some. At the end, return an empty list."""
        if after < self.count or self.closed:
            await trio.lowlevel.checkpoint()
        await self.wait(after)
        return self.take(after)

    async def wait(self, after: int) -> None:
        while after >= self.count and not self.closed:
            if self._appended is None:
                self._appended = trio.Event()
            await self._appended.wait()

    def take(self, after: int) -> list[bytes]:
        """Return the next batch of events after that `seq`, without waiting."""
        self.check(after)
        batch, size = [], 0
        for position in range(after - self.count + len(self._events), len(self._events)):
            batch.append(self._events[position])
            if (size := size + len(batch[-1])) > _READ_BYTES:
                break
        return batch

    def _drop_oldest(self) -> None:
        # An eighth at a time, so that shifting the list is not paid for on every event.
        dropped = 0
        while self.size > self._max_bytes * 7 / 8 and dropped < len(self._events) - 1:
            self.size -= len(self._events[dropped])
            dropped += 1
        del self._events[:dropped]
