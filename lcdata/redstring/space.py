"""What a Redstring file holds, whichever shape it was written in. Every id in a `Space` leads somewhere."""

from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct

from lcdata.errors import InputError
from lcdata.store.graphs.rows import Direction

OURS = "lcdata"  # the key of what Redstring has no field for
SECRET = "apiKeyOverride"
COLOR = "#8B0000"
EDGE_FIELDS = ("source", "sourceId", "target", "destinationId", "type", "typeNodeId", "name")

Box = dict[str, Any]


class Prototype(Struct, kw_only=True):
    name: str
    description: str = ""
    color: str = ""
    type: str = ""  # a name, not an id
    definitions: list[str] = []
    config: Box = {}  # its agentConfig, without our extras
    extras: Box = {}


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
    extras: Box = {}


class Graph(Struct, kw_only=True):
    name: str
    description: str = ""
    instances: dict[str, Instance] = {}
    links: list[Link] = []
    extras: Box = {}


class Space(Struct, kw_only=True):
    prototypes: dict[str, Prototype] = {}
    graphs: dict[str, Graph] = {}
    active: str = ""
    notes: list[str] = []  # what was dropped, renamed or cut on the way in

    def definition(self, prototype: Prototype) -> str | None:
        """Redstring makes an empty graph whenever a node is opened, so such a one defines nothing."""
        return next((id for id in prototype.definitions if self.matters(id)), None)

    def matters(self, id: str) -> bool:
        return bool(self.graphs[id].instances) or "graph" in self.graphs[id].extras

    def nested(self, id: str) -> list[str]:
        found = (self.definition(self.prototypes[i.prototype]) for i in self.graphs[id].instances.values())
        return [id for id in dict.fromkeys(found) if id is not None]

    def outermost(self, ids: Sequence[str]) -> list[str]:
        """Those that define no node of the others, the active one first. In a cycle that is all of them."""
        inner = {nested for id in ids for nested in self.nested(id)}
        return sorted([id for id in ids if id not in inner] or ids, key=lambda id: id != self.active)

    def refuse_cycles(self, ids: Iterable[str]) -> None:
        try:
            TopologicalSorter({id: self.nested(id) for id in ids}).prepare()
        except CycleError as error:
            names = " → ".join(f'"{self.graphs[id].name:.60}"' for id in error.args[1][::-1][:10])
            raise InputError(f"the definition graphs form a cycle: {names}; take one out") from None


def get(box: Box, where: str, kind: Any, *keys: str) -> Any:
    """The first of the keys that has a value, with or without Redstring's prefix; else None."""
    for key in keys:
        for spelling in (f"redstring:{key}", key):
            if box.get(spelling) is not None:
                try:
                    return msgspec.convert(box[spelling], kind)
                except msgspec.ValidationError as error:
                    fault = str(error).replace("`", "").replace("Expected", "expected")
                    raise InputError(f'{where}: "{spelling}": {fault:.200}') from None
    return None


def rest_of(box: Box, *keys: str) -> Box:
    return {key: value for key, value in box.items() if key not in keys}


def without_secret(value: Any, found: list[bool]) -> Any:
    if isinstance(value, dict):
        if value.get(SECRET):
            found.append(True)
        return {key: without_secret(item, found) for key, item in value.items() if key != SECRET}
    return [without_secret(item, found) for item in value] if isinstance(value, list) else value


def distinct(
    names: Sequence[str], longest: int, ending: str = " ({})", key: Callable[[str], str] = str
) -> list[str]:
    """The first of each name keeps it. Later ones get a number that no other name has."""
    taken, numbers, result = {key(name) for name in names}, dict[str, Any](), []
    for name in names:
        if (same := key(name)) not in numbers:
            numbers[same] = count(2)
            result.append(name)
            continue
        ends = (ending.format(number) for number in numbers[same])
        numbered = (name[: longest - len(end)].rstrip() + end for end in ends)
        result.append(next(other for other in numbered if key(other) not in taken))
        taken.add(key(result[-1]))
    return result
