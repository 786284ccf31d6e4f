"""The pipelines that a conversation builds around a node: for a turn, an announcement and a replay."""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from lcdata.catalog import Call, Catalog, Node, NodeType, NodeTypes, Sequence, Step, Value
from lcdata.config.documents import Place
from lcdata.engine import Context, Event, Run
from lcdata.runtime.speech_nodes import own_speech_step, with_default_speech_nodes
from lcdata.templates import to_text
from lcdata.voice.forwarding import decode_event

# No node's name has a colon.
TEXT_VOICE, REPLAY = "default:text", "default:replay"
_NOWHERE = Place("")

_extended = WeakKeyDictionary[Catalog, Catalog]()
_extending = threading.Lock()


class _Text(NodeType):
    """Stands in for the voice in a conversation without speech."""

    pure = True

    def __init__(self) -> None:
        pass

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        context.emit("text", input["text"])
        return {"text": input["text"]}


class _Replay(NodeType):
    """Emits another run's audio again, from after a `seq` and until that run ends."""

    pure = True

    def __init__(self, source: Run, after: int, originals: list[Event]) -> None:
        self._log, self._after, self._originals = source.log, after, originals

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        while batch := await self._log.read(self._after):
            self._after += len(batch)
            for chunk in (event for event in map(decode_event, batch) if event.kind == "audio"):
                self._originals.append(chunk)
                details = {"sample_rate": chunk.sample_rate, "text": chunk.text, "text_end": chunk.text_end}
                context.emit("audio", chunk.pcm, **details)
                await context.breathe()
        return {}


def conversation_catalog(catalog: Catalog, like: Node, types: NodeTypes) -> Catalog:
    """Return the catalog with the default speech nodes and `TEXT_VOICE`, which is made once. Blocks."""
    with _extending:
        if catalog not in _extended:
            nodes = with_default_speech_nodes(catalog, like, types).nodes
            text_voice = _built_in(like, TEXT_VOICE, _Text())
            _extended[catalog] = replace(catalog, nodes=nodes | {TEXT_VOICE: text_voice})
        return _extended[catalog]


def spoken_turn(catalog: Catalog, node: Node, stt: str, tts: str) -> Node | None:
    """Put the `stt` node before `node` and the `tts` node after it, unless it has such a step of its own.

    Either name may be empty. Returns None if there is nothing to add.
    """
    stt = "" if own_speech_step(catalog, node, "stt") else stt
    tts = "" if own_speech_step(catalog, node, "tts") else tts
    if not stt and not tts:
        return None
    id = f"{node.name}_node" if node.name in ("input", "stt", "tts") else node.name

    def question(scope: Any) -> dict[str, Any]:
        if not stt:
            return dict(scope["input"])
        given = {name: value for name, value in scope["input"].items() if name != "audio_url"}
        return given | {"message": scope["stt"]["transcript"]}

    def response(scope: Any) -> Any:
        return scope[id].get("response")

    steps: list[Step] = [_call(id, node.name, question)]
    if stt:
        steps.insert(0, _call("stt", stt, lambda scope: {"audio_url": scope["input"]["audio_url"]}))
    if tts:
        speak = _call("tts", tts, lambda scope: {"text": response(scope)})
        speak.when = _value(lambda scope: response(scope) is not None and bool(str(response(scope)).strip()))
        speak.live_source = (id, "response")
        steps.append(speak)
    output = _value(lambda scope: {name: value for name, value in scope[id].items() if name != "history"})
    # So that what the added steps emit is concealed as the node's own output is.
    return replace(_pipeline(node, steps, output), secret_outputs=node.secret_outputs)


def announcement(node: Node, voice: str) -> Node:
    """Return a pipeline that speaks its input `text` in the name of `node`."""
    speak = _call("say", voice, lambda scope: {"text": to_text(scope["input"]["text"])})
    return _pipeline(node, [speak], _value(lambda scope: {}))


def transcription(node: Node, stt: str) -> Node:
    """Return a pipeline that only transcribes its input `audio_url`, in the name of `node`."""
    hear = _call("stt", stt, lambda scope: dict(scope["input"]))
    return _pipeline(node, [hear], _value(lambda scope: {}))


def replay(node: Node, source: Run, after: int, originals: list[Event]) -> Node:
    """Return a pipeline that emits the audio of `source`. Its input may give the `text` of that audio."""
    step = _call("replay", REPLAY, lambda scope: dict(scope["input"]))
    step.inline = _built_in(node, REPLAY, _Replay(source, after, originals))
    return _pipeline(node, [step], _value(lambda scope: {}))


def _value(get: Callable[[Any], Any]) -> Value:
    return Value(None, get, renders=False)


def _call(id: str, node: str, input: Callable[[Any], dict[str, Any]]) -> Call:
    return Call(id=id, place=_NOWHERE, node=node, input=_value(input))


def _pipeline(node: Node, steps: list[Step], output: Value) -> Node:
    body = Sequence(id="", place=_NOWHERE, steps=steps, output=output)
    return replace(_built_in(node, node.name, body), type="pipeline", secret_inputs=node.secret_inputs)


def _built_in(like: Node, name: str, body: NodeType | Sequence) -> Node:
    return Node(
        name=name,
        type="",
        description="",
        folder=like.folder,
        written={},
        files_read={},
        inputs={},
        declared_outputs={},
        check_input=lambda input, from_templates: input,
        secret_inputs=frozenset(),
        secret_outputs=frozenset(),
        limits=None,
        idempotent=False,
        body=body,
    )
