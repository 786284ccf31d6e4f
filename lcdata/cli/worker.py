"""`lcdata worker`"""

import gc
import logging
import signal

import trio

from lcdata.cli import output
from lcdata.cli.options import HERE, ProjectFolder
from lcdata.cli.project import load, mask_of
from lcdata.cluster import from_cluster
from lcdata.runtime.logs import json_logs
from lcdata.runtime.warming import warm_and_log
from lcdata.scopes import nursery_for_caller

logger = logging.getLogger("lcdata")


def worker(*, project: ProjectFolder = HERE) -> None:
    """Do a cluster's runs until Ctrl-C or SIGTERM. The log goes to stderr, as JSON lines."""
    files, open_worker = load(project), from_cluster("worker:open_worker")
    settings = files.settings

    async def serve() -> None:
        async with open_worker(files) as worker, nursery_for_caller() as nursery:

            async def work() -> None:
                await warm_and_log(worker.runtime)
                gc.freeze()
                count, most = len(files.catalog.nodes), settings.max_concurrent_runs
                await trio.to_thread.run_sync(
                    output.result, f"lcdata is working on {count} nodes, {most} runs at a time"
                )
                await worker.work()
                nursery.cancel_scope.cancel()

            with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
                nursery.start_soon(work)
                await anext(signals)
                logger.info("shutting down", extra={"fields": {"runs": len(worker.runtime.active)}})
                worker.leave()
                with trio.move_on_after(settings.shutdown_grace):
                    await anext(signals)
                nursery.cancel_scope.cancel()

    with json_logs(settings.log_level, mask_of(files)):
        for problem in files.catalog.problems:
            logger.warning("%s", problem)
        trio.run(serve)
