"""`lcdata worker`"""

from functools import partial

from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder
from lcdata.cli.project import load
from lcdata.cluster import import_from_cluster


def worker(*, metrics_port: int | None = None, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """Do a cluster's runs until Ctrl-C or SIGTERM. The log goes to stderr, as JSON lines.

    Parameters
    ----------
    metrics_port
        Serve Prometheus metrics on this port of `host`, with no token.
    """
    files = load(project)
    count, limit = len(files.catalog.nodes), files.settings.max_concurrent_runs
    greet = partial(output.result, f"lcdata is working on {count} nodes, {limit} runs at a time")
    import_from_cluster("worker_process:run_worker")(files, metrics_port, greet)
