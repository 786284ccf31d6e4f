"""A socket of JSON messages with a task of its own, so that it outlasts the sentence that it speaks."""

import math
from typing import Any

import msgspec
import trio

from lcdata.errors import StepError
from lcdata.net.sockets import open_socket
from lcdata.providers.hosted import Hosted


class PersistentSocket:
    def __init__(
        self, provider: Hosted, path: str, nursery: trio.Nursery, after: trio.Event | None = None
    ) -> None:
        """`after` is the end of the socket that this one replaces, since stopping that work comes first."""
        self.provider = provider
        self.opened, self.ended = False, trio.Event()
        self.fault: StepError | None = None
        self.scope = trio.CancelScope()
        self._send, self._unsent = trio.open_memory_channel[dict[str, Any]](math.inf)
        nursery.start_soon(self._run, provider.base_url().rstrip("/") + path, after)

    def send(self, message: dict[str, Any]) -> None:
        """It leaves in order, once the socket is open."""
        self._send.send_nowait(message)

    def on_message(self, message: str | bytes) -> None:
        """A `StepError` from here ends the socket."""
        raise NotImplementedError

    def on_end(self) -> None:
        raise NotImplementedError

    async def _run(self, url: str, after: trio.Event | None) -> None:
        async def write() -> None:
            async for message in self._unsent:
                await socket.send_message(msgspec.json.encode(message).decode())

        try:
            with self.scope:
                if after is not None:
                    await after.wait()
                async with (
                    open_socket(self.provider.title, url, self.provider.headers()) as socket,
                    trio.open_nursery() as nursery,
                ):
                    self.opened = True
                    nursery.start_soon(write)
                    while True:
                        self.on_message(await socket.get_message())
        except StepError as error:
            self.fault = self.fault or error
        finally:
            self.ended.set()
            self.on_end()
