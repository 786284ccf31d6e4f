"""`lcdata graph`"""

from typing import Literal

from lcdata.catalog import detail
from lcdata.cli import output
from lcdata.cli.mermaid import flowchart
from lcdata.cli.options import CURRENT_FOLDER, NodeName, ProjectFolder
from lcdata.cli.project import load
from lcdata.cli.tree import step_lines


def graph(
    name: NodeName, /, *, format: Literal["tree", "mermaid"] = "tree", project: ProjectFolder = CURRENT_FOLDER
) -> None:
    """Draw a node's flow, with nested pipelines expanded.

    Parameters
    ----------
    format
        A tree of text (the default), or a Mermaid flowchart.
    """
    files = load(project)
    node = detail(files.catalog, name, files.mask())
    output.result(
        *(flowchart(node) if format == "mermaid" else [f"{name} ({node['type']})", *step_lines(node)])
    )
