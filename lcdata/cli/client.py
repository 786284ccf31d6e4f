"""A client of a running server."""

import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import trio

from lcdata.cli.options import project_root
from lcdata.config.settings import load_settings
from lcdata.engine import Event, Record
from lcdata.errors import ConflictError, ForbiddenError, InputError, LcdataError, StepError
from lcdata.net import Http, Response
from lcdata.server.auth.tokens import issue, signing_secret

_NO_LIMIT = sys.maxsize
_ERRORS = {400: InputError, 403: ForbiddenError, 404: InputError, 409: ConflictError}


class ServerClient:
    def __init__(self, url: str | None, token: str | None, project: Path) -> None:
        """Find the server and a token, which blocks. A token is issued only for the project's own server."""
        if url is not None:
            url = url.rstrip("/") if "://" in url else f"http://{url.rstrip('/')}"
        if not token or url is None:
            settings = load_settings(project_root(project))
            hosts = [settings.host] * (settings.host not in ("0.0.0.0", "::")) + ["127.0.0.1", "localhost"]
            local = [f"http://{f'[{host}]' if ':' in host else host}:{settings.port}" for host in hosts]
            url = url or local[0]
            if not token and url in local and (settings.jwt_secret or Path(settings.state_path).is_dir()):
                token = issue(signing_secret(settings), "cli", seconds=24 * 3600, admin=True)
        self.url, self._http = url, Http()
        self._headers = {"authorization": f"Bearer {token.strip()}"} if token else {}

    async def aclose(self) -> None:
        await self._http.aclose()

    async def request(self, method: str, *path: str, body: Any = None, **params: Any) -> Any:
        """Call a route under /api, and return its JSON. Raises LcdataError for any status but 200 and 202."""
        async with self.stream(method, *path, body=body, **params) as response:
            try:
                return msgspec.json.decode(await response.read(_NO_LIMIT))
            except ValueError:
                raise LcdataError(f"{self.url} is no lcdata server") from None

    @asynccontextmanager
    async def stream(
        self, method: str, *path: str, body: Any = None, **params: Any
    ) -> AsyncIterator[Response]:
        url = "/".join([self.url, "api", *(quote(part, safe="") for part in path)])
        content = None if body is None else msgspec.json.encode(body)
        try:
            async with self._http.stream(
                method, url, headers=self._headers, params=params, content=content
            ) as reply:
                if reply.status not in (200, 202, 204):
                    raise self._error_for(reply.status, await reply.read(_NO_LIMIT))
                yield reply
        except StepError as error:
            raise LcdataError(f"{error}; is `lcdata serve` running at {self.url}?") from None

    @asynccontextmanager
    async def start(self, name: str, input: dict[str, Any], **options: Any) -> AsyncIterator[Any]:
        """Start a run on the server. Yields the run, and a function that loads its audio."""
        body = {"input": input, **options}
        async with aclosing(self), self.stream("POST", "nodes", name, "stream", body=body) as response:
            yield RemoteRun(self, response), self.load_audio

    @asynccontextmanager
    async def following(self, id: str, after: int) -> AsyncIterator["RemoteRun"]:
        async with self.stream("GET", "runs", id, "events", after=after) as response:
            yield RemoteRun(self, response, id)

    async def load_audio(self, url: str) -> bytes | None:
        """Fetch the audio behind an `audio_url`, ignoring its host. Returns None for any other URL."""
        _, found, name = url.rpartition("/api/audio/")
        if not found:
            return None
        async with self.stream("GET", "audio", name) as response:
            return await response.read(_NO_LIMIT)

    def _error_for(self, status: int, body: bytes) -> LcdataError:
        try:
            message = msgspec.json.decode(body)["error"]
        except (ValueError, LookupError, TypeError):
            return LcdataError(f"{self.url} answered HTTP {status}; is it an lcdata server?")
        if status == 401:
            return LcdataError(f"{message}. Give it with --token or LCDATA_TOKEN")
        return _ERRORS.get(status, LcdataError)(message)


class RemoteRun:
    """A run whose events are arriving. If the request that started it is closed, it is cancelled."""

    def __init__(self, client: ServerClient, response: Response, id: str = "") -> None:
        self._client, self._lines = client, response.lines(_NO_LIMIT)
        self._id = id or response.headers.get("x-run-id", "")
        self._final: Event | None = None
        self._may_end = response.status == 204

    def events(self) -> "RemoteRun":
        return self

    def __aiter__(self) -> "RemoteRun":
        return self

    async def __anext__(self) -> Event:
        if self._final is not None:
            raise StopAsyncIteration
        async for line in self._lines:
            if line.startswith(b'data: {"event":"error"'):
                raise LcdataError(msgspec.json.decode(line[6:])["error"])
            if line.startswith(b"data: "):
                event = msgspec.json.decode(line[6:], type=Event)
                if event.event in ("run_completed", "run_failed", "run_cancelled"):
                    self._final = event
                self._may_end = event.event == "run_suspended"  # an earlier one is followed by more
                return event
        if self._may_end:
            raise StopAsyncIteration
        raise LcdataError("the server closed the stream before the run had ended")

    async def cancel(self) -> None:
        with trio.move_on_after(30), suppress(LcdataError):  # it may just have ended
            await self._client.request("POST", "runs", self._id, "cancel")

    async def wait(self) -> Record:
        async for _ in self:
            pass
        if (final := self._final) is None:
            return msgspec.convert(await self._client.request("GET", "runs", self._id), Record)
        try:
            stored = await self._client.request("GET", "runs", self._id)
        except InputError:  # the server has already pruned it from history
            stored = {
                "run_id": self._id,
                "node": final.node,
                "env": "",
                "input": {},
                "started_at": final.timestamp,
            }
            stored |= {"status": final.event[4:], "error": final.error, "error_code": final.error_code}
        return msgspec.convert(stored | {"output": final.output}, Record)
