"""The `history` of an `llm` node: how an answer is written to it, and how it is sent to a model again.

An answer is one message, so trimming cannot separate a call from its result. Its plain form is `content` and
`tool_calls`. If the provider needs something back, such as signed thoughts, `provider_state` has that for
each round. History is user input, and vendors reject state that does not match its message, so the state is
used only while its checksum holds. The checksum detects edits and masking; it does not authenticate.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lcdata._core.offload import charge
from lcdata.engine import Context
from lcdata.executors.llm.tools import STATE_KEY, tool_name, truncated
from lcdata.providers.protocols import Message, ToolCall, ToolResult
from lcdata.templates import to_text

HistoryMessage = dict[str, Any]
# How earlier calls are sent. Vendors take them as calls only in a request that has tools.
ToolCalls = Literal["as_calls", "as_text", "left_out"]
_ABRIDGED_CHARS = 500


class _Call(Struct, omit_defaults=True):
    name: str
    arguments: dict[str, Any]
    result: str
    failed: bool = False


class _Round(Struct):
    """One reply of the model. Its calls are the next `len(call_ids)` of the message's `tool_calls`."""

    origin: str
    text: str
    call_ids: list[str]
    state: Any


class _State(Struct):
    version: Literal[1]
    rounds: list[_Round]
    checksum: str


def trim(history: list[HistoryMessage], limit: int | None) -> list[HistoryMessage]:
    """Keep the `system` messages, and at most `limit` others that start with one of the user."""
    turns = [turn for turn in history if turn["role"] != "system"]
    if not limit or len(turns) <= limit:
        return list(history)
    turns = turns[-limit:]
    start = next((index for index, turn in enumerate(turns) if turn["role"] == "user"), len(turns))
    return [turn for turn in history if turn["role"] == "system"] + turns[start:]


def write_answer(context: Context, content: str, rounds: Sequence[Message]) -> HistoryMessage:
    """Return the one message for an answer that took `rounds`."""
    message: HistoryMessage = {"role": "assistant", "content": content}
    if results := [result for reply in rounds for result in reply.results]:
        calls = [_Call(r.call.name, r.call.arguments, r.content, r.failed) for r in results]
        message["tool_calls"] = msgspec.to_builtins(calls)
    if not any(reply.verbatim for reply in rounds) or context.node.secret_outputs:
        return message
    written = [_Round(m.origin, m.content, [r.call.id for r in m.results], m.verbatim) for m in rounds]
    checked = _checked_text(message, written)
    # Masking would spoil this state, and its checksum would let a reader test guesses at the secret.
    if context.masked(checked) != checked:
        return message
    return message | {STATE_KEY: msgspec.to_builtins(_State(1, written, _checksum(checked)))}


def read_messages(history: list[HistoryMessage], tool_calls: ToolCalls) -> list[Message]:
    """Return the messages for a request."""
    has_tools = tool_calls == "as_calls"
    messages: list[Message] = []
    used_ids: set[str] = set()
    for index, turn in enumerate(history):
        if turn["role"] == "system":
            continue
        if "tool_calls" not in turn and STATE_KEY not in turn:
            messages.append(Message(turn["role"], turn["content"]))
            continue
        calls = _read_calls(turn) if turn["role"] == "assistant" else []
        if tool_calls == "as_text" and calls:
            # In the assistant's own message, a model would imitate it and the caller would hear it.
            messages.append(Message("user", f"({describe_calls([turn])})"))
        rounds = _read_rounds(turn, calls) if has_tools or not calls else []
        ids = {id for reply in rounds for id in reply.call_ids}
        if rounds and used_ids.isdisjoint(ids):  # vendors reject an id that comes twice
            used_ids |= ids
            messages += _as_it_came(rounds, calls)
        else:
            messages += _plain(turn, calls if has_tools else [], index)
    return [message for message in messages if message.results or message.content.strip()]


def describe_calls(history: Sequence[HistoryMessage]) -> str:
    """Return the tool calls of these messages in words, or "" if they have none."""
    calls = [call for turn in history if turn["role"] == "assistant" for call in _read_calls(turn)]
    lines = [f"- {call.name} {to_text(call.arguments)} gave: {call.result}" for call in calls]
    return "\n".join(["The assistant has already called these tools:", *lines]) if lines else ""


def size_of(turn: HistoryMessage) -> int:
    """Return about how many characters a message takes in a request."""
    size = len(turn["content"]) + len(describe_calls([turn]))
    charge(size)
    return size


def abridged(turn: HistoryMessage) -> HistoryMessage:
    """Return a message with only the start of its text and of its tools' results."""
    calls = [replace(call, result=truncated(call.result, _ABRIDGED_CHARS)) for call in _read_calls(turn)]
    content = truncated(turn["content"], _ABRIDGED_CHARS)
    return {"role": turn["role"], "content": content, "tool_calls": msgspec.to_builtins(calls)}


def _read_calls(turn: HistoryMessage) -> list[_Call]:
    """Return the message's calls. Calls in any other form have no result, and are left out."""
    try:
        return msgspec.convert(turn.get("tool_calls") or [], list[_Call])
    except msgspec.ValidationError:
        return []


def _read_rounds(turn: HistoryMessage, calls: list[_Call]) -> list[_Round]:
    """Return the rounds of an answer, or none if its state is missing, unknown or no longer matches."""
    if turn["role"] != "assistant" or STATE_KEY not in turn:
        return []
    try:
        state = msgspec.convert(turn[STATE_KEY], _State)
    except msgspec.ValidationError:
        return []
    has_every_call = sum(len(reply.call_ids) for reply in state.rounds) == len(calls)
    is_intact = has_every_call and state.checksum == _checksum(_checked_text(turn, state.rounds))
    return state.rounds if is_intact else []


def _as_it_came(rounds: list[_Round], calls: list[_Call]) -> Iterator[Message]:
    remaining = iter(calls)
    for reply in rounds:
        results = tuple(map(_result, reply.call_ids, islice(remaining, len(reply.call_ids))))
        yield Message("assistant", reply.text, results, reply.state, reply.origin)


def _plain(turn: HistoryMessage, calls: list[_Call], index: int) -> Iterator[Message]:
    yield Message("assistant", "", tuple(_result(f"h{index:04}{i:04}", call) for i, call in enumerate(calls)))
    yield Message(turn["role"], turn["content"])


def _result(id: str, call: _Call) -> ToolResult:
    return ToolResult(ToolCall(id, tool_name(call.name), call.arguments), call.result, call.failed)


def _checked_text(turn: HistoryMessage, rounds: list[_Round]) -> str:
    """Return what the checksum covers. Keys are sorted, since a client or a database may reorder them."""
    parts = [turn["content"], turn.get("tool_calls") or [], [msgspec.structs.astuple(r) for r in rounds]]
    text = json.dumps(parts, sort_keys=True, default=str)
    charge(len(text))
    return text


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
