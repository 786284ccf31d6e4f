"""The durable runs that this process executes: it stores them, holds their leases, and gives them up."""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

from lcdata._core.scopes import FaultBarrier
from lcdata.audio.clips import ClipStore
from lcdata.config.credentials import Credentials
from lcdata.engine import Run, Services, encode, make_durable
from lcdata.errors import StoreError
from lcdata.runtime.audio_store import AudioLinks, FolderLinks
from lcdata.runtime.durable.ended_conversation import EndedConversation
from lcdata.runtime.durable.storage import Header, JournalStore, RunStorage
from lcdata.runtime.durable.upkeep import PRUNE_INTERVAL, prune
from lcdata.store import Connection, journal, journal_clips
from lcdata.store.journal import DurableRow
from lcdata.store.records import encode_for_store, timestamp

POLL_SECONDS = 0.25
_FLUSH_TIMEOUT = 5


class DurableRuns:
    def __init__(self, store: JournalStore, services: Services, credentials: Credentials) -> None:
        self.store, self._services, self._credentials = store, services, credentials
        self.owner = f"process/{secrets.token_hex(8)}"
        self.owned: dict[str, Run] = {}
        # Where a resumed run keeps its audio, given the base URL of its links. A server replaces it.
        self.clips_for: Callable[[str], ClipStore] = lambda origin: (
            FolderLinks(services.settings, origin) if origin else services.clips
        )
        self._lease = float(services.settings.cluster_lease)
        self._expire_leases_after = -math.inf  # infinite while the store is down
        self._has_runs = trio.Event()
        self._next_pruning = -math.inf
        self.changed = trio.Event()  # a run was given up, or left for any process; whoever waits replaces it

    def prepare(self, run: Run) -> None:
        """Give a new run its journal, if its node is durable. A test case has none."""
        if run.journal is None and run.mock is None and run.spec.node in run.catalog.durable:
            make_durable(run, self.store.new_journal())

    async def create(
        self, run: Run, also: Callable[[Connection], None] | None = None, owned: bool = True
    ) -> None:
        """Store a new durable run. Raises ConflictError, StoreError, or what `also` raises.

        `also` is called first, in the same transaction. Unless `owned`, the run is left due for any process.
        """
        (_, sealer), clips = await self.store.open(), run.services.clips
        digest, snapshot = await self.store.snapshot(run.catalog, run.spec.node)
        header = Header(run.spec, clips.origin if isinstance(clips, AudioLinks | FolderLinks) else "")
        if (conversation := run.services.conversation) is not None:
            header.conversation = EndedConversation.of(conversation, run.mask.beyond(self._services.mask))
        stored = await encode_for_store(run)

        def write(db: Connection) -> None:
            if also is not None:
                also(db)
            owner, due = (self.owner, time.time() + self._lease) if owned else ("", time.time())
            origin = stored.id, stored.client, stored.node, stored.env, timestamp(run.spec.accepted_at)
            sealed = sealer.seal(encoded := encode(header), run.id)
            journal.create(
                db, DurableRow(*origin, owner, due, None, int(owned), digest, sealed, stored.record), snapshot
            )
            journal_clips.hold(db, run.id, encoded)

        with trio.CancelScope(shield=True):  # or it might be stored without anyone knowing
            await self.store.write(write)
            if owned:
                await self._own(run)
            else:
                self.changed.set()

    async def claim(self, id: str, only_if_due: bool = False) -> DurableRow | None:
        """Become the owner of a run that is suspended or abandoned. `restore` or `release` must follow."""
        with self.allowing_for_outages() as expired_by:
            return await self.store.write(
                lambda db: journal.claim(
                    db, id, self.owner, time.time(), self._lease, expired_by, only_if_due
                )
            )

    @contextmanager
    def allowing_for_outages(self) -> Iterator[float]:
        """Wrap a call to the store, and yield the time by which an owner's lease must have run out.

        Owners get one lease to renew theirs, from when a failed or stalled store answers again. Until then,
        only the leases that `journal.expire_leases` has ended count as run out.
        """
        began = trio.current_time()
        try:
            yield time.time() if began >= self._expire_leases_after else 0
        except StoreError:
            self._expire_leases_after = math.inf
            raise
        now = trio.current_time()
        if self._expire_leases_after == math.inf or now - began > self._lease / 2:
            self._expire_leases_after = now + self._lease

    async def restore(self, row: DurableRow) -> Run:
        """Return a claimed run, prepared to go on. Raises an LcdataError if it cannot be read or compiled."""
        header, catalog, saved = await self.store.load(row)
        spec = header.spec
        run = Run(
            spec,
            catalog,
            self._credentials.environment(spec.env),
            replace(self._services, conversation=header.conversation, clips=self.clips_for(header.origin)),
            waited=max(0, (datetime.now(UTC) - spec.accepted_at).total_seconds()),
        )
        if header.conversation is not None:
            run.mask.add(header.conversation.secrets)
        for _, wait_id, answer in await self.store.answers([row.id]):
            saved.answer(wait_id, answer)
        make_durable(run, saved)
        await self._own(run)
        return run

    async def _own(self, run: Run) -> None:
        assert run.journal is not None
        run.journal.storage = RunStorage(self.store, (await self.store.open())[1], run.id, self.owner)
        self.owned[run.id] = run
        self._has_runs.set()

    async def release(self, run: Run, reported: bool) -> None:
        """Store that a concluded run is suspended or has ended. `reported` says that history has that."""
        if self.owned.get(run.id) is not run:
            return
        try:
            record = (
                (await encode_for_store(run)).record if not reported or run.status == "suspended" else b""
            )
            common: dict[str, Any] = {
                "id": run.id,
                "owner": self.owner,
                "record": record,
                "reported": reported,
            }
            if run.status == "suspended":
                # A run that is handed over is due by any machine's clock.
                deadlines = (
                    0 if wait.reason == "restart" else wait.deadline.timestamp()
                    for wait in run.record.waiting
                    if wait.deadline
                )
                await self.store.write_until_done(
                    partial(journal.suspend, due=min(deadlines, default=None), **common)
                )
            else:
                await self.store.write_until_done(partial(journal.finish, now=time.time(), **common))
                if (
                    not reported and trio.current_time() >= self._next_pruning
                ):  # there may be no server to do it
                    self._next_pruning = trio.current_time() + PRUNE_INTERVAL
                    with suppress(StoreError):
                        await prune(self.store, max(self._services.settings.run_history, 1))
        finally:
            del self.owned[run.id]
            self.changed.set()

    async def flush(self, id: str) -> None:
        """Commit what a run here has pending, since its record may show a wait that is not stored yet."""
        if (run := self.owned.get(id)) is not None and run.journal is not None and run.journal.waits:
            with trio.move_on_after(_FLUSH_TIMEOUT):
                await run.journal.flush()

    async def attend_forever(self) -> None:
        """Renew the leases, and pass on the answers and cancels that other processes have stored."""
        next_renewal = -math.inf
        while True:
            if not self.owned:
                self._has_runs = trio.Event()
                await self._has_runs.wait()
                next_renewal = trio.current_time() + self._lease / 4
            await trio.sleep(min(POLL_SECONDS, self._lease / 4))
            with FaultBarrier("store"), suppress(StoreError):
                if trio.current_time() >= next_renewal:
                    due = time.time() + self._lease
                    with self.allowing_for_outages():
                        await self.store.write(
                            partial(journal.renew, owner=self.owner, ids=[*self.owned], due=due)
                        )
                    next_renewal = trio.current_time() + self._lease / 4
                await self.pass_on_answers(
                    [id for id, run in self.owned.items() if run.journal and run.journal.waits]
                )
                for id in await self.store.read(partial(journal.cancelled_runs, owner=self.owner)):
                    if (run := self.owned.get(id)) is not None and not run.cancel_requested:
                        run.stop()

    async def pass_on_answers(self, ids: list[str]) -> None:
        for id, wait_id, answer in await self.store.answers(ids) if ids else ():
            if (run := self.owned.get(id)) is not None and run.journal is not None:
                run.journal.answer(wait_id, answer)
