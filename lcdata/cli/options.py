"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from lcdata.errors import InputError

HERE = Path()

ProjectFolder = Annotated[
    Path, Parameter(name=("--project", "-C"), help="The project's folder, if it is not the current one.")
]
NodeName = Annotated[str, Parameter(help="The node's name.")]


def project_root(project: Path) -> Path:
    try:
        if project.is_dir():
            return project.absolute()
    except OSError as error:
        raise InputError(f"cannot open the project folder {project}: {error.strerror}") from None
    raise InputError(f"there is no project folder {project}")
