"""A project's current nodes, and changes to them.

A node that an edit has broken is served in its last valid version. A change made through here is checked
before anything is written, and what it replaces is archived.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import trio

from lcdata._core.reraising import reraise
from lcdata.catalog import Catalog, NodeTypes
from lcdata.config.settings import Settings
from lcdata.errors import InputError, LcdataError, NotFoundError, did_you_mean
from lcdata.workspace import editing
from lcdata.workspace.editing import Drafts
from lcdata.workspace.loading import load_nodes

T = TypeVar("T")


class Workspace:
    def __init__(self, settings: Settings, types: NodeTypes, catalog: Catalog) -> None:
        self.folder, self.types, self.newest = Path(settings.nodes_path), types, catalog
        # The newest catalog in which each node could run. It also holds all that the node names.
        self.serving: dict[str, Catalog] = dict.fromkeys(catalog.nodes, catalog)
        self.settings = settings
        self._lock = trio.Lock()

    def catalog_for(self, name: str) -> Catalog:
        """Return the newest catalog in which the node can run, or else the newest one."""
        return self.serving.get(name, self.newest)

    async def reload(self) -> Catalog:
        async with self._lock:
            return await self._reload()

    async def try_out(self, drafts: Drafts) -> Catalog:
        """Compile the nodes as they would be with these drafts. Nothing is written."""
        return await trio.to_thread.run_sync(editing.load_with_drafts, self.folder, self.types, drafts)

    async def save(self, drafts: Drafts, approve: Callable[[Catalog, Catalog], None] | None = None) -> None:
        """Write and load nodes that pass their checks and break no other.

        `approve` gets the catalogs before and after, in a thread, and may raise to refuse.
        If a write fails, all that was replaced is put back.
        """

        def write() -> None:
            before = load_nodes(self.folder, self.types)
            after = editing.load_with_drafts(self.folder, self.types, drafts)
            written = [name for name, files in drafts.items() if files is not None]
            require_valid_nodes(after, [*written, *before.nodes])
            if approve is not None:
                approve(before, after)
            editing.replace(self.settings, drafts)

        await self.change(write)

    async def change(self, write: Callable[[], T]) -> T:
        """Run `write` in a thread, as the only change in progress, and then load the nodes again."""
        async with self._lock:
            with reraise(OSError, LcdataError, "cannot write to the nodes folder"):
                result = await trio.to_thread.run_sync(write)
            with trio.CancelScope(shield=True):
                await self._reload()
        return result

    async def restore(self, name: str, number: int) -> None:
        """Go back to a node's archived version. Raises NotFoundError if it has none with that number."""
        earlier = await trio.to_thread.run_sync(editing.earlier_versions, self.settings, name)
        folders = {int(folder.name): folder for folder in earlier}
        if number not in folders:
            raise NotFoundError(f'"{name}" has no version {number}{did_you_mean("", map(str, folders))}')
        await self.save({name: await trio.to_thread.run_sync(editing.files_of, folders[number])})

    async def _reload(self) -> Catalog:
        catalog = await trio.to_thread.run_sync(load_nodes, self.folder, self.types)
        kept = {name: self.serving[name] for name in catalog.broken if name in self.serving}
        self.newest, self.serving = catalog, dict.fromkeys(catalog.nodes, catalog) | kept
        return catalog


def require_valid_nodes(catalog: Catalog, names: Iterable[str]) -> None:
    """Raise InputError, with the first 20 problems, if any of the named nodes is broken."""
    problems = dict.fromkeys(problem for name in names for problem in catalog.broken.get(name, ()))
    if problems:
        raise InputError(
            "\n".join(f"{Path(p.file).name}: {p.path}: {p.message}" for p in list(problems)[:20])
        )
