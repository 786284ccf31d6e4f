"""The nodes as they are now. A node that an edit has broken goes on in its last good version."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

import trio

from lcdata.catalog import Catalog, load_catalog
from lcdata.errors import ConfigError
from lcdata.runtime.project import ProjectFiles

logger = logging.getLogger("lcdata")


class Versions:
    def __init__(self, files: ProjectFiles) -> None:
        self.folder, self.types = Path(files.settings.nodes_path), files.types
        self.newest = files.catalog
        # The newest catalog in which each node could run. It also holds all that the node calls.
        self.serving: dict[str, Catalog] = dict.fromkeys(self.newest.nodes, self.newest)
        self._reloading = trio.Lock()

    def catalog_of(self, name: str) -> Catalog:
        return self.serving.get(name, self.newest)

    async def reload(self) -> None:
        async with self._reloading:
            catalog = await trio.to_thread.run_sync(load_catalog, self.folder, self.types)
            kept = {name: self.serving[name] for name in catalog.broken if name in self.serving}
            self.newest, self.serving = catalog, dict.fromkeys(catalog.nodes, catalog) | kept

    async def watch(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Reload whenever the folder changes, until cancelled."""
        changed, stop = trio.Event(), threading.Event()
        token = trio.lowlevel.current_trio_token()

        def notify() -> None:
            changed.set()

        async with trio.open_nursery() as nursery:
            try:
                nursery.start_soon(
                    trio.to_thread.run_sync, _watch, self.folder, lambda: token.run_sync_soon(notify), stop
                )
                task_status.started()
                while True:
                    await changed.wait()
                    changed = trio.Event()
                    await self._reload_and_log()
            finally:
                stop.set()

    async def _reload_and_log(self) -> None:
        before = self.newest
        try:
            await self.reload()
        except ConfigError as error:
            logger.error("%s", error)
            return
        for problem in self.newest.problems:
            if problem not in before.problems:
                logger.warning("%s", problem)
        logger.debug("nodes reloaded", extra={"fields": {"nodes": len(self.serving)}})


def _watch(folder: Path, notify: Callable[[], None], stop: threading.Event) -> None:
    import watchfiles

    # What nodes write while they work is no edit.
    usual = watchfiles.DefaultFilter.ignore_entity_patterns
    edits = watchfiles.DefaultFilter(
        ignore_dirs=["__pycache__"], ignore_entity_patterns=[*usual, r"(\.db|\.log|-wal|-shm|-journal)$"]
    )
    while not stop.is_set():
        watched, fresh = _identity(folder), True
        try:
            for changes in watchfiles.watch(
                folder,
                watch_filter=edits,
                stop_event=stop,
                rust_timeout=250,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                if changes or fresh:  # an edit may have come before the watch was in place
                    notify()
                fresh = False
                if _identity(folder) != watched:
                    notify()
                    break
        except (OSError, RuntimeError) as error:
            if watched is not None:
                logger.warning("the nodes folder cannot be watched, so it is read every 5 s: %s", error)
                notify()
            stop.wait(0.25 if watched is None else 5)


def _identity(folder: Path) -> tuple[int, int] | None:
    """Changes when the folder is replaced, as a deployment may do, which ends a watch without a word."""
    try:
        return (found := folder.stat()).st_ino, found.st_ctime_ns
    except OSError:
        return None
