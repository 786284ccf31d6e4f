"""`lcdata uninstall`"""

from functools import partial

from lcdata.cli import output, packages
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder
from lcdata.cli.project import load
from lcdata.errors import InputError
from lcdata.packages.installed import Installed
from lcdata.packages.removal import plan_removal
from lcdata.packages.transaction import make_plan


def uninstall(
    *names: str, force: bool = False, dry_run: bool = False, project: ProjectFolder = CURRENT_FOLDER
) -> None:
    """Remove packages, and the nodes that they brought, except those that other packages need.

    Parameters
    ----------
    names
        The packages.
    force
        Also delete nodes that you have edited, or that your other nodes call.
    dry_run
        Say what would happen, and write nothing.
    """
    if not names:
        raise InputError("name what to uninstall, as in: lcdata uninstall support_desk")
    files = load(project)

    def attempt(installed: Installed) -> None:
        plan = make_plan(files.settings, files.types, installed, force, partial(plan_removal, names=names))
        packages.require_no_conflicts(
            plan, "Move your edits and change the callers, or uninstall anyway with --force."
        )
        output.result(*packages.format_changes(plan))
        if dry_run:
            output.result("This was a dry run: nothing was written.")
            return
        plan.apply()
        output.result(*(f"Uninstalled {n} {installed.releases(n)[-1].version}" for n in dict.fromkeys(names)))

    packages.change_packages(files, attempt)
