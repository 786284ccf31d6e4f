"""Stores a webhook's run once for each delivery."""

import time

from lcdata.catalog import Webhook
from lcdata.engine import Run
from lcdata.errors import BusyError
from lcdata.store import Connection, triggers
from lcdata.store.triggers import TriggerKey
from lcdata.triggers.firing import Launcher


class RepeatedDeliveryError(Exception):
    def __init__(self, run_id: str | None) -> None:
        self.run_id = run_id  # of the first delivery


async def require_acceptable(launcher: Launcher, node: str, delivery_id: str) -> None:
    """Raise what `store_delivery` surely would, before any work is done for the delivery."""

    def check(db: Connection) -> None:
        if run_id := triggers.delivered_run(db, node, delivery_id, time.time()):
            raise RepeatedDeliveryError(run_id)
        _require_room(db, launcher)

    await launcher.read(check)


async def store_delivery(launcher: Launcher, run: Run, webhook: Webhook, delivery_id: str) -> None:
    """Store the delivery and its run, or neither. Raises RepeatedDeliveryError or an LcdataError."""

    def record(db: Connection) -> None:
        node, now = run.spec.node, time.time()
        if not triggers.add_delivery(db, node, delivery_id, run.id, now):
            raise RepeatedDeliveryError(triggers.delivered_run(db, node, delivery_id, now))
        triggers.note_firing(db, TriggerKey(node, webhook.id), now, run.id)
        _require_room(db, launcher)

    await launcher.store(run, record)


def _require_room(db: Connection, launcher: Launcher) -> None:
    limit = max(launcher.runtime.settings.max_queued_runs, 1)  # each run is due for a moment
    if triggers.backlog(db, time.time(), limit) >= limit:
        raise BusyError(f"{limit} stored runs are waiting to start (max_queued_runs); send it again shortly")
