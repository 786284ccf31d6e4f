"""Digests by which a retry knows whether a node or an input is as it was."""

import hashlib
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from lcdata.catalog import Catalog

_encode_sorted = msgspec.json.Encoder(enc_hook=str, order="sorted").encode
_KNOWN: WeakKeyDictionary[Catalog, dict[str, str]] = WeakKeyDictionary()


def digest_of(value: Any) -> str:
    return hashlib.sha256(_encode_sorted(value)).hexdigest()[:32]


def node_digests(catalog: Catalog, names: Iterable[str | None]) -> dict[str, str]:
    """Return a digest of the files of each of these nodes that the catalog has."""
    known, found = _KNOWN.setdefault(catalog, {}), {}
    for name in sorted(catalog.nodes.keys() & set(filter(None, names))):
        if name not in known:
            node = catalog.nodes[name]
            files = sorted(hashlib.sha256(data).hexdigest() for data in node.files_read.values())
            known[name] = digest_of([node.written, files])[:12]
        found[name] = known[name]
    return found
