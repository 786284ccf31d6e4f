"""Reads and validates request bodies within their size limits, and starts the runs they ask for."""

import codecs
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, TypeVarTuple

import trio
from msgspec import Struct
from quart import request
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import RequestEntityTooLarge, RequestTimeout

from lcdata._core.offload import compute
from lcdata.catalog import Catalog, about
from lcdata.config.documents import MAX_DEPTH, check_depth, decode_json, is_large, read_request
from lcdata.config.durations import Duration
from lcdata.config.settings import MB
from lcdata.errors import InputError, TooLargeError
from lcdata.runtime.audio_store import names_in
from lcdata.runtime.registry import RunHandle
from lcdata.server.auth.rights import authorize
from lcdata.server.state import RequestContext
from lcdata.server.uploads import MULTIPART, Uploads, parse_form

S = TypeVar("S", bound=Struct)
T = TypeVar("T")
Args = TypeVarTuple("Args")

_BODY_TIMEOUT = 300
LARGE_BODY_BYTES = 50_000  # a larger body is rejected unparsed if the queue has no room for it


class RunRequest(Struct, kw_only=True):
    input: dict[str, Any] = {}
    run_id: Annotated[str, about("Else one is made")] = ""
    env: Annotated[str, about("An environment of the credentials file")] = ""
    timeout: Annotated[Duration | None, about("It can only shorten run_timeout")] = None
    detach: Annotated[bool, about("The run goes on if the client leaves; /run answers at once")] = False


class CancelRequest(Struct, kw_only=True):
    path: Annotated[str | None, about("Cancel only the step at this path")] = None


async def start_run(
    context: RequestContext,
    name: str,
    run_request: RunRequest,
    draft: Catalog | None = None,
    *,
    answering: bool = False,
    audio: bytes | None = None,
    uploads: Uploads | None = None,
) -> RunHandle:
    """Check a request and start its run. A detached run has been committed when this returns.

    With `answering`, the run also sends its `response` as `answer` events. `audio` is an upload, which
    becomes the input `audio_url`, and `uploads` are files that the input already links to. Raises an
    LcdataError if it is rejected, and then stores nothing.
    """
    runtime, uploads = context.runtime, uploads or Uploads(context.links)
    env, max_timeout = run_request.env or runtime.settings.env, runtime.settings.run_timeout
    authorize(context.caller, node=name, env=env)
    run_request.input = context.caller.with_pinned(run_request.input)
    if audio is not None:
        run_request.input["audio_url"] = uploads.add(audio)
    catalog = draft or runtime.workspace.catalog_for(name)
    if large := is_large(run_request.input):
        await trio.to_thread.run_sync(runtime.checked, name, run_request.input, catalog)
    linked = names_in(run_request.input.values())
    run = runtime.prepare(
        name,
        run_request.input,
        env=env,
        run_id=run_request.run_id,
        timeout=min(filter(None, (run_request.timeout, max_timeout)), default=0),
        client=context.caller.name,
        clips=context.links,
        catalog=catalog,
        input_checked=large,
        answering=answering,
        traceparent=context.request.headers.get("traceparent", "")[:200],
    )
    async with uploads.stored_for(run):
        handle = await context.server.run_registry.submit(
            run, bool(run_request.run_id), run_request.detach, here=draft is not None
        )
    if linked:
        with trio.CancelScope(shield=True):  # the caller must get the run, to stop it if its client has left
            await context.server.audio_store.pin(linked, run.id)
    return handle


async def parse_json_object(body: bytes | str, label: str = "the body") -> dict[str, Any]:
    value = await parse_json(body, label) if body and not body.isspace() else {}
    if not isinstance(value, dict):
        raise InputError(f"{label} must be a JSON object")
    return value


async def parse_json(body: bytes | str, label: str) -> Any:
    def parse() -> Any:
        try:
            value = decode_json(body.removeprefix(codecs.BOM_UTF8) if isinstance(body, bytes) else body)
            check_depth(value)
        except RecursionError:
            raise InputError(f"{label} is nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            raise InputError(f"{label} is not valid JSON: {error}") from None
        return value

    return await compute(parse)


async def read_fields(read: Callable[[dict[str, Any], *Args], T], fields: dict[str, Any], *args: *Args) -> T:
    """Return `read(fields, *args)`, called in a thread if the fields are large. Raises InputError."""
    if is_large(fields):
        return await trio.to_thread.run_sync(read, fields, *args)
    return read(fields, *args)


async def read_json_body(struct_type: type[S], context: RequestContext) -> S:
    body = await read_body(context.runtime.settings.max_body_mb, "max_body_mb")
    return await read_fields(read_request, await parse_json_object(body), struct_type)


async def read_run_body(context: RequestContext) -> dict[str, Any]:
    """Return the JSON of a request for a run. Raises BusyError for a large one that the queue cannot take."""
    megabytes = context.runtime.settings.max_body_mb
    if (declared := request.content_length or 0) <= megabytes * MB:
        require_queue_room(context, declared)
    body = await read_body(megabytes, "max_body_mb")
    require_queue_room(context, len(body))
    return await parse_json_object(body)


def require_queue_room(context: RequestContext, size: int) -> None:
    """Raise BusyError if a large body cannot be queued. A small one is validated first, to show mistakes."""
    if size > LARGE_BODY_BYTES:
        context.server.run_registry.require_room(size)


async def read_audio_upload(context: RequestContext) -> tuple[bytes, RunRequest]:
    """Return the form's `audio` file, and the run request in its other fields. Raises InputError."""
    if request.mimetype != MULTIPART:
        raise InputError('send multipart/form-data, with the clip as the file "audio"')
    form, files = await _read_form(context)
    if not (audio := files.get("audio")):
        raise InputError('the form needs a file "audio" that is not empty')
    fields: dict[str, Any] = {name: text for name, text in form.items() if text}
    # A browser sends a Blob of JSON as a file.
    fields |= {name: file.decode(errors="replace") for name, file in files.items() if name != "audio"}
    fields["input"] = await parse_json_object(fields.get("input", ""), '"input"')
    if "history" in fields:
        fields["input"]["history"] = await parse_json(fields.pop("history"), '"history"')
    return audio, await read_fields(read_request, fields, RunRequest)


async def read_run_form(context: RequestContext, name: str) -> tuple[RunRequest, Uploads]:
    """Return the run request in a form. Each part that is no key of a request is an input of that name."""
    form, files = await _read_form(context)
    # A browser sends a Blob of JSON as a file.
    form.update({"input": [file.decode(errors="replace") for file in files.poplist("input")]})
    size, megabytes = (
        sum(len(text) for _, text in form.items(multi=True)),
        context.runtime.settings.max_body_mb,
    )
    if size > megabytes * MB:
        raise TooLargeError(f"the form's text is larger than {megabytes:g} MB (max_body_mb)")
    require_queue_room(context, size)
    fields: dict[str, Any] = {
        key: text for key in RunRequest.__struct_fields__ if (text := form.pop(key, ""))
    }
    input = fields["input"] = await parse_json_object(fields.get("input", ""), '"input"')
    parts = MultiDict((key, text) for key, text in form.items(multi=True) if text)
    uploads = Uploads(context.links)
    for key, file in files.items(multi=True):
        parts.add(key, uploads.add(file))
    declared = context.runtime.workspace.catalog_for(name).node(name).inputs
    for key, values in parts.lists():
        if key in input:
            raise InputError(f'the form gives "{key}" twice: as a part of its own, and inside "input"')
        is_list = key in declared and declared[key].type.startswith(("[]", "array"))
        input[key] = values if is_list or len(values) > 1 else values[0]
    return await read_fields(read_request, fields, RunRequest), uploads


async def _read_form(context: RequestContext) -> tuple[MultiDict[str, str], MultiDict[str, bytes]]:
    body = await read_body(context.runtime.settings.max_upload_mb, "max_upload_mb")
    if len(body) > LARGE_BODY_BYTES:
        context.server.run_registry.require_room(0)  # the files themselves do not wait in the queue
    return await parse_form(body)


def parse_whole_number(name: str, text: str | None, default: int, maximum: int = 2**53) -> int:
    if not text:
        return default
    if not re.fullmatch(r"[0-9]{1,16}", text) or int(text) > maximum:
        raise InputError(f"{name} must be a whole number from 0 to {maximum}")
    return int(text)


async def read_body(megabytes: float, setting: str) -> bytes:
    """Return the body. Raises TooLargeError, which names `setting`, if it exceeds `megabytes`."""
    body, limit = bytearray(), megabytes * MB
    try:
        if (request.content_length or 0) > limit:
            raise RequestEntityTooLarge
        with trio.move_on_after(_BODY_TIMEOUT):
            async for chunk in request.body:
                body += chunk
                if len(body) > limit:
                    raise RequestEntityTooLarge
            return bytes(body)
    except RequestEntityTooLarge:
        raise TooLargeError(f"the request is larger than {megabytes:g} MB ({setting})") from None
    raise RequestTimeout(f"the body did not arrive within {_BODY_TIMEOUT} s")
