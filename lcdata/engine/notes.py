"""What is noted of steps besides their records: failed attempts, fail-overs, and prompts sent to a model.

Notes are a stored format, in journals and in history: add optional fields, and never change one.
They are no part of a `Record`. A stored record has them as its last member, which `without_notes` removes.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from lcdata._core.masking import Mask
from lcdata._core.offload import charge

MAX_PROMPT_BYTES = 4_000_000  # in one run
MAX_ERROR_CHARS = 1000

# The member's value is JSON inside a string. Its quotes are escaped, so the last match of this begins it.
_MEMBER = b',"step_notes_v1":'
_END = b']"}'  # no member of a `Record` ends so


class InputText(Struct):
    """Stands for the text of one of the step's inputs."""

    input: str


Text = list[str | InputText]  # its pieces


class HistoryTurns(Struct, tag="history"):
    """Stands for the roles and texts of `history[start:end]` in the step's input."""

    start: int
    end: int


class SentCall(Struct, omit_defaults=True):
    name: str
    arguments: dict[str, Any]
    result: str
    failed: bool = False


class SentMessage(Struct, tag="message", omit_defaults=True):
    role: str
    content: Text
    calls: list[SentCall | tuple[int, int]] = []  # a pair stands for `history[i]["tool_calls"][j]`


class _Note(Struct, omit_defaults=True):
    path: str
    at: datetime


class FailedAttempt(_Note, tag="attempt"):
    """An attempt ended, and the next one is due after `delay_ms`."""

    error: str
    error_code: str
    delay_ms: float


class GivenUp(_Note, tag="failover"):
    """A provider failed or was skipped, in favour of another."""

    provider: str
    model: str | None
    error: str
    error_code: str
    skipped: bool = False


class Prompt(_Note, tag="prompt"):
    """One request to a model."""

    provider: str
    model: str
    system: Text = []
    tools: list[str] = []
    same_as: int | None = None  # the index of an earlier note, which has its `system` and `tools`
    repeats: int = 0  # how many messages of the step's previous request come before `messages`
    messages: list[SentMessage | HistoryTurns] = []
    own_messages: int = 0  # how many at the end are the step's tool rounds and repairs
    cut: bool = False
    input_changed: bool = False  # the step's record no longer has the input of its earlier requests


Note = FailedAttempt | GivenUp | Prompt

_encode = msgspec.json.Encoder(enc_hook=str).encode
_decode = msgspec.json.Decoder(list[Note]).decode


class Notes:
    """The notes of one run, in order."""

    def __init__(self, earlier: Sequence[Note] = ()) -> None:
        self.all = list(earlier)
        self.size = len(_encode(self.all))
        self._instructions: dict[bytes, int] = {}
        self._inputs: dict[str, Any] = {}

    @property
    def is_full(self) -> bool:
        return self.size > MAX_PROMPT_BYTES

    def add(self, note: Note, input: Any) -> None:
        """Add a note of the step that has this input. A prompt loses what an earlier one has."""
        if isinstance(note, Prompt):
            earlier, self._inputs[note.path] = self._inputs.get(note.path, input), input
            note.input_changed = earlier is not input and earlier != input
            if note.system or note.tools:
                first = self._instructions.setdefault(_encode((note.system, note.tools)), len(self.all))
                if first < len(self.all):
                    note.system, note.tools, note.same_as = [], [], first
        self.all.append(note)
        self.size += len(_encode(note))

    def added_to(self, record: bytes, mask: Mask) -> bytes:
        """Return an encoded record with the notes, masked. On the event loop, call it through `compute`."""
        charge(self.size)
        notes = self.all.copy()  # the run may go on meanwhile
        if mask.found_in(encoded := _encode(notes), charge):  # a secret that became known later
            encoded = _encode([_masked(note, mask) for note in notes])
        return b"".join([memoryview(record)[:-1], _MEMBER, _encode(encoded.decode()), b"}"])


def _masked(note: Note, mask: Mask) -> Note:
    def text(pieces: Text) -> Text:
        return [mask.clean(piece, charge) if isinstance(piece, str) else piece for piece in pieces]

    def call(made: SentCall | tuple[int, int]) -> SentCall | tuple[int, int]:
        if not isinstance(made, SentCall):
            return made
        name, arguments, result = mask.clean([made.name, made.arguments, made.result], charge)
        return SentCall(name, arguments, result, made.failed)

    if not isinstance(note, Prompt):
        return msgspec.structs.replace(note, error=mask.text(note.error, charge))
    messages = [
        SentMessage(sent.role, text(sent.content), [*map(call, sent.calls)])
        if isinstance(sent, SentMessage)
        else sent
        for sent in note.messages
    ]
    return msgspec.structs.replace(note, system=text(note.system), messages=messages)


def without_notes(record: bytes) -> bytes:
    """Return an encoded record as any reader of the run may have it."""
    start = _start_of_notes(record)
    return record if start < 0 else b"".join([memoryview(record)[:start], b"}"])


def notes_in(record: bytes) -> list[Note]:
    if (start := _start_of_notes(record)) < 0:
        return []
    return _decode(msgspec.json.decode(record[start + len(_MEMBER) : -1], type=str))


def _start_of_notes(record: bytes) -> int:
    return record.rfind(_MEMBER) if record.endswith(_END) else -1
