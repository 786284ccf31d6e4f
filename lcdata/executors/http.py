"""Sends an HTTP request."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

import msgspec
import trio

from lcdata.catalog import NodeKeys, NodeType, Source, about
from lcdata.credentials import Environment
from lcdata.documents import check_depth
from lcdata.engine import Context, Services
from lcdata.errors import StepError
from lcdata.outbound import Guard, Http, Response, status_error
from lcdata.outbound.pages import text_of_page
from lcdata.settings import MB
from lcdata.templates import Escape, opens_json, to_text

_IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
_JSON, _FORM, _TEXT = "application/json", "application/x-www-form-urlencoded", "text/plain; charset=utf-8"


class HttpKeys(NodeKeys, kw_only=True):
    url: Annotated[str, about("A template; values are encoded for their place in it")]
    method: Annotated[str, about("GET, or POST if there is a body")] = ""
    headers: dict[str, str] = {}
    body: Annotated[Any, about("A template; or an object or list of them, sent as JSON or as a form")] = None
    escape: Annotated[Escape | None, about("How values are written into the body; else by its type")] = None
    strip_html: Annotated[bool, about("Give a page's readable text")] = False
    follow_redirects: bool = True
    fail_on_error: Annotated[bool, about("Fail the step on a status of 400 or more")] = False
    pure: Annotated[bool, about("It has no side effect")] = False


class HttpRequest(NodeType):
    Keys = HttpKeys
    example = {
        "url": "https://example.com/?q={{.input.query}}",
        "strip_html": True,
        "input": {"query": "string"},
    }
    outputs = {"status": "integer", "body": "string", "headers": "object", "json": "any"}
    marks_writes = resends_on_retry = True

    def __init__(self, keys: HttpKeys, source: Source) -> None:
        place = source.place
        self._keys, self.pure = keys, keys.pure
        self._method = keys.method.strip().upper() or ("GET" if keys.body in (None, "") else "POST")
        if not re.fullmatch(r"[A-Z-]+", self._method):
            (place / "method").error("must be a method such as GET or POST")
        if place.clean and not re.match(r"(?i)\s*(https?://|\{\{)", keys.url):
            (place / "url").error("must start with http:// or https://, or with an action")
        self._url = source.template(keys.url.strip(), place / "url", "url")
        self._headers = {
            name.lower(): source.template(text, place / "headers" / name, "header")
            for name, text in keys.headers.items()
        }
        declared = next((text for name, text in keys.headers.items() if name.lower() == "content-type"), "")
        self._body, self._content_type = _body(keys, declared.lower(), source)
        self.idempotent = self._method in _IDEMPOTENT

    async def warm(self, services: Services, env: Environment) -> None:
        await services.shared.one(Http).warm()

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        scope, keys = {"input": input}, self._keys
        url, content = self._url.render(scope), self._body(scope)
        headers = {name: value.render(scope) for name, value in self._headers.items()}
        if content is not None:
            headers.setdefault("content-type", self._content_type)
        allowed = tuple(context.settings.allow_private_hosts)
        guard = None if context.trusted else Guard(allowed, trust_first=self._url.fixed_host)
        context.write_sent()
        async with context.services.shared.one(Http).stream(
            self._method,
            url,
            headers=headers,
            content=content,
            guard=guard,
            follow_redirects=keys.follow_redirects,
        ) as response:
            failed = keys.fail_on_error and response.status >= 400
            kind = response.headers.get("content-type", "").lower()
            is_page = keys.strip_html and not re.match(r"text/(plain|markdown|csv)|\S*json", kind)
            body = await _read(response, context, streaming=not failed and not is_page)
        if failed:
            who = urlsplit(response.url).hostname or "the server"
            raise status_error(who, response.status, response.headers, context.masked(body))
        if is_page and (body := await text_of_page(body)):
            context.emit("text", body)
        output = {"status": response.status, "body": body, "headers": dict(response.headers)}
        if "json" in kind or (not is_page and body.lstrip()[:1] in ("{", "[")):
            output |= _parsed(body) if len(body) < 50_000 else await trio.to_thread.run_sync(_parsed, body)
        return output


def _body(keys: HttpKeys, declared: str, source: Source) -> tuple[Callable[[Any], bytes | None], str]:
    """How to make the body, and its type if the file gives none."""
    place, written = source.place / "body", keys.body
    if written in (None, ""):
        return lambda scope: None, ""
    if not isinstance(written, str):
        get = source.value(written, place).get
        if _FORM not in declared:
            return lambda scope: msgspec.json.encode(get(scope)), _JSON
        if not isinstance(written, dict):
            place.error("a form must be an object or a text")
        return lambda scope: _form(get(scope)), _FORM
    looks_like_json = opens_json(written) or re.match(
        r'\s*(\[\s*\{\s*"|\{\{-?\s*toJSON [^}]*\}\}\s*$)', written
    )
    usual: Escape = "form" if _FORM in declared else "json" if "json" in declared else "none"
    escape = keys.escape or ("json" if looks_like_json and not declared else usual)
    template = source.template(written, place, escape)

    def make(scope: Any) -> bytes:
        if template.reference is not None:  # the whole body is one value, so there is nothing to break out of
            value = template.value(scope)
            return _form(value) if escape == "form" and isinstance(value, dict) else to_text(value).encode()
        return template.render(scope).encode()

    return make, {"json": _JSON, "form": _FORM}.get(escape, _TEXT)


def _form(fields: dict[str, Any]) -> bytes:
    listed = {name: value if isinstance(value, list) else [value] for name, value in fields.items()}
    return urlencode(
        [(k, to_text(v)) for k, values in listed.items() for v in values if v is not None]
    ).encode()


async def _read(response: Response, context: Context, streaming: bool) -> str:
    encoding = "utf-8-sig" if response.encoding == "utf-8" else response.encoding
    decoder, pieces = codecs.getincrementaldecoder(encoding)("replace"), []

    def add(text: str) -> None:
        pieces.append(text)
        if streaming and text:
            context.emit("text", text)

    try:
        async for chunk in response.chunks(int(context.settings.max_output_mb * MB)):
            add(decoder.decode(chunk))
        add(decoder.decode(b"", True))
    except UnicodeError:
        raise StepError(f"the reply is not the {encoding} text that it claims to be", "network") from None
    except StepError as error:
        raise StepError(f"{error} (max_output_mb)", "limit") if error.code == "limit" else error from None
    return "".join(pieces)


def _parsed(body: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        check_depth(value := msgspec.json.decode(body))
        return {"json": value}
    return {}
