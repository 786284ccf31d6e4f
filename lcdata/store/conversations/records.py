"""A conversation's record, its summary, and the row that holds them."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lcdata.engine import Status, Usage
from lcdata.errors import StoreError
from lcdata.store.audio import without_audio
from lcdata.store.records import timestamp

# "ending": the caller has gone, and a write or `on_end` is still running.
ConversationStatus = Literal["active", "ending", "ended"]
CRASH = "crash"  # the end reason of a conversation whose server died
_STOPPED_BEFORE, _STOPPED_DURING = "the server stopped before the run", "the server stopped during the run"


class TurnRecord(Struct, frozen=True, kw_only=True):
    run_id: str
    kind: Literal["reply", "announcement"]
    node: str
    status: Status
    interrupted: bool
    started_at: datetime
    stages: dict[str, float | None]
    error: str | None = None


class MessageTiming(Struct, frozen=True):
    """When a message was spoken, in milliseconds from the start of the conversation and of its recording."""

    run_id: str | None  # of its turn; None if it started none
    start_ms: int
    end_ms: int  # the same as `start_ms` for a message that made no sound


class OnEndRecord(Struct, frozen=True, kw_only=True):
    node: str
    status: Status | Literal["unknown"] = "pending"
    run_id: str | None = None
    error: str | None = None

    @property
    def may_be_outdated(self) -> bool:
        """Whether its run may have gone on since, as a durable one does after a wait or a crash."""
        return self.status == "suspended" or self.error == _STOPPED_DURING


class ConversationSummary(Struct, frozen=True, kw_only=True):
    """The fields of a conversation's record that have a small size."""

    conversation_id: str
    node: str  # the one that was called
    current_node: str  # the one that answers, after any hand-offs
    status: ConversationStatus
    end_reason: str | None
    env: str
    client: str
    started_at: datetime
    ended_at: datetime | None
    duration_ms: float | None
    turn_count: int
    usage: Usage
    cost: float | None  # in US dollars; None if unknown
    known_cost: float  # of the requests whose cost is known, so the least that it cost
    recording_url: str | None
    ended_by: str | None = None  # the client who ended it from outside


class ConversationRecord(ConversationSummary, frozen=True, kw_only=True):
    input: dict[str, Any]
    state: dict[str, Any]
    transcript: list[dict[str, Any]]
    turns: list[TurnRecord]
    on_end: OnEndRecord | None
    # One entry for each message, or None for one of the given history. It is kept apart from the transcript,
    # which is sent to models. A record of an earlier release has no entries.
    timeline: list[MessageTiming | None] = []


class StoredConversation(Struct, frozen=True):
    id: str
    client: str
    node: str
    env: str
    status: str
    end_reason: str
    started_at: str
    summary: bytes
    belongings: bytes  # encoded `Belongings`
    record: bytes


class Belongings(Struct, frozen=True):
    """What a conversation has outside its record. The runs and the audio are deleted with it."""

    run_ids: list[str]
    audio_urls: list[str]
    mailbox: str = ""  # the address that takes a request to end it, while it is active


def encode_conversation(record: ConversationRecord, belongings: bytes) -> StoredConversation:
    """Encode a record that is masked already. Blocks for a large one."""
    summary = {name: getattr(record, name) for name in ConversationSummary.__struct_fields__}
    return StoredConversation(
        record.conversation_id,
        record.client,
        record.node,
        record.env,
        record.status,
        record.end_reason or "",
        timestamp(record.started_at),
        msgspec.json.encode(summary),
        belongings,
        without_audio(msgspec.json.encode(record)),
    )


def crashed(stored: StoredConversation, last_seen: datetime) -> StoredConversation:
    """Return the conversation as it ended when its server died. Raises StoreError if it is damaged."""
    try:
        record = msgspec.json.decode(stored.record, type=ConversationRecord)
    except (msgspec.MsgspecError, ValueError):
        raise StoreError(f'the record of conversation "{stored.id}" is damaged') from None
    ended_at, on_end = record.ended_at or last_seen, record.on_end
    if on_end is not None and on_end.status in ("pending", "running"):
        on_end = replace(on_end, status="failed", error=_STOPPED_DURING if on_end.run_id else _STOPPED_BEFORE)
    unfinished = [turn for turn in record.turns if turn.status in ("pending", "running")]
    record = replace(
        record,
        status="ended",
        end_reason=record.end_reason or CRASH,
        ended_at=ended_at,
        duration_ms=duration_ms(record.started_at, ended_at),
        turns=[replace(turn, status="failed") if turn in unfinished else turn for turn in record.turns],
        cost=None,  # more may have been spent after the last write
        on_end=on_end,
    )
    return encode_conversation(record, stored.belongings)


def duration_ms(started_at: datetime, ended_at: datetime) -> float:
    return round((ended_at - started_at).total_seconds() * 1000, 3)
