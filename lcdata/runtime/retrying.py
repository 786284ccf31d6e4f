"""Prepares the retry of an ended run, from its journal, or else from its record in history."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio
from msgspec import Struct

from lcdata._core.masking import MASK
from lcdata.catalog import Catalog, reachable
from lcdata.engine import EndedRun, Record, Reuse, Run, encode, plan_reuse
from lcdata.errors import ConflictError, NotFoundError
from lcdata.runtime.runtime import Runtime
from lcdata.store import StoredRun
from lcdata.store.audio import PLACEHOLDER

FindStored = Callable[[str], Awaitable[StoredRun | None]]

_RETRY_IDS = uuid.UUID("6f1c0a52-8d0e-4c53-9d39-51b7c2f4a9e1")
_OUTLINE_WARNING = "history lacks the input"


class EarlierTry(Struct, kw_only=True):
    """An ended run, as far as the store has it."""

    record: Record  # masked
    client: str
    run: EndedRun
    input: dict[str, Any]
    trusted: bool = False
    first_id: str = ""  # these two are known only from a journal
    reuse: Reuse | None = None


async def read_earlier_try(runtime: Runtime, id: str, find: FindStored) -> EarlierTry:
    """Raises NotFoundError, StoreError, or ConflictError for a run that cannot be retried."""
    store = runtime.durable.store
    row = await store.find(id)
    if id in runtime.active or (row is not None and row.ended_at is None):
        raise ConflictError(f'run "{id}" has not ended; resume it or cancel it')
    stored = None if row is not None and row.record else await find(id)
    if (holder := stored or row) is None or not holder.record:
        raise NotFoundError(
            f'there is no run "{id:.128}"; the store has only durable runs, and a server\'s newest runs'
        )
    record = await trio.to_thread.run_sync(lambda: msgspec.json.decode(holder.record, type=Record))
    if record.status not in ("failed", "cancelled"):
        raise ConflictError(f'run "{id}" is {record.status}; only a failed or cancelled run can be retried')
    if record.conversation_id is not None:
        raise ConflictError(f'run "{id}" belongs to a conversation, and cannot be retried without it')
    if row is None or (stored is not None and stored.started_at != row.started_at):  # the id was used again
        return await trio.to_thread.run_sync(_from_history, record, holder.client)
    header, catalog, journal = await store.load(row)
    spec = header.spec
    return EarlierTry(
        record=record,
        client=spec.client,
        run=await trio.to_thread.run_sync(EndedRun.from_journal, id, spec.node, catalog, journal),
        input=spec.input,
        trusted=spec.trusted,
        first_id=spec.first_id or id,
        reuse=spec.reuse,
    )


def _from_history(record: Record, client: str) -> EarlierTry:
    if not _is_whole(record.input) or any(text.startswith(_OUTLINE_WARNING) for text in record.warnings):
        raise ConflictError(
            f'history has masked or left out part of the input of run "{record.run_id}"; start a new run. '
            'A node with "durable": true keeps its input whole'
        )
    digests = record.node_digests or {}
    run = EndedRun(
        id=record.run_id, node=record.node, steps=record.steps, digests=digests, is_whole=_is_whole
    )
    return EarlierTry(record=record, client=client, run=run, input=record.input)


def _is_whole(value: Any) -> bool:
    encoded = encode(value)
    return MASK.encode() not in encoded and PLACEHOLDER not in encoded


async def prepare_retry(
    runtime: Runtime,
    earlier: EarlierTry,
    start: str | None,
    find: FindStored,
    run_id: str = "",
    **options: Any,
) -> Run:
    """Return a run that has not started. `options` are those of `Runtime.prepare`. Raises an LcdataError.

    If the node can write, its id follows from the old one and not `run_id`, so that a run is retried once.
    """
    record = earlier.record
    catalog = runtime.workspace.catalog_for(record.node)
    if _can_write(catalog, record.node):
        run_id = uuid.uuid5(_RETRY_IDS, f"{record.run_id} {record.started_at.timestamp()}").hex
        if run_id in runtime.active or await runtime.durable.store.find(run_id) or await find(run_id):
            raise ConflictError(
                f'run "{record.run_id}" has already been retried, as "{run_id}"; if that failed, retry that'
            )
    first_id, reuse = await _plan(runtime, earlier, catalog, start, find)
    input = await trio.to_thread.run_sync(runtime.checked, record.node, earlier.input, catalog)
    return runtime.prepare(
        record.node,
        input,
        env=record.env,
        run_id=run_id,
        catalog=catalog,
        input_checked=True,
        client=earlier.client,
        retry_of=record.run_id,
        first_id=first_id,
        reuse=reuse,
        **options,
    )


async def _plan(
    runtime: Runtime, earlier: EarlierTry, catalog: Catalog, start: str | None, find: FindStored
) -> tuple[str, Reuse]:
    """Return the id of the first try, and what to reuse."""
    record, first_id, inherited = earlier.record, earlier.first_id, earlier.reuse
    if not first_id and record.error_code == "interrupted" and _can_write(catalog, record.node):
        raise ConflictError(
            f'the process that had run "{record.run_id}" stopped, so nobody knows what it wrote; '
            'a node with "durable": true goes on by itself'
        )
    if not first_id and record.retry_of is not None:
        try:
            before = await read_earlier_try(runtime, record.retry_of, find)
        except NotFoundError:
            raise ConflictError(
                f'history no longer has the earlier try "{record.retry_of}", so nobody knows what that wrote'
            ) from None
        first_id, inherited = await _plan(runtime, before, catalog, None, find)
    reuse = await trio.to_thread.run_sync(plan_reuse, earlier.run, catalog, start, inherited)
    return first_id or record.run_id, reuse


def _can_write(catalog: Catalog, name: str) -> bool:
    node = catalog.node(name)
    return not node.idempotent and any(inner.effect == "write" for inner in reachable(catalog, node))
