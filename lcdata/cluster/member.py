"""What a front end and a worker have in common: their connections, their own runs, and an inbox."""

import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

import trio

from lcdata._core.scopes import unwrapping_nursery
from lcdata.cluster import claims
from lcdata.cluster.audio_store import ClusterAudioStore
from lcdata.cluster.broker import open_broker
from lcdata.cluster.messages import Command, Events, Reply
from lcdata.cluster.run_store import RETRY_DELAY, ClusterRunStore
from lcdata.config.settings import is_postgres
from lcdata.errors import ConfigError, LcdataError, StoreError
from lcdata.runtime import ProjectFiles, Runtime, open_runtime
from lcdata.runtime.audio_store import AudioLinks
from lcdata.runtime.mailboxes import Mail
from lcdata.runtime.registry import RunRegistry
from lcdata.store import open_database
from lcdata.store.opening import open_runs

logger = logging.getLogger("lcdata")


class Member(NamedTuple):
    runtime: Runtime
    store: ClusterRunStore
    audio_store: ClusterAudioStore
    nursery: trio.Nursery

    async def read_inbox(
        self,
        registry: RunRegistry,
        on_update: Callable[[Events | Reply], None] = lambda update: None,
        on_reconnect: Callable[[], None] = lambda: None,
    ) -> None:
        """Dispatch messages forever. `on_reconnect` is called after an outage, which may have lost some."""
        unreachable = False
        while True:
            try:
                if unreachable:
                    await self.store.broker.capacity(self.store.lease)
                    logger.info("the broker answers again")
                    unreachable = False
                    on_reconnect()
                messages = await self.store.broker.receive()
            except StoreError as error:
                if not unreachable:
                    logger.error("%s", error)
                unreachable = True
                await trio.sleep(RETRY_DELAY)
                continue
            for message in messages:
                if isinstance(message, Mail):
                    registry.mailboxes.deliver(message)
                elif not isinstance(message, Command):
                    on_update(message)
                elif message.what != "stop":
                    self.nursery.start_soon(self._answer, registry, message)
                elif message.id in self.runtime.active:
                    self.runtime.active[message.id].stop()

    async def _answer(self, registry: RunRegistry, command: Command) -> None:
        reply = Reply(command.id, command.number)
        try:
            # The front end that asks has checked who may see the run.
            if command.what == "record":
                reply.record = await RunRegistry.noted_record(registry, command.id, lambda _: True)
            else:
                reply.record = await RunRegistry.cancel(registry, command.id, command.path, lambda _: True)
        except LcdataError as error:
            reply.error, reply.code = str(error), error.code
        with suppress(StoreError):
            await self.store.broker.send(command.sender, reply)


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
        store = ClusterRunStore(database, broker, settings, nursery)
        store.start_background_tasks(maintain=not capacity)  # a front end has no capacity
        async with open_runtime(files) as runtime:
            audio_store = ClusterAudioStore(database, settings)
            runtime.durable.owner, runtime.durable.clips_for = name, partial(AudioLinks, audio_store)
            try:
                yield Member(runtime, store, audio_store, nursery)
            finally:
                store.begin_shutdown()
        with trio.move_on_at(store.shutdown_deadline):
            while store.tracked:  # noqa: ASYNC110 (once, at the end)
                await trio.sleep(0.01)
            if capacity:
                with suppress(StoreError):
                    await broker.remove_consumer(name)
        nursery.cancel_scope.cancel()
