"""The messages that a voice client sends, and the queue of events and audio that it receives."""

from collections import deque
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated, Any, AnyStr, Literal

import msgspec
import trio
from msgspec import Meta, Struct

from lcdata.audio.clips import ClipStore
from lcdata.audio.encoding import Encoding
from lcdata.catalog import Catalog
from lcdata.config.documents import read_request
from lcdata.engine import Run
from lcdata.errors import InputError, LcdataError, did_you_mean
from lcdata.runtime.conversations import EndReason
from lcdata.voice.state import ConversationState

Milliseconds = Annotated[float, Meta(ge=0, le=10_000)]
RunEventName = Literal[
    "run_started",
    "run_completed",
    "run_failed",
    "run_cancelled",
    "run_suspended",
    "run_resumed",
    "step_started",
    "step_completed",
    "step_failed",
    "step_cancelled",
    "answer",
    "loop_iteration",
    "map_progress",
    "edge_followed",
    "member_failed",
    "thought",
    "retry",
    "text",  # a chunk goes by its kind
    "line",
    "row",
    "transcript",
    "audio",
    "sentence",  # the audio chunks, except those that repeat the event before them
]
RunEvents = list[RunEventName] | Literal["all", "audio", "none"]  # which of its runs' events a client is sent
TransferOutcome = Literal["answered", "busy", "no_answer", "failed", "caller_lost"]
_ITEM_OVERHEAD = 50  # bytes of memory that a queued item costs besides its content
_MERGED_SIZE = 32_768  # items are merged up to this length, well within any client's limit on a message


class Start(Struct, kw_only=True):
    sample_rate: Annotated[int, Meta(ge=8000, le=192_000)] = 16000
    encoding: Encoding = "pcm16"
    input: dict[str, Any] = {}
    env: str = ""
    vad: bool = True
    silence_ms: Milliseconds | None = None
    min_speech_ms: Milliseconds | None = None
    speak: bool | None = None  # true gives any node the speech steps that it lacks; false adds no voice
    on_silence: bool = True  # false is for a caller who types, whose pauses are no silence
    resume: bool = False  # the client can pause its playback
    run_events: RunEvents = "all"
    batch: bool = False  # the client can read an array of events

    def wanted_events(self) -> frozenset[RunEventName] | None:
        """Return the names in `run_events`, or None for every event."""
        if isinstance(self.run_events, list):
            return frozenset(self.run_events)
        return (
            None if self.run_events == "all" else frozenset(["audio"] if self.run_events == "audio" else [])
        )


class Text(Struct):
    text: str


class Played(Struct):
    ms: Annotated[float, Meta(ge=0)]
    run_id: str = ""


class Dtmf(Struct):
    digit: Annotated[str, Meta(pattern=r"\A[0-9*#A-D]\Z")]


class Commit(Struct):
    pass


class Interrupt(Struct):
    pass


class Stop(Struct):
    pass


class Closed(Struct):
    """From a transport: the connection is ending."""

    reason: EndReason


class Silence(Struct):
    """From a test case: act as if the caller had been silent for this long."""

    seconds: float


ClientMessage = Start | Text | Dtmf | Played | Commit | Interrupt | Stop
Message = ClientMessage | Closed | Silence
_MESSAGE_TYPES = {kind.__name__.lower(): kind for kind in ClientMessage.__args__}


class Transport(Struct, frozen=True, kw_only=True):
    """The connection to the client. Text that is sent is an event, and bytes are audio."""

    receive: Callable[[], Awaitable[bytes | Message]]  # an LcdataError from it becomes an `error` event
    send: Callable[[str | bytes], Awaitable[None]]
    clips: ClipStore
    client: str = ""
    trusted: bool = False
    times_silence: bool = True  # if not, as for a caller who types, only a `Silence` message is silence
    needs_speech: bool = (
        False  # the caller sees no `error` event, so a voice that fails ends the conversation
    )
    # Takes the environment and the number of turns to count against the rate limit, and raises to reject.
    permit: Callable[[str, int], None] = lambda env, turns: None
    # Returns the catalog to use in place of the saved nodes, and raises to reject.
    compile_draft: Callable[[], Awaitable[Catalog]] | None = None
    # Passes the caller to a number, and returns how that went. Without it, that is left to the client.
    transfer: Callable[[str], Awaitable[TransferOutcome]] | None = None
    # `adapt_run` gets each prepared run and whether it is `on_end`. It may replace it, or raise to refuse it.
    on_begin: Callable[[ConversationState], None] = lambda state: None
    adapt_run: Callable[[Run, bool], Run] = lambda run, is_on_end: run
    on_end_refused: Callable[[str], None] = lambda error: None  # with the masked reason why it has no run


def read_message(fields: dict[str, Any]) -> Message:
    kind = str(fields.pop("type", ""))
    if kind not in _MESSAGE_TYPES:
        raise InputError(f'unknown "type" "{kind:.40}"{did_you_mean(kind, _MESSAGE_TYPES)}')
    message: Message = read_request(fields, _MESSAGE_TYPES[kind])
    return message


class Outbox:
    """A send queue of events (str) and audio (bytes). `put` never waits: when full, it calls `on_full`.

    A write costs far more than its bytes. So consecutive audio that is waiting leaves as one item, and with
    `batches_events` so do consecutive events, as a JSON array. Nothing is held back to be merged.
    """

    def __init__(self, max_bytes: float, on_full: Callable[[], None]) -> None:
        self.batches_events = False
        self.event_count = 0  # of those put so far
        self._on_full = on_full
        self._items: deque[str | bytes] = deque()
        self._size, self._max_bytes, self._closed = 0, max_bytes, False
        self._readers = trio.lowlevel.ParkingLot()

    def put(self, item: str | bytes) -> None:
        if self._closed:
            return
        if self._size > self._max_bytes:
            self._on_full()
        elif item:
            self._items.append(item)
            self.event_count += isinstance(item, str)
            self._size += len(item) + _ITEM_OVERHEAD
            self._readers.unpark_all()

    def event(self, name: str, **fields: Any) -> None:
        self.put(msgspec.json.encode({"event": name, "timestamp": datetime.now(UTC), **fields}).decode())

    def error(self, error: LcdataError) -> None:
        self.event("error", error=str(error), code=error.code)

    def internal_error(self) -> None:
        self.event("error", error="unexpected fault; the log has it", code="internal")

    def drop_audio(self) -> None:
        self._items = deque(item for item in self._items if isinstance(item, str))
        self._size = sum(len(item) + _ITEM_OVERHEAD for item in self._items)

    def close(self) -> None:
        self._closed = True
        self._readers.unpark_all()

    def __aiter__(self) -> "Outbox":
        return self

    async def __anext__(self) -> str | bytes:
        while not self._items:
            if self._closed:
                raise StopAsyncIteration
            await self._readers.park()
        if isinstance(self._items[0], bytes):
            return b"".join(self._take(bytes, _MERGED_SIZE))
        events = self._take(str, _MERGED_SIZE if self.batches_events else 0)
        return events[0] if len(events) == 1 else f"[{','.join(events)}]"

    def _take(self, kind: type[AnyStr], max_length: int) -> list[AnyStr]:
        """Remove the first item, and as many of its kind after it as fit in `max_length`."""
        taken: list[AnyStr] = []
        length = 0
        while self._items and isinstance(item := self._items[0], kind):
            if taken and length + len(item) > max_length:
                break
            self._items.popleft()
            taken.append(item)
            length += len(item)
        self._size -= length + len(taken) * _ITEM_OVERHEAD
        return taken
