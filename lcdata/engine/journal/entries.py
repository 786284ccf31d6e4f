"""What a journal holds. This is a stored format: add optional fields, and never change one.

Values are real, not masked. Times are seconds since the epoch, and a step is known by its number.
"""

from typing import Any, Protocol

import msgspec
from msgspec import Struct

from lcdata.engine.notes import Note
from lcdata.engine.records import StepRecord, Waiting
from lcdata.engine.usage import Usage
from lcdata.engine.writes import ResumePoint, Writes
from lcdata.errors import StepError

_WRITES_FIELDS = (
    "path", "node", "input", "output", "exports", "completed", "reusable", "in_doubt", "may_repeat",
    "resumable",
)  # fmt: skip


class Failure(Struct, omit_defaults=True):
    message: str
    code: str
    transient: bool = False
    retry_after: float | None = None
    path: str | None = None

    @classmethod
    def of(cls, error: StepError | None) -> "Failure | None":
        if error is None:
            return None
        return cls(str(error), error.code, error.transient, error.retry_after, error.path)

    def error(self) -> StepError:
        error = StepError(self.message, self.code, transient=self.transient, retry_after=self.retry_after)
        error.path = self.path
        return error


class SavedWrites(Struct, omit_defaults=True):
    """A copy of a step's `Writes`, so that a later attempt or handler repeats none of them."""

    fields: dict[str, Any]
    parts: "list[tuple[tuple[str, str] | None, SavedWrites]]" = []  # by key, or None if it is its own key
    resume_at: ResumePoint | None = None

    @classmethod
    def of(cls, writes: Writes | None) -> "SavedWrites | None":
        return None if writes is None else cls._copy(writes, is_final=False)

    @classmethod
    def _copy(cls, writes: Writes, is_final: bool) -> "SavedWrites":
        fields = {name: value for name in _WRITES_FIELDS if (value := getattr(writes, name)) is not None}
        is_final = is_final or writes.reusable
        parts = [
            (key if isinstance(key, tuple) else None, cls._copy(part, is_final))
            for key, part in writes.parts.items()
        ]
        point = None if is_final else writes.resume_at
        return cls(fields, parts, point and point._replace(scope=dict(point.scope)))

    def restored(self) -> Writes:
        writes = Writes(**self.fields, resume_at=self.resume_at)
        for key, saved in self.parts:
            part = saved.restored()
            writes.add(key or part, part)
        return writes


class _Entry(Struct, tag=True, omit_defaults=True):
    pass


class Started(_Entry):
    step: int
    parent: int
    name: str  # tells it from its siblings, in whatever order they start
    at: float
    label: tuple[str, str | None, str] | None = None  # its id, node and path; a remembered value has none
    optional: bool = False  # a replay may well not reach it


class Ended(_Entry):
    step: int
    at: float
    record: StepRecord | None = None
    value: Any = None  # a remembered value; a step's output is in its record
    failure: Failure | None = None
    interrupted: bool = False  # it was cancelled from outside, and so gave its parent nothing
    exports: dict[str, Any] = {}
    writes: SavedWrites | None = None
    restreams: bool = False


class Retried(_Entry):
    """The step's next attempt begins `at` this time."""

    step: int
    at: float
    writes: SavedWrites | None = None


class Intent(_Entry):
    """The step is about to write."""

    step: int


class Metered(_Entry):
    step: int
    usage: Usage
    cost: float | None
    source: str
    chat: bool


class Secret(_Entry):
    value: Any


class Warned(_Entry):
    message: str


class Stopping(_Entry):
    """The run was cancelled, or is to fail past any handler."""

    failure: Failure | None = None


class Suspended(_Entry):
    seconds: float  # for which the run had been active since it was last resumed


Entry = Started | Ended | Retried | Intent | Metered | Secret | Warned | Stopping | Suspended


class Batch(Struct, omit_defaults=True):
    """What one commit adds."""

    entries: list[Entry] = []
    events: list[msgspec.Raw] = []
    notes: list[Note] = []


class Answer(Struct, omit_defaults=True):
    """What a person gave a wait, once it has been checked."""

    output: dict[str, Any] | None = None  # None asks for a step that is in doubt to be repeated
    by: str = ""
    at: float = 0


class JournalStorage(Protocol):
    async def append(self, number: int, batch: Batch, waits: dict[str, Waiting | None]) -> bool:
        """Commit the batch, and open or with None close these waits, trying for as long as that takes.

        Returns False if the run belongs to another process now.
        """
