"""What installing packages would change. Nothing is written before `Plan.apply`.

Each file has three states: as the installed package had it, as it is now, and as the new package has it.

    the package did not change it       it stays as it is, edited or not
    only the package changed it         it is replaced
    both changed it, in different ways  a conflict

A first install has no first state, so any other content in its place is a conflict. So is changing a node
that another package needs as it is. A node is deleted only if a package brought it, nobody edited it, and
nothing needs it.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import Struct

from lcdata.agents.packages.formats import Package, Record, Release
from lcdata.agents.packages.installed import KEPT_RELEASES, Installed
from lcdata.agents.packages.permissions import permissions
from lcdata.catalog import Catalog
from lcdata.catalog.editing import Files, files_of
from lcdata.catalog.linking import reachable
from lcdata.catalog.versions import Versions
from lcdata.errors import ConflictError, InputError, LcdataError


class Arrival(Struct, frozen=True):
    package: Package
    registry: str = ""
    rollback: bool = False


class Plan:
    def __init__(self, versions: Versions, arrivals: Sequence[Arrival], force: bool) -> None:
        self.changes: list[tuple[str, str]] = []  # a verb and a path
        self.conflicts: list[str] = []
        self.permissions: list[str] = []  # only those that the installed versions lack
        self.installed = Installed(versions.folder)
        self._versions, self._arrivals, self._force = versions, arrivals, force
        self._drafts: dict[str, Files | None] = {}
        self._seen: dict[str, Files] = {}

        copies = {name: self.installed.copy_of(r[-1]) for name, r in self.installed.record.packages.items()}
        before = {name: package for name, package in copies.items() if package}
        new = {arrival.package.listing.name: arrival.package for arrival in arrivals}
        after = before | new
        for name, package in new.items():
            self._ask_for(package, before.get(name))
        replaced = [before[name] for name in new if name in before]
        # Forcing the same package in again is the way to throw its edits away.
        bases = [old for old in replaced if not force or old.nodes != new[old.listing.name].nodes]
        for node, files in {
            n: files for package in new.values() for n, files in package.nodes.items()
        }.items():
            self._merge(
                node, next((package.nodes[node] for package in bases if node in package.nodes), {}), files
            )
            others = [str(p.listing) for p in after.values() if p.nodes.get(node, files) != files]
            if others and node in self._drafts and not force:
                self.conflicts.append(f"{node}: {', '.join(others)} needs another version of this node")
        needed = {node for package in after.values() for node in package.nodes}
        self._drop(
            {n: files for package in replaced for n, files in package.nodes.items() if n not in needed}
        )

    def apply(self) -> None:
        def unchanged(before: Catalog, after: Catalog) -> None:
            edited = any(self._read(node) != self._seen[node] for node in self._drafts)
            if edited or Installed(self._versions.folder).record != self.installed.record:
                raise ConflictError("the nodes changed in the meantime, so nothing was written; try again")

        def note() -> None:
            self.installed.write(self._record(), [arrival.package for arrival in self._arrivals])

        assert not self.conflicts
        trio.run(self._versions.save, self._drafts, unchanged, note)

    def _ask_for(self, package: Package, old: Package | None) -> None:
        try:
            wanted = permissions(package.nodes, self._versions.types)
        except InputError as error:
            raise InputError(f"{package.listing} does not load: {error}") from None
        granted = list(self.permissions)
        with suppress(InputError):
            granted += permissions(old.nodes, self._versions.types) if old else []
        self.permissions += [permission for permission in wanted if permission not in granted]

    def _merge(self, node: str, base: Files, new: Files) -> None:
        folder = self._versions.folder / node
        local = self._seen[node] = self._read(node)
        base, merged = base if local else {}, dict(local)
        for path in sorted({*base, *new}):
            was, now, wanted = base.get(path), local.get(path), new.get(path)
            if now == wanted:
                continue
            if was == wanted:
                self.changes.append(("keep your edit of", f"{node}/{path}"))
                continue
            if _leaves(folder, path):
                raise ConflictError(f"{node}/{path} is behind a link, or is no plain file; move that away")
            if now != was and not self._force:
                why = "edited here, and changed by the package" if was is not None else "exists, and differs"
                self.conflicts.append(f"{node}/{path}: {why}")
                continue
            verb = "add" if now is None else "change" if now == was else "overwrite your"
            self.changes.append(("delete" if wanted is None else verb, f"{node}/{path}"))
            if wanted is None:
                del merged[path]
            else:
                merged[path] = wanted
        if merged != local:
            self._drafts[node] = merged
        elif local == new and not base:
            self.changes.append(("keep the identical", node))

    def _drop(self, unneeded: dict[str, dict[str, bytes]]) -> None:
        for node in unneeded:
            self._seen[node] = self._read(node)
        going = {
            node
            for node, files in unneeded.items()
            if node in self.installed.record.nodes and _is_exactly(self._versions.folder / node, files)
        }
        if going:
            catalog = trio.run(self._versions.try_out, self._drafts)
            staying = [node for name, node in catalog.nodes.items() if name not in going]
            going -= {callee.name for node in staying for callee in reachable(catalog, node)}
        self._drafts |= dict.fromkeys(going)
        present = sorted(node for node in unneeded if self._seen[node])
        self.changes += [("delete" if node in going else "leave the dropped", node) for node in present]

    def _record(self) -> Record:
        packages = dict(self.installed.record.packages)
        for arrival in self._arrivals:
            listing = arrival.package.listing
            releases, registry = list(packages.get(listing.name, ())), arrival.registry
            if arrival.rollback:
                del releases[-2:]
            elif releases and releases[-1].hash == listing.hash:
                last = releases.pop()
                registry = registry or last.registry
            packages[listing.name] = [*releases, Release(listing.version, listing.hash, registry)][
                -KEPT_RELEASES:
            ]
        brought = {*self.installed.record.nodes, *(node for node in self._drafts if not self._seen[node])}
        deleted = {node for node, files in self._drafts.items() if files is None}
        return Record(packages=dict(sorted(packages.items())), nodes=sorted(brought - deleted))

    def _read(self, node: str) -> Files:
        try:
            return files_of(self._versions.folder / node)
        except OSError as error:
            raise LcdataError(f"cannot read {error.filename}: {error.strerror}") from None


def _leaves(folder: Path, path: str) -> bool:
    target = folder / path
    linked = any((folder / part).is_symlink() for part in (Path(path), *Path(path).parents))
    return linked or (os.path.lexists(target) and not target.is_file())


def _is_exactly(folder: Path, files: Files) -> bool:
    """Hidden files and links count too, since no kept version would hold them."""
    count = sum(path.is_symlink() or not path.is_dir() for path in folder.rglob("*"))
    return not folder.is_symlink() and count == len(files) and files_of(folder) == files
