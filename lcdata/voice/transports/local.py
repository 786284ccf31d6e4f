"""A conversation with no network: its transport is this machine's sound card, files or the keyboard."""

from collections.abc import Awaitable, Callable
from math import inf
from typing import Any

import msgspec
import trio

from lcdata._core.scopes import unwrapping_nursery
from lcdata.audio.pcm import seconds_of
from lcdata.errors import LcdataError
from lcdata.runtime import Runtime
from lcdata.runtime.warming import warm
from lcdata.voice.devices import RATE, Device, Keyboard
from lcdata.voice.listener import TRANSCRIPT_TIMEOUT
from lcdata.voice.protocol import Message, Played, Start, Stop, Transport
from lcdata.voice.session import converse


class _NullClipStore:
    """Speech is played as it comes, so no file is made for `audio_url`."""

    async def save(self, wav: bytes) -> str:
        return ""

    async def load(self, url: str) -> None:
        return None


class Activity:
    """Tells from the events whether the agent is waiting for the caller."""

    def __init__(self, says_listening: bool) -> None:
        self._says_listening = says_listening
        self._busy_until = inf if says_listening else -inf
        self._runs: set[str] = set()

    @property
    def is_listening(self) -> bool:
        return not self._runs and trio.current_time() >= self._busy_until

    def expect_reply(self) -> None:
        self._busy_until = inf

    def observe(self, event: dict[str, Any]) -> None:
        match event["event"], self._says_listening:
            case ("speech_started" | "conversation_ended", _) | ("run_started", True):
                self._busy_until = inf
            case ("listening", _) | ("resumed", False) | ("error", _):
                self._busy_until = -inf
            case "speech_ended", False:  # a sound during a reply may be ignored, with no event
                self._busy_until = trio.current_time() + TRANSCRIPT_TIMEOUT
            case "run_started", False:
                self._runs.add(event["run_id"])
                self._busy_until = -inf
            case "turn_completed", False:
                self._runs.discard(event["run_id"])


class _Client:
    """Does for a device what a client of the socket does: it pauses, and reports what has played."""

    def __init__(
        self, device: Device, activity: Activity, on_event: Callable[[dict[str, Any]], Awaitable[None]]
    ) -> None:
        self.ready = trio.Event()
        self._device, self._activity, self._on_event = device, activity, on_event
        self._outgoing, self.sent = trio.open_memory_channel[bytes | Message](inf)
        self._run_id = ""  # of the newest audio
        self._received = self._reported = 0  # bytes of that run's audio

    def send(self, message: bytes | Message) -> None:
        self._report_played()
        if not isinstance(message, bytes | Start):
            self._activity.expect_reply()
        self._outgoing.send_nowait(message)

    def is_agent_listening(self) -> bool:
        return self._activity.is_listening and not self.sent.statistics().current_buffer_used

    async def deliver(self, item: str | bytes) -> None:
        device = self._device
        if isinstance(item, bytes):
            self._received += len(item)
            device.play(item)
            self._report_played()
            return
        event = msgspec.json.decode(item)
        match event:
            case {"event": "ready"}:
                self.ready.set()
            case {"event": "error"} if not self.ready.is_set():
                raise LcdataError(event["error"])
            case {"kind": "audio", "run_id": run_id} if run_id != self._run_id:
                self._run_id, self._received, self._reported = run_id, 0, 0
            case {"event": "paused" | "resumed"}:
                device.paused = event["event"] == "paused"
            case {"event": "interrupted"}:
                device.queued.clear()
                device.paused, self._received = False, 0
        self._activity.observe(event)
        await self._on_event(event)

    def _report_played(self) -> None:
        if (played := self._received - len(self._device.queued)) > self._reported:
            self._reported = played
            self._outgoing.send_nowait(Played(seconds_of(played, RATE) * 1000, self._run_id))


async def converse_locally(
    runtime: Runtime,
    name: str,
    start: Start,
    device: Device,
    on_event: Callable[[dict[str, Any]], Awaitable[None]],
    on_end_refused: Callable[[str], None] = lambda error: None,
) -> None:
    """Talk to the node until the conversation or the device's input ends. `on_end` may still be running.

    Raises LcdataError if the conversation cannot start.
    """
    has_key = runtime.workspace.newest.node(name).conversation is not None
    client = _Client(device, Activity(has_key or start.speak is not None), on_event)

    async def capture() -> None:
        await client.ready.wait()
        await device.run(client.send, client.is_agent_listening)
        client.send(Stop())

    env = runtime.credentials.environment(start.env or runtime.settings.env)
    await warm(runtime, env, name, speak=start.speak)
    client.send(start)
    async with unwrapping_nursery() as nursery:
        nursery.start_soon(capture)
        transport = Transport(
            receive=client.sent.receive,
            send=client.deliver,
            clips=_NullClipStore(),
            trusted=True,
            times_silence=not isinstance(device, Keyboard),
            on_end_refused=on_end_refused,
        )
        if await converse(runtime, name, transport) in ("hang_up", "transfer"):
            await device.until_played()  # the last reply counts as played a moment before its end
        nursery.cancel_scope.cancel()
