"""`lcdata schema`"""

from lcdata.catalog import node_file_schema
from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder
from lcdata.runtime import NODE_TYPES


def schema(*, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """Print the JSON Schema of node files, for an editor."""
    output.json_result(node_file_schema(NODE_TYPES))
