"""The `/v1` routes: models, and chat completions with and without streaming."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import msgspec
import trio
from msgspec import Struct
from quart import Response, request

from lcdata._core.offload import compute
from lcdata.config.documents import decode_json, encode_json
from lcdata.engine import Event
from lcdata.errors import EventsLostError, NotFoundError, did_you_mean
from lcdata.executors.llm.answer import CUT_OFF
from lcdata.runtime.registry import RunHandle, committed_record, suspension_message
from lcdata.server import streams
from lcdata.server.auth.rights import authorize
from lcdata.server.connections import on_close
from lcdata.server.openai.requests import ChatRequest, message_input, read_chat
from lcdata.server.requests import RunRequest, read_fields, read_run_body, start_run
from lcdata.server.routing import COUNT, STRING, Reply, Router, array_of, json_reply, object_of
from lcdata.server.state import RequestContext, json_response
from lcdata.templates import to_text

Json = dict[str, Any]

routes = Router()

_MODEL = object_of(id=STRING, object=STRING, created=COUNT, owned_by=STRING)
_MODELS = object_of(object=STRING, data=array_of(_MODEL))
_CHOICE = object_of(index=COUNT, message=object_of(role=STRING, content=STRING), finish_reason=STRING)
_USAGE = object_of(prompt_tokens=COUNT, completion_tokens=COUNT, total_tokens=COUNT)
_COMPLETION = object_of(
    id=STRING, object=STRING, created=COUNT, model=STRING, choices=array_of(_CHOICE), usage=_USAGE
)
# OpenAI's clients repeat a request after any 5xx, and a run may have had side effects.
NO_RETRY_HEADERS = {"X-Should-Retry": "false"}
_MAX_INLINE_DECODE_BYTES = 2_000_000  # a larger record is not decoded in one call on the event loop
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def openai_error(message: str, code: str, status: int = 500) -> Json:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


@routes.get("/v1/models", "list_models", "The nodes that are chat models", returns=_MODELS)
async def list_models(context: RequestContext) -> Response:
    return json_response({"object": "list", "data": [_model_json(name) for name in _model_names(context)]})


@routes.get("/v1/models/<name>", "get_model", "A chat model", returns=_MODEL, errors=(422,))
async def get_model(context: RequestContext, name: str) -> Response:
    _require_message_input(context, name)
    return json_response(_model_json(name))


@routes.post(
    "/v1/chat/completions",
    "chat",
    "Run a node as a chat model",
    body=ChatRequest,
    replies={
        200: Reply(
            "The completion, or its chunks", {"application/json": _COMPLETION, "text/event-stream": None}
        ),
        500: json_reply({"$ref": "#/components/schemas/OpenAIError"}, "The run did not complete"),
    },
    errors=(404, 422, 503),
)
async def create_completion(context: RequestContext) -> Response:
    chat, message, history = await read_fields(read_chat, await read_run_body(context))
    input = {_require_message_input(context, chat.model): message, "history": history}
    run_request = RunRequest(input=input, env=chat.env)
    run = await start_run(context, chat.model, run_request, answering=bool(chat.stream))
    on_close(request.scope, run.stop)
    common = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": chat.model}
    if chat.stream:
        with_usage = bool(chat.stream_options and chat.stream_options.include_usage)
        on_fault = _sse_data(openai_error(streams.FAULT_MESSAGE, "internal"))
        chunks = _chunks(run, common, with_usage)
        return streams.streaming_response(chunks, "text/event-stream", run.id, on_fault)

    await run.finished.wait()
    result, headers = await _result(run), {"X-Run-Id": run.id}
    if failure := result.failure():
        return json_response(failure, 500, headers | NO_RETRY_HEADERS)
    reply = {"role": "assistant", "content": await compute(result.text), "refusal": None}
    choices = _choices(result.finish_reason(), message=reply)
    completion = common | {"object": "chat.completion", "choices": choices, "usage": result.usage()}
    return json_response(await compute(encode_json, completion), 200, headers)


def _model_names(context: RequestContext) -> list[str]:
    return [name for name, catalog in context.permitted_nodes() if message_input(catalog, name)]


def _model_json(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "lcdata"}


def _require_message_input(context: RequestContext, name: str) -> str:
    """Return the input that takes the user's message. Raises NotFoundError if the node is no chat model."""
    authorize(context.caller, node=name)
    catalog = context.runtime.workspace.catalog_for(name)
    if name not in catalog.nodes and name not in catalog.broken:
        raise NotFoundError(f'unknown model "{name:.100}"{did_you_mean(name, _model_names(context))}')
    catalog.node(name)
    if (key := message_input(catalog, name)) is None:
        raise NotFoundError(
            f'the node "{name}" is no model: it must give "response" and require only "message"'
        )
    return key


class _Output(Struct):
    response: Any = None
    warning: Any = None


class _Result(Struct):
    """The part of a record that a completion is made from."""

    run_id: str
    status: str
    output: _Output | None = None
    error: str | None = None
    error_code: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0

    def failure(self) -> Json | None:
        if self.status == "completed":
            return None
        if self.status == "suspended":
            return openai_error(suspension_message(self.run_id), "suspended")
        return openai_error(self.error or f"the run was {self.status}", self.error_code or self.status)

    def text(self) -> str:
        return to_text(self.output and self.output.response)

    def finish_reason(self) -> str:
        return "length" if self.output and self.output.warning == CUT_OFF else "stop"

    def usage(self) -> Json:
        prompt, completion = self.input_tokens, self.output_tokens
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


async def _result(run: RunHandle) -> _Result:
    record = await committed_record(run)
    if len(record) <= _MAX_INLINE_DECODE_BYTES:
        return msgspec.json.decode(record, type=_Result)
    return msgspec.convert(await compute(decode_json, record), _Result)


def _choices(finish_reason: str | None, **content: Json) -> list[Json]:
    return [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]


async def _chunks(run: RunHandle, common: Json, with_usage: bool) -> AsyncGenerator[bytes, None]:
    common = common | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})
    seq, pieces = 0, []

    def chunk(finish_reason: str | None = None, **delta: str) -> bytes:
        return _sse_data(common | {"choices": _choices(finish_reason, delta=delta)})

    async def read_answer() -> str:
        """Return the new text of the `answer` events, waiting if there is none, or "" once the run ends."""
        nonlocal seq
        with suppress(EventsLostError):  # the record has the rest
            while batch := await run.log.read(seq):
                seq += len(batch)
                answers = (event for event in batch if event.startswith(b'{"event":"answer"'))
                if text := "".join(msgspec.json.decode(event, type=Event).data for event in answers):
                    return text
        await run.finished.wait()
        return ""

    yield chunk(role="assistant", content="")
    while True:
        text = None
        with trio.move_on_after(streams.HEARTBEAT_SECONDS):
            text = await read_answer()
        if text is None:
            yield b": still running\n\n"
        elif text:
            pieces.append(text)
            yield chunk(content=text)
        else:
            break
    result, sent = await _result(run), "".join(pieces)
    if failure := result.failure():
        yield _sse_data(failure)
    elif not (response := await compute(result.text)).startswith(sent):
        why = f'the text that was sent is not the start of the final response; run "{run.id}" has that'
        yield _sse_data(openai_error(why, "answer_changed"))
    else:
        rest = chunk(content=response[len(sent) :]) if response != sent else b""
        usage = _sse_data(common | {"choices": [], "usage": result.usage()}) if with_usage else b""
        yield rest + chunk(result.finish_reason()) + usage + b"data: [DONE]\n\n"


def _sse_data(value: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(value)
