"""A caller who types, or pushes to talk. The same client calls lcdata and its peers."""

import itertools
import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import script
import trio
from results import WrongResult
from servers import Server
from wire import Wire, open_socket, start_call

_turns = itertools.count(1)


class Caller:
    def __init__(self, wire: Wire) -> None:
        self.turn = 0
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
                elif '"interrupted"' in message:
                    self._interrupted.set()

    async def send(self, type: str, **fields: object) -> None:
        await self._wire.send(json.dumps({"type": type, **fields}))

    async def ask(self, kind: str = "turn", spoken: bool = False) -> float:
        """Start a turn. Gives how much later than the providers allow its first audio came."""
        self.turn = next(_turns)
        self._audio, self._expected = bytearray(), script.audio(self.turn)
        self._first, self._whole = trio.Event(), trio.Event()
        if spoken:
            await self._wire.send(script.question(self.turn))
            await trio.sleep(0.05)  # a person's audio has arrived by the time that they stop
        asked_at = time.monotonic()
        await (self.send("commit") if spoken else self.send("text", text=f"{kind} {self.turn}"))
        await self._first.wait()
        return self._first_at - asked_at - script.floor(spoken, kind)

    async def hear_out(self) -> None:
        await self._whole.wait()
        if self._audio != self._expected:
            raise WrongResult(f"turn {self.turn} has the wrong audio")

    async def interrupt(self) -> float:
        """Gives when it was sent."""
        # A new event, since this turn may itself have interrupted the playing of the last.
        sent_at, self._interrupted = time.monotonic(), trio.Event()
        await self.send("interrupt")
        await self._interrupted.wait()
        heard = len(self._audio)
        await trio.sleep(0.1)
        if len(self._audio) > heard:
            raise WrongResult(f"turn {self.turn} has audio after its interruption")
        if not self._expected.startswith(self._audio):
            raise WrongResult(f"turn {self.turn} has the wrong audio")
        return sent_at


@asynccontextmanager
async def calling(server: Server) -> AsyncIterator[Caller]:
    wire = await open_socket(server.port, "/ws/voice/voice", server.token)
    async with wire.stream, trio.open_nursery() as nursery:
        await start_call(wire, sample_rate=script.RATE, vad=False)
        caller = Caller(wire)
        nursery.start_soon(caller.listen)
        yield caller
        nursery.cancel_scope.cancel()
