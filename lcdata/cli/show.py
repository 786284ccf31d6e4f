"""`lcdata show`"""

from typing import Any

from lcdata.catalog import detail
from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, NodeName, ProjectFolder
from lcdata.cli.project import load
from lcdata.cli.tree import step_lines


def show(name: NodeName, /, *, json: bool = False, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """Show a node's fields, its resolved steps and its file, without secrets.

    Parameters
    ----------
    json
        Print JSON.
    """
    files = load(project)
    node = detail(files.catalog, name, files.mask())
    if json:
        output.json_result(node)
        return
    sections = {
        "Input": _fields(node["input"]),
        "Output": _fields(node["output"]),
        "Steps": step_lines(node, described=True),
        "File": output.json_text(node["config"], indent=2).split("\n"),
    }
    lines = [f"{name} ({node['type']})", *node["description"].splitlines()]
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
