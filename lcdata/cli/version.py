"""`lcdata version`"""

from lcdata import __version__
from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder


def version(*, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """Print the version."""
    output.result(f"lcdata {__version__}")
