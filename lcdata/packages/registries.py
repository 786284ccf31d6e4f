"""Registries: the built-in one, a folder, a git repository, or a URL.

Each has `index.json` and `packages/NAME/VERSION.redstring-agent`. An index holds no paths or addresses, so it
cannot point outside its registry.
"""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from lcdata._core.masking import Mask
from lcdata.catalog import NodeTypes
from lcdata.config.settings import Settings
from lcdata.errors import ConflictError, ForbiddenError, InputError, LcdataError
from lcdata.packages import formats, packing
from lcdata.packages.formats import Index, Listing, Package, precedence
from lcdata.packages.starters import STARTER_AGENTS, starter_folder
from lcdata.packages.transport import download, git, is_url, public, read_file, write_file
from lcdata.workspace.loading import load_nodes

BUILT_IN, INDEX = "builtin", "index.json"
_REMOTE = re.compile(r"\w[\w+]*://|[\w.-]+@[\w.-]+:")


class Registry:
    def __init__(self, address: str) -> None:
        self.address = public(address)

    @cached_property
    def listings(self) -> list[Listing]:
        """Oldest first, and pre-releases before all others, so that a name's last is the one to install."""
        try:
            found = self._listings()
        except InputError as error:
            raise InputError(f"the index of the registry {self.address}: {error}") from None
        return sorted(found, key=lambda one: (one.name, precedence(one.version)[1], precedence(one.version)))

    def fetch(self, listing: Listing) -> Package:
        try:
            package = formats.read_package(self._read(_path_of(listing)))
            if package.listing != listing:
                raise InputError("it does not match the hash and the listing in the index")
        except InputError as error:
            raise InputError(f"{listing} in the registry {self.address}: {error}") from None
        return package

    def require_open_to(self, name: str, version: str) -> None:
        raise ForbiddenError(
            f"the registry {self.address} is read-only; publish to a folder or a git repository"
        )

    def publish(self, package: Package) -> None:
        self.require_open_to(package.listing.name, package.listing.version)

    def _listings(self) -> list[Listing]:
        return formats.read_index(self._read(INDEX)).packages

    def _read(self, path: str) -> bytes:
        raise NotImplementedError


class _BuiltIn(Registry):
    def __init__(self, types: NodeTypes) -> None:
        super().__init__(BUILT_IN)
        catalog = load_nodes(starter_folder() / "nodes", types)
        self._packages = {}
        for name in STARTER_AGENTS:
            node, (nodes, _) = catalog.node(name), packing.gather(catalog, name, types, Mask())
            self._packages[name] = packing.pack(node, nodes, packing.package_version_of(node))

    def fetch(self, listing: Listing) -> Package:
        return self._packages[listing.name]

    def _listings(self) -> list[Listing]:
        return [package.listing for package in self._packages.values()]


class _Web(Registry):
    def __init__(self, address: str, settings: Settings) -> None:
        super().__init__(address)
        base, mark, query = address.partition("?")
        self._base, self._query = base.removesuffix(f"/{INDEX}").rstrip("/"), mark + query
        self._settings = settings

    def _read(self, path: str) -> bytes:
        return download(f"{self._base}/{path}{self._query}", self._settings)


class _Folder(Registry):
    def __init__(self, address: str, folder: Path) -> None:
        super().__init__(address)
        self._folder = folder

    def require_open_to(self, name: str, version: str) -> None:
        for other in self._listings() if os.path.lexists(self._folder) else ():
            if other.name.casefold() == name.casefold() and precedence(other.version) == precedence(version):
                raise ConflictError(
                    f"{other} is published already, and never changes; choose another --package-version"
                )

    def publish(self, package: Package) -> None:
        listing = package.listing
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with _locked(self._folder):
                self.require_open_to(listing.name, listing.version)
                (target := self._inside(_path_of(listing))).parent.mkdir(parents=True, exist_ok=True)
                write_file(target, package.content)
                write_file(self._inside(INDEX), formats.encode(Index(packages=[*self._listings(), listing])))
        except OSError as error:
            raise LcdataError(f"cannot write to the registry {self.address}: {error.strerror}") from None

    def _listings(self) -> list[Listing]:
        empty = os.path.isdir(self._folder) and not os.path.lexists(self._folder / INDEX)
        return [] if empty else super()._listings()

    def _read(self, path: str) -> bytes:
        return read_file(self._inside(path))

    def _inside(self, path: str) -> Path:
        if not Path(os.path.realpath(self._folder / path)).is_relative_to(os.path.realpath(self._folder)):
            raise InputError(f"{path} leads out of the registry by a link")
        return self._folder / path


class _Git(_Folder):
    """Its folder is a fresh clone."""

    def publish(self, package: Package) -> None:
        super().publish(package)
        git(self._folder, "add", "--force", "--", INDEX, _path_of(package.listing))
        try:
            git(self._folder, "var", "GIT_COMMITTER_IDENT")
            identity = []
        except LcdataError:
            identity = ["-c", "user.name=lcdata", "-c", "user.email=lcdata@localhost"]
        git(self._folder, *identity, "commit", "--message", f"Publish {package.listing}")
        git(self._folder, "push", "origin", "HEAD")


@contextmanager
def open_registry(address: str, root: Path, settings: Settings, types: NodeTypes) -> Iterator[Registry]:
    """A relative path starts at `root`."""
    location = address.removeprefix("git+")
    if not location or location.startswith("-") or "\0" in location:
        raise InputError(f'"{public(address):.100}" is no folder, git repository or URL')
    remote = bool(_REMOTE.match(location))
    path = root / os.path.expanduser(location)
    if address == BUILT_IN:
        yield _BuiltIn(types)
    elif location != address or location.rstrip("/").endswith(".git") or (remote and not is_url(location)):
        with tempfile.TemporaryDirectory() as clone:
            source = location if remote else str(path)
            git(
                Path(clone),
                "clone",
                "--quiet",
                "--depth=1",
                "--config=core.symlinks=false",
                "--",
                source,
                ".",
            )
            yield _Git(address, Path(clone))
    else:
        yield _Web(address, settings) if remote else _Folder(address, path)


def from_root(address: str, root: Path) -> str:
    """An address given in the current folder, as it is written in the project in `root`."""
    location = address.removeprefix("git+")
    if address == BUILT_IN or _REMOTE.match(location) or location[:1] in ("", "/", "~", "-"):
        return address
    relative = os.path.relpath(os.path.realpath(location), os.path.realpath(root))
    return address.removesuffix(location) + (relative if relative.startswith(".") else f"./{relative}")


def _path_of(listing: Listing) -> str:
    return f"packages/{listing.name}/{listing.version}{formats.SUFFIX}"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
