"""Fires the schedules of a server's nodes.

Each server looks at the store once a second. A firing is the transaction that moves the schedule's `due` on
and stores the run, so it happens once, however many servers try and wherever one of them is killed.
"""

import logging
import time
from functools import partial

import trio

from lcdata._core.scopes import FaultBarrier
from lcdata.audio.clips import ClipStore
from lcdata.catalog import Catalog, Schedule
from lcdata.errors import ClosingError, InputError, LcdataError
from lcdata.store import Connection, triggers
from lcdata.store.triggers import TriggerKey, TriggerState
from lcdata.triggers.firing import Launcher

POLL_SECONDS = 1
_PRUNE_SECONDS = 3600

logger = logging.getLogger("lcdata")


class _FiredElsewhereError(Exception):
    pass


class Scheduler:
    def __init__(self, launcher: Launcher, clips: ClipStore) -> None:
        self._launcher, self._clips = launcher, clips
        self._enabled: set[TriggerKey] = set()
        self._pruned_at = 0.0

    async def run_forever(self) -> None:
        fault = ""
        while self._launcher.runtime.accepting:
            with FaultBarrier("store"):
                try:
                    await self.tick(time.time())
                    fault = ""
                except ClosingError:
                    return
                except LcdataError as error:
                    if not fault:
                        logger.error("schedules wait until the store can be used: %s", error)
                    fault = str(error)
            await trio.sleep(POLL_SECONDS - time.time() % POLL_SECONDS)

    async def tick(self, now: float) -> None:
        """Fire the schedules that are due at `now`, and forget old deliveries. Raises an LcdataError."""
        launcher = self._launcher
        found = {
            TriggerKey(name, trigger.id): (catalog, trigger)
            for name, catalog in launcher.runtime.workspace.serving.items()
            for trigger in catalog.nodes[name].triggers
        }
        # Or a schedule that is put back would make up for the time in which it was not wanted.
        for key in self._enabled - found.keys():
            await launcher.write(partial(triggers.disable, key=key))
        schedules = {key: (catalog, t) for key, (catalog, t) in found.items() if isinstance(t, Schedule)}
        self._enabled = set(schedules)
        states = await launcher.read(triggers.states) if schedules else {}
        for key, (catalog, schedule) in schedules.items():
            state = states.get(key, TriggerState())
            if state.due is None:
                await launcher.write(partial(triggers.enable, key=key, due=schedule.cron.next_after(now)))
            elif state.due <= now:
                await self._fire(catalog, key, schedule, state.due, state.run_id, now)
        if found and now - self._pruned_at > _PRUNE_SECONDS:
            await launcher.write(partial(triggers.prune_deliveries, now=now))
            self._pruned_at = now

    async def _fire(
        self,
        catalog: Catalog,
        key: TriggerKey,
        schedule: Schedule,
        due: float,
        last_run: str | None,
        now: float,
    ) -> None:
        """Fire once for all the times from `due` to `now`, as the last of them."""
        launcher, cron = self._launcher, schedule.cron
        advance = partial(triggers.advance, key=key, due=due, following=cron.next_after(now))
        moment = cron.local(max(due, cron.latest(now)))

        async def skip(cause: str) -> None:
            note = f"the firing of {moment.isoformat()} was skipped: {cause}"
            if await launcher.write(partial(advance, skipped=note)):
                logger.warning("%s", note, extra={"fields": {"node": key.node}})

        def record(db: Connection) -> None:
            if not advance(db, skipped=None):
                raise _FiredElsewhereError
            triggers.note_firing(db, key, now, run.id)

        if await launcher.read(partial(triggers.is_unfinished, run_id=last_run)):
            return await skip(f"the run {last_run} had not ended")
        data = {"schedule": {"time": moment.isoformat(), "date": moment.date().isoformat()}}
        try:
            run = await launcher.prepare(catalog, key.node, schedule, data, self._clips)
            await launcher.store(run, record)
        except InputError as error:
            await skip(str(error))
        except _FiredElsewhereError:
            pass
