"""`lcdata export` and `lcdata import`"""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import trio
from cyclopts import Parameter

from lcdata.agents.graphs import check_graph_name
from lcdata.agents.redstring import agent_export, agent_import, graphs, reading, writing
from lcdata.agents.redstring.space import Box, Space
from lcdata.catalog import Catalog
from lcdata.catalog.authoring import require_authorable
from lcdata.catalog.editing import check_name, files_of, node_file
from lcdata.catalog.linking import reachable
from lcdata.catalog.versions import Versions
from lcdata.cli import output
from lcdata.cli.knowledge import with_graphs
from lcdata.cli.options import HERE, ProjectFolder
from lcdata.cli.project import load
from lcdata.errors import ConflictError, ForbiddenError, InputError, LcdataError
from lcdata.store.database import Connection
from lcdata.store.graphs import writer
from lcdata.store.graphs.operations import DeleteNode
from lcdata.store.graphs.rows import Rows, all_graphs

Kind = Literal["agent", "graph"]


def export(
    name: str,
    /,
    *,
    target: Annotated[Path, Parameter(name=("--output", "-o"))],
    graph: bool = False,
    force: bool = False,
    project: ProjectFolder = HERE,
) -> None:
    """Write an agent or a knowledge graph to a file.

    Parameters
    ----------
    name
        The agent, or the graph.
    target
        The file, ending in .redstring.
    graph
        NAME is a knowledge graph.
    force
        Replace the file if it exists.
    """
    if target.suffix != ".redstring":
        raise InputError(f"--output: the name of the file must end in .redstring, and {target} does not")
    _export_redstring(name, target, graph, force, project)


def import_(
    file: str,
    /,
    *,
    as_: Annotated[Kind | None, Parameter(name="--as")] = None,
    name: str | None = None,
    force: bool = False,
    yes: bool = False,
    project: ProjectFolder = HERE,
) -> None:
    """Read agents or knowledge graphs from a file.

    Parameters
    ----------
    file
        A .redstring file, or Redstring's agent JSON.
    as_
        What to make of it; else an agent, if it looks like one.
    name
        A name for the main agent or graph.
    force
        Replace nodes or graphs that have the same names.
    yes
        Accept an agent that calls nodes with side effects.
    """
    _import_redstring(Path(file), as_, name, force, yes, project)


def _export_redstring(name: str, target: Path, graph: bool, force: bool, project: Path) -> None:
    if graph:
        gather = partial(_with_definitions, check_graph_name(name))
        space = graphs.to_space(with_graphs(project, lambda store: store.database.read(gather)))
    else:
        space = agent_export.to_space(load(project).catalog, name)
    _write_whole(target, content := writing.write(space), force)
    output.result(f"Wrote {target}: {', '.join(graph.name for graph in space.graphs.values())}")
    if len(content) > reading.MOST_BYTES:
        output.note(f"warning: lcdata imports files of up to {reading.MOST_BYTES // 1_000_000} MB")


def _with_definitions(name: str, db: Connection) -> graphs.Stored:
    stored, left = {}, {graph.name for graph in all_graphs(db)} - {name}
    for current in (waiting := [name]):
        rows = Rows(db, current)
        stored[current] = rows.nodes("ORDER BY id"), rows.edges("ORDER BY id")
        waiting += (inner := sorted({node.definition for node in stored[current][0]} & left))
        left.difference_update(inner)
    return stored


def _write_whole(target: Path, content: bytes, force: bool) -> None:
    try:
        if os.path.lexists(target) and not force:
            raise ConflictError(f"{target} exists; replace it with --force")
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as hidden:
            (stage := Path(hidden, target.name)).write_bytes(content)
            stage.replace(target)
    except OSError as error:
        raise LcdataError(f"cannot write {target}: {error.strerror}") from None


def _import_redstring(
    file: Path, kind: Kind | None, name: str | None, force: bool, yes: bool, project: Path
) -> None:
    space = _read_redstring(file)
    chosen = kind or ("agent" if agent_import.agents_in(space) else "graph")
    try:
        if chosen == "agent":
            agents = agent_import.from_space(space, name and check_name(name), file.stem)
            done = _save_agents(agents, force, yes, project)
        else:
            batches = graphs.from_space(space, name and check_graph_name(name), file.stem)
            save = partial(_save_graphs, batches, f"import of {file.name}", force)
            done = with_graphs(project, lambda store: store.database.write(save))
    except InputError as error:
        raise InputError(f"cannot import {file} with --as {chosen}: {error}") from None
    other = "graph" if chosen == "agent" else "agent"
    choice = f"Read {file} as {'an agent' if chosen == 'agent' else 'a graph'}"
    lines = [choice if kind else f"{choice}; --as {other} chooses otherwise", *done]
    output.result(*map(output.one_line, [*lines, *(f"Note: {note}" for note in dict.fromkeys(space.notes))]))


def _read_redstring(file: Path) -> Space:
    try:
        with file.open("rb") as opened:
            return reading.read(opened.read(reading.MOST_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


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
    trio.run(Versions(files.settings, files.types, files.catalog).save, drafts, approve)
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
