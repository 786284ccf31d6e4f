"""`lcdata wizard`. The Wizard itself is node files, and only drafts; saving a draft is done here."""

import os
from typing import Annotated, Any, Literal

import trio
from cyclopts import Parameter

from lcdata.api import Project
from lcdata.cli import output
from lcdata.cli.following import Outcome, follow, interrupts, report
from lcdata.cli.options import CURRENT_FOLDER, EnvName, ProjectFolder, load_project
from lcdata.errors import NotFoundError
from lcdata.knowledge.graphs import check_graph_name
from lcdata.runtime import ProjectFiles, open_runtime
from lcdata.workspace.authoring import save_new_node
from lcdata.workspace.editing import check_name
from lcdata.workspace.versions import Workspace

Task = Literal["build", "edit", "enrich", "question", "agent", "pipeline"]


def wizard(
    message: str,
    /,
    *,
    graph: str = "main",
    task: Task | None = None,
    name: str | None = None,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    env: EnvName = None,
    json: bool = False,
    project: ProjectFolder = CURRENT_FOLDER,
) -> int:
    """Build, edit, enrich or question a knowledge graph, or draft an agent or a pipeline.

    Args:
        message: What you want.
        graph: The knowledge graph; main if none is named.
        task: What kind of request it is, so that the model need not decide.
        name: A name for the drafted node, instead of the model's.
        yes: Save a draft without asking.
        json: Print the run's whole record.
    """
    files = load_project(project)
    if "wizard" not in (*files.catalog.nodes, *files.catalog.broken):
        raise NotFoundError('this project has no "wizard" node; `lcdata init` adds the starter nodes')
    if name is not None:
        check_name(name)
    check_graph_name(graph)

    async def main() -> Outcome:
        with interrupts() as signals:
            async with open_runtime(files) as runtime:
                values = {"message": message, "graph": graph, "task_kind": task}
                run = Project(runtime, trusted=True).start("wizard", values, env=env)
                return await follow(run.events(), run.cancel, run.wait, signals)

    outcome = trio.run(main)
    if status := report(outcome, "record" if json else "nothing"):
        return status
    answer = outcome.record.output or {}
    draft = answer.get("draft")
    if not json:
        output.result(answer["response"], *(["", output.json_text(draft, indent=2)] if draft else []))
    if problems := answer.get("problems"):
        output.note(f"The draft has problems, so nothing was written: {problems}")
        return 1
    if draft:
        _confirm_and_save(files, draft | {"name": name or draft["name"]}, yes)
    return 0


def _confirm_and_save(files: ProjectFiles, draft: dict[str, Any], yes: bool) -> None:
    name = draft["name"]
    workspace = Workspace(files.settings, files.types, files.catalog)
    if not yes and os.isatty(0):
        yes = output.confirm(f"Save it as {workspace.folder / name}?")
    if not yes:
        output.note("Nothing was written. With --yes, a draft is saved without asking.")
        return
    trio.run(save_new_node, workspace, draft)
    output.note(f"Saved. Try: lcdata show {name}")
