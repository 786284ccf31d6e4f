"""One phone call, as the transport of its conversation.

A carrier closes the audio stream to make a transfer, and opens another if that fails. In a cluster, the new
one may reach another front end. So a call outlives its sockets, and exchanges mail with them:

- To the call: `frames`; `closed`; `returned`, from a new socket; `answered`, for a transfer.
- To a socket: `frames`; `close`.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import msgspec
import trio

from lcdata.audio.clips import ClipStore
from lcdata.errors import LcdataError, StoreError
from lcdata.runtime import Runtime
from lcdata.runtime.conversations import EndReason
from lcdata.runtime.mailboxes import Mailbox, Mailboxes
from lcdata.store.calls import CallStore, StoredCall
from lcdata.voice.conversation import end_unanswered
from lcdata.voice.phone.carrier import RING_SECONDS, SAMPLE_RATE, Carrier, Mark, StreamStart
from lcdata.voice.phone.marks import MarkedStream
from lcdata.voice.protocol import Closed, Message, RunEvents, Start, TransferOutcome, Transport
from lcdata.voice.session import converse

BUSY = "Sorry, all of our lines are busy. Please call again in a few minutes."
UNAVAILABLE = "Sorry, we cannot take your call right now. Please call again later."

HOLD_SECONDS = RING_SECONDS + 35  # how long the outcome of a transfer is waited for
_LAST_MARK_SECONDS = 0.2  # a reply counts as played a little before its end
_ORDERLY_ENDS = ("hang_up", "transfer", "silence", "max_duration", "idle")

# A program that runs a server in its own process can set this first, to be given each event of its calls.
EVENT_OBSERVER = ContextVar[Callable[[dict[str, Any]], None] | None]("phone_event_observer", default=None)

logger = logging.getLogger("lcdata")


class PhoneServices(NamedTuple):
    runtime: Runtime
    store: CallStore
    mailboxes: Mailboxes


class _Event(msgspec.Struct):
    event: str
    run_id: str | None = None
    error: Any = None
    code: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class PhoneCall:
    def __init__(
        self, services: PhoneServices, carrier: Carrier, call: StoredCall, mailbox: Mailbox, clips: ClipStore
    ) -> None:
        self._runtime, self._store, self._mailboxes = services
        self._carrier, self._call, self._mailbox, self._clips = carrier, call, mailbox, clips
        self._start: Start | None = start_of(call)
        self._socket = ""  # its address, which is empty during a transfer
        self._run_id = ""  # audio belongs to the run of the event before it
        self._is_ready = self._was_refused = False
        self._outcomes, self._next_outcome = trio.open_memory_channel[TransferOutcome](1)

    async def run(self, socket: str, stream_id: str) -> None:
        """Hold the conversation, and then end the call."""
        self._socket, self._stream = socket, MarkedStream(self._carrier, stream_id)
        transport = Transport(
            receive=self._receive,
            send=self._send,
            transfer=self._transfer,
            needs_speech=True,
            clips=self._clips,
            client=self._call.client,
        )
        reason: EndReason = "error"
        try:
            reason = await converse(self._runtime, self._call.node, transport)
        except StoreError as error:
            log_refusal(self._call, error)
        if self._was_refused and self._call.is_outbound:
            await report_unanswered(self._runtime, self._call, self._clips, "error")
        last_words = "" if reason in _ORDERLY_ENDS else UNAVAILABLE
        with suppress(StoreError):  # the carrier is then told to apologise
            await self._store.advance(
                self._call.id, ("connected", "transferring", "returning"), "ended", last_words
            )
        await self._close_socket()

    async def _receive(self) -> bytes | Message:
        if (start := self._start) is not None:
            self._start = None
            return start
        while True:
            mail = await self._mailbox.receive()
            if mail.kind == "closed":
                return Closed("error" if self._was_refused else "disconnect")
            if mail.kind == "frames":
                if self._socket and (message := self._read(mail.texts[0])):
                    return message
                continue
            outcome = "answered"
            if mail.kind == "returned":
                self._socket, stream_id, outcome = mail.texts
                self._stream = MarkedStream(self._carrier, stream_id)
            with suppress(trio.WouldBlock):  # the carrier may repeat a request
                self._outcomes.send_nowait(cast(TransferOutcome, outcome))

    def _read(self, text: str) -> bytes | Message | None:
        frame = self._carrier.read_frame(text)
        if isinstance(frame, Mark):
            return self._stream.played(frame.name)
        return None if isinstance(frame, StreamStart) else frame

    async def _send(self, item: str | bytes) -> None:
        if isinstance(item, bytes):
            await self._send_frames(*self._stream.play(self._run_id, item))
            return
        if (observe := EVENT_OBSERVER.get()) is not None:
            observe(msgspec.json.decode(item))
        event = _decode_event(item)
        self._run_id = event.run_id or self._run_id
        if event.event == "interrupted":
            await self._send_frames(self._stream.clear())
        elif event.event == "ready":
            self._is_ready = True
        elif event.event == "error" and not self._is_ready and event.code != "internal":
            self._was_refused = True
            log_refusal(self._call, self._runtime.services.mask.text(event.error))
            await self._mailboxes.send(self._mailbox.address, "closed")

    async def _send_frames(self, *frames: str) -> None:
        if self._socket:
            await self._mailboxes.send(self._socket, "frames", *frames)

    async def _transfer(self, destination: str) -> TransferOutcome:
        try:
            await self._store.advance(
                self._call.id, ("connected",), "transferring", destination, self._mailbox.address
            )
        except StoreError as error:
            log_refusal(self._call, error)
            return "failed"
        await self._close_socket()
        with trio.move_on_after(HOLD_SECONDS):
            outcome = await self._next_outcome.receive()
            with suppress(StoreError):
                await self._send_frames()  # tells a new socket that the call is still held
            return outcome
        return "caller_lost"

    async def _close_socket(self) -> None:
        if socket := self._socket:
            self._socket = ""
            await trio.sleep(_LAST_MARK_SECONDS * self._stream.is_playing)
            with suppress(StoreError):
                await self._mailboxes.send(socket, "close")


def start_of(call: StoredCall) -> Start:
    input = msgspec.json.decode(call.input)
    run_events: RunEvents = ["sentence"] if EVENT_OBSERVER.get() is None else "all"
    return Start(
        sample_rate=SAMPLE_RATE,
        encoding="mulaw",
        input=input,
        env=call.env,
        speak=True,
        run_events=run_events,
    )


async def report_unanswered(runtime: Runtime, call: StoredCall, clips: ClipStore, reason: EndReason) -> None:
    """Record a call that we placed and that came to no conversation, and start its `on_end`."""
    try:
        await end_unanswered(runtime, call.node, start_of(call), clips, call.client, reason)
    except LcdataError as error:
        log_refusal(call, runtime.services.mask.text(f"on_end cannot run: {error}"))


def log_refusal(call: StoredCall, error: object) -> None:
    fields = {"node": call.node, "call_id": call.id, "error": str(error)}
    logger.warning("phone call refused", extra={"fields": fields})
