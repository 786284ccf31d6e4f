"""The state that handlers share, the context of one request, and JSON responses."""

from typing import Any
from weakref import WeakValueDictionary

import msgspec
import trio
from msgspec import Struct
from quart import Response
from quart.wrappers.base import BaseRequestWebsocket
from quart_trio.wrappers import TrioResponse

from lcdata.catalog import Catalog
from lcdata.runtime import Runtime
from lcdata.runtime.audio_store import AudioLinks, AudioStore
from lcdata.runtime.registry import RunHandle, RunOrigin, RunRegistry, committed_record
from lcdata.server.auth.access import AccessControl
from lcdata.server.auth.rights import authorize, permits
from lcdata.server.auth.tokens import Caller
from lcdata.store.conversations import ConversationHistory
from lcdata.store.records import status_in
from lcdata.triggers.firing import Launcher


class ServerState(Struct, frozen=True):
    runtime: Runtime
    run_registry: RunRegistry
    audio_store: AudioStore
    conversation_history: ConversationHistory
    access: AccessControl
    launcher: Launcher
    drained: trio.Event  # set once the server is stopping and every run has ended
    conversations: set[object] = set()
    topic_polls: WeakValueDictionary[object, Any] = msgspec.field(default_factory=WeakValueDictionary)


class RequestContext(Struct, frozen=True):
    """One request or WebSocket, with its authenticated caller and the server that handles it."""

    server: ServerState
    caller: Caller
    request: BaseRequestWebsocket

    @property
    def runtime(self) -> Runtime:
        return self.server.runtime

    def require_node(self, name: str) -> None:
        """Raise an LcdataError unless the caller may use the node, and it exists and is valid."""
        authorize(self.caller, node=name)
        self.runtime.workspace.catalog_for(name).node(name)

    def permitted_nodes(self) -> list[tuple[str, Catalog]]:
        """Return the name and catalog of each node that the caller may use, in order of name."""
        serving = sorted(self.runtime.workspace.serving.items())
        return [(name, catalog) for name, catalog in serving if permits(self.caller, node=name)]

    def can_access_run(self, run: RunOrigin) -> bool:
        return permits(self.caller, client=run.client, node=run.node, env=run.env)

    def message_of(self, error: Exception) -> str:
        """Return the error's text for a client, without secrets or the path of the nodes folder."""
        return self.runtime.services.mask.text(str(error).replace(f"{self.runtime.workspace.folder}/", ""))

    def charge_rate_limit(self, count: int = 1) -> None:
        self.server.access.charge_rate_limit(self.caller.name or self.request.remote_addr or "", count)

    @property
    def links(self) -> AudioLinks:
        origin = self.runtime.settings.public_url.rstrip("/") or f"http://{self.request.host}"
        return AudioLinks(self.server.audio_store, origin)


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Return `body` as a JSON response. Bytes are taken to be encoded JSON already."""
    encoded = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return TrioResponse(encoded, status, headers, content_type="application/json")


def result_response(id: str, record: bytes, detached: bool = False) -> Response:
    """Return a run's record, with 202 if the request is detached or the run has not ended."""
    if detached or (status := status_in(record)) not in ("completed", "cancelled", "failed"):
        return json_response(record, 202, {"Location": f"/api/runs/{id}"})
    return json_response(record, 500 if status == "failed" else 200)


async def accepted_response(run: RunHandle) -> Response:
    """Return the 202 that acknowledges a detached run."""
    return json_response(await committed_record(run), 202, {"Location": f"/api/runs/{run.id}"})
