"""A live conversation over a WebSocket."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from lcdata.errors import (
    AuthError,
    BusyError,
    ClosingError,
    ForbiddenError,
    LcdataError,
    NotFoundError,
)
from lcdata.server.auth.access import token_of
from lcdata.server.auth.rights import authorize
from lcdata.server.auth.tokens import ExpiredError, unverified_claims
from lcdata.server.connections import take_messages
from lcdata.server.requests import parse_json_object, read_fields
from lcdata.server.routing import Router
from lcdata.server.state import RequestContext
from lcdata.server.ws.draft_calls import DraftCall
from lcdata.server.ws.public_calls import PublicCall
from lcdata.server.ws.public_events import ERROR_TEXTS, PublicEvents
from lcdata.server.ws.runs import GOING_AWAY, INTERNAL_ERROR, POLICY_VIOLATION, fault_barrier
from lcdata.voice.protocol import Closed, Message, Start, Stop, Transport, read_message
from lcdata.voice.session import converse

routes = Router()

_CLOSING_TIME = 20.0  # how long a public call that is over may take to read its last events


# The handler checks the token itself, since it takes public ones, and tells a browser why it is refused.
@routes.websocket("/ws/voice/<name>", public=True)
async def voice_socket(context: RequestContext, name: str) -> None:
    socket: Any = context.request
    with ExitStack() as stack:
        try:
            context = replace(context, caller=context.server.access.identify(socket, allow_public=True))
            if context.caller.public_access is None:
                context.charge_rate_limit()
            context.require_node(name)
            stack.enter_context(_admitted(context))
        except LcdataError as error:
            await _refuse(context, error)
            return
        await _serve(context, name, None)


@routes.websocket("/ws/voice/<name>/draft")
async def draft_socket(context: RequestContext, name: str) -> None:
    with ExitStack() as stack:
        try:
            draft = DraftCall(context, name)
            stack.enter_context(_admitted(context))
        except LcdataError as error:
            await _refuse(context, error)
            return
        await _serve(context, name, draft)


async def _serve(context: RequestContext, name: str, draft: DraftCall | None) -> None:
    socket: Any = context.request
    frames = take_messages(socket.scope)
    await socket.accept()
    async with fault_barrier("conversation"), trio.open_nursery() as nursery:
        voice = _VoiceSocket(context, name, frames, draft)
        nursery.start_soon(voice.stop_on_shutdown)
        if (limits := context.caller.public_access) is not None:
            nursery.cancel_scope.relative_deadline = limits.max_duration + _CLOSING_TIME
        reason = await converse(context.runtime, name, voice.transport())
        await socket.close({"error": INTERNAL_ERROR, "shutdown": GOING_AWAY}.get(reason, 1000))
        nursery.cancel_scope.cancel()


@contextmanager
def _admitted(context: RequestContext) -> Iterator[None]:
    """Hold a place among the server's conversations, and the token's. Raises an LcdataError to refuse."""
    server, runtime, socket = context.server, context.runtime, context.request
    if not runtime.accepting:
        raise ClosingError("lcdata is shutting down")
    # A socket counts before its conversation begins, and a conversation until its `on_end` has run.
    if max(len(server.conversations), len(runtime.conversations)) >= (
        limit := runtime.settings.max_conversations
    ):
        raise BusyError(f"{limit} conversations are going (max_conversations); try again later", 10)
    with server.access.counting_call(context.caller):
        server.conversations.add(socket)
        try:
            yield
        finally:
            server.conversations.remove(socket)


async def _refuse(context: RequestContext, error: LcdataError) -> None:
    """Raise the error, for an HTTP status. A browser cannot read that, so it may get an event instead."""
    socket: Any = context.request
    is_public = "public_access" in unverified_claims(token_of(socket))
    if is_public and not isinstance(error, AuthError | ForbiddenError):
        if isinstance(error, BusyError | ClosingError):
            error = BusyError(ERROR_TEXTS["busy"], getattr(error, "retry_after", 10))
        else:
            error = NotFoundError(ERROR_TEXTS["not_found"])
    is_for_browser = "Origin" in socket.headers and (is_public or isinstance(error, ExpiredError))
    if not is_for_browser and socket.args.get("refusal") != "event":
        raise error
    await socket.accept()
    event = {"event": "error", "error": context.message_of(error), "code": error.code}
    await socket.send(msgspec.json.encode(event).decode())
    await socket.close(POLICY_VIOLATION)


class _VoiceSocket:
    def __init__(
        self,
        context: RequestContext,
        name: str,
        frames: trio.MemoryReceiveChannel[str | bytes],
        draft: DraftCall | None,
    ) -> None:
        self._context, self._name, self._frames, self._draft = context, name, frames, draft
        socket: Any = context.request
        self._send = socket.send
        self._public: PublicCall | None = None
        if (limits := context.caller.public_access) is not None:
            events = PublicEvents(socket.send, name, context.runtime.services.mask)
            self._send, self._public = events.send, PublicCall(context, name, limits, events)
        self._receiving = trio.CancelScope()
        self._needs_start = bool(self._public or context.caller.pinned_input)
        self._held: bytes | Message | None = None

    def transport(self) -> Transport:
        context, public = self._context, self._public
        transport = Transport(
            receive=self._receive,
            send=self._send,
            clips=context.links,
            client=context.caller.name,
            permit=self._permit,
            compile_draft=self._draft.compile if self._draft else None,
        )
        if public is None:
            return transport
        return replace(transport, permit=public.permit, adapt_run=public.count_run)

    async def stop_on_shutdown(self) -> None:
        await self._context.server.drained.wait()
        self._frames.close()
        self._receiving.cancel()

    def _permit(self, env: str, turns: int) -> None:
        authorize(self._context.caller, node=self._name, env=env)
        self._context.charge_rate_limit(turns)

    async def _receive(self) -> bytes | Message:
        if self._held is not None:
            message, self._held = self._held, None
            return message
        # Only a first message begins a conversation with the defaults, which would bypass the token.
        needs_start, self._needs_start = self._needs_start, False
        message = await self._read()
        if needs_start and not isinstance(message, Start | Stop | Closed):
            message, self._held = Start(), message
        if isinstance(message, Start):
            message = self._public.admit(message) if self._public else message
            message.input = self._context.caller.with_pinned(message.input)
        return message

    async def _read(self) -> bytes | Message:
        try:
            if self._public is not None:
                return await self._read_public(self._public)
            frame = await self._frames.receive()
        except trio.ClosedResourceError:
            return Closed("shutdown")
        if not isinstance(frame, str):
            return frame
        fields = await parse_json_object(frame, "the message")
        if self._draft is not None:
            self._draft.take_config(fields)
        return await read_fields(read_message, fields)

    async def _read_public(self, public: PublicCall) -> bytes | Message:
        drained = self._context.server.drained
        with trio.CancelScope(deadline=public.deadline) as self._receiving:
            if not drained.is_set() and trio.current_time() < public.deadline:
                return await public.read(await self._frames.receive())
        return Closed("shutdown" if drained.is_set() else "max_duration")
