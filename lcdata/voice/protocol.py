"""What a client says in a conversation, and the queue of what it is told."""

from collections import deque
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import trio
from msgspec import Meta, Struct

from lcdata.audio.encoding import Encoding
from lcdata.config.documents import read_request
from lcdata.errors import InputError, LcdataError, did_you_mean

Milliseconds = Annotated[float, Meta(ge=0, le=10_000)]


class Start(Struct, kw_only=True):
    sample_rate: Annotated[int, Meta(ge=8000, le=192_000)] = 16000
    encoding: Encoding = "pcm16"
    input: dict[str, Any] = {}
    env: str = ""
    vad: bool = True
    silence_ms: Milliseconds | None = None
    min_speech_ms: Milliseconds | None = None


class Text(Struct):
    text: str


class Played(Struct):
    ms: Annotated[float, Meta(ge=0)]
    run_id: str = ""


class Commit(Struct):
    pass


class Interrupt(Struct):
    pass


class Stop(Struct):
    pass


Message = Start | Text | Played | Commit | Interrupt | Stop
_KINDS = {kind.__name__.lower(): kind for kind in Message.__args__}


def read_message(fields: dict[str, Any]) -> Message:
    kind = str(fields.pop("type", ""))
    if kind not in _KINDS:
        raise InputError(f'unknown "type" "{kind:.40}"{did_you_mean(kind, _KINDS)}')
    message: Message = read_request(fields, _KINDS[kind])
    return message


class Outbox:
    """Text is an event, and bytes are audio. Nothing that writes here ever waits."""

    def __init__(self, most_bytes: float) -> None:
        self.overflowed = trio.Event()
        self._items: deque[str | bytes] = deque()
        self._size, self._most, self._closed = 0, most_bytes, False
        self._news = trio.lowlevel.ParkingLot()

    def put(self, item: str | bytes) -> None:
        if self._size > self._most:
            self.overflowed.set()
        elif item:
            self._items.append(item)
            self._size += len(item) + 50
            self._news.unpark_all()

    def event(self, name: str, **fields: Any) -> None:
        self.put(msgspec.json.encode({"event": name, "timestamp": datetime.now(UTC), **fields}).decode())

    def error(self, error: LcdataError) -> None:
        self.event("error", error=str(error), code=error.code)

    def drop_audio(self) -> None:
        self._items = deque(item for item in self._items if isinstance(item, str))
        self._size = sum(len(item) + 50 for item in self._items)

    def close(self) -> None:
        self._closed = True
        self._news.unpark_all()

    def __aiter__(self) -> "Outbox":
        return self

    async def __anext__(self) -> str | bytes:
        while not self._items:
            if self._closed:
                raise StopAsyncIteration
            await self._news.park()
        self._size -= len(self._items[0]) + 50
        return self._items.popleft()
