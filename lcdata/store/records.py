"""A run as history holds it: its encoded record, and a summary that a listing reads instead."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from lcdata._core.faults import report_fault
from lcdata.config.documents import is_large
from lcdata.engine import Run, Status, Usage
from lcdata.errors import encodable
from lcdata.store.audio import without_audio

_LARGE_RECORD_BYTES = 256_000  # larger ones are handled in a thread
_SUMMARY_ERROR_CHARS = 1000
_STATUS = re.compile(rb'"status":\s*("\w+")')


class StoredRun(Struct, frozen=True):
    id: str
    client: str
    node: str
    status: str
    ended: int
    started_at: str
    record: bytes
    env: str = ""
    summary: bytes = b""  # an encoded `Summary`; empty if the record is damaged


class Summary(Struct, kw_only=True):
    """The fields of a record that have a small size, and the client who started the run."""

    run_id: str
    node: str
    status: str
    env: str
    client: str = ""
    started_at: datetime
    ended_at: datetime | None = None
    duration_ms: float | None = None
    error: str | None = None
    error_code: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    usage: Usage | None = None  # None in an earlier release's run
    cost: float | None = None


def timestamp(moment: datetime) -> str:
    """Return the text that is stored for a time, which sorts as times do. A naive time is taken as UTC."""
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return moment.isoformat("T", "microseconds")


def status_in(record: bytes) -> Status:
    """Return the status in an encoded record, without reading the large fields that follow it."""
    found = _STATUS.search(record)
    assert found is not None
    return msgspec.json.decode(found[1], type=Status)


def summary_of(run: Run) -> bytes:
    """Return the run's current summary, masked and encoded."""
    record = run.record
    fields = {name: getattr(record, name) for name in Summary.__struct_fields__ if name != "client"}
    if record.error is not None:
        fields["error"] = run.mask.text(encodable(record.error))[:_SUMMARY_ERROR_CHARS]
    return msgspec.json.encode(Summary(**fields, client=encodable(run.spec.client)))


def encode_run(run: Run) -> StoredRun:
    """Encode the run's current state, with its audio.

    If its record cannot be encoded, the fault is reported and the result has the run's outline only.
    """
    record, client = run.record, encodable(run.spec.client)
    ended, started_at = int(record.ended_at is not None), timestamp(record.started_at)
    stored = StoredRun(
        run.id, client, record.node, record.status, ended, started_at, b"", record.env, summary_of(run)
    )
    try:
        return replace(stored, record=run.noted_record_json())
    except Exception as error:
        report_fault("store", error, run.mask, run_id=run.id)
        return outline(stored, f"they could not be encoded ({type(error).__name__})")


def has_large_record(run: Run) -> bool:
    """Tell whether the record should be encoded in a thread, from the events, which hold its outputs."""
    size = run.log.size + run.output_size + (run.notes.size if run.notes else 0)
    return run.log.dropped > 0 or size > _LARGE_RECORD_BYTES or is_large(run.record.input)


async def encode_for_store(run: Run) -> StoredRun:
    """Encode the run for the store, without its audio. Large work is done in a thread."""
    if has_large_record(run):  # this avoids `compute`, whose few threads may all be busy with runs
        return await strip_audio(await trio.to_thread.run_sync(encode_run, run))
    return await strip_audio(encode_run(run))


async def strip_audio(stored: StoredRun) -> StoredRun:
    """Return the run without its audio."""
    if len(stored.record) > _LARGE_RECORD_BYTES:
        return replace(stored, record=await trio.to_thread.run_sync(without_audio, stored.record))
    return replace(stored, record=without_audio(stored.record))


def outline(stored: StoredRun, reason: str) -> StoredRun:
    """Return the run with a record that keeps its state, and says why it has no input, output or steps."""
    summary = _decode_summary(stored.summary)
    fields: dict[str, Any] = msgspec.structs.asdict(summary) if summary else {}
    fields.pop("client", None)
    if fields.get("usage") is None:
        fields.pop("usage", None)
    fields |= {"run_id": stored.id, "node": stored.node, "status": stored.status, "env": stored.env}
    fields |= {"input": {}, "output": None, "steps": [], "first_chunk_ms": {}}
    fields.setdefault("started_at", stored.started_at)
    fields["warnings"] = [f"history lacks the input, output and steps of this run: {reason}"]
    return replace(stored, record=msgspec.json.encode(fields))


def summarized(stored: StoredRun) -> StoredRun:
    """Return the run with `env` and `summary` read from its record. A damaged record gives no summary."""
    if (summary := _decode_summary(stored.record)) is None:
        return replace(stored, summary=b"")
    summary.client, summary.status = stored.client, stored.status
    summary.error = summary.error and summary.error[:_SUMMARY_ERROR_CHARS]
    return replace(stored, env=summary.env, summary=msgspec.json.encode(summary))


def is_intact(encoded: object) -> bool:
    """Tell whether a stored value decodes as a record or a summary."""
    return _decode_summary(encoded) is not None


def _decode_summary(encoded: object) -> Summary | None:
    if not isinstance(encoded, bytes):
        return None
    try:
        if not encoded.isascii():
            encoded.decode()  # msgspec does not check the strings that it skips
        return msgspec.json.decode(encoded, type=Summary)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
