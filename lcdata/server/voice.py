"""A live conversation over a WebSocket."""

import trio
from quart import Blueprint, websocket

from lcdata.errors import BusyError, ClosingError
from lcdata.server.requests import json_object
from lcdata.server.site import current
from lcdata.voice.conversation import Party, converse
from lcdata.voice.protocol import Message, Stop, read_message

routes = Blueprint("voice", __name__)


@routes.websocket("/ws/voice/<name>")
async def voice_socket(name: str) -> None:
    visit, socket = current(), websocket._get_current_object()  # type: ignore[attr-defined]
    site, runtime = visit.site, visit.site.runtime
    visit.caller.require(name)
    runtime.versions.catalog_of(name).node(name)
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
                    return read_message(await json_object(message, "the message"))
                return message or b""  # an empty frame comes as None
        return Stop()

    async def stop_with_the_server() -> None:
        await site.drained.wait()
        receiving.cancel()

    def permit(env: str) -> None:
        visit.caller.require(name, env)
        visit.spend()

    site.conversations.add(socket)
    try:
        await socket.accept()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_with_the_server)
            party = Party(
                receive=receive, send=socket.send, clips=visit.links, client=visit.caller.name, permit=permit
            )
            await converse(runtime, name, party)
            nursery.cancel_scope.cancel()
        await socket.close(1001 if site.drained.is_set() else 1000)
    finally:
        site.conversations.remove(socket)
