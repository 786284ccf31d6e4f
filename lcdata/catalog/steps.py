"""Compiled pipeline steps. Nothing changes them once their catalog is built."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

from lcdata.catalog.fields import Field
from lcdata.catalog.shapes import Reference
from lcdata.catalog.values import Value
from lcdata.config.documents import Place


class Limits(Struct, frozen=True):
    timeout: float | None = None
    retry_count: int | None = None
    retry_delay: float | None = None
    max_cost: float | None = None


def combine(first: Limits | None, second: Limits | None) -> Limits | None:
    """Merge two sets of limits: the lower timeout and cost apply, and the retry settings of `first` win."""
    if first is None or second is None:
        return first or second
    return Limits(
        min(filter(None, (first.timeout, second.timeout)), default=None),
        second.retry_count if first.retry_count is None else first.retry_count,
        second.retry_delay if first.retry_delay is None else first.retry_delay,
        min(filter(None, (first.max_cost, second.max_cost)), default=None),
    )


class Step(Struct, kw_only=True, eq=False):
    id: str
    place: Place
    limits: Limits | None = None
    when: Value | None = None
    on_error: "Call | None" = None
    on_cancel: "Call | None" = None
    overlap: bool = True
    # The previous step's streamed text that this step may start on. Set when the catalog is linked.
    live_source: Reference | None = None

    def parts(self) -> "list[Step]":
        """Return the steps directly inside this one, without its handlers."""
        return []

    def exports(self) -> list[str]:
        """Return the names, besides its id, that the step makes visible to later steps."""
        return [name for part in self.parts() for name in part.exports()]

    def walk(self) -> "Iterator[Step]":
        yield self
        for step in (*self.parts(), *filter(None, (self.on_error, self.on_cancel))):
            yield from step.walk()

    def touches(self, prefixes: list[Reference]) -> bool:
        """Whether any template in or under this step reads at, above or below one of the prefixes."""
        values = (field for step in self.walk() for field in astuple(step) if isinstance(field, Value))
        return any(value.touches(prefixes) for value in values)


class Call(Step, kw_only=True):
    node: str
    input: Value
    inline: Any = None  # the `Node` to run in place of the catalog's; untyped, as nodes import this module


class Wait(Step, kw_only=True):
    prompt: Value
    fields: dict[str, Field]
    approvers: list[str]
    reason: Literal["wait", "approval"] = "wait"


class Sleep(Step, kw_only=True):
    duration: Value


class Sequence(Step, kw_only=True):
    """Steps that run in order. Without `output`, the result is all outputs by id, or the last step's."""

    steps: list[Step]
    output: Value | None = None
    gives_all: bool = False

    def parts(self) -> list[Step]:
        return self.steps

    def exports(self) -> list[str]:
        return []


class Switch(Step, kw_only=True):
    """Each case carries the switch's id and limits, because it runs as that step."""

    selector: Value
    cases: dict[str, Step]

    def parts(self) -> list[Step]:
        return list(self.cases.values())


class Branches(Step, kw_only=True):
    branches: list[Step]
    concurrency: int

    def parts(self) -> list[Step]:
        return self.branches


class Parallel(Branches):
    """Branches that run at the same time, and must all succeed."""


class Race(Branches):
    """Branches that run at the same time, of which the first to succeed wins."""


class Loop(Step, kw_only=True):
    steps: list[Step]
    max_iterations: int
    until: Value | None
    names: tuple[str, ...] = ()  # what its steps define, all of which stays visible after the loop
    counts: bool = True  # whether `.loop` is the counter, and not a step

    def __post_init__(self) -> None:
        self.names = tuple(name for step in self.steps for name in (step.id, *step.exports()))

    def parts(self) -> list[Step]:
        return self.steps

    def exports(self) -> list[str]:
        return list(self.names)


class Map(Step, kw_only=True):
    over: Value
    name: str
    body: Step
    collect_as: str
    concurrency: int
    counts: bool

    def parts(self) -> list[Step]:
        return [self.body]

    def exports(self) -> list[str]:
        return [self.collect_as] if self.collect_as not in ("", self.id) else []
