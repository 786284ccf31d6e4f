"""A run's outline, its values and one step's details, read from its encoded record. These functions block."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from lcdata.engine import (
    FailedAttempt,
    GivenUp,
    HistoryTurns,
    Note,
    Prompt,
    SentCall,
    SentMessage,
    StepRecord,
    Text,
    Usage,
    failed_step,
    notes_in,
    parents_of,
    without_notes,
)
from lcdata.errors import NotFoundError
from lcdata.executors.llm.prompts import without_media

_MAX_VALUE_BYTES = 16_000
_MAX_ERROR_CHARS = 300
_MISSING = "(the step's input no longer has this)"


class StepOutline(Struct, omit_defaults=True, gc=False):
    """A step without its input and output."""

    id: str
    node: str | None
    path: str
    status: str
    started_at: datetime
    parent: str | None = None
    duration_ms: float | None = None
    first_chunk_ms: float | None = None
    error: str | None = None
    error_code: str | None = None
    write: str | None = None
    usage: Usage | None = None
    cost: float | UnsetType | None = UNSET
    provider: str | None = None
    model: str | None = None
    answered_by: str | None = None
    reused_from: str | None = None
    attempt_count: int = 1
    failover_count: int = 0
    request_count: int = 0


class StepAttempt(Struct):
    started_at: datetime
    duration_ms: float | None
    error: str | None
    error_code: str | None


class StepFailover(Struct):
    at: datetime
    provider: str
    model: str | None
    error: str
    error_code: str
    skipped: bool


class StepToolCall(Struct):
    name: str
    arguments: dict[str, Any]
    result: str
    failed: bool = False


class PromptMessage(Struct):
    role: str
    content: str
    tool_calls: list[StepToolCall] = []


class StepPrompt(Struct):
    """A request to a model. Its `messages` follow the first `repeats` of the previous request's."""

    at: datetime
    provider: str
    model: str
    system: str
    tools: list[str]
    repeats: int
    messages: list[PromptMessage]
    cut: bool


class StepDetails(Struct):
    parent: str | None
    attempts: list[StepAttempt]
    failovers: list[StepFailover]
    tool_calls: list[StepToolCall]
    prompts: list[StepPrompt] | None


class _Span(Struct):
    """What a run and a step both say of how they went."""

    started_at: datetime
    duration_ms: float | None = None
    error: str | None = None
    error_code: str | None = None


class _Values(Struct):
    input: Raw
    output: Raw


_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_step = msgspec.json.Decoder(StepOutline).decode


def outline(record: bytes) -> bytes:
    notes, record = notes_in(record), without_notes(record)
    members, run = _decode_members(record), msgspec.json.decode(record, type=_Span)
    steps = [_decode_step(step) for step in msgspec.json.decode(members["steps"], type=list[Raw])]
    parents = parents_of(steps)
    cause = failed_step(steps, parents, run.error)
    counts = Counter((note.path, type(note)) for note in notes)
    for step in steps:
        step.parent, step.error = parents[step.path], step.error and step.error[:_MAX_ERROR_CHARS]
        if counts:
            step.attempt_count = 1 + counts[step.path, FailedAttempt]
            step.failover_count, step.request_count = counts[step.path, GivenUp], counts[step.path, Prompt]
    omitted = {key: size for key in ("input", "output") if (size := len(members[key])) > _MAX_VALUE_BYTES}
    encoded = [Raw(msgspec.json.encode(step)) for step in steps]  # one call for all would keep the GIL
    added = {"steps": encoded, "omitted": omitted, "failed_step": cause}
    attempts = _attempts(run, [note for note in notes if not note.path])
    for key in ("warnings", "waiting"):  # an earlier release's record lacks them, and so may a shortened one
        members.setdefault(key, Raw(b"[]"))
    return msgspec.json.encode({**members, **dict.fromkeys(omitted), **added, "attempts": attempts})


def values(record: bytes) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(record, type=_Values))


def step_details(record: bytes, path: str, may_read_prompts: Callable[[str], bool]) -> bytes:
    """Return the step's record with its `StepDetails`. Raises NotFoundError.

    `may_read_prompts` gets the name of the node whose files define the step's node.
    """
    encoded = msgspec.json.decode(_decode_members(record)["steps"], type=list[Raw])
    steps = [_decode_step(step) for step in encoded]
    if (index := next((index for index, step in enumerate(steps) if step.path == path), None)) is None:
        raise NotFoundError(f'the run has no step "{path:.200}"; its outline lists the paths')
    found, notes = encoded[index], notes_in(record)
    own = [note for note in notes if note.path == path]
    sent = [note for note in own if isinstance(note, Prompt)]
    prompts: list[StepPrompt] = []
    calls: list[StepToolCall] = []
    if sent or steps[index].provider:
        step = msgspec.json.decode(found, type=StepRecord)
        prompts = _prompts(sent, notes, step.input or {})
        calls = _answered_calls(step.output) or _sent_calls(sent, prompts)
    owner = (steps[index].node or "").partition("/")[0]  # an agent's member is named "agent/member"
    details = StepDetails(
        parent=parents_of(steps)[path],
        attempts=_attempts(msgspec.json.decode(found, type=_Span), own),
        failovers=[msgspec.convert(n, StepFailover, from_attributes=True) for n in own if type(n) is GivenUp],
        tool_calls=calls,
        prompts=prompts if may_read_prompts(owner) else None,
    )
    return msgspec.json.encode(_decode_members(found) | msgspec.structs.asdict(details))


def _attempts(span: _Span, notes: list[Note]) -> list[StepAttempt]:
    attempts, start = [], span.started_at
    for note in notes:
        if isinstance(note, FailedAttempt):
            # Nobody knows when a process died: its attempt is noted by the next one.
            taken = None if note.error_code == "interrupted" else _milliseconds(start, note.at)
            attempts.append(StepAttempt(start, taken, note.error, note.error_code))
            start = note.at + timedelta(milliseconds=note.delay_ms)
    end = None if span.duration_ms is None else span.started_at + timedelta(milliseconds=span.duration_ms)
    if attempts and start <= (end or datetime.now(UTC)):  # or else it got no further than the delay
        taken = None if end is None else _milliseconds(start, end)
        attempts.append(StepAttempt(start, taken, span.error, span.error_code))
    return attempts


def _milliseconds(start: datetime, end: datetime) -> float:
    return max(0, round((end - start).total_seconds() * 1000, 3))


def _prompts(sent: list[Prompt], notes: list[Note], input: dict[str, Any]) -> list[StepPrompt]:
    current = max((index for index, prompt in enumerate(sent) if prompt.input_changed), default=0)
    return [_InputReader(input if i >= current else {}).prompt(one, notes) for i, one in enumerate(sent)]


class _InputReader:
    """Puts the texts of a step's input in the place of a prompt's references to them."""

    def __init__(self, input: dict[str, Any]) -> None:
        self._input, self._history, self._is_incomplete = input, input.get("history") or [], False

    def prompt(self, note: Prompt, notes: list[Note]) -> StepPrompt:
        first = note if note.same_as is None else notes[note.same_as]
        assert isinstance(first, Prompt)
        system, messages = self._text(first.system), [m for sent in note.messages for m in self._read(sent)]
        cut = note.cut or self._is_incomplete
        return StepPrompt(
            note.at, note.provider, note.model, system, first.tools, note.repeats, messages, cut
        )

    def _read(self, sent: SentMessage | HistoryTurns) -> list[PromptMessage]:
        if isinstance(sent, SentMessage):
            return [PromptMessage(sent.role, self._text(sent.content), [*map(self._call, sent.calls)])]
        return [self._turn(index) for index in range(sent.start, sent.end)]

    def _turn(self, index: int) -> PromptMessage:
        try:
            return PromptMessage(self._history[index]["role"], without_media(self._history[index]["content"]))
        except LookupError:
            return PromptMessage("", self._missing())

    def _call(self, call: SentCall | tuple[int, int]) -> StepToolCall:
        if isinstance(call, SentCall):
            return StepToolCall(call.name, call.arguments, call.result, call.failed)
        try:
            return msgspec.convert(self._history[call[0]]["tool_calls"][call[1]], StepToolCall)
        except (LookupError, msgspec.ValidationError):
            return StepToolCall("", {}, self._missing())

    def _text(self, pieces: Text) -> str:
        return "".join(
            piece
            if isinstance(piece, str)
            else without_media(self._input.get(piece.input) or self._missing())
            for piece in pieces
        )

    def _missing(self) -> str:
        self._is_incomplete = True
        return _MISSING


def _answered_calls(output: Any) -> list[StepToolCall]:
    """Return the calls in the last message of an `llm` step's output."""
    try:
        return msgspec.convert(output["history"][-1]["tool_calls"], list[StepToolCall])
    except (LookupError, TypeError, msgspec.ValidationError):
        return []


def _sent_calls(sent: list[Prompt], prompts: list[StepPrompt]) -> list[StepToolCall]:
    """Return the calls whose results the model was last sent, for a step that has no output."""
    messages: list[PromptMessage] = []
    for prompt in prompts:
        messages = messages[: prompt.repeats] + prompt.messages
    own = messages[len(messages) - sent[-1].own_messages :] if sent else []
    return [call for message in own for call in message.tool_calls]
