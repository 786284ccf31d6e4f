"""What the remote chat providers share: one request, whose reply is read line by line.

- An answer counts only if the provider said that it had ended. Anything else is a `StepError`.
- What a provider says in an error is masked before it is shortened, since half a key would pass a mask.
"""

import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import trio

from lcdata._core.masking import Mask
from lcdata.config.documents import parse_fenced_json
from lcdata.errors import StepError
from lcdata.net import Response, status_error
from lcdata.providers.protocols import ChatReply, ChatRequest, Provider, Tool, ToolCall

MAX_STREAM_BYTES = 256 * 1024 * 1024
# The body's last bytes follow the answer's end at once, and reading them saves the connection.
_LINGER = 0.25
_NODE_KEYS = {
    "temperature": "temperature",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "response_format": "structured_output",
    "output_config": "structured_output",
    "support tools": "tools",
}


class StreamError(Exception):
    """An error that arrived after HTTP 200."""

    def __init__(self, error: Any, transient: bool) -> None:
        self.error, self.transient = error, transient


class Reader:
    """Turns the lines of one reply into text and a `ChatReply`."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.on_text = on_text
        self.input_tokens = self.output_tokens = 0
        self.ending = ""  # why the model stopped; empty until it has
        self.refusal = ""

    def read(self, line: bytes) -> bool:
        """Whether that line was the last."""
        raise NotImplementedError

    def calls(self) -> tuple[ToolCall, ...]:
        raise NotImplementedError

    def verbatim(self) -> Any:
        return None


class RemoteChat(Provider):
    who: ClassVar[str]
    default_model: ClassVar[str]
    reader: ClassVar[type[Reader]]
    key_advice: ClassVar[str]
    model_advice: ClassVar[str] = 'check "model" and the base URL'

    def body(self, request: ChatRequest) -> dict[str, Any]:
        raise NotImplementedError

    def post(self, body: bytes) -> AbstractAsyncContextManager[Response]:
        """The reply, if its status is a success. Leaving early closes the socket."""
        raise NotImplementedError

    async def chat(self, request: ChatRequest, on_text: Callable[[str], None]) -> ChatReply:
        reader = self.reader(on_text)
        try:
            async with self.post(msgspec.json.encode(self.body(request))) as response:
                await _follow(response, reader)
        except StreamError as fault:
            message = f"{self.who} failed while it answered: {self._detail(fault.error)}"
            raise StepError(message, "provider", transient=fault.transient) from None
        except msgspec.DecodeError as fault:
            message = f"the reply is not in {self.who}'s format ({self._detail(str(fault))})"
            raise StepError(f"{message}; check the server's address", "provider") from None
        if not reader.ending:
            raise StepError(f"{self.who}'s reply ended before the answer did", "network", transient=True)
        if reader.refusal or reader.ending in ("refusal", "content_filter"):
            reason = self._detail(reader.refusal or reader.ending)
            raise StepError(f"the model declined to answer ({self.who} said: {reason})", "refused")
        return ChatReply(
            input_tokens=reader.input_tokens,
            output_tokens=reader.output_tokens,
            cut_off=reader.ending in ("length", "max_tokens", "model_context_window_exceeded"),
            calls=reader.calls(),
            verbatim=reader.verbatim(),
        )

    def rejection(self, status: int, headers: Mapping[str, str], body: bytes) -> StepError:
        try:
            said = msgspec.json.decode(body)
        except (ValueError, RecursionError):
            said = body.decode(errors="replace")
        detail = self._detail(said)
        error = status_error(self.who, status, headers, detail)
        advice = {401: self.key_advice, 404: self.model_advice}.get(status)
        if status in (400, 422) and (named := re.search("|".join(_NODE_KEYS), detail)):
            advice = f'change or remove the node\'s "{_NODE_KEYS[named[0]]}", or use another model'
        if advice:
            error.args = (f"{str(error).rstrip('.')}; {advice}",)
        # OpenAI reports an empty account as a rate limit, but waiting does not fill it.
        error.transient &= b"insufficient_quota" not in body
        return error

    def _detail(self, said: Any) -> str:
        while isinstance(said, dict) and (inner := said.get("error") or said.get("message")):
            said = inner
        text = said if isinstance(said, str) else msgspec.json.encode(said).decode()
        return " ".join(self._mask.text(text)[:500].split())

    @cached_property
    def _mask(self) -> Mask:
        return Mask(self.env.secrets())


async def _follow(response: Response, reader: Reader) -> None:
    lines = response.lines(MAX_STREAM_BYTES)
    async for line in lines:
        if line and reader.read(line):
            break
    with trio.move_on_after(_LINGER), suppress(StepError):  # a fault now loses only the connection
        async for _ in lines:
            pass


def tool_call(id: str | None, name: str, arguments: Any) -> ToolCall:
    """`arguments` is an object, its JSON text, or nothing."""
    id, fault = id or f"call_{secrets.token_hex(8)}", "the arguments must be a JSON object"
    if isinstance(arguments, str):
        try:
            arguments = parse_fenced_json(arguments) if arguments.strip() else None
        except ValueError as error:
            fault = f"the arguments are not valid JSON: {error}"
    if arguments is None or isinstance(arguments, dict):
        return ToolCall(id, name, arguments or {})
    return ToolCall(id, name, {}, fault)


def as_function(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "function": tool}


def system_with_schema(request: ChatRequest) -> str:
    """The system prompt, for when the provider cannot be given the schema, or does not show it."""
    schema = msgspec.json.encode(request.schema).decode()
    return f"{request.system}\n\nGive your final answer as only JSON that fits this schema: {schema}".lstrip()
