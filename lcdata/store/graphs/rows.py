"""The tables of knowledge graphs, and the queries that read their rows."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
import trio
from msgspec import Struct

from lcdata.errors import NotFoundError, did_you_mean
from lcdata.store.database import Connection, chunks, param_list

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
    ],
    [
        """CREATE TABLE graph_word_pages (
            graph TEXT NOT NULL, word TEXT NOT NULL, page INTEGER NOT NULL, nodes TEXT NOT NULL,
            PRIMARY KEY (graph, word, page)
        ) WITHOUT ROWID""",
        """INSERT INTO graph_word_pages SELECT graph, word, node / 4096, string_agg(CAST(node AS TEXT), ' ')
            FROM graph_words GROUP BY graph, word, node / 4096""",
        "DROP TABLE graph_words",
        "ALTER TABLE graph_word_pages RENAME TO graph_words",
    ],
]
TABLES = ("graph_nodes", "graph_edges", "graph_revisions", "graph_words", "graph_meanings")
GRAPH_NAME = re.compile(r"\w(?:[\w .,:@&+'’()-]{0,198}[\w)+'’])?")
MIND_TYPES = ("goal", "belief", "observation", "thought", "action")  # the Druid's, stored in lower case

_QUOTES = "\"'“”‘ "
_HYPHEN_BETWEEN_WORDS = re.compile(r"-(?<=[^\W\d]-)(?=[^\W\d])")
_GENERATED_NAME = re.compile(r"(goal|observation|thought|action) [0-9a-f]{12}\b")

Direction = Literal["forward", "both", "none"]


class Graph(Struct):
    name: str
    revision: int
    last_id: int  # nodes and edges share one sequence of ids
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
    """Normalize a name, so that its spellings compare equal. Inner punctuation stays: "C++" is not "C#"."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("’", "'").replace("\0", " ")
    spaced = " ".join(_HYPHEN_BETWEEN_WORDS.sub(" ", folded).replace("_", " ").split())
    return spaced.lstrip(_QUOTES).rstrip(f"{_QUOTES}.!?,;:") or folded


def caption_of(node: Node) -> str:
    """Return what to call a node in front of a reader: its name, unless a Druid generated that."""
    is_generated = node.type in MIND_TYPES and _GENERATED_NAME.match(node.name.lower())
    return " ".join(node.description[:200].split()) if is_generated and node.description else node.name


class Rows:
    """Reads one graph's rows. Raises NotFoundError if there is no such graph."""

    def __init__(self, db: Connection, name: str, locked: bool = False) -> None:
        self.db, self.name = db, name
        if locked:  # until the transaction ends
            db.execute("UPDATE graphs SET revision = revision WHERE name = ?", [name])
        row = db.execute(f"SELECT {_columns(Graph)} FROM graphs WHERE name = ?", [name]).fetchone()
        if row is None:
            hint = did_you_mean(name, (graph.name for graph in all_graphs(db)))
            raise NotFoundError(f'there is no knowledge graph "{name:.100}"{hint}')
        self.graph = Graph(*row)

    def nodes(self, clauses: str = "", *values: Any) -> list[Node]:
        """Select nodes. `clauses` is the SQL that follows `WHERE graph = ?`."""
        return [Node(*row) for row in self._select(Node, "graph_nodes", clauses, values)]

    def edges(self, clauses: str = "", *values: Any) -> list[Edge]:
        return [Edge(*row) for row in self._select(Edge, "graph_edges", clauses, values)]

    def find(self, name: str) -> Node | None:
        return next(iter(self.nodes("AND key = ?", key_of(name))), None)

    def require(self, name: str) -> Node:
        if (node := self.find(name)) is None:
            hint = did_you_mean(name, (node.name for node in self.nodes("ORDER BY id DESC LIMIT 500")))
            raise NotFoundError(f'the graph "{self.name}" has no node "{name:.100}"{hint}')
        return node

    def by_id(self, ids: Iterable[int]) -> dict[int, Node]:
        parts = (self.nodes(f"AND id IN ({param_list(chunk)})", *chunk) for chunk in chunks(sorted(set(ids))))
        return {node.id: node for part in parts for node in part}

    def with_ends(self, ends: Sequence[tuple[int, int]]) -> list[Edge]:
        """Return the edges that have one of these pairs as their source and target."""
        edges = []
        for chunk in chunks(ends):
            # CROSS JOIN makes SQLite look each pair up in the index.
            pairs = f"(VALUES {', '.join(['(?, ?)'] * len(chunk))}) AS ends CROSS JOIN graph_edges"
            query = f"""SELECT {_columns(Edge)} FROM {pairs}
                WHERE graph = ? AND source = column1 AND target = column2"""
            found = self.db.execute(query, [*(id for pair in chunk for id in pair), self.name])
            edges += [Edge(*row) for row in _decode_rows(found)]
        return edges

    def edges_of(self, id: int, limit: int) -> list[Edge]:
        """Return up to `limit` outgoing edges of the node, and as many incoming ones."""
        outgoing = self.edges("AND source = ? ORDER BY target DESC LIMIT ?", id, limit)
        incoming = self.edges("AND target = ? ORDER BY id DESC LIMIT ?", id, limit)
        return outgoing + [edge for edge in incoming if edge.source != id]

    def _select(self, kind: type[Struct], table: str, clauses: str, values: Sequence[Any]) -> list[list[Any]]:
        query = f"SELECT {_columns(kind)} FROM {table} WHERE graph = ? {clauses}"
        return _decode_rows(self.db.execute(query, [self.name, *values]))


def all_graphs(db: Connection) -> list[Graph]:
    return [Graph(*row) for row in db.execute(f"SELECT {_columns(Graph)} FROM graphs ORDER BY name")]


def stop_if_cancelled() -> None:
    """Raise Cancelled if this thread's task was cancelled. Long work between two statements calls it."""
    with suppress(RuntimeError):  # Trio did not start this thread
        trio.from_thread.check_cancelled()


def _decode_rows(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    return [[*row[:-1], msgspec.json.decode(row[-1])] for row in rows]


def _columns(kind: type[Struct]) -> str:
    return ", ".join(kind.__struct_fields__)
