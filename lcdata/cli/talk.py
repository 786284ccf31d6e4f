"""`lcdata talk`"""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import trio
from cyclopts import Parameter

from lcdata._core.scopes import unwrapping_nursery
from lcdata.audio.pcm import to_wav
from lcdata.catalog import Node
from lcdata.cli import output, saving
from lcdata.cli.following import interrupts
from lcdata.cli.inputs import read_input
from lcdata.cli.options import CURRENT_FOLDER, EnvName, NodeName, ProjectFolder, load_project
from lcdata.engine import Run
from lcdata.errors import InputError
from lcdata.runtime import ProjectFiles, open_runtime
from lcdata.voice.devices import RATE, AudioFiles, Device, Keyboard, SoundCard
from lcdata.voice.protocol import Start
from lcdata.voice.simulated_carrier import SimulatedCall, TransferOutcome
from lcdata.voice.transports.local import converse_locally
from lcdata.voice.turn_nodes import TEXT_VOICE

_STDIN = 0


def talk(
    name: NodeName,
    /,
    *,
    audio: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    text: bool = False,
    speak: bool = False,
    phone: bool = False,
    transfer: TransferOutcome | None = None,
    save_audio: Path | None = None,
    input: Annotated[list[str] | None, Parameter(alias="-i", json_list=False)] = None,
    env: EnvName = None,
    barge_in: Annotated[bool, Parameter(negative="--no-barge-in")] = True,
    project: ProjectFolder = CURRENT_FOLDER,
) -> int:
    """Talk to a node by microphone and speaker, until the conversation ends or Ctrl-C.

    Args:
        audio: Files to say instead, at real-time pace. Each waits until the agent is listening.
            In place of a file, keys:42# presses those keys of a phone.
        text: Type instead, a line to a turn, and read the replies. An empty line is a silence.
        speak: Give the node the speech steps that it lacks, so that any node can be talked to.
            An agent, or a node with a conversation key, gets them anyway.
        phone: Make it a phone call, through a simulated carrier. -i from=NUMBER sets the caller's number,
            and a line of typed digits presses those keys.
        transfer: With --phone, what a transfer comes to: answered, unless this says otherwise.
        save_audio: Write what the replies played to this WAV file.
        input: key=value, given to every turn.
        barge_in: Without headphones, turn it off: the microphone is then muted while a reply plays.
    """
    if text and (audio or speak or phone or save_audio):
        raise InputError(
            "--text has no sound, so it cannot go with --audio, --speak, --phone or --save-audio"
        )
    if transfer and not phone:
        raise InputError("--transfer goes with --phone")
    if text and any(pair.partition("=")[2] == "-" for pair in input or []):
        raise InputError('--text reads standard input, so no input can be "-"; use key=@file')
    files = load_project(project)
    node = files.catalog.node(name)
    if save_audio is not None:
        saving.check_target(save_audio)
    values = read_input(None, input or [], files.settings.max_upload_mb)
    speak = speak or (node.type == "agent" and "audio_url" not in node.inputs)
    start = Start(
        sample_rate=RATE,
        input=values,
        env=env or "",
        speak=False if text else speak or None,
        resume=True,
        run_events=["run_started", "sentence", "step_completed", "run_completed"],
    )
    call = _phone_call(name, start, transfer) if phone else None
    if not phone and start.speak is None and node.conversation is None and "audio_url" not in node.inputs:
        output.note(f"lcdata: warning: {name} has no input audio_url; to give it a voice, add --speak")
    device = (
        Keyboard() if text else AudioFiles(audio, files.settings) if audio else SoundCard(barge_in, phone)
    )
    device.recording = save_audio is not None
    transcript = _Transcript(shows_caller=not (text and os.isatty(_STDIN)))
    if call is not None:
        from lcdata.server.simulated_call import simulate_call  # only a phone call needs the server

        converse = partial(simulate_call, files, call)
    else:
        converse = partial(_converse, files, node, start)

    async def main() -> int:
        talking, ending = trio.CancelScope(), trio.CancelScope()

        async def watch_signals() -> None:
            async for _ in signals:
                (ending if talking.cancel_called else talking).cancel()

        with interrupts() as signals:
            async with unwrapping_nursery() as nursery:
                nursery.start_soon(watch_signals)
                await converse(device, transcript.print_event, talking, ending)
                nursery.cancel_scope.cancel()
        return output.INTERRUPTED if talking.cancel_called else transcript.status

    try:
        return trio.run(main)
    finally:
        if save_audio is not None and device.played:
            saving.save_audio(save_audio, to_wav(bytes(device.played), RATE))


def _phone_call(name: str, start: Start, transfer: TransferOutcome | None) -> SimulatedCall:
    for key in sorted(start.input.keys() - {"from", "to"}):
        raise InputError(f'a phone call has no input "{key}"; with --phone, -i sets only from and to')
    numbers = {f"{key}_number": number for key, number in start.input.items()}
    return SimulatedCall(node=name, env=start.env, transfer=transfer or "answered", **numbers)


async def _converse(
    files: ProjectFiles,
    node: Node,
    start: Start,
    device: Device,
    on_event: Callable[[dict[str, Any]], Awaitable[None]],
    talking: trio.CancelScope,
    ending: trio.CancelScope,
) -> None:
    async with open_runtime(files) as runtime:
        runtime.recorder = on_end = _OnEndWatcher(node)
        with talking:
            await converse_locally(runtime, node.name, start, device, on_event, on_end.fail)
        with ending:
            await runtime.drain()  # for a write that has begun, and `on_end`
    if on_end.error is not None:
        await on_event({"event": "error", "error": on_end.error})


class _OnEndWatcher:
    """A `RunRecorder` that keeps only the error of `on_end`, which runs after the last event."""

    def __init__(self, node: Node) -> None:
        self.error: str | None = None
        self._name = node.conversation.on_end.node if node.conversation and node.conversation.on_end else None

    def fail(self, error: str) -> None:
        self.error = f"on_end, {self._name}: {error}"

    def schedule_write(self, run: Run) -> None:
        pass

    async def save(self, run: Run) -> None:
        if run.node.name == self._name and run.record.error:
            self.fail(run.record.error)
        elif run.status == "suspended":
            output.note(f"on_end, {run.node.name}, is suspended; to go on: lcdata resume {run.id}")


class _Transcript:
    """Prints who said what."""

    def __init__(self, shows_caller: bool) -> None:
        self.status = 0
        self._shows_caller = shows_caller
        self._sentence = ("", "", 0)  # the last one that was spoken: its run, its step and its end
        self._answered_run = ""  # the last one that the caller started; the others are announcements
        self._is_transferring = False

    async def print_event(self, event: dict[str, Any]) -> None:
        if line := self._line(event):
            await trio.to_thread.run_sync(output.result, line, abandon_on_cancel=True)

    def _line(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"event": "ready"}:
                return "(listening)"
            case {"event": "transcript", "final": True} if self._is_transferring:
                self._is_transferring = False  # this turn is the note that the transfer failed
                return f"(the agent is told: {event['text'].strip('[]')})"
            case {"event": "transcript", "final": True}:
                self._answered_run = event["run_id"]
                return f"you: {event['text']}" if self._shows_caller else None
            case {"kind": "audio"}:
                last, self._sentence = self._sentence, (event["run_id"], event["path"], event["text_end"])
                return f"  {event['text']}" if self._sentence != last else None
            case {"event": "step_completed", "node": node, "output": {"text": text}} if node == TEXT_VOICE:
                return f"  {text}"
            case {"event": "run_completed", "output": {"response": str(text)}} if (
                self._sentence[0] != event["run_id"]
            ):
                return "\n".join(f"  {line}" for line in text.splitlines() if line.strip())
            case {"event": "interrupted"}:
                return "(interrupted)"
            case {"event": "handed_off"}:
                return f"(handed off to {event['node']})"
            case {"event": "transfer"}:
                self._is_transferring = True
                return f"(transfer to {event['to']})"
            case {"event": "carrier_dialled"}:
                return f"(the carrier dials {event['to']}: {event['outcome']})"
            case {"event": "carrier_said"}:  # the server has it speak only to refuse a call, or after a fault
                self.status = output.FAILED
                return f"(the carrier says: {event['text']})"
            case {"event": "conversation_ended", "reason": reason} if reason != "stop":
                return f"(ended: {reason})"
            case {"event": "error" | "turn_completed", "error": str(error)}:
                self.status = output.FAILED
                return f"(failed: {error})"
            case {"event": "turn_completed", "first_audio_ms": float(ms)} if (
                event["run_id"] == self._answered_run
            ):
                return f"(first audio {ms:.0f} ms after you stopped)"
        return None
