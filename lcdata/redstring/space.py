"""The contents of a Redstring file, in any of its formats. Every id in a `Space` is defined in it."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, get_origin

import msgspec
from msgspec import Struct

from lcdata.store.graphs.rows import Direction

EXTRAS_KEY = "lcdata"  # holds the values that Redstring has no field for
SECRET_KEY = "apiKeyOverride"
COLOR = "#8B0000"
THING = "base-thing-prototype"
DEFAULT_TYPES = (THING, "base-connection-prototype")  # the types of untyped things and edges
EDGE_FIELDS = ("source", "sourceId", "target", "destinationId", "type", "typeNodeId", "name")

Json = dict[str, Any]


class Prototype(Struct, kw_only=True):
    name: str
    description: str = ""
    color: str = ""
    type: str = ""  # a name, not an id
    type_id: str = ""  # the prototype that is its type
    definitions: list[str] = []
    config: Json = {}  # its agentConfig, without our extras
    extras: Json = {}


class Instance(Struct):
    prototype: str
    x: float | None = None
    y: float | None = None


class Link(Struct, kw_only=True):
    source: str
    target: str
    label: str = ""
    kind: str | None = None  # one of an agent's edge types
    direction: Direction = "forward"
    description: str = ""
    extras: Json = {}


class Graph(Struct, kw_only=True):
    name: str
    description: str = ""
    instances: dict[str, Instance] = {}
    links: list[Link] = []
    extras: Json = {}


class Space(Struct, kw_only=True):
    prototypes: dict[str, Prototype] = {}
    graphs: dict[str, Graph] = {}
    # Abstraction chains: by dimension, the prototype that is one step more general than each. No cycles.
    broader: dict[str, dict[str, str]] = {}
    terms: set[str] = set()  # the prototypes that label edges
    active: str = ""
    notes: list[str] = []  # what was dropped, renamed or truncated on import

    def definition(self, prototype: Prototype) -> str | None:
        """Return the first graph that defines it, skipping the empty ones that Redstring creates."""
        return next((id for id in prototype.definitions if self.has_content(id)), None)

    def has_content(self, id: str) -> bool:
        return bool(self.graphs[id].instances) or "graph" in self.graphs[id].extras

    def nested(self, id: str) -> list[str]:
        found = (self.definition(self.prototypes[i.prototype]) for i in self.graphs[id].instances.values())
        return [id for id in dict.fromkeys(found) if id is not None]

    def outermost(self, ids: Sequence[str]) -> list[str]:
        """Return the graphs not nested in the others (or all, in a cycle), the active one first."""
        inner = {nested for id in ids for nested in self.nested(id) if nested != id}
        return sorted([id for id in ids if id not in inner] or ids, key=lambda id: id != self.active)

    def back_edges(self, ids: Sequence[str]) -> set[tuple[str, str]]:
        """Return the (outer, inner) pairs of graphs that close a cycle, searching depth first from `ids`."""
        found, seen = set[tuple[str, str]](), set[str]()
        for root in ids:
            path = {} if root in seen else {root: iter(self.nested(root))}
            while path:
                seen.add(outer := next(reversed(path)))
                if (inner := next(path[outer], None)) is None:
                    path.popitem()
                elif inner in path:
                    found.add((outer, inner))
                elif inner not in seen:
                    path[inner] = iter(self.nested(inner))
        return found

    def get(self, obj: Json, where: str, kind: Any, *keys: str) -> Any:
        """Return the first of `keys` that is set, with or without Redstring's prefix, as `kind`; else None.

        A value of another kind is dropped with a note. A list or an object loses only the items at fault.
        """
        for spelling in (spelling for key in keys for spelling in (f"redstring:{key}", key)):
            if (value := obj.get(spelling)) is None:
                continue
            try:
                return msgspec.convert(value, kind)
            except msgspec.ValidationError as error:
                fault = str(error).replace("`", "").replace("Expected", "expected")
            is_partial = type(value) is get_origin(kind)
            self.notes.append(f'{where}: dropped {"part of " * is_partial}"{spelling:.60}": {fault:.200}')
            if is_partial and isinstance(value, list):
                return [item for item in value if _fits([item], kind)]
            if is_partial:
                return {key: item for key, item in value.items() if _fits({key: item}, kind)}
        return None

    def note_unplaced(self, used: set[str]) -> None:
        """Note the prototypes that are in no graph, are no type or label, and are not among `used`."""
        used = used | self.terms | {i.prototype for g in self.graphs.values() for i in g.instances.values()}
        used |= {prototype.type_id for prototype in self.prototypes.values()}
        unused = (p for id, p in self.prototypes.items() if id not in used and id not in DEFAULT_TYPES)
        if names := [f'"{p.name:.40}"' for p in unused if not p.definitions]:
            listed = ", ".join(names[:10]) + ", …" * (len(names) > 10)
            self.notes.append(f"dropped the nodes that are in no graph ({len(names)}): {listed}")


def _fits(value: Any, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def omit(obj: Json, *keys: str) -> Json:
    return {key: value for key, value in obj.items() if key not in keys}


def without_secret(value: Any, found: list[bool]) -> Any:
    if isinstance(value, dict):
        if value.get(SECRET_KEY):
            found.append(True)
        return {key: without_secret(item, found) for key, item in value.items() if key != SECRET_KEY}
    return [without_secret(item, found) for item in value] if isinstance(value, list) else value


def make_unique(
    names: Sequence[str], max_length: int, suffix: str = " ({})", key: Callable[[str], str] = str
) -> list[str]:
    """Return the names with a number appended to each repeat, so that all are different."""
    taken, numbers, result = {key(name) for name in names}, dict[str, Any](), []
    for name in names:
        if (same := key(name)) not in numbers:
            numbers[same] = count(2)
            result.append(name)
            continue
        suffixes = (suffix.format(number) for number in numbers[same])
        numbered = (name[: max_length - len(end)].rstrip() + end for end in suffixes)
        result.append(next(other for other in numbered if key(other) not in taken))
        taken.add(key(result[-1]))
    return result
