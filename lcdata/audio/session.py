"""The connections and the utterance that a conversation hands to the run of one turn."""

import uuid
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import trio

from lcdata.audio.clips import ClipStore
from lcdata.audio.pcm import to_wav

RATE = 16000


@dataclass
class Session:
    """Connections that last from turn to turn. Their tasks end with the conversation."""

    nursery: trio.Nursery
    kept: dict[Hashable, Any] = field(default_factory=dict)


@dataclass
class Utterance:
    """What the person said or typed. The run knows it by `url`, which means nothing to any other run."""

    pcm: bytes = b""
    text: str | None = None  # at once if it was typed; else set by the step that transcribes it
    ended_ms: int | None = None  # where `pcm` ends, on the conversation's clock
    heard_by: str = ""  # the node whose provider has been hearing it live
    early: Callable[[], Awaitable[Any]] | None = None  # gives that provider's transcript, or None
    # By node: a turn that starts again does not transcribe again.
    transcripts: dict[str, Any] = field(default_factory=dict)
    settled: trio.Event = field(default_factory=trio.Event)  # set once it is transcribed, or that has failed
    url: str = field(default_factory=lambda: f"live:{uuid.uuid4().hex}")


class TurnClipStore(NamedTuple):
    clips: ClipStore
    utterance: Utterance
    confirmed: trio.Event

    async def save(self, wav: bytes) -> str:
        await self.confirmed.wait()  # a turn that is discarded leaves no file
        return await self.clips.save(wav)

    async def load(self, url: str) -> bytes | None:
        return to_wav(self.utterance.pcm, RATE) if url == self.utterance.url else await self.clips.load(url)
