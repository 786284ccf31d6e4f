"""`lcdata export` and `lcdata import`"""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import trio
from cyclopts import Parameter

from lcdata.catalog import Catalog, reachable
from lcdata.cli import output, packages
from lcdata.cli.knowledge import with_graphs
from lcdata.cli.options import HERE, EnvName, ProjectFolder, project_root
from lcdata.cli.project import load
from lcdata.config.settings import load_settings
from lcdata.errors import ConflictError, ForbiddenError, InputError
from lcdata.knowledge.graphs import check_graph_name
from lcdata.packages import formats, transport
from lcdata.packages.planning import Arrival
from lcdata.redstring import agent_export, agent_import, graphs, reading, writing
from lcdata.redstring.space import Box
from lcdata.store.database import Connection
from lcdata.store.graphs import writer
from lcdata.store.graphs.operations import DeleteNode
from lcdata.store.graphs.rows import Rows, all_graphs
from lcdata.workspace.authoring import require_authorable
from lcdata.workspace.editing import check_name, files_of, node_file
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
    env: EnvName = None,
    project: ProjectFolder = HERE,
) -> None:
    """Write a node with all that it needs to a package, or an agent or a graph to a Redstring file.

    Parameters
    ----------
    name
        The node, or the graph.
    target
        The file, ending in .redstring-agent for a package, or in .redstring.
    graph
        NAME is a knowledge graph.
    force
        Replace the file if it exists.
    package_version
        The package's version; else agentMeta.version, else 0.1.0.
    measure
        Run the node's test cases, and put the results in the package.
    rounds
        How often --measure repeats the cases for the benchmark. Else 3.
    env
        An environment of the credentials file, for those runs.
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
    files = load(project)
    version = packages.version_for(files, name, package_version)
    package = packages.build(files, name, version, rounds if measure else None, env)
    transport.write_file(target, package.content)
    done = f"Wrote {target}: {package.listing}, with the nodes {', '.join(package.nodes)}"
    output.result(done, *packages.results_text(package.listing.results))


def import_(
    file: str,
    /,
    *,
    as_: Annotated[Kind | None, Parameter(name="--as")] = None,
    name: str | None = None,
    force: bool = False,
    yes: bool = False,
    dry_run: bool = False,
    project: ProjectFolder = HERE,
) -> None:
    """Install a package, or read agents or knowledge graphs from a Redstring file.

    Parameters
    ----------
    file
        A path or a URL: a .redstring-agent or .redstring file, or Redstring's agent JSON.
    as_
        What to make of it; else an agent, if it looks like one.
    name
        A name for the main agent or graph.
    force
        Replace nodes or graphs that have the same names.
    yes
        Consent to what a package may do, or to an agent that calls nodes with side effects.
    dry_run
        List what a package would change and may do, and write nothing.
    """
    if transport.is_url(file):
        content = transport.download(file, load_settings(project_root(project)))
        file = transport.public(file)
    else:
        content = transport.read_file(Path(file))
    is_package = file.endswith(formats.SUFFIX) or formats.is_package(content)
    if is_package and (as_ or name):
        raise InputError("--as and --name are for Redstring's files; a package's nodes keep their names")
    if not is_package:
        if dry_run:
            raise InputError("--dry-run is for packages")
        _import_redstring(content, file, as_, name, force, yes, project)
        return
    try:
        package = formats.read_package(content)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    packages.install(load(project), lambda _: [Arrival(package)], force=force, yes=yes, dry_run=dry_run)


def _export_redstring(name: str, target: Path, graph: bool, project: Path) -> None:
    if graph:
        gather = partial(_with_definitions, check_graph_name(name))
        space = graphs.to_space(with_graphs(project, lambda store: store.database.read(gather)))
    else:
        space = agent_export.to_space(load(project).catalog, name)
    transport.write_file(target, content := writing.write(space))
    output.result(f"Wrote {target}: {', '.join(graph.name for graph in space.graphs.values())}")
    if len(content) > reading.MAX_BYTES:
        output.note(f"warning: lcdata imports files of up to {reading.MAX_BYTES // 1_000_000} MB")


def _with_definitions(name: str, db: Connection) -> graphs.StoredRun:
    stored, left = {}, {graph.name for graph in all_graphs(db)} - {name}
    for current in (waiting := [name]):
        rows = Rows(db, current)
        stored[current] = rows.nodes("ORDER BY id"), rows.edges("ORDER BY id")
        waiting += (inner := sorted({node.definition for node in stored[current][0]} & left))
        left.difference_update(inner)
    return stored


def _import_redstring(
    content: bytes, file: str, kind: Kind | None, name: str | None, force: bool, yes: bool, project: Path
) -> None:
    try:
        space = reading.read(content)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    chosen = kind or ("agent" if agent_import.agents_in(space) else "graph")
    try:
        if chosen == "agent":
            agents = agent_import.from_space(space, name and check_name(name), Path(file).stem)
            done = _save_agents(agents, force, yes, project)
        else:
            batches = graphs.from_space(space, name and check_graph_name(name), Path(file).stem)
            save = partial(_save_graphs, batches, f"import of {Path(file).name}", force)
            done = with_graphs(project, lambda store: store.database.write(save))
    except InputError as error:
        raise InputError(f"cannot import {file} with --as {chosen}: {error}") from None
    other = "graph" if chosen == "agent" else "agent"
    choice = f"Read {file} as {'an agent' if chosen == 'agent' else 'a graph'}"
    lines = [choice if kind else f"{choice}; --as {other} chooses otherwise", *done]
    output.result(*map(output.one_line, [*lines, *(f"Note: {note}" for note in dict.fromkeys(space.notes))]))


def _save_agents(agents: dict[str, Box], force: bool, yes: bool, project: Path) -> list[str]:
    files = load(project)
    folder, nodes = Path(files.settings.nodes_path), files.catalog.nodes
    new = [name for name in agents if name not in nodes or nodes[name].written != agents[name]]
    taken = [name for name in new if os.path.lexists(folder / name)]
    _refuse_taken("node", taken, force)
    calls: set[str] = set()

    def approve(_: Catalog, after: Catalog) -> None:
        calls.update(node.name for name in new for node in reachable(after, after.nodes[name]))
        calls.difference_update(agents)
        try:
            for name in () if yes else new:
                require_authorable(after, name, files.settings)
        except ForbiddenError as error:
            listed = ", ".join(sorted(calls))
            raise ForbiddenError(f"{error}, or accept it with --yes. It would call: {listed}") from None

    # A replaced node keeps its other files, such as its test cases.
    drafts = {name: files_of(folder / name) | {f"{name}.json": node_file(agents[name])} for name in new}
    trio.run(Workspace(files.settings, files.types, files.catalog).save, drafts, approve)
    done = [
        f"{'Replaced' if name in taken else 'Wrote' if name in new else 'Kept the identical'} agent {name}"
        for name in agents
    ]
    return done + [f"It calls: {', '.join(sorted(calls))}"] * bool(calls)


def _save_graphs(batches: dict[str, graphs.Batch], note: str, force: bool, db: Connection) -> list[str]:
    taken = [graph.name for graph in all_graphs(db) if graph.name in batches]
    _refuse_taken("graph", taken, force)
    done = []
    for name, batch in batches.items():
        # Emptied within the revision, so that undo brings the old graph back.
        emptying = [DeleteNode(name=node.name) for node in Rows(db, name).nodes()] if name in taken else []
        writer.apply(db, name, [*emptying, *batch.operations], note, batch.positions)
        graph, verb = Rows(db, name).graph, "Replaced" if name in taken else "Wrote"
        done.append(f"{verb} graph {name}: {graph.nodes} nodes, {graph.edges} edges")
    return done


def _refuse_taken(what: str, names: list[str], force: bool) -> None:
    if names and not force:
        listed = ", ".join(f'"{name}"' for name in names[:10])
        raise ConflictError(
            f"there is already a {what} named {listed}; replace it with --force, or rename the main one "
            "with --name"
        )
