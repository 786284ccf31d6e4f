"""How many runs work at once. The others wait in the order in which they came."""

import trio

from lcdata.errors import BusyError


class Admission:
    def __init__(self, most_running: int, most_waiting: int) -> None:
        self._most_running, self._most_waiting = most_running, most_waiting
        self.running = 0
        # Not a CapacityLimiter: a place must be taken when the run is accepted, not when its task first runs.
        self.waiting: dict[str, trio.Event] = {}

    def enter(self, id: str) -> trio.Event | None:
        """Take a place. If it is one in the queue, the event is set when its turn comes."""
        if self.running < self._most_running:
            self.running += 1
            return None
        if len(self.waiting) >= self._most_waiting:
            raise BusyError(
                f"{self.running} runs are going (max_concurrent_runs) and {len(self.waiting)} are waiting "
                "(max_queued_runs); try again shortly"
            )
        return self.waiting.setdefault(id, trio.Event())

    def leave(self, id: str) -> None:
        if self.waiting.pop(id, None) is not None:
            return
        if self.waiting:
            self.waiting.pop(next(iter(self.waiting))).set()
        else:
            self.running -= 1
