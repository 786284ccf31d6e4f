"""`lcdata versions`"""

from datetime import datetime

import trio

from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, NodeName, ProjectFolder
from lcdata.cli.project import load
from lcdata.errors import NotFoundError, did_you_mean
from lcdata.workspace.editing import earlier_versions, files_of
from lcdata.workspace.versions import Workspace


def versions(
    name: NodeName, /, *, restore: int | None = None, project: ProjectFolder = CURRENT_FOLDER
) -> None:
    """List the versions of a node that lcdata has replaced, such as by a Druid's edit of itself.

    Parameters
    ----------
    restore
        Go back to the version with this number. The present one is kept as a version too.
    """
    files = load(project)
    earlier = {int(folder.name): folder for folder in earlier_versions(files.settings, name)}
    if not earlier and name not in files.catalog.broken:
        files.catalog.node(name)
    if restore is None:
        rows = [
            (str(number), f"{datetime.fromtimestamp(folder.stat().st_mtime):%Y-%m-%d %H:%M}", str(folder))
            for number, folder in earlier.items()
        ]
        output.result(*output.columns([("VERSION", "REPLACED", "FILES"), *rows]))
    elif restore not in earlier:
        raise NotFoundError(f'"{name}" has no version {restore}{did_you_mean("", map(str, earlier))}')
    else:
        drafts = {name: files_of(earlier[restore])}
        trio.run(Workspace(files.settings, files.types, files.catalog).save, drafts)
        output.result(f"{name} is back at version {restore}")
