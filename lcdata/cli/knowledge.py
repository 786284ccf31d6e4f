"""`lcdata knowledge` and `lcdata mind`"""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import trio
from cyclopts import Parameter, validators

from lcdata.agents.druid.mind import introspect
from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, PrintJson, ProjectFolder, load_project
from lcdata.errors import InputError
from lcdata.knowledge.graphs import Graphs, open_graphs
from lcdata.runtime import open_runtime
from lcdata.store.graphs import reading

T = TypeVar("T")
Limit = Annotated[
    int, Parameter(validator=validators.Number(gte=1, lte=100_000), help="Show this many of the newest.")
]


def knowledge(
    name: Annotated[str | None, Parameter(help="The graph.")] = None,
    /,
    *,
    undo: Annotated[bool, Parameter(help="Take back its last change.")] = False,
    redo: Annotated[bool, Parameter(help="Bring back the change that was last undone.")] = False,
    limit: Limit = 100,
    json: PrintJson = False,
    project: ProjectFolder = CURRENT_FOLDER,
) -> None:
    """List the knowledge graphs, or show one."""
    found: Any
    if undo and redo:
        raise InputError("give either --undo or --redo")
    if name is None:
        if undo or redo:
            raise InputError(f"name the graph whose last change is to be {'undone' if undo else 'redone'}")
        found = with_graphs(project, Graphs.list_graphs)
        rows = [(g["name"], *(str(g[key]) for key in ("nodes", "edges", "revision"))) for g in found]
        lines = output.columns([("GRAPH", "NODES", "EDGES", "REVISION"), *rows])
    elif undo or redo:
        found = with_graphs(project, lambda graphs: graphs.undo(name) if undo else graphs.redo(name))
        changes = ", ".join(f"{n} {what.replace('_', ' ')}" for what, n in found["changes"].items() if n)
        lines = [f"{'Undone' if undo else 'Redone'}, as revision {found['revision']}: {changes}"]
        lines.append(output.one_line(found["text"]))
    else:
        found = with_graphs(
            project, lambda graphs: graphs.read(name, lambda rows: reading.snapshot(rows, limit))
        )
        lines = [f"{name}: revision {found['revision']}, {found['count']} of {found['total']} nodes", ""]
        lines += output.columns([(n["name"], n["type"], n["description"][:100]) for n in found["nodes"]])
        arrows = {"forward": "→", "both": "↔", "none": "—"}
        lines += [""] + [
            output.one_line(f"{e['source']} {arrows[e['direction']]} {e['target']}  {e['label']}")
            for e in found["edges"]
        ]
    output.result(*([output.json_text(found, indent=2)] if json else lines))


def mind(
    name: str, /, *, limit: Limit = 20, json: PrintJson = False, project: ProjectFolder = CURRENT_FOLDER
) -> None:
    """Show a Druid's goals, its beliefs with their evidence, and why it chose its latest actions.

    Args:
        name: The mind.
    """
    found = with_graphs(project, lambda graphs: graphs.read(name, lambda rows: introspect(rows, limit)))
    if json:
        output.json_result(found)
        return
    lines = ["Lasting goals", *_goal_tree(found["lasting_goals"], "  "), ""] if found["lasting_goals"] else []
    lines += ["Goals", *output.columns([(goal["status"], goal["goal"]) for goal in found["goals"]], "  ")]
    lines += ["", "Beliefs"]
    for belief in found["beliefs"]:
        lines.append("  " + output.one_line(f"{belief['confidence'] or 0:.0%} {belief['belief']}"))
        evidence = [("for" if e["supports"] else "against", e["observation"]) for e in belief["evidence"]]
        lines += output.columns(evidence, "      ")
    lines += ["", "Thoughts"]
    for cycle in found["thoughts"]:
        parts = [
            ("goal", cycle["goal"]),
            ("saw", cycle["observation"]),
            *(("recalled", memory) for memory in cycle["recalled"]),
            ("thought", cycle["thought"]),
        ]
        parts = [*(part for part in parts if part[1]), (cycle["action"], cycle["outcome"])]
        lines += [*output.columns(parts + [("got", cycle["result"])] * bool(cycle["result"]), "  "), ""]
    if stored := found["long_term"]:
        lines.append(f'Long-term memory: {stored["nodes"]} nodes, in the graph "{stored["name"]}"')
    output.result(*lines)


def _goal_tree(goals: list[dict[str, Any]], indent: str) -> list[str]:
    lines = []
    for goal in goals:
        call = goal["call"] and f"the run {goal['call']['run_id']} is calling {goal['call']['tool']}"
        about = f" ({why})" if (why := goal["reason"] or call) else ""
        lines.append(indent + output.one_line(f"{goal['id']} {goal['status']}: {goal['goal']}{about}"))
        lines += _goal_tree(goal["subgoals"], f"{indent}  ")
    return lines


def with_graphs(project: Path, work: Callable[[Graphs], Awaitable[T]]) -> T:
    """Open the project's knowledge graphs, and return the result of `work` on them."""
    files = load_project(project, only="")

    async def main() -> T:
        async with open_runtime(files) as runtime:
            return await work(await open_graphs(runtime.services))

    return trio.run(main)
