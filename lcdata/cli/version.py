"""`lcdata version`"""

from lcdata import __version__
from lcdata.cli import output
from lcdata.cli.options import HERE, ProjectFolder


def version(*, project: ProjectFolder = HERE) -> None:
    """Print the version."""
    output.result(f"lcdata {__version__}")
