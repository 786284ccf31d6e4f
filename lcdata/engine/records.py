"""The state and result of a run."""

from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from lcdata.catalog import Field
from lcdata.engine.usage import Usage

Status = Literal["pending", "running", "completed", "failed", "cancelled", "suspended"]
WaitReason = Literal["wait", "approval", "sleep", "in_doubt", "restart", "unreadable"]


class Waiting(Struct):
    """Something that a durable run waits for."""

    path: str
    reason: WaitReason
    prompt: str = ""
    input: dict[str, Field] = {}  # the fields of an answer
    deadline: datetime | None = None  # when the run goes on without one
    approvers: list[str] = []  # the clients who may answer; if empty, admins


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
    # These two are set once it, or a step under it, has used a provider.
    usage: Usage | None = None
    cost: float | UnsetType | None = UNSET  # in US dollars; None if unknown
    provider: str | None = None  # the last that answered this very step, or may have billed it
    model: str | None = None
    answered_by: str | None = None  # the client who answered its wait
    reused_from: str | None = None  # in a retry: the earlier run's id, "/", and the path of the step there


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
    usage: Usage = Usage()
    cost: float | None = None  # in US dollars; None if unknown
    known_cost: float | UnsetType = UNSET  # only if `cost` is None: what the other requests cost
    first_chunk_ms: dict[str, float] = {}  # by kind of chunk, since the run's start
    warnings: list[str] = []
    conversation_id: str | None = None
    durable: bool = False
    waiting: list[Waiting] = []
    retry_of: str | None = None
    node_digests: dict[str, str] | UnsetType = UNSET  # if it may be retried: of the files of its nodes

    def __post_init__(self) -> None:
        if (self.input_tokens or self.output_tokens) and self.usage == Usage():  # an earlier release's record
            self.usage = Usage(self.input_tokens, self.output_tokens)
