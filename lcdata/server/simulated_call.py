"""One phone call with no carrier: a private server on loopback, and a simulated carrier that calls it."""

import secrets
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from math import inf
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from lcdata._core.scopes import unwrapping_nursery
from lcdata.config.credentials import Credentials
from lcdata.runtime import ProjectFiles
from lcdata.runtime.warming import warm
from lcdata.server.serving import listening, open_server_state
from lcdata.server.state import ServerState
from lcdata.voice.conversation import check_start_input, check_takes_calls
from lcdata.voice.devices import Device
from lcdata.voice.phone.call import EVENT_OBSERVER
from lcdata.voice.protocol import Message
from lcdata.voice.simulated_carrier import SimulatedCall, SimulatedCarrier
from lcdata.voice.transports.local import Activity


async def simulate_call(
    files: ProjectFiles,
    call: SimulatedCall,
    device: Device,
    on_event: Callable[[dict[str, Any]], Awaitable[None]],
    talking: trio.CancelScope,
    ending: trio.CancelScope,
) -> None:
    """Hold the call, and then wait for its `on_end`. Raises `LcdataError` if the call cannot be made.

    `on_event` gets the conversation's events and the carrier's. Cancel `talking` to hang up, and `ending` to
    stop waiting for `on_end`.
    """
    # The webhook makes these checks too, but answers only with an apology.
    check_takes_calls(node := files.catalog.node(call.node))
    check_start_input(node, {"from": call.from_number, "to": call.to_number, "call_id": "-"})
    env = files.credentials.environment(call.env or files.settings.env)
    auth_token, activity, ready = secrets.token_hex(16), Activity(says_listening=True), trio.Event()
    events, unreported = trio.open_memory_channel[dict[str, Any]](inf)
    conversation_id = ""

    def observe(event: dict[str, Any]) -> None:
        nonlocal conversation_id
        if event["event"] == "ready":
            conversation_id = event["conversation_id"]
            ready.set()
        activity.observe(event)
        events.send_nowait(event)

    async def report() -> None:
        async for event in unreported:
            await on_event(event)

    async def speak(carrier: SimulatedCarrier) -> None:
        def send(message: bytes | Message) -> None:
            if not isinstance(message, bytes):
                activity.expect_reply()
            carrier.send(message)

        await ready.wait()
        await device.run(send, lambda: activity.is_listening)
        calling.cancel_scope.cancel()

    async with unwrapping_nursery() as nursery, events:
        nursery.start_soon(report)
        EVENT_OBSERVER.set(observe)
        async with _private_server(files, auth_token) as server, listening(server, schedules=False) as url:
            with talking:
                await warm(server.runtime, env, call.node)
                carrier = SimulatedCarrier(url, auth_token, call, device, events.send_nowait)
                async with unwrapping_nursery() as calling:
                    calling.start_soon(speak, carrier)
                    await carrier.run()
                    calling.cancel_scope.cancel()
            with ending:
                for conversation in list(server.runtime.conversations):
                    conversation.end("disconnect")  # or the drain might come first, and say "shutdown"
                await server.runtime.drain()
                if error := await _on_end_error(server, conversation_id):
                    events.send_nowait({"event": "error", "error": error})


@asynccontextmanager
async def _private_server(files: ProjectFiles, auth_token: str) -> AsyncIterator[ServerState]:
    """Open a server that can run beside the project's own, and that has no access to a Twilio account."""
    no_account = {"twilio_account_sid": "", "twilio_phone_number": "", "twilio_base_url": ""}
    environments = {
        name: replace(env, twilio_auth_token=auth_token, **no_account)
        for name, env in files.credentials.environments.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        settings = replace(
            files.settings,
            host="127.0.0.1",
            port=0,
            public_url="",
            cluster_url="",
            require_jwt=True,
            jwt_secret=secrets.token_hex(32),
            store_path=str(Path(folder, "lcdata.db")),
            state_path=folder,
            conversation_history=1,
        )
        private = replace(files, settings=settings, credentials=Credentials(environments))
        async with open_server_state(private) as server:
            # Only the server's own history is temporary. Nodes use the project's graphs and vectors.
            runtime = server.runtime
            runtime.services = replace(runtime.services, settings=files.settings)
            runtime.workspace.settings = files.settings
            runtime.services.mask.add([*files.credentials.secrets(), *files.settings.secrets()])
            yield server


async def _on_end_error(server: ServerState, conversation_id: str) -> str | None:
    match msgspec.json.decode(await server.conversation_history.record(conversation_id) or b"null"):
        case {"on_end": {"node": node, "error": str(error)}}:
            return f"on_end, {node}: {error}"
        case {"on_end": {"node": node, "status": "suspended"}}:
            return f"on_end, {node}: it waits, and a simulated call keeps no run to go on with"
    return None
