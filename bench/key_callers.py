"""A caller who asks by key presses, over a plain socket or as a carrier's stream, with 8 kHz mu-law on both.

Both send silence every 20 ms, as a line does, and report audio as played when it arrives.
"""

import base64
import itertools
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from xml.etree.ElementTree import fromstring

import httpx
import script
import trio
from results import WrongResult
from servers import Server
from wire import Wire, connect, request

from lcdata.audio.encoding import Encoder
from lcdata.voice.transports import twilio

AUTH_TOKEN = "not-a-real-token"
RATE, _FRAME_SECONDS = 8000, 0.02
_SILENCE = b"\xff" * round(RATE * _FRAME_SECONDS)
_turns = itertools.cycle(range(1000, 10_000, 701))  # far apart, so that their levels differ in mu-law


class KeyCaller:
    def __init__(self, wire: Wire) -> None:
        self.wire, self.audio = wire, bytearray()
        self._first_at, self._arrived = 0.0, trio.Event()

    async def ask(self) -> None:
        """Press a turn's digits, but not the "#" that starts it."""
        self._turn = next(_turns)
        for digit in str(self._turn):
            await self.press(digit)
        await trio.sleep(0.1)
        self.audio.clear()

    async def first_audio(self) -> float:
        """Start the turn. Gives how much later than the providers allow its first audio came."""
        asked_at = time.monotonic()
        await self.press("#")
        await self._until_received(1)
        return self._first_at - asked_at - script.floor(spoken=False)

    async def hear_out(self) -> None:
        encoder = Encoder("mulaw", RATE)
        expected = encoder.encode(script.audio(self._turn), script.RATE) + encoder.flush()
        await self._until_received(len(expected))
        await trio.sleep(0.2)
        part = len(expected) // script.SENTENCES
        if len(self.audio) != len(expected) or self.audio[part // 2 :: part] != expected[part // 2 :: part]:
            raise WrongResult(f"turn {self._turn} has the wrong audio")

    def hear(self, audio: bytes) -> None:
        if not self.audio:
            self._first_at = time.monotonic()
        self.audio += audio
        self._arrived.set()

    async def _until_received(self, size: int) -> None:
        while len(self.audio) < size:
            self._arrived = trio.Event()
            await self._arrived.wait()

    async def listen(self) -> None:
        async with aclosing(self.wire.messages()) as messages:
            async for message in messages:
                await self.receive(message)
        raise WrongResult("the server hung up")

    async def send_silence(self) -> None:
        due = trio.current_time()
        while True:
            await self.send_audio(_SILENCE)
            await trio.sleep_until(due := due + _FRAME_SECONDS)

    async def send(self, **fields: object) -> None:
        await self.wire.send(json.dumps(fields))


class SocketCaller(KeyCaller):
    async def start(self, server: Server, node: str) -> None:
        await _upgrade(self.wire, f"/ws/voice/{node}", server.token)
        await self.send(
            type="start", sample_rate=RATE, encoding="mulaw", run_events=["sentence"]
        )  # as a call

    async def press(self, digit: str) -> None:
        await self.send(type="dtmf", digit=digit)

    async def send_audio(self, audio: bytes) -> None:
        await self.wire.send(audio)

    async def receive(self, message: str | bytes) -> None:
        if isinstance(message, bytes):
            self.hear(message)
            await self.send(type="played", ms=len(self.audio) * 1000 / RATE)
        elif '"error":"' in message:
            raise WrongResult(message)


class PhoneCaller(KeyCaller):
    async def start(self, server: Server, node: str) -> None:
        url = f"http://127.0.0.1:{server.port}{twilio.WEBHOOK_PATH.format(name=node)}"
        form = {"CallSid": f"CA{os.urandom(16).hex()}", "From": "+12025550100", "To": "+12025550199"}
        headers = {twilio.SIGNATURE_HEADER: twilio.sign(AUTH_TOKEN, url, form.items())}
        async with httpx.AsyncClient(trust_env=False, timeout=None) as client:
            answer = await client.post(url, data=form, headers=headers)
        if answer.is_error or (ticket := fromstring(answer.text).find(".//Parameter")) is None:
            raise WrongResult(answer.text)
        await _upgrade(self.wire, twilio.STREAM_PATH.format(name=node), "")
        await self.send(event="connected")
        await self.send(
            event="start", start={"streamSid": "MZ0", "customParameters": {"ticket": ticket.get("value")}}
        )

    async def press(self, digit: str) -> None:
        await self.send(event="dtmf", dtmf={"digit": digit})

    async def send_audio(self, audio: bytes) -> None:
        await self.send(event="media", media={"payload": base64.b64encode(audio).decode()})

    async def receive(self, message: str | bytes) -> None:
        frame = json.loads(message)
        if frame["event"] == "media":
            self.hear(base64.b64decode(frame["media"]["payload"]))
        elif frame["event"] == "mark":
            await self.send(event="mark", mark=frame["mark"])


async def _upgrade(wire: Wire, path: str, token: str) -> None:
    headers = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    headers += f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
    await wire.stream.send_all(request("GET", path, token, more=headers))
    if " 101" not in (status := (await wire.read())[0]):
        raise WrongResult(status)


@asynccontextmanager
async def calling(
    kind: type[SocketCaller | PhoneCaller], server: Server, node: str
) -> AsyncIterator[KeyCaller]:
    caller = kind(await connect(server.port))
    async with caller.wire.stream, trio.open_nursery() as nursery:
        await caller.start(server, node)
        nursery.start_soon(caller.listen)
        nursery.start_soon(caller.send_silence)
        yield caller
        nursery.cancel_scope.cancel()
