"""Notes what a step sends to a model, without what the step's input or its previous request already has."""

import re
from datetime import UTC, datetime
from typing import Any

from lcdata._core.offload import ITEM_COST, charge
from lcdata.engine import Context, HistoryTurns, InputText, Prompt, SentCall, SentMessage, Text, encode
from lcdata.executors.llm.tools import truncated
from lcdata.providers.protocols import ChatRequest, Message, ToolResult

MAX_TEXT_CHARS = 32_000
MAX_REQUEST_CHARS = 256_000
_MIN_SHARED_CHARS = 64  # a reference to a shorter input would save little
_MAX_SHARED_INPUTS = 16
_MEDIA = re.compile(r"data:[\w.+-]{1,40}/[\w.+;=-]{1,100};base64,[\w+/=-]+|UklGR[\w+/]{6}XQVZF[\w+/=]*")


def without_media(text: str) -> str:
    return _MEDIA.sub("(media is not stored)", text)


class PromptRecorder:
    """Notes the requests of one attempt at a step."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._previous: list[Message] = []

    async def record(self, request: ChatRequest, own_messages: int, provider: str, model: str) -> None:
        context = self._context
        if not context.settings.keep_prompts:
            return
        prompt = Prompt(context.path, datetime.now(UTC), provider, model, cut=True)
        if context.may_note_prompt:
            await context.compute(_Shortener(context).fill, prompt, request, self._previous)
            prompt.own_messages, self._previous = own_messages, request.messages
        context.note(prompt)


class _Shortener:
    """Masks and cuts the texts of one request, and replaces those of the step's input with references."""

    def __init__(self, context: Context) -> None:
        self._context, input = context, context.recorded_input
        self._history: list[dict[str, Any]] = input.get("history") or []
        long = [(k, v) for k, v in input.items() if type(v) is str and len(v) >= _MIN_SHARED_CHARS]
        self._shared = sorted(long, key=lambda item: -len(item[1]))[:_MAX_SHARED_INPUTS]
        self._room, self._cut = MAX_REQUEST_CHARS, False

    def fill(self, prompt: Prompt, request: ChatRequest, previous: list[Message]) -> None:
        self._room, self._cut = MAX_REQUEST_CHARS, False  # `compute` may call this twice
        charge(ITEM_COST * (len(request.messages) + len(self._history)))
        repeats = 0
        for sent, before in zip(request.messages, previous, strict=False):
            if sent is not before and sent != before:
                break
            repeats += 1
        prompt.system, prompt.tools = self._text(request.system), [tool.name for tool in request.tools]
        prompt.repeats, prompt.messages = repeats, self._messages(request.messages[repeats:])
        prompt.cut = self._cut

    def _messages(self, messages: list[Message]) -> list[SentMessage | HistoryTurns]:
        turns = [(turn["role"], turn["content"]) for turn in self._history]
        positions = {turn: index for index, turn in reversed(list(enumerate(turns)))}
        calls = self._earlier_calls() if any(message.results for message in messages) else {}
        noted: list[SentMessage | HistoryTurns] = []
        last = None
        for message in messages:
            turn = message.role, message.content
            if message.results or turn not in positions:
                made = [self._call(result, calls) for result in message.results]
                noted.append(SentMessage(message.role, self._text(message.content), made))
                last = None
            elif last is not None and last.end < len(turns) and turns[last.end] == turn:
                last.end += 1
            else:
                noted.append(last := HistoryTurns(positions[turn], positions[turn] + 1))
        return noted

    def _earlier_calls(self) -> dict[bytes, tuple[int, int]]:
        found = {}
        for index, turn in enumerate(self._history):
            calls = turn.get("tool_calls")
            for number, call in enumerate(calls if isinstance(calls, list) else ()):
                if isinstance(call, dict):
                    fields = call.get("name"), call.get("arguments"), call.get("result")
                    charge(len(key := encode((*fields, call.get("failed", False)))))
                    found[key] = index, number
        return found

    def _call(self, result: ToolResult, earlier: dict[bytes, tuple[int, int]]) -> SentCall | tuple[int, int]:
        call = result.call
        charge(len(key := encode((call.name, call.arguments, result.content, result.failed))))
        if key in earlier:
            return earlier[key]
        arguments = self._value(call.arguments)
        if len(text := encode(arguments).decode()) > min(MAX_TEXT_CHARS, self._room):
            arguments = {"(cut)": self._bounded(text)}
        else:
            self._room -= len(text)
        return SentCall(call.name, arguments, self._bounded(self._value(result.content)), result.failed)

    def _value(self, value: Any) -> Any:
        charge(ITEM_COST)
        if isinstance(value, dict):
            return {self._context.masked(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return without_media(self._context.masked(value)) if isinstance(value, str) else value

    def _text(self, text: str) -> Text:
        if not text:
            return []
        pieces: Text = [self._context.masked(text)]  # first, since half a secret would pass the mask
        for name, value in self._shared:
            charge(len(text))
            if value in text:
                masked = self._context.masked(value)
                pieces = [part for piece in pieces for part in _split(piece, name, masked)]
        return [self._bounded(without_media(p)) if isinstance(p, str) else p for p in pieces if p != ""]

    def _bounded(self, text: str) -> str:
        limit = min(MAX_TEXT_CHARS, self._room)
        self._cut |= len(text) > limit
        self._room -= min(len(text), limit)
        return truncated(text, limit)


def _split(piece: str | InputText, name: str, value: str) -> Text:
    if not isinstance(piece, str) or len(value) < _MIN_SHARED_CHARS:
        return [piece]
    before, found, after = piece.partition(value)
    return [before, InputText(name), after] if found else [piece]
