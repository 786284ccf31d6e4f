"""Connects a transport to a conversation: it reads the client's messages, and writes the replies."""

from collections.abc import Awaitable, Callable
from math import inf

import trio

from lcdata._core.faults import report_fault
from lcdata._core.scopes import unwrapping_nursery
from lcdata.config.settings import MB
from lcdata.errors import InputError, LcdataError
from lcdata.runtime import Runtime
from lcdata.runtime.conversations import EndReason
from lcdata.voice.conversation import Conversation, begin_conversation
from lcdata.voice.protocol import Closed, Message, Outbox, Start, Stop, Transport


async def converse(runtime: Runtime, name: str, transport: Transport) -> EndReason:
    """Hold a conversation until it ends or its client falls too far behind, and return why it ended.

    An unexpected exception also ends it: that is reported, and the client gets an `error` event. Exceptions
    from `transport.send` propagate. The conversation's `on_end` may still be running afterwards.
    """
    async with unwrapping_nursery() as nursery:
        outbox = Outbox(runtime.settings.event_buffer_mb * MB, on_full=nursery.cancel_scope.cancel)
        reader = _Reader(runtime, name, transport, outbox)
        try:
            nursery.start_soon(reader.repeat, reader.read_one)
            nursery.start_soon(reader.repeat, reader.await_timeout)
            async for item in outbox:
                await transport.send(item)
        finally:
            reader.end("disconnect")
            nursery.cancel_scope.cancel()
    return reader.end_reason


class _Reader:
    def __init__(self, runtime: Runtime, name: str, transport: Transport, outbox: Outbox) -> None:
        self._runtime, self._name, self._transport, self._outbox = runtime, name, transport, outbox
        self._conversation: Conversation | None = None
        self._reason: EndReason | None = None
        self._had_error = False  # after an error, a conversation no longer starts with the defaults
        self._start_by = trio.current_time() + (runtime.settings.voice_idle or inf)
        # One timer serves many frames, since a cancel scope for each would cost more than reading it.
        self._timer, self._wait_until = trio.CancelScope(), inf

    @property
    def end_reason(self) -> EndReason:
        return (self._conversation and self._conversation.end_reason) or self._reason or "disconnect"

    def end(self, reason: EndReason) -> None:
        self._reason = self._reason or reason
        if self._conversation is None:
            self._outbox.close()
        else:
            self._conversation.end(reason)

    async def repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            while self._reason is None:
                try:
                    await step()
                except LcdataError as error:
                    self._had_error = True
                    self._outbox.error(error)
        except Exception as error:
            report_fault("conversation", error, self._runtime.services.mask, node=self._name)
            self._outbox.internal_error()
            self.end("error")

    async def read_one(self) -> None:
        conversation, message = self._conversation, None
        if conversation is None:
            with trio.move_on_at(self._start_by):
                message = await self._transport.receive()
        else:
            self._wait_until = conversation.deadline
            if self._wait_until < self._timer.deadline:
                self._timer.deadline = self._wait_until
            try:
                message = await self._transport.receive()
            finally:
                self._wait_until = inf
        if isinstance(message, Stop | Closed):
            self.end(message.reason if isinstance(message, Closed) else "stop")
        elif conversation is None:
            await self._begin(message)
        elif conversation.end_reason is None and message is not None:
            await conversation.handle(message)
            conversation.check_timeouts(was_waiting=False)

    async def await_timeout(self) -> None:
        """Tell the conversation if its deadline passes while `read_one` waits for the client."""
        with trio.move_on_at(self._wait_until) as self._timer:
            await trio.sleep_forever()
        conversation = self._conversation
        if conversation is None or trio.current_time() < self._wait_until:
            return
        try:
            if conversation.end_reason is None:
                conversation.check_timeouts(was_waiting=True)
        finally:
            self._wait_until = conversation.deadline

    async def _begin(self, message: bytes | Message | None) -> None:
        if message is None or trio.current_time() >= self._start_by:
            idle = self._runtime.settings.voice_idle
            self._outbox.event("error", error=f"nothing was said for {idle:g}s (voice_idle)", code="idle")
            self.end("idle")
            return
        # The defaults would mean another sample rate, input or environment than the client asked for.
        if self._had_error and not isinstance(message, Start):
            if isinstance(message, bytes):
                return
            raise InputError('the conversation has not begun; send a "start" that is accepted')
        start = message if isinstance(message, Start) else Start()
        conversation = await begin_conversation(
            self._runtime, self._name, start, self._transport, self._outbox
        )
        self._conversation = conversation
        if self._reason is not None:
            conversation.end(self._reason)
        elif message is not start and conversation.end_reason is None:
            await conversation.handle(message)
