"""Connections to the broker, each opened when it is first needed and again after it has broken.

They are coredis's own, without its client and pool. Those add a third to a command's time, and the pool loses
a place for good whenever a connection breaks during a blocking read.
"""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import coredis
import trio
from coredis.connection import BaseConnection
from coredis.exceptions import ConnectionError as BrokenError

from lcdata.errors import ConfigError
from lcdata.store.database import shown

Word = bytes | str | int | float


class Connections:
    def __init__(self, url: str, nursery: trio.Nursery) -> None:
        try:
            if not re.match("(redis|valkey)s?://|unix://", url):
                raise ValueError("it must start with redis://, rediss:// or unix://")
            self._address: Any = coredis.ConnectionPool.from_url(re.sub("^valkey", "redis", url))
        except ValueError as error:
            raise ConfigError(f"cluster_url ({shown(url)}) is not understood: {error}") from None
        self._nursery = nursery
        self._open: dict[str, BaseConnection] = {}
        self._opening: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)

    async def ask(self, command: str, *words: Word, blocks: bool = False) -> Any:
        """The reply, as RESP3 has it. A command that blocks has a connection to itself."""
        name = command if blocks else ""
        if (connection := self._open.get(name)) and connection.usable:
            with suppress(BrokenError):  # it may have broken while it was idle
                return await connection.create_request(
                    command.encode(), *words, disconnect_on_cancellation=blocks
                )
        async with self._opening[name]:
            if not ((connection := self._open.get(name)) and connection.usable):
                address = self._address
                connection = address.connection_class(address.location, **address.connection_kwargs)
                await self._nursery.start(connection.run)
                self._open[name] = connection
        return await connection.create_request(command.encode(), *words, disconnect_on_cancellation=blocks)

    def drop(self) -> None:
        """For when the broker is silent: its address may lead elsewhere by now."""
        while self._open:
            self._open.popitem()[1].invalidate()
