"""What a front end and a worker have in common: their connections, their own runs, and an inbox."""

import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import trio

from lcdata._core.scopes import unwrapping_nursery
from lcdata.cluster import claims
from lcdata.cluster.audio_store import ClusterAudioStore
from lcdata.cluster.broker import open_broker
from lcdata.cluster.messages import Events, Order, Reply
from lcdata.cluster.run_store import RETRY, ClusterRunStore
from lcdata.config.settings import is_postgres
from lcdata.errors import ConfigError, LcdataError, StoreError
from lcdata.runtime import ProjectFiles, Runtime, open_runtime
from lcdata.runtime.registry import RunRegistry
from lcdata.store import open_database
from lcdata.store.opening import open_runs

logger = logging.getLogger("lcdata")


class Member(NamedTuple):
    runtime: Runtime
    carrier: ClusterRunStore
    shelf: ClusterAudioStore
    nursery: trio.Nursery

    async def read_inbox(
        self,
        run_registry: RunRegistry,
        on_news: Callable[[Events | Reply], None] = lambda news: None,
        on_return: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_return` is called when the broker answers again, since messages may have been lost."""
        away = False
        while True:
            try:
                if away:
                    await self.carrier.broker.capacity(self.carrier.lease)
                    logger.info("the broker answers again")
                    away = False
                    on_return()
                messages = await self.carrier.broker.receive()
            except StoreError as error:
                if not away:
                    logger.error("%s", error)
                away = True
                await trio.sleep(RETRY)
                continue
            for message in messages:
                if not isinstance(message, Order):
                    on_news(message)
                elif message.what != "stop":
                    self.nursery.start_soon(self._answer, run_registry, message)
                elif message.id in self.runtime.active:
                    self.runtime.active[message.id].stop()

    async def _answer(self, run_registry: RunRegistry, order: Order) -> None:
        reply = Reply(order.id, order.number)
        try:
            # The front end that asks has checked who may see the run.
            if order.what == "record":
                reply.record = await RunRegistry.record(run_registry, order.id, lambda client: True)
            else:
                reply.record = await RunRegistry.cancel(
                    run_registry, order.id, order.path, lambda client: True
                )
        except LcdataError as error:
            reply.error, reply.code = str(error), error.code
        with suppress(StoreError):
            await self.carrier.broker.send(order.sender, reply)


@asynccontextmanager
async def open_member(files: ProjectFiles, capacity: int) -> AsyncIterator[Member]:
    settings = files.settings
    if not settings.cluster_url or not is_postgres(settings.store_path):
        raise ConfigError("a cluster needs cluster_url, and a store_path that is a PostgreSQL URL")
    if settings.cluster_lease < 1:
        raise ConfigError("cluster_lease must be at least 1s")
    name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}/{capacity}"
    async with (
        open_runs(settings.store_path, shared=True) as database,
        open_broker(settings.cluster_url, name) as broker,
        unwrapping_nursery() as nursery,
    ):
        await (await open_database(settings.store_path, "cluster", claims.MIGRATIONS)).aclose()
        carrier = ClusterRunStore(database, broker, settings, nursery)
        nursery.start_soon(carrier.renew_forever)
        if not capacity:  # a front end
            nursery.start_soon(carrier.maintain_forever)
        async with open_runtime(files) as runtime:
            try:
                yield Member(runtime, carrier, ClusterAudioStore(database, settings), nursery)
            finally:
                carrier.hurry()
        with trio.move_on_at(carrier.give_up_at):
            while carrier.carried:  # noqa: ASYNC110 (once, at the end)
                await trio.sleep(0.01)
            if capacity:
                with suppress(StoreError):
                    await broker.leave(name)
        nursery.cancel_scope.cancel()
