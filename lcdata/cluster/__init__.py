"""Runs carried to workers over Valkey.

- The broker carries jobs, events and orders, and may lose any of them.
- PostgreSQL decides. A run that has not ended has one claim there; whoever deletes it writes the final state.
- A process renews the claims of its runs. One that it has not renewed for a lease is taken to have died.
"""

from pkgutil import resolve_name
from typing import Any

from lcdata.errors import missing_extra


def import_from_cluster(name: str) -> Any:
    """Blocks, to import it."""
    try:
        return resolve_name(f"{__name__}.{name}")
    except ImportError:
        raise missing_extra("cluster", "cluster_url") from None
