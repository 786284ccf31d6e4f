"""A conversation with a node's file that is not saved. A file can run any program, so it needs `admin`."""

from typing import Any

import trio

from lcdata.catalog import Catalog
from lcdata.errors import InputError
from lcdata.server.auth.rights import authorize
from lcdata.server.state import RequestContext
from lcdata.workspace.editing import check_name, files_of, node_file
from lcdata.workspace.versions import require_valid_nodes


class DraftCall:
    def __init__(self, context: RequestContext, name: str) -> None:
        """Raises ForbiddenError unless the caller may edit the node."""
        authorize(context.caller, node=name, admin_for="talking to a draft")
        self._runtime, self._name = context.runtime, name
        self._config: Any = None

    def take_config(self, fields: dict[str, Any]) -> None:
        """Remove `config` from a `start` message, and keep it for `compile`."""
        if fields.get("type") == "start":
            self._config = fields.pop("config", None)

    async def compile(self) -> Catalog:
        """Return the nodes as they would be with the draft saved. Raises InputError with its problems."""
        name, workspace = check_name(self._name), self._runtime.workspace
        if not isinstance(self._config, dict):
            raise InputError('send a "start" whose "config" is the draft, as a JSON object')
        files = await trio.to_thread.run_sync(files_of, workspace.folder / name)
        files[f"{name}.json"] = await trio.to_thread.run_sync(node_file, self._config)
        catalog = await workspace.try_out({name: files})
        try:
            require_valid_nodes(catalog, [name])
        except InputError as error:
            raise InputError(self._runtime.services.mask.text(str(error))) from None
        return catalog
