"""Does the slow first-time work of the loaded nodes before any run has to."""

import logging

from lcdata.catalog import NodeType
from lcdata.errors import LcdataError
from lcdata.runtime.runtime import Runtime

logger = logging.getLogger("lcdata")


async def warm(runtime: Runtime) -> None:
    """Nothing is downloaded. What cannot be warmed is left for a run to report."""
    env = runtime.credentials.environment(runtime.settings.env)
    for name, node in runtime.versions.newest.nodes.items():
        if isinstance(node.body, NodeType):
            try:
                await node.body.warm(runtime.services, env)
            except LcdataError as error:
                logger.warning("node %s is not ready: %s", name, error)
