"""`lcdata talk`"""

import math
from pathlib import Path
from typing import Annotated, Any

import msgspec
import trio
from cyclopts import Parameter

from lcdata._core.scopes import unwrapping_nursery
from lcdata.audio.pcm import to_wav
from lcdata.cli import output, saving
from lcdata.cli.following import interrupts
from lcdata.cli.inputs import read_input
from lcdata.cli.options import HERE, NodeName, ProjectFolder
from lcdata.cli.project import load
from lcdata.errors import LcdataError
from lcdata.runtime import ProjectFiles, open_runtime
from lcdata.runtime.warming import warm
from lcdata.voice.conversation import Transport, converse
from lcdata.voice.devices import RATE, Devices, Recordings
from lcdata.voice.protocol import Message, Start, Stop


def talk(
    name: NodeName,
    /,
    *,
    audio: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    save_audio: Path | None = None,
    input: Annotated[list[str] | None, Parameter(alias="-i", json_list=False)] = None,
    env: Annotated[str, Parameter(alias="-e")] = "",
    barge_in: Annotated[bool, Parameter(negative="--no-barge-in")] = True,
    project: ProjectFolder = HERE,
) -> int:
    """Talk to a voice pipeline by microphone and speaker, until Ctrl-C.

    Parameters
    ----------
    audio
        Files to say instead, at real-time pace. Each waits for the reply to the one before.
    save_audio
        Write what the replies played to this WAV file.
    input
        key=value, given to every turn.
    env
        An environment of the credentials file.
    barge_in
        Without headphones, turn it off: the microphone is then muted while a reply plays.
    """
    files = load(project)
    files.catalog.node(name)
    if save_audio is not None:
        saving.check_target(save_audio)
    start = Start(
        sample_rate=RATE, input=read_input(None, input or [], files.settings.max_upload_mb), env=env
    )
    room = Recordings(audio, files.settings) if audio else Devices(barge_in)
    room.keeps = save_audio is not None
    try:
        return trio.run(_talk, files, name, start, room)
    finally:
        if save_audio is not None and room.played:
            saving.save_audio(save_audio, to_wav(bytes(room.played), RATE))


class _Unkept:
    """Speech is played as it comes, so no file is made for `audio_url`."""

    async def save(self, wav: bytes) -> str:
        return ""

    async def load(self, url: str) -> None:
        return None


async def _talk(files: ProjectFiles, name: str, start: Start, room: Devices | Recordings) -> int:
    say, said = trio.open_memory_channel[bytes | Message](math.inf)
    transcript = _Transcript(room)

    async def speak() -> None:
        await transcript.ready.wait()
        await room.run(say.send_nowait)
        say.send_nowait(Stop())

    async def watch() -> None:
        await anext(signals)
        transcript.status = output.INTERRUPTED
        nursery.cancel_scope.cancel()

    with interrupts() as signals:
        async with open_runtime(files) as runtime, unwrapping_nursery() as nursery:
            nursery.start_soon(watch)
            await warm(runtime, files.credentials.environment(start.env or files.settings.env), name)
            say.send_nowait(start)
            nursery.start_soon(speak)
            await converse(
                runtime,
                name,
                Transport(receive=said.receive, send=transcript.take, clips=_Unkept(), trusted=True),
            )
            nursery.cancel_scope.cancel()
    return transcript.status


class _Transcript:
    """Plays the audio, and prints who said what."""

    def __init__(self, room: Devices | Recordings) -> None:
        self.ready, self.status = trio.Event(), 0
        self._room = room
        self._sentence: object = None

    async def take(self, item: str | bytes) -> None:
        if isinstance(item, bytes):
            self._room.queued += item
        elif line := self._line(msgspec.json.decode(item)):
            await trio.to_thread.run_sync(output.result, line, abandon_on_cancel=True)

    def _line(self, event: dict[str, Any]) -> str | None:
        self._room.busy = {"speech_started": True, "turn_completed": False, "error": False}.get(
            event["event"], self._room.busy
        )
        match event:
            case {"event": "ready"}:
                self.ready.set()
                return "(listening)"
            case {"event": "error"} if not self.ready.is_set():
                raise LcdataError(event["error"])
            case {"event": "transcript", "final": True}:
                return f"you: {event['text']}"
            case {"kind": "audio"} if self._sentence != (sentence := (event["run_id"], event["text_end"])):
                self._sentence = sentence
                return f"  {event['text']}"
            case {"event": "interrupted"}:
                self._room.queued.clear()
                return "(interrupted)"
            case {"event": "error" | "turn_completed", "error": str(error)}:
                self.status = output.FAILED
                return f"(failed: {error})"
            case {"event": "turn_completed", "first_audio_ms": float(ms)}:
                return f"(first audio {ms:.0f} ms after you stopped)"
            case {"event": "run_completed", "output": {"response": str(text)}} if (
                not self._room.queued and not self._sentence
            ):
                return f"  {text}"
        return None
