"""Starts a conversation's runs: its turns, announcements and replays, and `on_end`."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Protocol, runtime_checkable

import trio
from msgspec.structs import replace

from lcdata.audio.session import Session, TurnClipStore, Utterance
from lcdata.catalog import Node, reachable
from lcdata.config.credentials import Environment
from lcdata.config.settings import Settings
from lcdata.engine import Event, Run, Services
from lcdata.errors import LcdataError
from lcdata.providers.protocols import LiveTranscript
from lcdata.runtime import RunPurpose, Runtime
from lcdata.runtime.speech_nodes import own_speech_step, speech_node
from lcdata.voice import turn_nodes
from lcdata.voice.control import TurnControl
from lcdata.voice.output import ClientOutput
from lcdata.voice.prompt_warming import warm_prompts
from lcdata.voice.protocol import Start, Transport
from lcdata.voice.state import ConversationState
from lcdata.voice.turn import Turn

OpenLiveTranscript = Callable[[Callable[[str], None]], LiveTranscript | None]


@runtime_checkable
class SpeechNode(Protocol):
    """A node type whose provider can keep a connection open for a conversation."""

    kind: str  # "stt" or "tts"

    async def live(self, services: Services, env: Environment) -> Any: ...


class TurnRuns:
    def __init__(
        self,
        runtime: Runtime,
        state: ConversationState,
        settings: Settings,
        start: Start,
        transport: Transport,
        output: ClientOutput,
        on_hand_off: Callable[[], None],
        on_run: Callable[[Run], None],
    ) -> None:
        self.env = runtime.credentials.environment(start.env)
        self.can_transcribe = False
        self.live_stt: tuple[str, OpenLiveTranscript] | None = None  # the node's name, and how to begin
        self._runtime, self._state, self._settings = runtime, state, settings
        self._start, self._transport, self._output = start, transport, output
        self._on_hand_off, self._on_run = on_hand_off, on_run
        self._session: Session | None = None
        self._apologies: dict[str, tuple[str, Run]] = {}  # by node: the text, and the run that synthesises it
        # These walk a node's steps, and give the same for each of its turns.
        self._find_speech_node, self._own_speech_step = cache(speech_node), cache(own_speech_step)
        self._spoken_turn = cache(turn_nodes.spoken_turn)
        transport.on_begin(state)

    @property
    def _adds_speech(self) -> bool:
        """Whether the node that answers gets the `stt` and `tts` steps that it lacks."""
        state = self._state
        has_key = state.first_node.conversation is not None
        return has_key or self._start.speak is not None or state.node is not state.first_node

    def _speech_node(self, kind: str) -> str:
        if kind == "tts" and self._start.speak is False:
            return turn_nodes.TEXT_VOICE
        return self._find_speech_node(self._state.catalog, kind, self._state.node, self._state.first_node)

    async def connect_speech(self, session: Session | None) -> None:
        """Open the connections of the answering node's speech. Without a session, only check that it can."""
        self._session, catalog = session, self._state.catalog
        nodes = reachable(catalog, self._state.node)
        if self._adds_speech:
            nodes += [catalog.nodes[self._speech_node(kind)] for kind in ("stt", "tts")]
        speech = {node.name: node.body for node in nodes if isinstance(node.body, SpeechNode)}
        services = replace(self._runtime.services, session=session)
        stt = [name for name, body in speech.items() if body.kind == "stt"]
        self.can_transcribe, self.live_stt = bool(stt), None
        if len(stt) == 1 and (open_live := await speech[stt[0]].live(services, self.env)) is not None:
            self.live_stt = stt[0], open_live
        for body in (body for body in speech.values() if body.kind == "tts"):
            await body.live(services, self.env)
        if session is not None:
            history = self._settings.voice_history
            session.nursery.start_soon(warm_prompts, services, self.env, self._state, history)

    def basis(self) -> tuple[Any, ...]:
        """Return all that a turn started now would depend on, besides what the caller said."""
        return self._state.node, self._state.state, self._state.history(self._settings.voice_history)

    def start_turn(self, utterance: Utterance) -> Turn:
        """Start a turn whose output and side effects are held back until `confirm`."""
        state, node = self._state, self._state.node
        input = state.input | {"history": state.history(self._settings.voice_history)}
        has_stt = bool(self._own_speech_step(state.catalog, node, "stt"))
        root, adds_stt = None, self._adds_speech and not has_stt
        if self._adds_speech:
            stt = self._speech_node("stt") if utterance.pcm else ""
            tts = "" if self._start.speak is False else self._speech_node("tts")
            root = self._spoken_turn(state.catalog, node, stt, tts)
        as_message = not utterance.pcm and (adds_stt or "message" in node.inputs)
        if as_message:
            input["message"] = utterance.text
        if not as_message or ("audio_url" in node.inputs and node.inputs["audio_url"].required):
            input["audio_url"] = utterance.url
        return self._start_held(input, root, utterance)

    def start_announcement(self, text: str) -> Turn:
        root = turn_nodes.announcement(self._state.node, self._speech_node("tts"))
        return self._start_held({"text": text}, root, None)

    def start_apology(self, text: str) -> Turn:
        """Start an announcement that no limit refuses, and that therefore must not call a provider each time.

        A node's first `text` is synthesised by a run that no interruption stops. Each apology replays that.
        """
        node, voice = self._state.node, self._speech_node("tts")
        root = turn_nodes.announcement(node, voice)
        if voice != turn_nodes.TEXT_VOICE:
            if node.name not in self._apologies:
                services = replace(self._runtime.services, clips=self._transport.clips, session=self._session)
                run = self._prepare(node.name, {"text": text}, root, services, "apology")
                self._apologies[node.name] = text, self._launch(run, "apology")
            text, synthesis = self._apologies[node.name]
            root = turn_nodes.replay(node, synthesis, 0, [])
        return self._start_held({"text": text}, root, None, "apology")

    def stop_apologies(self) -> None:
        for _, synthesis in self._apologies.values():
            if not synthesis.finished.is_set():
                synthesis.stop()

    def confirm(self, turn: Turn) -> None:
        self._runtime.confirm(turn.run)

    async def transcribe(self, utterance: Utterance) -> None:
        """Set the utterance's `text`, by a run that does nothing else. If that fails, it stays None."""
        utterance.early = None  # its connection has closed
        node = self._state.node
        root = turn_nodes.transcription(node, self._speech_node("stt"))
        confirmed = trio.Event()
        confirmed.set()
        clips = TurnClipStore(self._transport.clips, utterance, confirmed)
        services = replace(self._runtime.services, clips=clips, utterance=utterance)
        with suppress(LcdataError):  # a limit, or a shutdown
            run = self._launch(self._prepare(node.name, {"audio_url": utterance.url}, root, services))
            await run.finished.wait()

    def start_on_end(self, node: str, input: dict[str, Any]) -> Run:
        """`input` comes from templates, so it is converted as a step's is: a list may fill a string."""
        self._state.catalog.node(node).check_input(input, True)
        services = replace(self._runtime.services, clips=self._transport.clips)
        control = TurnControl(self._state, None, turn_nodes.TEXT_VOICE, lambda: None)
        run = self._prepare(node, input, None, replace(services, conversation=control), "on_end")
        return self._launch(run, "on_end")

    def _start_held(
        self,
        input: dict[str, Any],
        root: Node | None,
        utterance: Utterance | None,
        purpose: RunPurpose = "turn",
    ) -> Turn:
        control = TurnControl(self._state, utterance, self._speech_node("tts"), self._on_hand_off)
        services = replace(
            self._runtime.services,
            clips=TurnClipStore(self._transport.clips, utterance or Utterance(), control.confirmed),
            session=self._session,
            utterance=utterance,
            conversation=control,
        )
        run = self._prepare(self._state.node.name, input, root, services, purpose)
        run.hold(control.confirmed)
        return Turn(self._launch(run, purpose), control, utterance, self._output, self._start_replay)

    def _start_replay(self, source: Run, after: int, originals: list[Event]) -> Run:
        root = turn_nodes.replay(source.node, source, after, originals)
        return self._launch(self._prepare(source.node.name, {}, root, self._runtime.services))

    def _prepare(
        self,
        name: str,
        input: dict[str, Any],
        root: Node | None,
        services: Services,
        purpose: RunPurpose = "turn",
    ) -> Run:
        run = self._runtime.prepare(
            name,
            input,
            env=self._start.env,
            services=services,
            catalog=self._state.catalog,
            root=root,
            input_checked=root is not None,  # the step that calls the node checks it
            trusted=self._transport.trusted,
            client=self._transport.client,
            conversation_id=self._state.id,
        )
        return run if purpose == "apology" else self._transport.adapt_run(run, purpose == "on_end")

    def _launch(self, run: Run, purpose: RunPurpose = "turn") -> Run:
        self._runtime.launch_for_conversation(run, purpose)
        self._on_run(run)
        return run
