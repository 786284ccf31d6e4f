"""A durable run's event log."""

from collections.abc import Callable

import trio

from lcdata.engine.events import EventLog


class JournalLog(EventLog):
    """Readers get an event only once it is committed, so that `seq` goes on after a crash with no gap."""

    def __init__(self, max_bytes: int, committed: list[bytes], on_event: Callable[[bytes], None]) -> None:
        super().__init__(max_bytes)
        for event in committed:
            super().append(event)
        self.is_frozen = False  # it takes no more events, except the final one
        self._released, self._on_event = self.count, on_event

    def append(self, encoded: bytes) -> None:
        if self.closed:
            super().append(encoded)
            self._released = self.count
        elif not self.is_frozen:
            super().append(encoded)
            self._on_event(encoded)

    def release(self, count: int) -> None:
        """Let readers have the events up to that `seq`."""
        self._released = max(self._released, count)
        if self._appended is not None:
            self._appended.set()
            self._appended = None

    def drop_uncommitted(self) -> None:
        del self._events[max(0, self._released - self.dropped) :]
        self.count, self.size = self._released, sum(map(len, self._events))

    def close_without_event(self) -> None:
        self.closed = True
        self.release(self.count)

    async def wait(self, after: int) -> None:
        while after >= self._released and not self.closed:
            self._appended = self._appended or trio.Event()
            await self._appended.wait()

    def take(self, after: int) -> list[bytes]:
        return super().take(after)[: max(0, self._released - after)]
