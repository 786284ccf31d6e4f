"""A live conversation over a WebSocket."""

import trio
from quart import websocket

from lcdata.config.documents import is_large
from lcdata.errors import BusyError, ClosingError
from lcdata.server.auth.rights import authorize
from lcdata.server.requests import json_object
from lcdata.server.routing import Router
from lcdata.server.state import RequestContext
from lcdata.server.ws.runs import GOING_AWAY, INTERNAL_ERROR, fault_barrier
from lcdata.voice.conversation import Transport, converse
from lcdata.voice.protocol import Message, Stop, read_message

routes = Router()


@routes.websocket("/ws/voice/<name>")
async def voice_socket(visit: RequestContext, name: str) -> None:
    socket = websocket._get_current_object()  # type: ignore[attr-defined]
    site, runtime = visit.site, visit.site.runtime
    authorize(visit.caller, node=name)
    runtime.workspace.catalog_for(name).node(name)
    if not runtime.accepting:
        raise ClosingError("lcdata is shutting down")
    if len(site.conversations) >= (most := runtime.settings.max_conversations):
        raise BusyError(f"{most} conversations are going (max_conversations); try again later", 10)
    receiving = trio.CancelScope()

    async def receive() -> bytes | Message:
        nonlocal receiving
        with trio.CancelScope() as receiving:
            if not site.drained.is_set():
                message = await socket.receive()
                if isinstance(message, str):
                    fields = await json_object(message, "the message")
                    if is_large(fields):
                        return await trio.to_thread.run_sync(read_message, fields)
                    return read_message(fields)
                return message or b""  # an empty frame comes as None
        return Stop()

    async def stop_with_the_server() -> None:
        await site.drained.wait()
        receiving.cancel()

    def permit(env: str, turns: int) -> None:
        authorize(visit.caller, node=name, env=env)
        visit.spend(turns)

    site.conversations.add(socket)
    try:
        await socket.accept()
        async with fault_barrier("conversation"), trio.open_nursery() as nursery:
            nursery.start_soon(stop_with_the_server)
            party = Transport(
                receive=receive, send=socket.send, clips=visit.links, client=visit.caller.name, permit=permit
            )
            faulted = await converse(runtime, name, party)
            await socket.close(INTERNAL_ERROR if faulted else GOING_AWAY if site.drained.is_set() else 1000)
            nursery.cancel_scope.cancel()
    finally:
        site.conversations.remove(socket)
