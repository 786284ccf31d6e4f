"""Events and records as masked JSON. Large values are handled in pieces, so that `compute` can be used."""

import sys
from collections.abc import Collection
from typing import Any

import msgspec

from lcdata._core.masking import Mask
from lcdata._core.offload import charge
from lcdata.config.documents import MAX_DEPTH, check_depth, decode_json, encode_json, is_large
from lcdata.engine.events import Event
from lcdata.engine.records import Record, StepRecord
from lcdata.errors import StepError

encode = msgspec.json.Encoder(enc_hook=str).encode

# A step whose input, output and error are each no longer than this is encoded together with its neighbours.
SMALL_STEP_BYTES = 2048
# Steps may wrap the deepest input. Much more would overflow the stack when the record is masked.
DEEPEST = 2 * MAX_DEPTH
_BLOCK = 100
_PAYLOAD = ("input", "output", "data", "text", "error")


def check_nesting(value: Any, encoded: bytes) -> None:
    """Raise `StepError` if `value`, whose JSON is `encoded`, is nested too deeply for a record."""
    # Counting brackets is the quicker test, but it cannot be split.
    if len(encoded) > 8_000_000 or encoded.count(b"[") + encoded.count(b"{") > DEEPEST:
        try:
            check_depth(value, DEEPEST)
        except ValueError as error:
            raise StepError(str(error), "limit") from None


def masked_value(value: Any, mask: Mask, limit: int = sys.maxsize) -> bytes:
    """Encode a value of any size. Raises `TooLargeError` if a large one passes `limit` bytes."""
    encoded = encode_json(value, encode, limit)
    if mask.found_in(encoded, charge):
        return encode_json(mask.clean(decode_json(encoded), charge))
    return encoded


def masked_struct(part: Event | Record | StepRecord, mask: Mask) -> bytes:
    """Encode a small event or record in one call."""
    encoded = encode(part)
    if not mask.found_in(encoded):
        return encoded
    charge(len(encoded))
    fields = msgspec.json.decode(encoded)
    # Ids, names and samples stay whole, even if a secret happens to spell part of one.
    for key in ("text",) if fields.get("kind") == "audio" else _PAYLOAD:
        if key in fields:
            fields[key] = mask.clean(fields[key], charge)
    return encode(fields)


def masked_record(record: Record, mask: Mask, large_steps: Collection[str], output: bytes | None) -> bytes:
    """Encode a record of any size. `large_steps` has paths, and `output` is its output if already encoded."""
    if len(record.steps) <= 2 * _BLOCK and not (large_steps or output or is_large(record.input)):
        charge(len(plain := encode(record)))
        if not mask.found_in(plain):
            return plain
    record = msgspec.structs.replace(record, steps=record.steps.copy())  # the run may go on meanwhile
    steps: list[bytes] = []
    for start in range(0, len(record.steps), _BLOCK):
        block = record.steps[start : start + _BLOCK]
        if not large_steps or not any(step.path in large_steps for step in block):
            charge(len(plain := encode(block)))
            if not mask.found_in(plain):
                steps += b",", plain[1:-1]
                continue
        for step in block:
            steps.append(b",")
            steps += _step(step, mask) if step.path in large_steps else [masked_struct(step, mask)]
    members = {
        "input": [masked_value(record.input, mask)],
        "output": [output or masked_value(record.output, mask)],
        "steps": [b"[", *steps[1:], b"]"],
    }
    rest = msgspec.structs.replace(record, input={}, output=None, steps=[])
    return b"".join(_with_members(masked_struct(rest, mask), members))  # a long join releases the GIL


def _step(step: StepRecord, mask: Mask) -> list[bytes]:
    values = {"input": step.input, "output": step.output, "error": step.error}
    members = {key: [masked_value(value, mask)] for key, value in values.items() if value is not None}
    return _with_members(encode(msgspec.structs.replace(step, input=None, output=None, error=None)), members)


def _with_members(small: bytes, members: dict[str, list[bytes]]) -> list[bytes]:
    """Return the pieces of the JSON object `small`, with these members set."""
    fields = msgspec.json.decode(small, type=dict[str, msgspec.Raw])
    pieces: list[bytes] = []
    for key in fields | members:
        pieces += b",", b'"%b":' % key.encode(), *(members.get(key) or [bytes(fields[key])])
    return [b"{", *pieces[1:], b"}"]
