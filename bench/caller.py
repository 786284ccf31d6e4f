"""The person in a conversation. The same client calls lcdata and Pipecat."""

import base64
import itertools
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import script
import trio
from results import WrongResult
from servers import Server
from wire import Wire, connect, request

_turns = itertools.count(1)


class Caller:
    def __init__(self, wire: Wire) -> None:
        self.turn, self.ready = 0, trio.Event()
        self._wire, self._audio = wire, bytearray()
        self._expected, self._first_at = b"", 0.0
        self._first, self._whole, self._interrupted = trio.Event(), trio.Event(), trio.Event()

    async def listen(self) -> None:
        async with aclosing(self._wire.messages()) as messages:
            async for message in messages:
                if isinstance(message, bytes):
                    if not self._audio:
                        self._first_at = time.monotonic()
                        self._first.set()
                    self._audio += message
                    if len(self._audio) >= len(self._expected):
                        self._whole.set()
                elif '"error":"' in message:
                    raise WrongResult(message)
                elif '"ready"' in message:
                    self.ready.set()
                elif '"interrupted"' in message:
                    self._interrupted.set()

    async def send(self, type: str, **fields: object) -> None:
        await self._wire.send(json.dumps({"type": type, **fields}))

    async def ask(self, spoken: bool = False) -> float:
        """Start a turn. Gives how much later than the providers allow its first audio came."""
        self.turn = next(_turns)
        self._audio, self._expected = bytearray(), script.audio(self.turn)
        self._first, self._whole, self._interrupted = trio.Event(), trio.Event(), trio.Event()
        if spoken:
            await self._wire.send(script.question(self.turn))
            await trio.sleep(0.05)  # a person's audio has arrived by the time that they stop
        asked_at = time.monotonic()
        await (self.send("commit") if spoken else self.send("text", text=f"turn {self.turn}"))
        await self._first.wait()
        return self._first_at - asked_at - script.floor(spoken)

    async def hear_out(self) -> None:
        await self._whole.wait()
        if self._audio != self._expected:
            raise WrongResult(f"turn {self.turn} has the wrong audio")

    async def interrupt(self) -> float:
        """Gives when it was sent."""
        sent_at = time.monotonic()
        await self.send("interrupt")
        await self._interrupted.wait()
        heard = len(self._audio)
        await trio.sleep(0.1)
        if len(self._audio) > heard or not self._expected.startswith(self._audio):
            raise WrongResult(f"turn {self.turn} has wrong audio, or audio after its interruption")
        return sent_at


@asynccontextmanager
async def calling(server: Server) -> AsyncIterator[Caller]:
    wire, key = await connect(server.port), base64.b64encode(os.urandom(16)).decode()
    upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\n"
    upgrade += f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n"
    async with wire.stream, trio.open_nursery() as nursery:
        await wire.stream.send_all(request("GET", "/ws/voice/voice", server.token, more=upgrade))
        if " 101" not in (status := (await wire.read())[0]):
            raise WrongResult(status)
        caller = Caller(wire)
        nursery.start_soon(caller.listen)
        await caller.send("start", sample_rate=script.RATE, vad=False)
        await caller.ready.wait()
        yield caller
        nursery.cancel_scope.cancel()
