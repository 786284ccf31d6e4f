"""`lcdata list`"""

from lcdata.catalog import summary
from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder
from lcdata.cli.project import load


def list_nodes(*, json: bool = False, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """List the nodes that can run.

    Parameters
    ----------
    json
        Print JSON, with each node's inputs and outputs.
    """
    files = load(project)
    catalog, mask = files.catalog, files.mask()
    nodes = [summary(catalog, name, mask) for name in catalog.nodes]
    if json:
        output.json_result({"count": len(nodes), "nodes": nodes})
    else:
        output.result(*output.columns([(node["name"], node["type"], node["description"]) for node in nodes]))
    if catalog.broken:
        output.note(
            f"Broken, so not listed: {', '.join(sorted(catalog.broken))}. `lcdata validate` says why."
        )
    elif not nodes:
        output.note(f"There are no nodes in {files.settings.nodes_path}. `lcdata init` makes some.")
