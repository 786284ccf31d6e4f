"""A caller with an open microphone, who leaves it to the server to notice when they have finished."""

import json
import os
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

import script
import trio
from clips import RATE, Clip
from results import WrongResult
from servers import Server
from wire import Wire, open_socket, start_call

PATIENCE = 8.0  # seconds without a reply, after which the caller gives up
_FRAME_SECONDS, _FRAME_BYTES = 0.02, 640
# A binary frame with a mask of zeros, so that a hundred microphones cost the load generator little.
_HEADER = b"\x82\xfe" + _FRAME_BYTES.to_bytes(2, "big") + bytes(4)


@dataclass
class Exchange:
    """One utterance and what came back. Times are from `time.monotonic`."""

    clip: Clip
    turn: int  # of the reply to the whole utterance
    spoken_until: float  # its last voiced sample
    answered_at: float | None = None
    cut_off: bool = False  # there was audio before the end, or a reply to a part of the words
    heard_seconds: float = 0
    stages: dict[str, float | None] = field(default_factory=dict)  # as lcdata reports them
    answered: trio.Event = field(default_factory=trio.Event)
    whole: trio.Event = field(default_factory=trio.Event)

    @property
    def latency(self) -> float:
        return PATIENCE if self.answered_at is None else self.answered_at - self.spoken_until

    def hear(self, pcm: bytes, now: float) -> None:
        samples = memoryview(pcm).cast("h")
        # The median, since a resampler rings where the level changes.
        levels = sorted(samples[:: max(1, len(samples) // 15)])
        turn = script.turn_at(levels[len(levels) // 2]) if levels else 0
        if not turn:
            return
        if now < self.spoken_until or (turn != self.turn and self.answered_at is None):
            self.cut_off = True
        elif turn == self.turn:
            self.answered_at = self.answered_at or now
            self.answered.set()
            self.heard_seconds += len(samples) / RATE
            if self.heard_seconds > 0.9 * script.REPLY_SECONDS:  # the last frame may be mostly padding
                self.whole.set()


class SpeakingCaller:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._frames: deque[bytes] = deque()
        self._captured_until = 0.0  # the end of the last frame that was sent
        self._exchange: Exchange | None = None

    async def open_microphone(self, task_status: trio.TaskStatus = trio.TASK_STATUS_IGNORED) -> None:
        """Send each frame when its last sample would have been captured, and silence between utterances."""
        self._captured_until = time.monotonic()
        task_status.started()
        while True:
            await trio.sleep(max(0, self._captured_until + _FRAME_SECONDS - time.monotonic()))
            frame = _HEADER + (self._frames.popleft() if self._frames else b"").ljust(_FRAME_BYTES, b"\0")
            if os.write(self._wire.stream.socket.fileno(), frame) < len(frame):
                raise WrongResult("the server has stopped reading the caller's audio")
            self._captured_until += _FRAME_SECONDS

    async def say(self, clip: Clip) -> Exchange:
        """Returns at the reply's first audio, or when the caller gives up."""
        self._frames += (clip.pcm[at : at + _FRAME_BYTES] for at in range(0, len(clip.pcm), _FRAME_BYTES))
        seconds = len(clip.pcm) / 2 / RATE
        self._exchange = exchange = Exchange(clip, script.turn_for(clip.text), self._captured_until + seconds)
        with trio.move_on_after(seconds + PATIENCE):
            await exchange.answered.wait()
        return exchange

    async def hear_out(self) -> bool:
        """Wait for the rest of the reply. Gives whether it came."""
        if self._exchange.answered_at is not None:
            with trio.move_on_after(PATIENCE):
                await self._exchange.whole.wait()
        return self._exchange.whole.is_set()

    async def listen(self) -> None:
        async with aclosing(self._wire.messages()) as messages:
            async for message in messages:
                if isinstance(message, bytes):
                    if self._exchange:
                        self._exchange.hear(message, time.monotonic())
                elif '"error":"' in message:
                    raise WrongResult(message)
                elif '"turn_completed"' in message and self._exchange and self._exchange.answered_at:
                    self._exchange.stages = json.loads(message).get("stages") or {}
        raise WrongResult("the server hung up")


@asynccontextmanager
async def calling(server: Server) -> AsyncIterator[SpeakingCaller]:
    """The microphone is not open yet."""
    wire = await open_socket(server.port, "/ws/voice/call", server.token)
    async with wire.stream, trio.open_nursery() as nursery:
        with trio.fail_after(120):
            await start_call(wire, sample_rate=RATE, vad=True)
        caller = SpeakingCaller(wire)
        nursery.start_soon(caller.listen)
        yield caller
        nursery.cancel_scope.cancel()
