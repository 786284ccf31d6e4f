"""Reads, continues and cancels stored runs in a process that is no server, whether or not one is running."""

import time
from contextlib import aclosing
from functools import partial

import msgspec
import trio

from lcdata.config.settings import Settings, is_postgres
from lcdata.engine import Record, Run, encode, make_durable
from lcdata.errors import ConflictError, NotFoundError
from lcdata.runtime.audio_store import ROUTE, names_in
from lcdata.runtime.resuming import resume
from lcdata.runtime.retrying import prepare_retry, read_earlier_try
from lcdata.runtime.runtime import Runtime
from lcdata.store import Connection, StoredRun, journal, open_database, runs
from lcdata.store.database import format_version
from lcdata.store.journal import DurableRow
from lcdata.store.opening import history_file
from lcdata.store.records import timestamp

_POLL_SECONDS = 0.1
_SERVER_TURN_SECONDS = 1.5  # a running server looks for due runs more often than this


async def find_in_history(settings: Settings, id: str) -> StoredRun | None:
    """Read a run without the lock that a server holds. Raises StoreError."""
    path, migrations = settings.store_path, runs.MIGRATIONS
    if not is_postgres(path):
        path, migrations = history_file(path), runs.FILE_MIGRATIONS
        if not await trio.Path(path).exists():
            return None

    def find(db: Connection) -> StoredRun | None:
        return runs.find(db, id) if format_version(db, "history", len(migrations)) else None

    async with aclosing(await open_database(path, "history", None)) as database:
        return await database.read(find)


async def find_durable(runtime: Runtime, id: str) -> DurableRow:
    if (row := await runtime.durable.store.find(id)) is None:
        raise NotFoundError(f'there is no durable run "{id:.128}" in this project\'s store')
    return row


async def _record_of(runtime: Runtime, row: DurableRow) -> Record:
    if (holder := row if row.record else await find_in_history(runtime.settings, row.id)) is None:
        raise NotFoundError(f'run "{row.id}" has ended, and history does not have its record')
    encoded = holder.record
    return await trio.to_thread.run_sync(lambda: msgspec.json.decode(encoded, type=Record))


async def take_up(runtime: Runtime, id: str) -> Run | Record:
    """Return the run, going on here; or its record, once it has ended or has only waiting left.

    This waits while another process has the run, or until the lease of a dead one runs out. A run that a
    server knows is left to that server first, since its uploads and its readers are there.
    """
    row = await find_durable(runtime, id)
    if row.is_at_rest(time.time()) and row.ended_at is None:
        record = await _record_of(runtime, row)
        if any(waiting.reason == "unreadable" for waiting in record.waiting):  # this process may have the key
            return await resume(runtime, id) or await _record_of(runtime, await find_durable(runtime, id))
    is_servers = await find_in_history(runtime.settings, id) is not None
    ours_at = trio.current_time() + (_SERVER_TURN_SECONDS if is_servers else 0)
    while (run := runtime.active.get(id)) is None:
        if (row := await find_durable(runtime, id)).is_at_rest(now := time.time()):
            return await _record_of(runtime, row)
        runtime.require_accepting()
        is_free = row.due is not None and row.due <= now and trio.current_time() >= ours_at
        if not is_free or await resume(runtime, id, only_if_due=True) is None:
            await trio.sleep(_POLL_SECONDS)
    return run


async def settled(runtime: Runtime, id: str) -> Record:
    """Do as `take_up`, and wait until the run has ended or has only waiting left."""
    while isinstance(found := await take_up(runtime, id), Run):
        await found.finished.wait()
        if found.status != "suspended":
            return await trio.to_thread.run_sync(
                lambda: msgspec.json.decode(found.record_json(), type=Record)
            )
    return found


async def cancel_stored(runtime: Runtime, id: str) -> Record:
    """Cancel a durable run, unless it has ended. Returns its record once its work has stopped."""
    await find_durable(runtime, id)
    await runtime.durable.store.write(partial(journal.request_cancel, id=id))
    return await settled(runtime, id)


async def start_retry(
    runtime: Runtime,
    id: str,
    start: str | None,
    timeout: float | None,
    trusted: bool,
    record: Record | None = None,
) -> Run:
    """Start a retry. It is durable, since no history here would tell the next retry what it wrote.

    It is trusted only if the earlier run is known to have been, or if the caller gives that run's `record`.
    """

    async def find(wanted: str) -> StoredRun | None:
        if record is None or wanted != id:
            return await find_in_history(runtime.settings, wanted)
        encoded = await trio.to_thread.run_sync(encode, record)
        return StoredRun(id, "", record.node, record.status, 1, timestamp(record.started_at), encoded)

    earlier = await read_earlier_try(runtime, id, find)
    trusted = trusted and (earlier.trusted or (record is not None and not record.durable))
    uploads = (value for value in earlier.input.values() if isinstance(value, str) and names_in([value]))
    clips = runtime.durable.clips_for(next(uploads, "").rpartition(ROUTE)[0])
    run = await prepare_retry(runtime, earlier, start, find, timeout=timeout, trusted=trusted, clips=clips)
    runtime.require_accepting()
    make_durable(run, runtime.durable.store.new_journal())
    try:
        await runtime.durable.create(run)
    except ConflictError:
        raise ConflictError(f'run "{id}" has already been retried, as "{run.id}"') from None
    return runtime.launch_stored(run)
