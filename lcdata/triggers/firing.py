"""Turns a firing into a stored run. Such a run is always durable, so that no accepted firing is lost."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import trio

from lcdata._core.offload import compute, compute_in_thread
from lcdata.audio.clips import ClipStore
from lcdata.catalog import Catalog, Trigger
from lcdata.engine import Run, make_durable
from lcdata.errors import InputError, LcdataError
from lcdata.runtime import Runtime
from lcdata.store import Connection, triggers

T = TypeVar("T")

logger = logging.getLogger("lcdata")


class Launcher:
    """Stores a server's triggered runs. Until its first use, it opens and creates nothing."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._is_migrated, self._migrating = False, trio.Lock()

    async def read(self, work: Callable[[Connection], T]) -> T:
        await self._migrate()
        return await self.runtime.durable.store.read(work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        await self._migrate()
        return await self.runtime.durable.store.write(work)

    async def prepare(
        self, catalog: Catalog, name: str, trigger: Trigger, data: Mapping[str, Any], clips: ClipStore
    ) -> Run:
        """Return the run for the trigger's input, rendered with `data`. Raises InputError."""
        runtime, check = self.runtime, catalog.node(name).check_input
        try:
            input = await compute_in_thread(check, await compute(trigger.input.get, data), True)
        except LcdataError as error:
            cause = runtime.services.mask.text(str(error))
            raise InputError(f"the trigger's input cannot be made: {cause}") from None
        run = runtime.prepare(
            name, input, client=f"trigger:{name}", clips=clips, catalog=catalog, input_checked=True
        )
        make_durable(run, runtime.durable.store.new_journal())
        return run

    async def store(self, run: Run, also: Callable[[Connection], None]) -> None:
        """Store the run as due. `also` is called first, in the same transaction, and raises to refuse it."""
        self.runtime.require_accepting()
        await self._migrate()
        await self.runtime.durable.create(run, also, owned=False)
        logger.info("trigger fired", extra={"fields": {"run_id": run.id, "node": run.spec.node}})

    async def _migrate(self) -> None:
        if not self._is_migrated:
            async with self._migrating:
                if not self._is_migrated:
                    await self.runtime.durable.store.open()
                    await triggers.migrate(self.runtime.settings.store_path)
                    self._is_migrated = True
