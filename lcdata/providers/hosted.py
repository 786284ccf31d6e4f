"""What the speech, embedding and search providers that are reached over HTTP have in common."""

import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar, TypeVar

import msgspec
import trio

from lcdata._core.faults import primary_error
from lcdata._core.masking import MASK, Mask
from lcdata.audio.pcm import whole_samples
from lcdata.errors import Need, StepError
from lcdata.net import Http, HttpStatusError, Response, status_error
from lcdata.providers.protocols import Provider

Reply = TypeVar("Reply")

PCM_RATE = 24000
_MAX_REPLY = 64 * 2**20
_MAX_REFUSAL = 2**16
_MAX_SPEECH = 2**30  # the node's own limit, which is in seconds, comes first
_FILE_HEADERS = (b"RIFF", b"ID3", b"OggS", b"fLaC")
_STARRED = re.compile(r"(?<![\w*-])[\w-]*+\*{3}[\w*-]*+")  # a key, quoted with only its middle hidden


class Hosted(Provider):
    title: ClassVar[str]
    required: ClassVar[str] = ""  # the field of the environment that it cannot work without
    free_path: ClassVar[str]  # a GET of this costs nothing
    connections: ClassVar[int] = 1  # how many `warm` opens

    def base_url(self) -> str:
        raise NotImplementedError

    def headers(self) -> dict[str, str]:
        return {}

    def needs(self, model: str = "", voice: str = "") -> list[Need]:
        return self.env.lacks(self.required) if self.required else []

    async def warm(self, model: str = "", voice: str = "") -> None:
        try:
            async with trio.open_nursery() as nursery:
                for _ in range(self.connections):
                    nursery.start_soon(self._open)
        except* StepError as group:
            raise primary_error(group) from None

    async def _open(self) -> None:
        try:
            async with self.request("GET", self.free_path) as response:
                await response.read(_MAX_REPLY)
        except HttpStatusError as refusal:
            # Any answer leaves the connection open. A restricted key may do the real work and not this.
            if refusal.status == 401 and "permission" not in str(refusal):
                raise

    @asynccontextmanager
    async def request(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **parts: Any
    ) -> AsyncIterator[Response]:
        """A reply with status 200. `parts` are those of `Http.stream`, or `json`."""
        for need in self.needs():
            raise StepError(f"{self.title}: {need.message}", "missing_credentials")
        headers = {**self.headers(), **(headers or {})}
        if "json" in parts:
            headers["content-type"] = "application/json"
            parts["content"] = json.dumps(parts.pop("json")).encode()
        url = self.base_url().rstrip("/") + path
        async with self.shared.one(Http).stream(method, url, headers=headers, **parts) as response:
            if response.status != 200:
                body = b""
                with suppress(StepError):  # the status is enough
                    body = await response.read(_MAX_REFUSAL)
                raise self.explain(response, body.decode(errors="replace"))
            yield response

    async def ask(self, shape: type[Reply], method: str, path: str, **parts: Any) -> Reply:
        async with self.request(method, path, **parts) as response:
            body = await response.read(_MAX_REPLY)
        try:
            return msgspec.json.decode(body, type=shape, strict=False)
        except (ValueError, RecursionError) as error:
            raise self.unexpected(str(error)) from None

    async def stream_pcm(self, path: str, on_audio: Callable[[bytes, int], None], **parts: Any) -> None:
        # A compressor would hold audio back.
        async with self.request("POST", path, {"accept-encoding": "identity"}, **parts) as response:
            if re.match("text/|application/json", response.headers.get("content-type", "")):
                raise self.unexpected("text, not audio")
            half, started = b"", False
            async for chunk in response.chunks(_MAX_SPEECH):
                pcm = half + chunk
                if not started and pcm.startswith(_FILE_HEADERS):
                    raise self.unexpected("an audio file, not raw PCM")
                whole, half = whole_samples(pcm)
                if whole:
                    started = True
                    on_audio(whole, PCM_RATE)

    def unexpected(self, what: str) -> StepError:
        return StepError(
            f"{self.title} sent an unexpected reply ({self.shown(what):.200}); check its address", "provider"
        )

    def shown(self, text: str) -> str:
        """The provider's words, without our keys. This comes before any cut, which could leave half a key."""
        return _STARRED.sub(MASK, Mask(self.env.secrets()).text(text))

    def explain(self, response: Response, body: str) -> HttpStatusError:
        """The error for a refusal; a provider adds what only it knows."""
        return status_error(self.title, response.status, response.headers, self.shown(_message(body)))


def _message(body: str) -> str:
    """The words of an error's body; each vendor nests them differently."""
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return "" if body.lstrip().startswith("<") else body
    while isinstance(value, dict):
        inner = next(filter(None, map(value.get, ("error", "detail", "message", "err_msg"))), None)
        if inner is None:
            break
        value = inner
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
