"""The stored format, and its rows."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from lcdata.errors import NotFoundError, did_you_mean
from lcdata.store.database import Connection

MIGRATIONS = [
    [
        """CREATE TABLE graphs (
            name TEXT PRIMARY KEY, revision INTEGER NOT NULL, last_id INTEGER NOT NULL,
            nodes INTEGER NOT NULL, edges INTEGER NOT NULL, embedder TEXT NOT NULL
        )""",
        """CREATE TABLE graph_nodes (
            graph TEXT NOT NULL, id INTEGER NOT NULL, name TEXT NOT NULL, type TEXT NOT NULL,
            description TEXT NOT NULL, confidence REAL, definition TEXT NOT NULL, x REAL NOT NULL,
            y REAL NOT NULL, data TEXT NOT NULL, key TEXT NOT NULL, embedded INTEGER NOT NULL,
            PRIMARY KEY (graph, id), UNIQUE (graph, key)
        )""",
        "CREATE INDEX graph_nodes_by_type ON graph_nodes (graph, type, id)",
        "CREATE INDEX graph_nodes_by_embedded ON graph_nodes (graph, embedded, id)",
        """CREATE TABLE graph_edges (
            graph TEXT NOT NULL, id INTEGER NOT NULL, source INTEGER NOT NULL, target INTEGER NOT NULL,
            label TEXT NOT NULL, direction TEXT NOT NULL, data TEXT NOT NULL, key TEXT NOT NULL,
            PRIMARY KEY (graph, id), UNIQUE (graph, source, target, key)
        )""",
        "CREATE INDEX graph_edges_by_target ON graph_edges (graph, target, id)",
        """CREATE TABLE graph_revisions (
            graph TEXT NOT NULL, revision INTEGER NOT NULL, at TEXT NOT NULL, note TEXT NOT NULL,
            changes TEXT NOT NULL, undoable INTEGER NOT NULL, earlier TEXT NOT NULL,
            PRIMARY KEY (graph, revision)
        )""",
        """CREATE TABLE graph_words (
            graph TEXT NOT NULL, word TEXT NOT NULL, node INTEGER NOT NULL, PRIMARY KEY (graph, word, node)
        ) WITHOUT ROWID""",
        """CREATE TABLE graph_meanings (
            graph TEXT NOT NULL, page INTEGER NOT NULL, bits BLOB NOT NULL, PRIMARY KEY (graph, page)
        )""",
    ]
]
TABLES = ("graph_nodes", "graph_edges", "graph_revisions", "graph_words", "graph_meanings")

_QUOTES = "\"'“”‘ "

Direction = Literal["forward", "both", "none"]


class Graph(Struct):
    name: str
    revision: int
    last_id: int  # nodes and edges share one count
    nodes: int
    edges: int
    embedder: str


class Node(Struct, frozen=True):
    id: int
    name: str
    type: str = ""
    description: str = ""
    confidence: float | None = None
    definition: str = ""  # the name of the graph that defines it
    x: float = 0
    y: float = 0
    data: dict[str, Any] = {}


class Edge(Struct, frozen=True):
    id: int
    source: int
    target: int
    label: str = ""
    direction: Direction = "forward"
    data: dict[str, Any] = {}


def key_of(name: str) -> str:
    """Names with one key are one name. Marks inside stay, so "C++" is not "C#"."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("’", "'").replace("\0", " ")
    spaced = " ".join(re.sub(r"_|(?<=[^\W\d])-(?=[^\W\d])", " ", folded).split())
    return spaced.lstrip(_QUOTES).rstrip(f"{_QUOTES}.!?,;:") or folded


class Rows:
    """One graph's rows. Raises `NotFoundError` if there is no such graph."""

    def __init__(self, db: Connection, name: str, locked: bool = False) -> None:
        self.db, self.name = db, name
        if locked:  # until the transaction ends
            db.execute("UPDATE graphs SET revision = revision WHERE name = ?", [name])
        row = db.execute(f"SELECT {_columns(Graph)} FROM graphs WHERE name = ?", [name]).fetchone()
        if row is None:
            hint = did_you_mean(name, (graph.name for graph in all_graphs(db)))
            raise NotFoundError(f'there is no knowledge graph "{name:.100}"{hint}')
        self.graph = Graph(*row)

    def nodes(self, rest: str = "", *values: Any) -> list[Node]:
        """`rest` continues the query after its test of the graph."""
        return [Node(*row) for row in self._select(Node, "graph_nodes", rest, values)]

    def edges(self, rest: str = "", *values: Any) -> list[Edge]:
        return [Edge(*row) for row in self._select(Edge, "graph_edges", rest, values)]

    def find(self, name: str) -> Node | None:
        return next(iter(self.nodes("AND key = ?", key_of(name))), None)

    def named(self, name: str) -> Node:
        if (node := self.find(name)) is None:
            hint = did_you_mean(name, (node.name for node in self.nodes("ORDER BY id DESC LIMIT 500")))
            raise NotFoundError(f'the graph "{self.name}" has no node "{name:.100}"{hint}')
        return node

    def by_id(self, ids: Iterable[int]) -> dict[int, Node]:
        wanted, found = sorted(set(ids)), dict[int, Node]()
        for start in range(0, len(wanted), 500):
            some = wanted[start : start + 500]
            found |= {node.id: node for node in self.nodes(f"AND id IN ({marks(some)})", *some)}
        return found

    def touching(self, id: int, limit: int = 2**31 - 1) -> list[Edge]:
        """Up to `limit` that leave the node, and as many that come to it."""
        leaving = self.edges("AND source = ? ORDER BY target DESC LIMIT ?", id, limit)
        coming = self.edges("AND target = ? ORDER BY id DESC LIMIT ?", id, limit)
        return leaving + [edge for edge in coming if edge.source != id]

    def _select(self, kind: type[Struct], table: str, rest: str, values: Sequence[Any]) -> list[list[Any]]:
        query = f"SELECT {_columns(kind)} FROM {table} WHERE graph = ? {rest}"
        return [
            [*row[:-1], msgspec.json.decode(row[-1])] for row in self.db.execute(query, [self.name, *values])
        ]


def all_graphs(db: Connection) -> list[Graph]:
    return [Graph(*row) for row in db.execute(f"SELECT {_columns(Graph)} FROM graphs ORDER BY name")]


def marks(values: Sequence[Any]) -> str:
    return ", ".join("?" * len(values))


def _columns(kind: type[Struct]) -> str:
    return ", ".join(kind.__struct_fields__)
