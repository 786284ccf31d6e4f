"""What a client sends, read under limits and checked."""

import io
import re
from typing import Annotated, Any, TypeVar

import msgspec
import trio
from msgspec import Struct
from quart import request
from werkzeug.exceptions import RequestEntityTooLarge, RequestTimeout
from werkzeug.formparser import FormDataParser

from lcdata.catalog import Catalog, about
from lcdata.documents import MAX_DEPTH, check_depth, read_request
from lcdata.durations import Duration
from lcdata.errors import InputError, TooLargeError
from lcdata.runtime.ledger import Handle
from lcdata.server.site import Visit
from lcdata.settings import MB, Settings

S = TypeVar("S", bound=Struct)

_BODY_SECONDS = 300
_SMALL = 50_000  # a larger body is parsed and checked in a thread
_MOST_PARTS = 32


class RunRequest(Struct, kw_only=True):
    input: dict[str, Any] = {}
    run_id: Annotated[str, about("Else one is made")] = ""
    env: Annotated[str, about("An environment of the credentials file")] = ""
    timeout: Annotated[Duration | None, about("It can only shorten run_timeout")] = None
    detach: Annotated[bool, about("The run goes on if the client leaves; /run answers at once")] = False


class CancelRequest(Struct, kw_only=True):
    path: Annotated[str | None, about("Cancel only the step at this path")] = None


async def start_run(
    visit: Visit, name: str, asked: RunRequest, draft: Catalog | None = None, *, answering: bool = False
) -> Handle:
    """With `answering`, the run also sends its `response` as `answer` events."""
    runtime = visit.site.runtime
    env, longest = asked.env or runtime.settings.env, runtime.settings.run_timeout
    visit.caller.require(name, env)
    if draft is None and len(msgspec.json.encode(asked.input)) >= _SMALL:
        # It converts in place, which leaves little to do for the check on the loop.
        await trio.to_thread.run_sync(runtime.checked, name, asked.input)
    run = runtime.prepare(
        name,
        asked.input,
        env=env,
        run_id=asked.run_id,
        timeout=min(filter(None, (asked.timeout, longest)), default=0),
        client=visit.caller.name,
        clips=visit.links,
        catalog=draft,
    )
    run.answering, run.traceparent = answering, visit.request.headers.get("traceparent", "")[:200]
    return await visit.site.ledger.submit(run, bool(asked.run_id), asked.detach, here=draft is not None)


async def json_object(body: bytes | str, what: str = "the body") -> dict[str, Any]:
    value = await json_value(body, what) if body.strip() else {}
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a JSON object")
    return value


async def json_value(body: bytes | str, what: str) -> Any:
    def parse() -> Any:
        try:
            value = msgspec.json.decode(body.decode("utf-8-sig") if isinstance(body, bytes) else body)
            check_depth(value)
        except RecursionError:
            raise InputError(f"{what} is nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            raise InputError(f"{what} is not valid JSON: {error}") from None
        return value

    return parse() if len(body) < _SMALL else await trio.to_thread.run_sync(parse)


async def json_body(shape: type[S], settings: Settings) -> S:
    return read_request(await json_object(await read_body(settings.max_body_mb, "max_body_mb")), shape)


async def audio_upload(visit: Visit) -> tuple[bytes, RunRequest]:
    """The form's `audio`, and the run that its other fields ask for."""
    if request.mimetype != "multipart/form-data":
        raise InputError('send multipart/form-data, with the clip as the file "audio"')
    body = await read_body(visit.site.runtime.settings.max_upload_mb, "max_upload_mb")
    parser = FormDataParser(lambda *_, **__: io.BytesIO(), silent=False, max_form_parts=_MOST_PARTS)
    try:
        _, form, files = await trio.to_thread.run_sync(
            parser.parse, io.BytesIO(body), request.mimetype, len(body), dict(request.mimetype_params)
        )
    except (ValueError, LookupError, RequestEntityTooLarge):
        raise InputError(f"the body is no valid form of up to {_MOST_PARTS} parts") from None
    if "audio" not in files or not (audio := files["audio"].read()):
        raise InputError('the form needs a file "audio" that is not empty')
    fields: dict[str, Any] = {name: text for name, text in form.items() if text}
    # A browser sends a Blob of JSON as a file.
    fields |= {name: file.read().decode(errors="replace") for name, file in files.items() if name != "audio"}
    fields["input"] = await json_object(fields.get("input", ""), '"input"')
    if "history" in fields:
        fields["input"]["history"] = await json_value(fields.pop("history"), '"history"')
    return audio, read_request(fields, RunRequest)


def whole_number(name: str, text: str | None, default: int, most: int = 2**53) -> int:
    if not text:
        return default
    if not re.fullmatch(r"[0-9]{1,16}", text) or int(text) > most:
        raise InputError(f"{name} must be a whole number from 0 to {most}")
    return int(text)


async def read_body(megabytes: float, setting: str) -> bytes:
    body, limit = bytearray(), megabytes * MB
    try:
        if (request.content_length or 0) > limit:
            raise RequestEntityTooLarge
        with trio.move_on_after(_BODY_SECONDS):
            async for piece in request.body:
                body += piece
                if len(body) > limit:
                    raise RequestEntityTooLarge
            return bytes(body)
    except RequestEntityTooLarge:
        raise TooLargeError(f"the request is larger than {megabytes:g} MB ({setting})") from None
    raise RequestTimeout(f"the body did not arrive within {_BODY_SECONDS} s")
