"""The journal's database and key, opened on first use, and the encoding of what goes into it."""

import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec
import trio
from msgspec import Struct

from lcdata._core.imports import importing
from lcdata.catalog import Catalog, NodeTypes, Snapshot, compile_snapshot, take_snapshot
from lcdata.config.settings import MB, Settings, is_postgres
from lcdata.engine import Answer, Batch, Journal, RunSpec, Waiting, encode
from lcdata.errors import StoreError
from lcdata.runtime.durable.ended_conversation import EndedConversation
from lcdata.store import Connection, Database, journal, journal_clips, open_database
from lcdata.store.journal import DurableRow

if TYPE_CHECKING:
    from lcdata.store.sealing import Sealer

T = TypeVar("T")

RETRY_DELAY = 0.25
_CACHED_CATALOGS = 32

logger = logging.getLogger("lcdata")


class Header(Struct, omit_defaults=True):
    """What a run was started with. Part of the stored format."""

    spec: RunSpec
    origin: str = ""  # the base URL of its audio links
    conversation: EndedConversation | None = None  # for an `on_end`


class SavedRun(NamedTuple):
    header: Header
    catalog: Catalog
    journal: Journal


class JournalStore:
    def __init__(self, settings: Settings, types: NodeTypes) -> None:
        self.fault = ""
        self._settings, self._types, self._path = settings, types, journal.journal_path(settings.store_path)
        self._database: Database | None = None
        self._sealer: Sealer | None = None
        self._opening = trio.Lock()
        self._snapshots: dict[str, tuple[Catalog, str, bytes]] = {}  # each node's newest, with its digest
        self._catalogs: OrderedDict[str, Catalog] = OrderedDict()  # by digest

    async def exists(self) -> bool:
        """Whether there may be durable runs. If not, nothing has been opened or created."""
        if self._settings.cluster_url and not self._settings.journal_key:
            return False
        return self._database is not None or is_postgres(self._path) or os.path.exists(self._path)  # noqa: ASYNC240

    async def open(self) -> "tuple[Database, Sealer]":
        def load() -> "Sealer":
            with importing("lcdata.store.sealing"):
                from lcdata.store.sealing import load_sealer
            return load_sealer(self._settings)

        if self._sealer is None:
            async with self._opening:
                self._sealer = self._sealer or await trio.to_thread.run_sync(load)
        return await self._connect(), self._sealer

    async def _connect(self) -> Database:
        """Open the database alone, since a server with no durable runs needs no key."""
        if self._database is None:
            async with self._opening:
                if self._database is None:
                    self._database = await open_database(self._path, journal.FORMAT, journal.MIGRATIONS)
        return self._database

    async def aclose(self) -> None:
        if self._database is not None:
            await self._database.aclose()

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await (await self._connect()).read(work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        return await (await self._connect()).write(work, exclusive=False)

    async def write_until_done(self, work: Callable[[Connection], T]) -> T:
        """Write, and try again for as long as the store fails. `work` must be safe to repeat."""
        while True:
            try:
                result, self.fault = await self.write(work), ""
                return result
            except StoreError as error:
                if not self.fault:
                    logger.error("the journal cannot be written, so durable runs wait: %s", error)
                self.fault = f"the journal cannot be written: {error}"
                await trio.sleep(RETRY_DELAY)

    async def snapshot(self, catalog: Catalog, name: str) -> tuple[str, bytes]:
        """Return the digest of the node's files and of those that it needs, and the files, sealed."""
        _, sealer = await self.open()

        def take() -> tuple[Catalog, str, bytes]:
            digest = sealer.digest(encoded := encode(take_snapshot(catalog, name)))
            return catalog, digest, sealer.seal(encoded, digest)

        if (taken := self._snapshots.get(name)) is None or taken[0] is not catalog:
            taken = self._snapshots[name] = await trio.to_thread.run_sync(take)
            self._cache(taken[1], catalog)
        return taken[1:]

    async def load(self, row: DurableRow) -> SavedRun:
        """Read a run whole. Raises UnreadableError, or another StoreError."""
        _, sealer = await self.open()
        cached = self._catalogs.get(row.nodes)

        def read(db: Connection) -> SavedRun:
            header = msgspec.json.decode(sealer.open(row.header, row.id), type=Header)
            batches = _read_batches(db, sealer, row.id)
            if (catalog := cached) is None:
                files = sealer.open(journal.snapshot(db, row.nodes), row.nodes)
                snapshot = msgspec.json.decode(files, type=Snapshot)
                catalog = compile_snapshot(snapshot, Path(self._settings.nodes_path), self._types)
            return SavedRun(header, catalog, self.new_journal(batches))

        saved = await self.read(read)
        self._cache(row.nodes, saved.catalog)
        return saved

    async def find(self, id: str) -> DurableRow | None:
        return await self.read(partial(journal.find, id=id)) if await self.exists() else None

    async def clips_held_among(self, names: list[str]) -> set[str]:
        return (
            await self.read(partial(journal_clips.held_among, names=names)) if await self.exists() else set()
        )

    async def batches_from(self, id: str, first: int) -> tuple[DurableRow | None, list[Batch]]:
        """Return the run's row, and its batches from that number on, as of one moment."""
        _, sealer = await self.open()
        return await self.read(lambda db: (journal.find(db, id), _read_batches(db, sealer, id, first)))

    def new_journal(self, batches: list[Batch] | None = None) -> Journal:
        return Journal(int(self._settings.event_buffer_mb * MB), batches or ())

    async def answers(self, ids: list[str]) -> list[tuple[str, str, Answer]]:
        _, sealer = await self.open()
        return await self.read(
            lambda db: [
                (id, wait_id, msgspec.json.decode(sealer.open(sealed, f"{id} {wait_id}"), type=Answer))
                for id, wait_id, sealed in journal.answers(db, ids)
            ]
        )

    def _cache(self, digest: str, catalog: Catalog) -> None:
        self._catalogs[digest] = catalog
        self._catalogs.move_to_end(digest)
        if len(self._catalogs) > _CACHED_CATALOGS:
            self._catalogs.popitem(last=False)


def _read_batches(db: Connection, sealer: "Sealer", id: str, first: int = 0) -> list[Batch]:
    return [
        msgspec.json.decode(sealer.open(sealed, f"{id} {number}"), type=Batch)
        for number, sealed in enumerate(journal.batches(db, id, first), first)
    ]


class RunStorage:
    """Commits one run's batches for as long as `owner` has the run."""

    def __init__(self, store: JournalStore, sealer: "Sealer", id: str, owner: str) -> None:
        self._store, self._sealer, self._id, self._owner = store, sealer, id, owner

    async def append(self, number: int, batch: Batch, waits: dict[str, Waiting | None]) -> bool:
        id, sealed = self._id, b""

        def write(db: Connection) -> bool:
            nonlocal sealed  # another try must send the same bytes
            encoded = encode(batch)
            sealed = sealed or self._sealer.seal(encoded, f"{id} {number}")
            if not journal.append(db, id, self._owner, number, sealed):
                return False
            journal_clips.hold(db, id, encoded)
            for wait_id, waiting in waits.items():
                if waiting is None:
                    journal.close_wait(db, id, wait_id)
                else:
                    journal.open_wait(
                        db, id, wait_id, waiting.reason, time.time(), encode(waiting), waiting.approvers
                    )
            return True

        return await self._store.write_until_done(write)
