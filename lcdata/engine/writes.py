"""The record of a run's writes, and the one rule for repeating work.

A call is pure, idempotent or a write. Only writes are recorded, in a tree that follows the steps.

- A finished write is never repeated: its output is reused.
- A write that began and did not finish is in doubt. It is repeated only if `retry_count` is set on that call.
- A write whose node reports that it failed has not happened, unless the node had already sent it.
- A retry resumes each sequence at the last step that holds a write, with the outputs of the steps before it.
- An error handler or a fallback that makes the same call with the same input continues from this record.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from lcdata.errors import StepError

Scope = dict[str, Any]

HANDLER_INPUTS = ("error", "step_id", "calls")


class ResumePoint(NamedTuple):
    """Where the next attempt at a sequence or a loop starts."""

    position: int
    scope: Scope  # holds the outputs of the steps before `position`
    iteration: int = 0
    before: Scope | None = None  # holds a loop's own values at the start of that iteration


class Writes(Struct, eq=False):
    """The writes of one step and of the steps under it. A step without writes has no such record."""

    path: str
    node: str | None = None  # None for a flow step
    input: dict[str, Any] | None = None
    output: Any = None
    exports: Scope | None = None  # the other names that the step left in its scope
    completed: bool = False
    reusable: bool = False  # another attempt takes `output`, and does not enter the step
    in_doubt: bool = False  # the step's own write began and did not finish
    may_repeat: bool = False  # `retry_count` on this very call permits that write again
    resumable: bool = True  # false if a node's own code or a model chose the calls in `parts`
    resume_at: ResumePoint | None = None
    parts: "dict[object, Writes]" = {}
    additions: int = 0

    def add(self, key: object, part: "Writes") -> None:
        self.parts[key] = part
        self.additions += 1

    def reuse(self, output: Any, exports: Scope | None = None) -> None:
        """Mark the step as done for good: any later attempt takes this output."""
        self.completed, self.reusable, self.in_doubt = True, True, False
        self.output, self.exports = output, exports

    def enter_again(self) -> None:
        """Prepare for another attempt at the step. Raises `StepError` if that could repeat its own write."""
        if self.in_doubt and not self.may_repeat:
            raise StepError(f"not repeated: {self._doubt()}", "in_doubt")
        self.completed = False  # a doubt stays until an attempt has finished the write

    def obstacle(self) -> str | None:
        """Why another attempt at the step could repeat a write, or None if it is safe."""
        if self.reusable:
            return None
        if self.in_doubt and not self.may_repeat:
            return self._doubt()
        if self.parts and not self.resumable:
            called = next(iter(self.parts.values())).node
            return f'step "{self.path}" has already called "{called}", which writes'
        return next(filter(None, (part.obstacle() for part in self.parts.values())), None)

    def walk(self) -> Iterator["Writes"]:
        yield self
        for part in self.parts.values():
            yield from part.walk()

    def _doubt(self) -> str:
        return (
            f'step "{self.path}" may have done its write; '
            f'if doing it twice is harmless, set "idempotent" on the node "{self.node}"'
        )


class Recovery:
    """The writes of the failed attempts that an error handler or a fallback takes over from."""

    def __init__(self, attempts: Iterable[Writes], outer: "Recovery | None") -> None:
        self._attempts, self._outer = list(attempts), outer
        self.handler: object = None  # the frame of the `on_error` step, if that is what recovers
        self._unclaimed: dict[str | None, dict[Writes, None]] = {}
        for attempt in self._attempts:
            for writes in attempt.walk():
                self._unclaimed.setdefault(writes.node, {})[writes] = None

    def claim(self, node: str, input: dict[str, Any], is_handler: bool = False) -> Writes | None:
        """The record of an earlier call of the node with this input. Each stands for one new call only.

        A handler that does not ask for the error is sent it all the same, so that part is not compared. With
        no other input, it matches only the failed step's own call.
        """
        found = next((writes for writes in self._unclaimed.get(node, ()) if writes.input == input), None)
        if found is None and is_handler:
            given = {name: value for name, value in input.items() if name not in HANDLER_INPUTS}
            candidates = self._unclaimed.get(node, ()) if given else self._attempts
            found = next((w for w in candidates if w.node == node and w.input == given), None)
        if found is None:
            return None if self._outer is None else self._outer.claim(node, input, is_handler)
        self._take(found)
        return found

    def claim_again(self, replayed: Writes) -> None:
        """Withdraw the records that a step had claimed, when a durable run replays it in one piece."""
        if replayed.node is None or self.claim(replayed.node, replayed.input or {}) is None:
            for part in replayed.parts.values():
                self.claim_again(part)

    def _take(self, writes: Writes) -> None:
        """Withdraw a record that a new call has taken over, with the parts that it will reuse."""
        if writes.in_doubt:  # it must go on refusing every call like it
            return
        self._unclaimed.get(writes.node, {}).pop(writes, None)
        if writes.resumable or writes.completed:
            for part in writes.parts.values():
                self._take(part)

    def calls(self, nodes: Collection[str] | None = None) -> list[Writes]:
        """The earlier calls of these nodes, in order; or, without `nodes`, the innermost calls."""
        found = dict.fromkeys(self._outer.calls(nodes) if self._outer else ())

        def collect(writes: Writes) -> None:
            if not writes.parts if nodes is None else writes.node in nodes:
                found[writes] = None
            else:
                for part in writes.parts.values():
                    collect(part)

        for attempt in self._attempts:
            collect(attempt)
        return list(found)
