"""`lcdata worker`"""

import gc
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import trio
from prometheus_client import CollectorRegistry, start_http_server

from lcdata._core.scopes import unwrapping_nursery
from lcdata.cli import output
from lcdata.cli.options import HERE, ProjectFolder
from lcdata.cli.project import load
from lcdata.cluster import import_from_cluster
from lcdata.errors import ConfigError
from lcdata.runtime.telemetry.logs import json_logs
from lcdata.runtime.telemetry.metrics import measure
from lcdata.runtime.warming import warm_and_log

logger = logging.getLogger("lcdata")


def worker(*, metrics_port: int | None = None, project: ProjectFolder = HERE) -> None:
    """Do a cluster's runs until Ctrl-C or SIGTERM. The log goes to stderr, as JSON lines.

    Parameters
    ----------
    metrics_port
        Serve Prometheus metrics on this port of `host`, with no token.
    """
    files, open_worker = load(project), import_from_cluster("worker:open_worker")
    settings = files.settings

    async def serve() -> None:
        async with open_worker(files) as worker, unwrapping_nursery() as nursery:
            if metrics_port is not None:
                stack.enter_context(
                    _metrics(measure(worker.runtime, worker.run_registry), settings.host, metrics_port)
                )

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

    with json_logs(settings.log_level, files.mask()), ExitStack() as stack:
        for problem in files.catalog.problems:
            logger.warning("%s", problem)
        trio.run(serve)


@contextmanager
def _metrics(registry: CollectorRegistry, host: str, port: int) -> Iterator[None]:
    try:
        server, thread = start_http_server(port, host.strip("[]"), registry)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}; see --metrics-port") from None
    try:
        yield
    finally:
        server.shutdown()
        thread.join()
