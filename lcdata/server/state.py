"""What every route needs: the server's parts, and the caller's view of them."""

from typing import Any

import msgspec
import trio
from msgspec import Struct
from quart import Response
from quart.wrappers.base import BaseRequestWebsocket
from quart_trio.wrappers import TrioResponse

from lcdata.runtime import Runtime
from lcdata.runtime.audio_store import AudioLinks, AudioStore
from lcdata.runtime.registry import RunHandle, RunOrigin, RunRegistry, committed_record
from lcdata.server.auth.access import Access
from lcdata.server.auth.rights import permits
from lcdata.server.auth.tokens import Caller


class ServerState(Struct, frozen=True):
    runtime: Runtime
    run_registry: RunRegistry
    shelf: AudioStore
    access: Access
    drained: trio.Event  # the server is stopping, and every run has ended
    conversations: set[object] = set()


class RequestContext(Struct, frozen=True):
    site: ServerState
    caller: Caller
    request: BaseRequestWebsocket

    def may_see(self, run: RunOrigin) -> bool:
        return permits(self.caller, client=run.client, node=run.node, env=run.env)

    def spend(self, count: int = 1) -> None:
        self.site.access.spend(self.caller.name or self.request.remote_addr or "", count)

    @property
    def origin(self) -> str:
        return self.site.runtime.settings.public_url.rstrip("/") or f"http://{self.request.host}"

    @property
    def links(self) -> AudioLinks:
        return AudioLinks(self.site.shelf, self.origin)


def answer(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """`body` as JSON; bytes are JSON already."""
    encoded = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return TrioResponse(encoded, status, headers, content_type="application/json")


async def accepted(run: RunHandle) -> Response:
    """Return the 202 that acknowledges a detached run."""
    return answer(await committed_record(run), 202, {"Location": f"/api/runs/{run.id}"})
