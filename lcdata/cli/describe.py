"""`lcdata show`, `lcdata list`, `lcdata graph` and `lcdata schema`"""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import trio

from lcdata.catalog import Node, detail, node_file_schema, summary
from lcdata.cli import output
from lcdata.cli.mermaid import flowchart
from lcdata.cli.options import CURRENT_FOLDER, NodeName, PrintJson, ProjectFolder, load_project
from lcdata.cli.tree import heading, step_lines
from lcdata.runtime import NODE_TYPES, ProjectFiles
from lcdata.store.triggers import read_states
from lcdata.triggers.listing import describe_triggers


def show(name: NodeName, /, *, json: PrintJson = False, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """Show a node's fields, its resolved steps and its file, without secrets."""
    files = load_project(project)
    node = detail(files.catalog, name, files.mask())
    node["triggers"] = _triggers(files, [files.catalog.nodes[name]]).get(name, [])
    if json:
        output.json_result(node)
        return
    sections = {
        "Input": _fields(node["input"]),
        "Output": _fields(node["output"]),
        "Triggers": output.columns([_trigger_row(trigger) for trigger in node["triggers"]]),
        "Steps": list(step_lines(node, described=True)),
        "File": output.json_text(node["config"], indent=2).split("\n"),
    }
    lines = [heading(node), *node["description"].splitlines()]
    for title, body in sections.items():
        if body:
            lines += ["", title, *(f"  {line}" for line in body)]
    output.result(*lines)


def _fields(fields: dict[str, dict[str, Any]]) -> list[str]:
    return output.columns([(name, f["type"], _rules(f), f["description"]) for name, f in fields.items()])


def _rules(field: dict[str, Any]) -> str:
    rules = ["required"] if field["required"] else []
    if field["default"] is not None:
        rules.append(f"default {output.json_text(field['default'])}")
    if field["enum"]:
        rules.append(f"one of {output.json_text(field['enum'])}")
    return ", ".join(rules)


def _triggers(files: ProjectFiles, nodes: Iterable[Node]) -> dict[str, list[dict[str, Any]]]:
    read = partial(read_states, files.settings.store_path)
    return trio.run(describe_triggers, nodes, read, files.credentials, files.settings.env)


def _trigger_row(trigger: dict[str, Any]) -> tuple[str, ...]:
    if trigger["kind"] == "schedule":
        when, following = f"{trigger['schedule']} ({trigger['timezone']})", f"next {trigger['next_firing']}"
    else:
        when, following = f"POST {trigger['path']} ({trigger['scheme']})", ""
    return when, f"last {trigger['last_firing'] or '-'}", following, trigger["problem"] or ""


def list_nodes(*, json: bool = False, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """List the nodes that can run, and their triggers.

    Args:
        json: Print JSON, with each node's inputs and outputs.
    """
    files = load_project(project)
    catalog, mask = files.catalog, files.mask()
    triggers = _triggers(files, catalog.nodes.values())
    nodes: list[dict[str, Any]] = [
        summary(catalog, name, mask) | {"triggers": triggers.get(name, [])} for name in catalog.nodes
    ]
    if json:
        output.json_result({"count": len(nodes), "nodes": nodes})
    else:
        output.result(*output.columns([(node["name"], node["type"], node["description"]) for node in nodes]))
        if rows := [(name, *_trigger_row(trigger)) for name, own in triggers.items() for trigger in own]:
            output.result("", "Triggers, which fire under `lcdata serve`", *output.columns(rows, "  "))
    if catalog.broken:
        output.note(
            f"Broken, so not listed: {', '.join(sorted(catalog.broken))}. `lcdata validate` says why."
        )
    elif not nodes:
        output.note(f"There are no nodes in {files.settings.nodes_path}. `lcdata init` makes some.")


def graph(
    name: NodeName, /, *, format: Literal["tree", "mermaid"] = "tree", project: ProjectFolder = CURRENT_FOLDER
) -> None:
    """Draw a node's flow, with nested pipelines expanded.

    Args:
        format: A tree of text (the default), or a Mermaid flowchart.
    """
    files = load_project(project)
    node = detail(files.catalog, name, files.mask())
    output.result(*(flowchart(node) if format == "mermaid" else [heading(node), *step_lines(node)]))


def schema(*, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """Print the JSON Schema of node files, for an editor."""
    output.json_result(node_file_schema(NODE_TYPES))
