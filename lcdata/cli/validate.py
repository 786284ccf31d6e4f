"""`lcdata validate`"""

import os

from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder, project_root
from lcdata.runtime.validation import validate_project


def validate(*, project: ProjectFolder = CURRENT_FOLDER) -> int:
    """Check the nodes, the settings and the credentials, and report every problem."""
    count, errors, warnings = validate_project(project_root(project))
    totals = {"node": count, "error": len(errors), "warning": len(warnings)}
    output.result(
        *(line.removeprefix(os.getcwd() + os.sep) for line in errors + warnings),
        ", ".join(f"{number} {noun}{'s' * (number != 1)}" for noun, number in totals.items()),
    )
    return output.FAILED if errors else 0
