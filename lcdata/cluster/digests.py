"""Digests that show whether two processes have the same version of a node."""

import hashlib
import json
import re
from contextlib import suppress

import trio

import lcdata
from lcdata.catalog import Catalog, reachable

_DATA = re.compile(r"\.(db|sqlite3?|log)$")  # a node may write to these
_MAX_BYTES = 10_000_000


class DigestCache:
    def __init__(self) -> None:
        self._digests: dict[str, tuple[Catalog, str]] = {}

    async def of(self, catalog: Catalog, name: str) -> str:
        if name not in self._digests or self._digests[name][0] is not catalog:
            self._digests[name] = catalog, await trio.to_thread.run_sync(_digest, catalog, name)
        return self._digests[name][1]


def _digest(catalog: Catalog, name: str) -> str:
    """Hash lcdata's version, the node and all that it calls, and the files that each names in its folder."""
    digest = hashlib.sha256(lcdata.__version__.encode())
    for node in reachable(catalog, catalog.node(name)):
        written = json.dumps([node.name, node.written], ensure_ascii=False)
        digest.update(written.encode())
        for file in sorted(node.folder.rglob("*")):
            if file.relative_to(node.folder).as_posix() in written and not _DATA.search(file.name):
                if file in node.files_read:  # the disk may be ahead of the catalog
                    digest.update(node.files_read[file][:_MAX_BYTES])
                else:
                    # It may be a folder, or a file that an edit has just removed.
                    with suppress(OSError), file.open("rb") as opened:
                        digest.update(opened.read(_MAX_BYTES))
    return digest.hexdigest()
