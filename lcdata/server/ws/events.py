"""One WebSocket on which a client watches topics, and starts and follows runs.

Each subscription has a task that writes for it. The reader never writes, so an unsubscribe or a disconnect is
noticed even while a write is stuck on a client that has stopped reading.
"""

import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import msgspec
import trio
from msgspec import Meta, Struct
from quart import websocket

from lcdata.config.documents import read_request
from lcdata.engine import EventLog
from lcdata.errors import BusyError, ConflictError, InputError, LcdataError
from lcdata.runtime.registry import RunHandle
from lcdata.server.auth.rights import authorize
from lcdata.server.auth.tokens import ExpiredError
from lcdata.server.requests import RunRequest, parse_json_object, read_fields, require_queue_room, start_run
from lcdata.server.routing import Router
from lcdata.server.state import RequestContext
from lcdata.server.ws.runs import GOING_AWAY, POLICY_VIOLATION, fault_barrier
from lcdata.server.ws.topics import watch_topic

routes = Router()

HEARTBEAT_SECONDS = 3.0
MAX_SUBSCRIPTIONS = 100
_MAX_TASKS = 300  # the subscriptions, and the errors that wait to be sent
_MAX_ID_CHARS = 64
_FLUSH_SECONDS = 1.0


class _Watch(Struct, kw_only=True):
    topic: str


class _Follow(Struct, kw_only=True):
    run_id: Annotated[str, Meta(pattern=r"^[^\x00]*$", max_length=1000)]
    after: Annotated[int, Meta(ge=0)] = 0


class _Start(RunRequest, kw_only=True):
    node: str


class _Subscription:
    def __init__(self, id: str) -> None:
        self.id = id
        self.scope, self.done = trio.CancelScope(), trio.Event()
        self.log: EventLog | None = None
        self.attached_run: RunHandle | None = None

    def stop(self) -> None:
        self.scope.cancel()
        if (run := self.attached_run) is not None:
            self.attached_run = None
            run.stop()

    async def send(self, event: str, **fields: Any) -> None:
        await _send(event, id=self.id, **fields)


async def _send(event: str, **fields: Any) -> None:
    await websocket.send(msgspec.json.encode({"event": event, **fields}).decode())


@routes.websocket("/ws/events")
async def events_socket(context: RequestContext) -> None:
    await websocket.accept()
    lifetime = math.inf if context.caller.exp is None else max(0, context.caller.exp - time.time())
    async with fault_barrier("request"):
        async with trio.open_nursery() as nursery:
            socket = _EventsSocket(context, nursery)
            try:
                nursery.start_soon(socket.read)
                nursery.start_soon(_send_heartbeats)
                with trio.move_on_after(lifetime):
                    await context.server.drained.wait()
                    await socket.flush_ended_runs()
            finally:
                socket.stop()
            nursery.cancel_scope.cancel()
        if context.server.drained.is_set():
            await websocket.close(GOING_AWAY, "the server is shutting down")
        elif socket.is_flooded:
            await websocket.close(POLICY_VIOLATION, "too many replies are unread")
        else:
            await socket.send_error(None, ExpiredError())
            await websocket.close(POLICY_VIOLATION, "the token has expired")


async def _send_heartbeats() -> None:
    while True:
        await _send("heartbeat")
        await trio.sleep(HEARTBEAT_SECONDS)


class _EventsSocket:
    def __init__(self, context: RequestContext, nursery: trio.Nursery) -> None:
        self.is_flooded = False
        self._context, self._nursery = context, nursery
        self._subscriptions: dict[str, _Subscription] = {}

    async def read(self) -> None:
        while len(self._nursery.child_tasks) < _MAX_TASKS:
            message, id = await websocket.receive(), None
            try:
                fields = await parse_json_object(message or "null", "the message")
                id = _take_id(fields)
                await self._handle(id, fields, len(message))
            except LcdataError as error:
                self._nursery.start_soon(self.send_error, id, error)
        self.is_flooded = True
        self._nursery.cancel_scope.cancel()

    async def flush_ended_runs(self) -> None:
        with trio.move_on_after(_FLUSH_SECONDS):
            for subscription in list(self._subscriptions.values()):
                if subscription.log is not None and subscription.log.closed:
                    await subscription.done.wait()

    def stop(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.stop()

    async def send_error(self, id: str | None, error: LcdataError) -> None:
        await _send("error", id=id, error=self._context.message_of(error), code=error.code)

    async def _handle(self, id: str, fields: dict[str, Any], size: int) -> None:
        kind = fields.pop("type", None)
        if kind == "unsubscribe":
            if id in self._subscriptions:  # else it has just ended
                self._subscriptions.pop(id).stop()
            return
        if kind not in ("watch", "follow", "run"):
            raise InputError('"type" must be "watch", "follow", "run" or "unsubscribe"')
        if id in self._subscriptions:
            raise ConflictError(f'the id "{id}" is in use on this socket')
        if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise BusyError(f"a socket carries at most {MAX_SUBSCRIPTIONS} subscriptions at once")
        context, subscription = self._context, _Subscription(id)
        authorize(context.caller)
        context.charge_rate_limit()
        work: Callable[[], Awaitable[None]]
        if kind == "watch":
            topic = (await read_fields(read_request, fields, _Watch)).topic
            work = partial(watch_topic, context, topic, partial(subscription.send, topic=topic))
        elif kind == "follow":
            work = partial(self._follow, subscription, await read_fields(read_request, fields, _Follow))
        else:
            require_queue_room(context, size)
            start = await read_fields(read_request, fields, _Start)
            run = await start_run(context, start.node, start)
            subscription.attached_run = None if start.detach else run
            work = partial(_forward, subscription, run.log, 0)
        self._subscriptions[id] = subscription
        self._nursery.start_soon(self._serve, subscription, work)

    async def _serve(self, subscription: _Subscription, work: Callable[[], Awaitable[None]]) -> None:
        """Do the work, and send its last message, by which time the subscription's id is free again."""
        with subscription.scope:
            last = partial(subscription.send, "end")
            try:
                await work()
            except LcdataError as error:
                last = partial(self.send_error, subscription.id, error)
            finally:
                if subscription.attached_run is not None:
                    subscription.attached_run.stop()
                if self._subscriptions.get(subscription.id) is subscription:
                    del self._subscriptions[subscription.id]
            await last()
        subscription.done.set()

    async def _follow(self, subscription: _Subscription, follow: _Follow) -> None:
        log = await self._context.server.run_registry.events(follow.run_id, self._context.can_access_run)
        if follow.after > log.count:
            raise InputError(f"the run has only {log.count} events so far")
        await _forward(subscription, log, follow.after)


async def _forward(subscription: _Subscription, log: EventLog, after: int) -> None:
    subscription.log = log
    while batch := await log.read(after):
        after += len(batch)
        await subscription.send("events", events=[msgspec.Raw(event) for event in batch])


def _take_id(fields: dict[str, Any]) -> str:
    id = fields.pop("id", None)
    if not isinstance(id, str) or not 0 < len(id) <= _MAX_ID_CHARS:
        raise InputError(
            f'a message needs an "id": a string of 1 to {_MAX_ID_CHARS} characters that you choose'
        )
    return id
