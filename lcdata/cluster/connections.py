"""Connections to the broker, each opened when it is first needed and again after it has broken.

They are coredis's own, without its client and pool. Those add a third to a command's time, and the pool loses
a slot permanently whenever a connection breaks during a blocking read.
"""

import re
import ssl
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import coredis
import trio
from coredis.connection import BaseConnection
from coredis.exceptions import ConnectionError as BrokenError
from coredis.exceptions import RedisError

from lcdata._core.faults import primary_error
from lcdata.errors import ConfigError
from lcdata.store.database import redact_url

Argument = bytes | str | int | float

NETWORK_ERRORS = (RedisError, OSError, trio.BrokenResourceError, trio.ClosedResourceError)

_ADDRESS = re.compile(r"Error connecting to .*?: ")  # removed, since the health check is public
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Connections:
    def __init__(self, url: str, nursery: trio.Nursery) -> None:
        try:
            self._address = _parse_url(re.sub("^valkey", "redis", url))
        except ValueError as error:
            raise ConfigError(f"cluster_url ({redact_url(url)}) is not understood: {error}") from None
        self._nursery = nursery
        self._open: dict[str, BaseConnection] = {}
        self._opening: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)

    async def execute(self, command: str, *arguments: Argument, blocks: bool = False) -> Any:
        """Send a command and return its RESP3 reply. A command that blocks has a connection to itself."""
        name, verb = command if blocks else "", command.encode()
        if (connection := self._open.get(name)) and connection.usable:
            with suppress(BrokenError):  # it may have broken while it was idle
                return await connection.create_request(verb, *arguments, disconnect_on_cancellation=blocks)
        async with self._opening[name]:
            if not ((connection := self._open.get(name)) and connection.usable):
                self._open[name] = connection = await self._connect()
        return await connection.create_request(verb, *arguments, disconnect_on_cancellation=blocks)

    def drop(self) -> None:
        """Close every connection after a timeout, since the broker's address may have moved."""
        while self._open:
            self._open.popitem()[1].invalidate()

    async def _connect(self) -> BaseConnection:
        address = self._address
        connection: BaseConnection = address.connection_class(address.location, **address.connection_kwargs)
        try:
            await self._nursery.start(connection.run)
        except BrokenError as error:
            await trio.lowlevel.checkpoint_if_cancelled()  # coredis reports a cancelled handshake as a fault
            cause: BaseException = error  # its own message names only the address
            while cause.__cause__:
                cause = primary_error(cause.__cause__, expected=NETWORK_ERRORS)
            raise BrokenError(_ADDRESS.sub("", str(cause)) or "it hung up") from None
        return connection


def _parse_url(url: str) -> Any:
    """Validate the URL and set up TLS. coredis would ignore unknown options and a certificate's host name."""
    parts = urlsplit(url)
    if parts.scheme not in ("redis", "rediss", "unix") or "://" not in url:
        raise ValueError("it must start with redis://, rediss:// or unix://")
    if parts.scheme != "unix" and not (parts.hostname and re.fullmatch("/?[0-9]*/?", parts.path)):
        raise ValueError("it must name a host, and then perhaps a database by its number")
    options, known = dict(parse_qsl(parts.query)), ["db", *_TLS_OPTIONS * (parts.scheme == "rediss")]
    if options.keys() - known:
        raise ValueError(f"its options can be only {', '.join(known)}")
    tls = None
    if parts.scheme == "rediss":
        try:
            tls = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
            if "ssl_certfile" in options:
                tls.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"))
        except OSError as error:
            files = " or ".join(options[name] for name in _TLS_OPTIONS if name in options)
            raise ValueError(f"cannot load {files}: {error.strerror}") from None
    return coredis.ConnectionPool.from_url(url, decode_components=True, ssl_context=tls)
