"""The `conversation` key, which any node may have: its keys as written, and their compiled form."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from lcdata.catalog.binding import Binder
from lcdata.catalog.fields import Field, read_fields
from lcdata.catalog.shapes import Reference
from lcdata.catalog.steps import Call
from lcdata.catalog.values import checked_template, compile_value
from lcdata.config.documents import Place
from lcdata.config.durations import Duration
from lcdata.config.settings import Settings
from lcdata.templates import Template

DEFAULT_APOLOGY = "Sorry, something went wrong. Could you say that again?"
_PREFIX = "voice_"
_SETTINGS = [field for field in msgspec.structs.fields(Settings) if field.name.startswith(_PREFIX)]
_DAY = 86400
_LONGEST = {
    **dict.fromkeys(("max_duration", "idle", "max_utterance"), _DAY),
    **dict.fromkeys(("min_speech", "pause", "silence", "max_silence", "dtmf_pause", "pre_roll"), 60),
}


class SilenceKeys(Struct, kw_only=True):
    after: Annotated[Duration, Meta(description="The silence, from the end of playback")] = msgspec.field(
        default_factory=lambda: Duration(8)
    )
    say: Annotated[str, Meta(description="A template for the prompt")] = "Are you still there?"
    times: Annotated[int, Meta(ge=0, description="How many prompts come before the conversation ends")] = 2


class EndKeys(Struct, kw_only=True):
    node: str
    input: Annotated[dict[str, Any], Meta(description="Its input; strings are templates")] = {}


class _OwnKeys(Struct, kw_only=True):
    greeting: Annotated[str | None, Meta(description="A template that is spoken first")] = None
    apology: Annotated[
        str | None, Meta(description="A template that is spoken when a turn fails or is refused")
    ] = None
    state: Annotated[dict[str, str | Field], Meta(description="The fields that `set` may store")] = {}
    on_silence: Annotated[SilenceKeys | None, Meta(description="Prompts for a caller who is silent")] = None
    on_end: Annotated[str | EndKeys | None, Meta(description="A node that runs once, at the end")] = None
    max_duration: Annotated[Duration | None, Meta(description="The conversation ends after this long")] = None
    record: Annotated[bool, Meta(description="Keep a recording of both sides")] = False
    public_inputs: Annotated[list[str], Meta(description="The inputs that a public token may set")] = []
    stt: Annotated[str, Meta(description="The node that hears; else the environment's default")] = ""
    tts: Annotated[str, Meta(description="The node that speaks; else the environment's default")] = ""
    voice: Annotated[str, Meta(description="A voice of the default speech provider, in place of `tts`")] = ""


# Each `voice_*` setting is a key too, without its prefix.
ConversationKeys: Any = msgspec.defstruct(
    "ConversationKeys",
    [(field.name.removeprefix(_PREFIX), field.type | None, None) for field in _SETTINGS],
    bases=(_OwnKeys,),
    kw_only=True,
    module=__name__,
)


class SilencePrompt(Struct, frozen=True):
    after: float
    say: Template
    times: int


class ConversationConfig(Struct, frozen=True, kw_only=True):
    place: Place
    greeting: Template | None
    apology: Template | None
    state: dict[str, Field]
    on_silence: SilencePrompt | None
    on_end: Call | None
    max_duration: float | None
    record: bool
    public_inputs: tuple[str, ...]
    speech_nodes: dict[str, str]  # by "stt" and "tts"
    voice: str
    settings: dict[str, Any]  # the `voice_*` settings that it overrides
    named_nodes: dict[str, tuple[str, Place]]  # by "stt", "tts" and "on_end", with the name's place


def compile_conversation(keys: _OwnKeys, place: Place, binder: Binder) -> ConversationConfig:
    spoken = Binder(binder.uses, allows_secrets=False)

    def template(text: str, place: Place) -> Template:
        compiled = checked_template(text, place, binder=spoken)
        _refuse_data((read, place) for read in compiled.references)
        return compiled

    on_silence = on_end = None
    if (silence := keys.on_silence) is not None:
        on_silence = SilencePrompt(
            silence.after, template(silence.say, place / "on_silence" / "say"), silence.times
        )
    if (end := EndKeys(node=keys.on_end) if isinstance(keys.on_end, str) else keys.on_end) is not None:
        input = compile_value(end.input, place / "on_end" / "input", Binder(binder.uses))
        on_end = Call(id="on_end", place=place / "on_end", node=end.node, input=input)
        _refuse_data(on_end.input.reads)
    given = {field.name: getattr(keys, field.name.removeprefix(_PREFIX)) for field in _SETTINGS}
    settings = {name: value for name, value in given.items() if value is not None}
    if "voice_silence" in settings:  # whoever sets the silence keeps the fixed rule
        settings.setdefault("voice_max_silence", Duration(0))
    _check_durations(keys, place)
    if keys.voice and keys.tts:
        (place / "voice").error(
            f'"tts" already chooses the voice; remove one, or set "voice_id" in "{keys.tts}"'
        )
    speech_nodes = {kind: name for kind, name in (("stt", keys.stt), ("tts", keys.tts)) if name}
    named_nodes = {kind: (name, place / kind) for kind, name in speech_nodes.items()}
    if end is not None:
        named_nodes["on_end"] = (
            end.node,
            place / "on_end" / "node" if end is keys.on_end else place / "on_end",
        )
    return ConversationConfig(
        place=place,
        greeting=None if keys.greeting is None else template(keys.greeting, place / "greeting"),
        apology=None if keys.apology is None else template(keys.apology, place / "apology"),
        state=read_fields(keys.state, place / "state"),
        on_silence=on_silence,
        on_end=on_end,
        max_duration=keys.max_duration,
        record=keys.record,
        public_inputs=tuple(keys.public_inputs),
        speech_nodes=speech_nodes,
        voice=keys.voice,
        settings=settings,
        named_nodes=named_nodes,
    )


def _check_durations(keys: Any, place: Place) -> None:
    for key, longest in _LONGEST.items():
        _check_range(getattr(keys, key), longest, place / key, key not in ("max_duration", "silence"))
    if keys.on_silence is not None:
        after, after_place = keys.on_silence.after, place / "on_silence" / "after"
        _check_range(after, _DAY, after_place, allows_zero=False)
        for key in ("max_duration", "idle"):
            if (limit := getattr(keys, key)) and after >= limit and after_place.clean:
                after_place.warn(
                    f'never comes, as "{key}" ({limit:g}s) ends the conversation first; shorten it'
                )
    # The project's settings are not known here, so a key that is left out counts as its default.
    silence = Settings().voice_silence if keys.silence is None else keys.silence
    said = f'"silence" ({silence:g}s{" by default" * (keys.silence is None)})'
    if keys.pause and keys.pause > silence > 0 and (place / "pause").clean:
        (place / "pause").error(
            f'is longer than {said}, which ends the turn; shorten it, or set a longer "silence"'
        )
    if keys.max_silence and keys.max_silence < silence and (place / "silence").clean:
        (place / "max_silence").error(
            f'is shorter than {said}; lengthen it, or write 0 to wait only for "silence"'
        )
    min_speech = Settings().voice_min_speech if keys.min_speech is None else keys.min_speech
    if keys.max_utterance and keys.max_utterance <= min_speech:
        (place / "max_utterance").error(f'must be longer than "min_speech" ({min_speech:g}s); lengthen it')


def _check_range(seconds: float | None, longest: int, place: Place, allows_zero: bool) -> None:
    if seconds == 0 and not allows_zero:
        place.error("must be more than zero; write a longer time, or leave it out")
    elif seconds is not None and seconds > longest:
        limit, example = ("24h", "30m") if longest == _DAY else (f"{longest}s", "600ms")
        place.error(f'may be at most {limit}; a bare number is seconds, so write a unit, as in "{example}"')


def _refuse_data(reads: Iterable[tuple[Reference, Place]]) -> None:
    for read, place in reads:
        if read:
            fix = ".".join(read if read[0] in ("input", "state", "transcript", "id") else ("input", *read))
            place.error(f'.{read[0]} is unknown outside a turn; did you mean ".conversation.{fix}"?')
