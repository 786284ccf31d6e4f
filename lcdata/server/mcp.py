"""`/mcp`"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from lcdata.server.site import Site


@asynccontextmanager
async def with_mcp(app: Any, site: Site) -> AsyncIterator[Any]:
    yield app
