"""Distributes runs to workers over Valkey.

- The broker transports jobs, events and commands, and may lose any of them.
- PostgreSQL is the source of truth. An active run has one claim there; whoever deletes it writes the end.
- A process renews the claims of its runs. If one is not renewed for a lease, its owner is presumed dead.
- A durable run has no claim. The journal holds its owner, its lease and its events, and workers take it
  from there when it is due.
"""

from pkgutil import resolve_name
from typing import Any

from lcdata.errors import missing_extra


def import_from_cluster(name: str) -> Any:
    """Import `module:name` from this package, which blocks. Raises an error that names the missing extra."""
    try:
        return resolve_name(f"{__name__}.{name}")
    except ImportError:
        raise missing_extra("cluster", "cluster_url") from None
