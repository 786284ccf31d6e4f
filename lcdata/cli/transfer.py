"""`lcdata export` and `lcdata import`"""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from lcdata._core.reraising import reraise
from lcdata.cli import output, packages
from lcdata.cli.knowledge import with_graphs
from lcdata.cli.options import CURRENT_FOLDER, MeasuringEnvName, ProjectFolder, load_project, project_root
from lcdata.cli.test import conversations_in
from lcdata.config.settings import load_settings
from lcdata.errors import ConflictError, InputError
from lcdata.knowledge.graphs import check_graph_name
from lcdata.packages import formats, transport
from lcdata.packages.packing import package_version_of
from lcdata.packages.planning import InstallRequest
from lcdata.redstring import agent_export, agent_import, graphs, reading, repair, storage, writing
from lcdata.runtime.packaging import build_package
from lcdata.workspace.editing import check_name
from lcdata.workspace.versions import Workspace

Kind = Literal["agent", "graph"]


def export(
    name: str,
    /,
    *,
    target: Annotated[Path, Parameter(name=("--output", "-o"))],
    graph: bool = False,
    force: bool = False,
    package_version: str | None = None,
    measure: bool = False,
    rounds: int = 3,
    env: MeasuringEnvName = None,
    project: ProjectFolder = CURRENT_FOLDER,
) -> None:
    """Write a node with all that it needs to a package, or an agent or a graph to a Redstring file.

    Args:
        name: The node, or the graph.
        target: The file, ending in .redstring-agent for a package, or in .redstring.
        graph: NAME is a knowledge graph.
        force: Replace the file if it exists.
        package_version: The package's version; else agentMeta.version, else 0.1.0.
        measure: Run the node's test cases, and put the results in the package.
        rounds: How often --measure repeats the cases for the benchmark. Else 3.
    """
    if target.suffix not in (".redstring", formats.SUFFIX):
        raise InputError(f"--output must end in .redstring or {formats.SUFFIX}, and {target} does not")
    if os.path.lexists(target) and not force:
        raise ConflictError(f"{target} exists; replace it with --force")
    if target.suffix == ".redstring":
        if measure or package_version:
            raise InputError(f"--measure and --package-version are for {formats.SUFFIX} files")
        _export_redstring(name, target, graph, project)
        return
    if graph:
        raise InputError("--graph is for .redstring files; a package holds nodes")
    files = load_project(project)
    version = package_version_of(files.catalog.node(name), package_version)
    package = build_package(
        files, name, version, rounds if measure else None, env, output.note, conversations_in(files)
    )
    transport.write_file(target, package.content)
    done = f"Wrote {target}: {package.listing}, with the nodes {', '.join(package.nodes)}"
    output.result(done, *packages.format_results(package.listing.results))


def import_(
    file: str,
    /,
    *,
    as_: Annotated[Kind | None, Parameter(name="--as")] = None,
    name: str | None = None,
    force: bool = False,
    yes: bool = False,
    dry_run: bool = False,
    project: ProjectFolder = CURRENT_FOLDER,
) -> None:
    """Install a package, or read agents or knowledge graphs from a Redstring file.

    Args:
        file: A path or a URL: a .redstring-agent or .redstring file, or Redstring's agent JSON.
        as_: What to make of it; else an agent, if it looks like one.
        name: A name for the main agent or graph.
        force: Replace nodes or graphs that have the same names.
        yes: Consent to what a package may do, or to an agent that calls nodes with side effects.
        dry_run: List what a package would change and may do, and write nothing.
    """
    if transport.is_url(file):
        content = transport.download(file, load_settings(project_root(project)))
        file = transport.redact_urls(file)
    else:
        content = transport.read_file(Path(file))
    if not (file.endswith(formats.SUFFIX) or formats.is_package(content)):
        if dry_run:
            raise InputError("--dry-run is for packages")
        _import_redstring(content, file, as_, name, force, yes, project)
        return
    if as_ or name:
        raise InputError("--as and --name are for Redstring's files; a package's nodes keep their names")
    with reraise(InputError, InputError, file):
        package = formats.read_package(content)
    packages.install(
        load_project(project), lambda _: [InstallRequest(package)], force=force, yes=yes, dry_run=dry_run
    )


def _export_redstring(name: str, target: Path, graph: bool, project: Path) -> None:
    if graph:
        read = partial(storage.read_with_definitions, check_graph_name(name))
        space = graphs.to_space(with_graphs(project, lambda store: store.database.read(read)))
    else:
        space = agent_export.to_space(load_project(project).catalog, name)
    transport.write_file(target, content := writing.write(space))
    output.result(f"Wrote {target}: {', '.join(graph.name for graph in space.graphs.values())}")
    if len(content) > reading.MAX_BYTES:
        output.note(f"warning: lcdata imports files of up to {reading.MAX_BYTES // 1_000_000} MB")


def _import_redstring(
    content: bytes, file: str, kind: Kind | None, name: str | None, force: bool, yes: bool, project: Path
) -> None:
    with reraise(InputError, InputError, file):
        space = reading.read(content)
    chosen = kind or ("agent" if agent_import.agents_in(space) else "graph")
    with reraise(InputError, InputError, f"cannot import {file} with --as {chosen}"):
        if chosen == "agent":
            agents = agent_import.from_space(space, name and check_name(name), Path(file).stem)
            files = load_project(project)
            workspace = Workspace(files.settings, files.types, files.catalog)
            repair.make_loadable(agents, workspace.folder, files.types, space.notes)
            done = storage.save_agents(workspace, agents, force, yes)
        else:
            batches = graphs.from_space(space, name and check_graph_name(name), Path(file).stem)
            save = partial(storage.save_graphs, batches, f"import of {Path(file).name}", force)
            done = with_graphs(project, lambda store: store.database.write(save))
    other = "graph" if chosen == "agent" else "agent"
    choice = f"Read {file} as {'an agent' if chosen == 'agent' else 'a graph'}"
    lines = [choice if kind else f"{choice}; --as {other} chooses otherwise", *done]
    output.result(*map(output.one_line, [*lines, *(f"Note: {note}" for note in dict.fromkeys(space.notes))]))
