"""OpenAI's chat API, with nodes as its models."""

import time
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
import trio
from msgspec import Struct
from quart import Response, request

from lcdata._core.offload import compute
from lcdata.config.documents import decode_json, encode_json, is_large
from lcdata.engine import Event
from lcdata.errors import EventsLostError, NotFoundError, did_you_mean
from lcdata.executors.llm.node import CUT_OFF
from lcdata.runtime.registry import RunHandle, committed_record
from lcdata.server import streams
from lcdata.server.auth.rights import authorize, permits
from lcdata.server.connections import AT_END
from lcdata.server.openai.requests import ChatRequest, message_input, read_chat
from lcdata.server.requests import RunRequest, json_object, read_run_body, start_run
from lcdata.server.routing import COUNT, STRING, Reply, Router, array_of, json_reply, object_of
from lcdata.server.state import RequestContext, answer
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
NO_RETRY = {"X-Should-Retry": "false"}
_SKIMMED_BYTES = 2_000_000  # of a record that one call may read on the event loop
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def openai_error(message: str, code: str, status: int = 500) -> Json:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


@routes.get("/v1/models", "list_models", "The nodes that are chat models", returns=_MODELS)
async def list_models(visit: RequestContext) -> Response:
    return answer({"object": "list", "data": [_model(name) for name in _models(visit)]})


@routes.get("/v1/models/<name>", "get_model", "A chat model", returns=_MODEL, errors=(404, 422))
async def show_model(visit: RequestContext, name: str) -> Response:
    _input_of(visit, name)
    return answer(_model(name))


@routes.post(
    "/v1/chat/completions",
    "chat",
    "Run a node as a chat model",
    body=ChatRequest,
    replies={
        200: Reply(
            "The completion, or its chunks", {"application/json": _COMPLETION, "text/event-stream": None}
        ),
        500: json_reply({"$ref": "#/components/schemas/OpenAIError"}, "The run failed or was cancelled"),
    },
    errors=(400, 404, 413, 422, 503),
)
async def complete(visit: RequestContext) -> Response:
    fields = await json_object(await read_run_body(visit))
    large = is_large(fields)
    asked, message, history = await trio.to_thread.run_sync(read_chat, fields) if large else read_chat(fields)
    input = {_input_of(visit, asked.model): message, "history": history}
    run = await start_run(
        visit, asked.model, RunRequest(input=input, env=asked.env), answering=bool(asked.stream)
    )
    scope: Any = request.scope
    scope[AT_END].append(run.stop)
    head = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": asked.model}
    if asked.stream:
        with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        on_fault = _data(openai_error(streams.UNEXPECTED, "internal"))
        return streams.streaming(_chunks(run, head, with_usage), "text/event-stream", run.id, on_fault)

    await run.finished.wait()
    result, headers = await _result(run), {"X-Run-Id": run.id}
    if failure := result.failure():
        return answer(failure, 500, headers | NO_RETRY)
    said = {"role": "assistant", "content": await compute(result.text), "refusal": None}
    choices = _choices(result.reason(), message=said)
    completion = head | {"object": "chat.completion", "choices": choices, "usage": result.usage()}
    return answer(await compute(encode_json, completion), 200, headers)


def _models(visit: RequestContext) -> list[str]:
    serving = sorted(visit.site.runtime.workspace.serving.items())
    return [name for name, its in serving if permits(visit.caller, node=name) and message_input(its, name)]


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "lcdata"}


def _input_of(visit: RequestContext, name: str) -> str:
    authorize(visit.caller, node=name)
    catalog = visit.site.runtime.workspace.catalog_for(name)
    if name not in catalog.nodes and name not in catalog.broken:
        raise NotFoundError(f'unknown model "{name:.100}"{did_you_mean(name, _models(visit))}')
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

    status: str
    output: _Output | None = None
    error: str | None = None
    error_code: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0

    def failure(self) -> Json | None:
        if self.status == "completed":
            return None
        return openai_error(self.error or f"the run was {self.status}", self.error_code or self.status)

    def text(self) -> str:
        return to_text(self.output and self.output.response)

    def reason(self) -> str:
        return "length" if self.output and CUT_OFF in str(self.output.warning) else "stop"

    def usage(self) -> Json:
        given, made = self.input_tokens, self.output_tokens
        return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}


async def _result(run: RunHandle) -> _Result:
    record = await committed_record(run)
    if len(record) <= _SKIMMED_BYTES:
        return msgspec.json.decode(record, type=_Result)
    return msgspec.convert(await compute(decode_json, record), _Result)


def _choices(reason: str | None, **said: Json) -> list[Json]:
    return [{"index": 0, **said, "logprobs": None, "finish_reason": reason}]


class _Answers:
    """Reads the text of a run's `answer` events."""

    def __init__(self, run: RunHandle) -> None:
        self._run, self._seq = run, 0

    async def read(self) -> str:
        """All that has come since the last call, waiting if there is nothing; "" once the run has ended."""
        try:
            while batch := await self._run.log.read(self._seq):
                self._seq += len(batch)
                ours = (event for event in batch if event.startswith(b'{"event":"answer"'))
                if text := "".join(msgspec.json.decode(event, type=Event).data for event in ours):
                    return text
        except EventsLostError:
            pass  # the record has the rest
        await self._run.finished.wait()
        return ""


async def _chunks(run: RunHandle, head: Json, with_usage: bool) -> AsyncGenerator[bytes, None]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})

    def chunk(reason: str | None = None, **delta: str) -> bytes:
        return _data(head | {"choices": _choices(reason, delta=delta)})

    yield chunk(role="assistant", content="")
    answers, pieces = _Answers(run), []
    while True:
        text = None
        with trio.move_on_after(streams.HEARTBEAT_SECONDS):
            text = await answers.read()
        if text is None:
            yield b": still running\n\n"
        elif text:
            pieces.append(text)
            yield chunk(content=text)
        else:
            break
    result, sent = await _result(run), "".join(pieces)
    if failure := result.failure():
        yield _data(failure)
    elif not (whole := await compute(result.text)).startswith(sent):
        why = f'the text that was sent is not the start of the final response; run "{run.id}" has that'
        yield _data(openai_error(why, "answer_changed"))
    else:
        rest = chunk(content=whole[len(sent) :]) if whole != sent else b""
        usage = _data(head | {"choices": [], "usage": result.usage()}) if with_usage else b""
        yield rest + chunk(result.reason()) + usage + b"data: [DONE]\n\n"


def _data(value: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(value)
