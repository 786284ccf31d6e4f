"""`lcdata registry`"""

from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from cyclopts import Parameter

from lcdata.cli import output, packages
from lcdata.cli.options import HERE, EnvName, ProjectFolder
from lcdata.cli.project import load
from lcdata.errors import InputError, LcdataError, NotFoundError, did_you_mean
from lcdata.packages.formats import Listing, precedence
from lcdata.packages.installed import Installed
from lcdata.packages.planning import Arrival
from lcdata.packages.registries import BUILT_IN, Registry, from_root, open_registry
from lcdata.packages.transport import public
from lcdata.runtime import ProjectFiles


def registry(
    action: Literal["search", "install", "update", "rollback", "publish"],
    /,
    *names: str,
    address: Annotated[str | None, Parameter(name=("--registry", "-r"))] = None,
    yes: bool = False,
    force: bool = False,
    dry_run: bool = False,
    package_version: str | None = None,
    rounds: int = 3,
    env: EnvName = None,
    json: bool = False,
    project: ProjectFolder = HERE,
) -> int:
    """Find, install, update, roll back and publish packages.

    Parameters
    ----------
    action
        What to do.
    names
        Words to search for; packages, as NAME or NAME@1.2.0; or the node to publish.
    address
        A folder, a git repository, a URL or "builtin"; else those in the registries setting.
    yes
        Consent to what the packages may do.
    force
        Replace local edits that are in the way.
    dry_run
        Say what would happen, and write nothing.
    package_version
        The version to publish; else agentMeta.version, else 0.1.0.
    rounds
        How often publishing repeats the cases for the benchmark. Else 3.
    env
        An environment of the credentials file, for those runs.
    json
        Print the search's results as JSON.
    """
    if not names and action not in ("search", "update"):
        raise InputError(f"name what to {action}, as in: lcdata registry {action} support_desk")
    files = load(project)
    with ExitStack() as stack:
        sources = _Sources(files, address, stack)
        if action == "search":
            return _search(sources, names, json)
        if action == "publish":
            if len(names) > 1 or not (address or files.settings.registries):
                raise InputError("publish takes one node, and --registry or the registries setting")
            target = sources.open(sources.addresses[0])
            target.require_open_to(
                names[0], version := packages.version_for(files, names[0], package_version)
            )
            package = packages.build(files, names[0], version, None if dry_run else rounds, env)
            if not dry_run:
                target.publish(package)
            done = f"{'Would publish' if dry_run else 'Published'} {package.listing} to {target.address}"
            output.result(done, *packages.results_text(package.listing.results))
            return 0
        if len({name.partition("@")[0] for name in names}) < len(names):
            raise InputError("name each package once")
        choose = {"install": sources.wanted, "update": sources.newer, "rollback": sources.earlier}[action]

        def arrivals(installed: Installed) -> list[Arrival]:
            sources.installed = installed
            return [found for name in names or installed.record.packages if (found := choose(name))]

        packages.install(files, arrivals, force=force, yes=yes, dry_run=dry_run)
    return 0


class _Sources:
    def __init__(self, files: ProjectFiles, chosen: str | None, stack: ExitStack) -> None:
        self.installed = Installed(Path(files.settings.nodes_path))
        usual = list(dict.fromkeys([*files.settings.registries, BUILT_IN]))
        self.addresses = usual if chosen is None else [from_root(chosen, files.root)]
        self._files, self._chosen, self._stack = files, chosen is not None, stack
        self._opened: dict[str, Registry] = {}

    def open(self, address: str) -> Registry:
        if address not in self._opened:
            opening = open_registry(address, self._files.root, self._files.settings, self._files.types)
            self._opened[address] = self._stack.enter_context(opening)
        return self._opened[address]

    def wanted(self, spec: str) -> Arrival:
        source, listing = self._find(spec)
        return Arrival(source.fetch(listing), source.address)

    def newer(self, spec: str) -> Arrival | None:
        present = self.installed.releases(name := spec.partition("@")[0])[-1]
        if not present.registry and not self._chosen:
            output.note(f"{name} was imported from a file; import a newer one, or give --registry")
            return None
        source, listing = self._find(spec)
        if "@" not in spec and precedence(listing.version) <= precedence(present.version):
            return None
        return Arrival(source.fetch(listing), source.address)

    def earlier(self, name: str) -> Arrival:
        if len(releases := self.installed.releases(name)) < 2:
            raise NotFoundError(f"{name} has had no version here before {releases[-1].version}")
        release = releases[-2]
        if (package := self.installed.copy_of(release)) is None or package.listing.name != name:
            raise NotFoundError(f"its copy is lost; try: lcdata registry install {name}@{release.version}")
        return Arrival(package, release.registry, rollback=True)

    def _find(self, spec: str) -> tuple[Registry, Listing]:
        """An installed package stays with its registry, so that no namesake elsewhere takes its place."""
        name, pinned, version = spec.partition("@")
        addresses, present = self.addresses, self.installed.release(name)
        if present and present.registry and not self._chosen:
            addresses = [next((a for a in addresses if public(a) == present.registry), present.registry)]
        known = set()
        for source in map(self.open, addresses):
            known |= {listing.name for listing in source.listings}
            if versions := {listing.version: listing for listing in source.listings if listing.name == name}:
                if pinned and version not in versions:
                    raise NotFoundError(
                        f'{name} has no version "{version:.60}"; it has {", ".join(versions)}'
                    )
                return source, versions[version if pinned else [*versions][-1]]
        where = ", ".join(map(public, addresses))
        raise NotFoundError(f'there is no package "{name:.100}" in {where}{did_you_mean(name, known)}')


def _search(sources: _Sources, words: tuple[str, ...], json: bool) -> int:
    """A registry that fails is reported, and the others are still listed."""
    found: list[dict[str, Any]] = []
    lines, status = [], 0
    for address in sources.addresses:
        try:
            listings = sources.open(address).listings
        except LcdataError as error:
            output.note(f"lcdata: {error}")
            status = output.FAILED
            continue
        for name, group in groupby(listings, lambda listing: listing.name):
            *_, newest = versions = list(group)
            if not all(word.casefold() in f"{name} {newest.description}".casefold() for word in words):
                continue
            present, numbers = sources.installed.release(name), [listing.version for listing in versions]
            more = {
                "registry": public(address),
                "versions": numbers,
                "installed": present and present.version,
            }
            found.append(msgspec.to_builtins(newest) | more)
            lines.append(
                f"{newest} ({public(address)})" + (f", {present.version} is installed" if present else "")
            )
            lines += [f"  {output.one_line(newest.description):.300}"] * bool(newest.description)
            lines += [f"  versions: {', '.join(numbers)}"] * (len(numbers) > 1)
            lines += packages.results_text(newest.results)
    if json:
        output.json_result(found)
    else:
        output.result(*lines or ["No package matches."])
    return status
