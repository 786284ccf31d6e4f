"""The state and result of a run."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Status = Literal["pending", "running", "completed", "failed", "cancelled"]


class StepRecord(Struct, omit_defaults=True, gc=False):
    id: str
    node: str | None  # None for a flow step
    path: str
    status: Status
    started_at: datetime
    duration_ms: float | None = None
    input: dict[str, Any] | None = None
    output: Any = None
    error: str | None = None
    error_code: str | None = None
    first_chunk_ms: float | None = None  # since this step's start
    write: Literal["begun", "finished"] | None = None  # still "begun" at the step's end, it is in doubt


class Record(Struct, kw_only=True):
    run_id: str
    node: str
    status: Status = "pending"
    env: str
    input: dict[str, Any]
    output: dict[str, Any] | None = None
    error: str | None = None
    error_code: str | None = None
    steps: list[StepRecord] = []
    started_at: datetime
    ended_at: datetime | None = None
    duration_ms: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    first_chunk_ms: dict[str, float] = {}  # by kind of chunk, since the run's start
    warnings: list[str] = []
