"""Hybrid search of a graph's nodes, by keywords and by embeddings.

An embedding is stored as its signs, one bit each, in pages of nodes by id (the table `graph_meanings`). All
pages are compared by Hamming distance, and the nearest nodes are reranked against the query's full vector.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lcdata._core.imports import importing
from lcdata.store.database import Connection, chunks, param_list
from lcdata.store.graphs import kinds, words
from lcdata.store.graphs.rows import Node, Rows

_PAGE_SIZE = 256
_CANDIDATES = 400
_MAX_WORDS, _MAX_POSTINGS = 24, 1000
_MIN_SIMILARITY = 0.2
_SIGN_LOSS = math.sqrt(2 / math.pi)  # the factor by which binary quantization shrinks a cosine


def text_of(node: Node | None) -> str:
    """Return the text by which a node is indexed and embedded."""
    return "" if node is None else f"{node.name}. {node.description}"[:2000].strip()


def reindex(rows: Rows, changed: Mapping[int, tuple[Node | None, Node | None]], embedded: set[int]) -> None:
    """Update the word index from each node's old and new version, and clear their stale embeddings."""
    words.reindex(rows, {id: (text_of(old), text_of(new)) for id, (old, new) in changed.items()})
    _write_bits(rows, dict.fromkeys(embedded & changed.keys(), b""))


def unembedded(rows: Rows, embedder: str, limit: int) -> list[Node]:
    pending = "AND embedded = 0" if rows.graph.embedder == embedder else ""
    return rows.nodes(f"{pending} ORDER BY id DESC LIMIT ?", limit)


def store_embeddings(
    name: str, embedder: str, nodes: Sequence[Node], vectors: Sequence[Sequence[float]], db: Connection
) -> None:
    """Store the nodes' embeddings, except where the text has changed. A new embedder clears all others."""
    with importing("numpy"):
        import numpy as np

    rows = Rows(db, name, locked=True)
    if rows.graph.embedder != embedder:
        db.execute("UPDATE graphs SET embedder = ? WHERE name = ?", [embedder, name])
        db.execute("UPDATE graph_nodes SET embedded = 0 WHERE graph = ? AND embedded = 1", [name])
        db.execute("DELETE FROM graph_meanings WHERE graph = ?", [name])
    current = rows.by_id(node.id for node in nodes)
    bits = {
        node.id: np.packbits(np.asarray(vector) > 0).tobytes()
        for node, vector in zip(nodes, vectors, strict=True)
        if text_of(current.get(node.id)) == text_of(node)
    }
    _write_bits(rows, bits)
    for chunk in chunks(list(bits)):
        update = f"UPDATE graph_nodes SET embedded = 1 WHERE graph = ? AND id IN ({param_list(chunk)})"
        db.execute(update, [name, *chunk])


def search(
    rows: Rows, query: str, vector: Sequence[float] | None, limit: int, types: Sequence[str] = ()
) -> list[tuple[Node, float]]:
    """Return nodes with scores, best first. A score averages the IDF-weighted word match and similarity.

    The kinds of what the query names are found too, with lower scores.
    """
    cosines = {} if vector is None else _similarities(rows, vector)
    scores = _keyword_scores(rows, query, heapq.nlargest(100, cosines, key=cosines.__getitem__))
    if vector is not None:
        scores = {id: (scores.get(id, 0) + cosines.get(id, 0)) / 2 for id in scores.keys() | cosines.keys()}
    for id, score in kinds.specific_scores(rows, query).items():
        scores[id] = max(score, scores.get(id, 0))
    if (exact := rows.find(query[:400])) is not None:
        scores[exact.id] = 1.0
    best = heapq.nlargest(max(limit, _CANDIDATES * bool(types)), scores, key=lambda id: (scores[id], id))
    nodes, folded = rows.by_id(best), {type.casefold() for type in types}
    wanted = [nodes[id] for id in best if id in nodes and (not types or nodes[id].type.casefold() in folded)]
    return [(node, round(scores[node.id], 4)) for node in wanted[:limit]]


def _keyword_scores(rows: Rows, query: str, similar_ids: list[int]) -> dict[int, float]:
    scores: dict[int, float] = defaultdict(float)
    total = 0.0
    truncated = []
    for word in words.words_in(query[:2000])[:_MAX_WORDS]:
        found = words.newest_with_word(rows, word, _MAX_POSTINGS)
        # How far back a common word's newest nodes reach tells how common it is.
        among = rows.graph.nodes if len(found) < _MAX_POSTINGS else rows.graph.last_id - found[-1]
        total += (idf := math.log(1 + min(among, rows.graph.nodes) / (len(found) or 1)))
        for id in found:
            scores[id] += idf
        if len(found) == _MAX_POSTINGS:
            truncated.append((word, idf, found[-1]))
    # Only the newest nodes of a common word were read, so old nodes that scored otherwise are checked too.
    best = {*heapq.nlargest(100, scores, key=scores.__getitem__), *similar_ids}
    for word, idf, oldest in truncated:
        for id in words.filter_by_word(rows, word, [id for id in best if id < oldest]):
            scores[id] += idf
    return {id: score / total for id, score in scores.items()}


def _similarities(rows: Rows, vector: Sequence[float]) -> dict[int, float]:
    with importing("numpy"):
        import numpy as np

    query = np.asarray(vector, np.float32)
    signs = np.packbits(query > 0)
    pages = rows.db.execute("SELECT page, bits FROM graph_meanings WHERE graph = ?", [rows.name]).fetchall()
    if not (pages := [(page, bits) for page, bits in pages if len(bits) == _PAGE_SIZE * len(signs)]):
        return {}
    bits: Any = np.frombuffer(b"".join(bits for _, bits in pages), np.uint8).reshape(-1, len(signs))
    wide = np.uint64 if len(signs) % 8 == 0 else np.uint8
    distance = np.bitwise_count(bits.view(wide) ^ signs.view(wide)).sum(axis=1, dtype=np.int32)
    distance[~bits.view(wide).any(axis=1)] = 2**30  # no node is there
    nearest = np.argpartition(distance, min(_CANDIDATES, len(distance) - 1))[:_CANDIDATES]
    nearest = nearest[distance[nearest] < 2**30]
    unpacked = np.unpackbits(bits[nearest], axis=1)[:, : len(query)].astype(np.float32) * 2 - 1
    scale = (np.linalg.norm(query) or 1) * math.sqrt(len(query)) * _SIGN_LOSS
    similar = (unpacked * query).sum(axis=1) / scale
    return {
        pages[row // _PAGE_SIZE][0] * _PAGE_SIZE + row % _PAGE_SIZE: min(score, 1.0)
        for row, score in zip(nearest.tolist(), similar.tolist(), strict=True)
        if score >= _MIN_SIMILARITY
    }


def _write_bits(rows: Rows, bits: Mapping[int, bytes]) -> None:
    """Write each node's quantized embedding into its page. Empty bytes clear the node's slot."""
    pages: dict[int, dict[int, bytes]] = defaultdict(dict)
    for id, given in bits.items():
        pages[id // _PAGE_SIZE][id % _PAGE_SIZE] = given
    for page, slots in pages.items():
        delete = "DELETE FROM graph_meanings WHERE graph = ? AND page = ? RETURNING bits"
        old = rows.db.execute(delete, [rows.name, page]).fetchall()
        stored = bytearray(old[0][0] if old else b"")
        width = max(map(len, slots.values())) or len(stored) // _PAGE_SIZE
        if len(stored) != width * _PAGE_SIZE:
            stored = bytearray(width * _PAGE_SIZE)
        for slot, given in slots.items():
            stored[slot * width : (slot + 1) * width] = given.ljust(width, b"\0")
        rows.db.execute("INSERT INTO graph_meanings VALUES (?, ?, ?)", [rows.name, page, bytes(stored)])
