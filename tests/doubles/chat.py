"""A scripted model on 127.0.0.1 that speaks Anthropic's, OpenAI's and Ollama's chat APIs.

    async with serve_chat(["Let me see.", Call("weather", {"city": "Oslo"})], ["It ", "rains."]) as model:
        model.use(no_real_credentials, "anthropic")  # or build on model.environment(provider)
        ...
    model.asked[0].messages

The nth request gets the nth reply, and the last reply repeats. A reply is one part, a list of parts, or a
function, plain or async, from `chat_requests.Asked` to those. The parts:

    "text"                        one delta
    {"a": 1}                      that JSON as text, a few characters to a delta
    Call(name, arguments)         a tool call; neighbours' fragments interleave. Text arguments go as they are
    Thought(text)                 reasoning, which is no answer text
    Pause(seconds or trio.Event)  `Pause()` lasts until the client hangs up
    Status(code, message, retry_after)   instead of the whole reply
    Error(message)                an error inside the stream
    DROP, STOP_SHORT              the connection breaks; the body ends well but the answer does not
    CUT_OFF, REFUSE               the reason for stopping (Ollama has no refusal)

Every reply reports 7 input tokens, and one output token for each text delta. A request that the real
service would reject gets a 400 or 401, and fails the test when the block ends.
"""

import inspect
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count, groupby, zip_longest

import trio

from tests.doubles.chat_requests import KEY, READERS, RejectedError
from tests.loopback import serve

PROVIDERS = ("anthropic", "openai", "ollama")
DROP, STOP_SHORT, CUT_OFF, REFUSE = (object() for _ in range(4))
INPUT_TOKENS = 7


@dataclass
class Call:
    name: str
    arguments: object = None


@dataclass
class Thought:
    text: str


@dataclass
class Pause:
    until: object = float("inf")


@dataclass
class Status:
    code: int
    message: str = "scripted fault"
    retry_after: float | None = None


@dataclass
class Error:
    message: str = "scripted fault"


def _pieces(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return [text[i : i + 5] for i in range(0, len(text), 5)]


class _Anthropic:
    content_type = "text/event-stream"

    def __init__(self):
        self.index, self.in_text = -1, False

    def event(self, type, **fields):
        return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"

    def fault(self, message, kind="invalid_request_error"):
        return {"type": "error", "error": {"type": kind, "message": message}}

    def start(self, model):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": []}
        usage = {"input_tokens": INPUT_TOKENS - 2, "cache_read_input_tokens": 2, "output_tokens": 1}
        return self.event("message_start", message=message | {"usage": usage}) + self.event("ping")

    def block(self, **block):
        closing = self.event("content_block_stop", index=self.index) if self.index >= 0 else ""
        self.index, self.in_text = self.index + 1, block["type"] == "text"
        return closing + self.event("content_block_start", index=self.index, content_block=block)

    def delta(self, type, **fields):
        return self.event("content_block_delta", index=self.index, delta={"type": type, **fields})

    def text(self, text):
        return ("" if self.in_text else self.block(type="text", text="")) + self.delta(
            "text_delta", text=text
        )

    def thought(self, text):
        opening = self.block(type="thinking", thinking="", signature="")
        return (
            opening
            + self.delta("thinking_delta", thinking=text)
            + self.delta("signature_delta", signature="s")
        )

    def calls(self, calls):
        for _, id, call in calls:
            yield self.block(type="tool_use", id=id, name=call.name, input={})
            yield from (self.delta("input_json_delta", partial_json=p) for p in _pieces(call.arguments))

    def error(self, message):
        return self.event(**self.fault(message, "overloaded_error"))

    def end(self, ending, tokens):
        reason = {None: "end_turn", Call: "tool_use", CUT_OFF: "max_tokens", REFUSE: "refusal"}[ending]
        closing = self.event("content_block_stop", index=self.index) if self.index >= 0 else ""
        delta = self.event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": tokens})
        return closing + delta + self.event("message_stop")


class _OpenAI:
    content_type = "text/event-stream"

    def chunk(self, choices, **fields):
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": self.model}
        return f"data: {json.dumps(head | {'choices': choices} | fields)}\n\n"

    def delta(self, finish_reason=None, **delta):
        return self.chunk([{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def fault(self, message, kind="invalid_request_error"):
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def start(self, model):
        self.model = model
        return self.delta(role="assistant", content="", refusal=None)

    def text(self, text):
        return self.delta(content=text)

    def thought(self, text):
        return self.delta(reasoning=text)

    def calls(self, calls):
        for index, id, call in calls:
            function = {"name": call.name, "arguments": ""}
            yield self.delta(
                tool_calls=[{"index": index, "id": id, "type": "function", "function": function}]
            )
        for row in zip_longest(*(_pieces(call.arguments) for _, _, call in calls)):
            for (index, _, _), piece in zip(calls, row, strict=True):
                yield self.delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])

    def error(self, message):
        return f"data: {json.dumps(self.fault(message, 'server_error'))}\n\n"

    def end(self, ending, tokens):
        refusal = self.delta(refusal="I cannot help with that.") if ending is REFUSE else ""
        reason = {Call: "tool_calls", CUT_OFF: "length"}.get(ending, "stop")
        usage = {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": tokens,
            "total_tokens": INPUT_TOKENS + tokens,
        }
        return refusal + self.delta(reason) + self.chunk([], usage=usage) + "data: [DONE]\n\n"


class _Ollama:
    content_type = "application/x-ndjson"

    def line(self, message, **fields):
        message = {"role": "assistant", "content": ""} | message
        return json.dumps({"model": self.model, "message": message, "done": False} | fields) + "\n"

    def fault(self, message):
        return {"error": message}

    def start(self, model):
        self.model = model
        return ""

    def text(self, text):
        return self.line({"content": text})

    def thought(self, text):
        return self.line({"thinking": text})

    def calls(self, calls):
        for _, _, call in calls:
            yield self.line({"tool_calls": [{"function": {"name": call.name, "arguments": call.arguments}}]})

    def error(self, message):
        return json.dumps(self.fault(message)) + "\n"

    def end(self, ending, tokens):
        reason = "length" if ending is CUT_OFF else "stop"
        return self.line({}, done=True, done_reason=reason, prompt_eval_count=INPUT_TOKENS, eval_count=tokens)


_WIRES = {"anthropic": _Anthropic, "openai": _OpenAI, "ollama": _Ollama}
_PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai", "/api/chat": "ollama"}


def environment(url, provider, model="scripted"):
    """An environment of the credentials file, whose llm nodes use `provider` on the server at `url`."""
    return {
        "anthropicKey": KEY,
        "anthropicBaseUrl": url,
        "openaiKey": KEY,
        "openaiBaseUrl": f"{url}/v1",
        "ollamaEndpoint": url,
        "defaults": {"llm": {"provider": provider, "model": model}},
    }


class Model:
    """`asked` has the chat requests so far, `server` is the loopback server, and `key` the one it wants."""

    def __init__(self, replies):
        self.replies, self.key = list(replies), KEY
        self.asked, self.rejected = [], []
        self.server = None
        self._ids = count(1)

    def environment(self, provider):
        return environment(self.server.url, provider)

    def use(self, credentials_file, provider, **overrides):
        """Make this the default environment's model."""
        chosen = self.environment(provider) | overrides
        credentials_file.write_text(json.dumps({"environments": {"default": chosen}}))

    async def handle(self, request, reply):
        if (request.method, request.path) == ("GET", "/v1/models"):
            known = request.headers.get("authorization") == (self.key and f"Bearer {self.key}")
            return await reply.send({"data": []}, 200 if known else 401)
        if request.method != "POST" or request.path not in _PATHS:
            return await reply.send("404 page not found", 404)
        wire = _WIRES[provider := _PATHS[request.path]]()
        try:
            asked = READERS[provider](request, self.key)
        except RejectedError as error:
            self.rejected.append(f"{provider}: {error}")
            return await reply.send(wire.fault(str(error)), error.status)
        if not asked.messages:
            return await reply.send({"model": asked.model, "done": True, "done_reason": "load"})
        script = self.replies[min(len(self.asked), len(self.replies) - 1)]
        self.asked.append(asked)
        script = script(asked) if callable(script) else script
        script = await script if inspect.isawaitable(script) else script
        parts = script if isinstance(script, list) else [script]
        if parts and isinstance(status := parts[0], Status):
            headers = {} if status.retry_after is None else {"retry-after": str(status.retry_after)}
            return await reply.send(wire.fault(status.message), status.code, headers)
        await reply.start(200, {"content-type": wire.content_type})
        await reply.write(wire.start(asked.model))
        return await self._play(wire, parts, reply)

    async def _play(self, wire, parts, reply):
        ending, tokens, indexes = None, 0, count()
        for are_calls, group in groupby(parts, lambda part: isinstance(part, Call)):
            if are_calls:
                ending = Call
                for event in wire.calls([(next(indexes), f"call_{next(self._ids)}", call) for call in group]):
                    await reply.write(event)
                continue
            for part in group:
                if isinstance(part, str | dict):
                    for piece in [part] if isinstance(part, str) else _pieces(part):
                        tokens += 1
                        await reply.write(wire.text(piece))
                elif isinstance(part, Thought):
                    await reply.write(wire.thought(part.text))
                elif isinstance(part, Pause) and isinstance(part.until, trio.Event):
                    await part.until.wait()
                elif isinstance(part, Pause):
                    await trio.sleep(part.until)
                elif isinstance(part, Error):
                    return await reply.write(wire.error(part.message))
                elif part in (DROP, STOP_SHORT):
                    return await reply.drop() if part is DROP else None
                else:
                    ending = part
        return await reply.write(wire.end(ending, tokens))


@asynccontextmanager
async def serve_chat(*replies):
    model = Model(replies or ["Hello."])
    async with serve(model.handle) as model.server:
        yield model
    assert not model.rejected, model.rejected
