"""Reads what is a kind of what, from abstraction chains and from the nodes' types."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from lcdata.store.database import chunks, param_list
from lcdata.store.graphs import words
from lcdata.store.graphs.operations import DEFAULT_DIMENSION, MAX_CHAIN_LENGTH
from lcdata.store.graphs.rows import MIND_TYPES, Edge, Node, Rows, key_of
from lcdata.store.graphs.steps import STEP_LABEL, dimension_of

MAX_SPECIFIC = 400  # the nodes that one search reaches from general ones
_MAX_TYPES = 1000  # those that are matched in any spelling
_MAX_QUERY_WORDS, _MAX_TERM_WORDS = 40, 3
_MAX_DIMENSIONS, _MAX_LISTED = 20, 20
_WEIGHT, _DECAY = 0.7, 0.95  # so a node that has the words itself comes first, and then the nearest kinds
_IS_STEP = f"key LIKE '{STEP_LABEL}' || ?"
# The Wizard writes edges with these labels when it is told that something is a kind of another.
_STATES_A_KIND = f"({_IS_STEP} OR key IN ('is a', 'is an', 'is a type of', 'kind of', 'type of'))"
# Each step seeks the next type in the index, so the time does not grow with the number of nodes.
_TYPES = """WITH RECURSIVE types (type) AS (
        SELECT min(type) FROM graph_nodes WHERE graph = ? AND type > ''
        UNION ALL SELECT (SELECT min(type) FROM graph_nodes WHERE graph = ? AND type > types.type)
        FROM types WHERE type IS NOT NULL
    ) SELECT type FROM types WHERE type IS NOT NULL LIMIT ?"""

Spellings = dict[str, list[str]]  # the stored types, by their keys


def specific_scores(rows: Rows, query: str) -> dict[int, float]:
    """Score the nodes that are, at any depth, kinds of something that the query names."""
    spellings, terms = _spellings(rows), _terms(query)
    named = [n for keys in chunks(list(terms)) for n in rows.nodes(f"AND key IN ({param_list(keys)})", *keys)]
    by_key = {key_of(node.name): node for node in named}
    scores: dict[int, float] = {}
    room = MAX_SPECIFIC
    for key in sorted(terms.keys() & {*by_key, *spellings}, key=lambda key: (-terms[key], key)):
        general = [by_key[key]] if key in by_key else []
        level, names, score = general, [key], terms[key] * _WEIGHT
        for _ in range(MAX_CHAIN_LENGTH):
            found = _directly_below(rows, level, names, spellings, room)
            if not (level := [node for node in found if node.id not in scores]):
                break
            for node in general:
                scores.setdefault(node.id, terms[key] * _WEIGHT)
            room, score, names = room - len(level), score * _DECAY, [node.name for node in level]
            scores = {node.id: score for node in level} | scores
    return scores


def chains_of(rows: Rows, name: str) -> list[dict[str, Any]]:
    """Return the place of a node, or of a type, on its chain in each dimension.

    `general` is the whole way up, nearest first. `specific` has some of the nodes one step down. In the
    default dimension, a node's type stands in for a missing step.
    """
    node, dimensions = rows.find(name), {key_of(DEFAULT_DIMENSION): DEFAULT_DIMENSION}
    below: dict[str, list[int]] = defaultdict(list)
    for step in [*_steps(rows, "source", node), *_steps(rows, "target", node)] if node else ():
        dimension = dimension_of(step) or ""
        dimensions.setdefault(key_of(dimension), dimension)
        if node and step.target == node.id:
            below[key_of(dimension)].append(step.source)
    typed = _with_types(rows, [name], _spellings(rows), _MAX_LISTED)
    below[key_of(DEFAULT_DIMENSION)] += [other.id for other in typed if other != node]
    chains = []
    for key, dimension in list(dimensions.items())[:_MAX_DIMENSIONS]:
        specific = sorted(other.name for other in rows.by_id(below[key][:_MAX_LISTED]).values())
        if (general := _way_up(rows, node, key)) or specific:
            chains.append({"dimension": dimension, "general": general, "specific": specific})
    return chains


def _way_up(rows: Rows, node: Node | None, dimension_key: str) -> list[str]:
    names = {key_of(node.name): node.name} if node else {}
    while node and len(names) < MAX_CHAIN_LENGTH:
        up = [
            s.target for s in _steps(rows, "source", node) if key_of(dimension_of(s) or "") == dimension_key
        ]
        if up:
            name = (node := rows.by_id(up)[up[0]]).name
        else:
            name = node.type if dimension_key == key_of(DEFAULT_DIMENSION) else ""
            node = rows.find(name)
        if not name or key_of(name) in names:  # types may form a cycle
            break
        names[key_of(name)] = node.name if node else name
    return list(names.values())[1:]


def _steps(rows: Rows, end: str, node: Node) -> list[Edge]:
    edges = rows.edges(f"AND {end} = ? AND {_IS_STEP} LIMIT ?", node.id, "%", MAX_SPECIFIC)
    return [edge for edge in edges if dimension_of(edge)]


def _directly_below(
    rows: Rows, nodes: Sequence[Node], names: Iterable[str], spellings: Spellings, limit: int
) -> list[Node]:
    """Return up to `limit` nodes that are kinds of the `nodes`, or have one of the `names` as their type."""
    found = {}
    if ids := [node.id for node in nodes]:
        clauses = f"AND target IN ({param_list(ids)}) AND {_STATES_A_KIND} LIMIT ?"
        found = rows.by_id(edge.source for edge in rows.edges(clauses, *ids, "%", limit))
    found |= {node.id: node for node in _with_types(rows, names, spellings, limit - len(found))}
    return list(found.values())


def _with_types(rows: Rows, names: Iterable[str], spellings: Spellings, limit: int) -> list[Node]:
    types = sorted({type for name in names for type in spellings.get(key_of(name), [name]) if type})
    return rows.nodes(f"AND type IN ({param_list(types)}) LIMIT ?", *types, limit) if types else []


def _spellings(rows: Rows) -> Spellings:
    spellings: Spellings = {}
    for (type,) in rows.db.execute(_TYPES, [rows.name, rows.name, _MAX_TYPES]).fetchall():
        spellings.setdefault(key_of(type), []).append(type)
    return spellings


def _terms(query: str) -> dict[str, float]:
    """Return the keys that the query may name, each with its share of the query's keywords."""
    query = key_of(query[:400])
    keywords, parts = set(words.words_in(query)), re.findall(r"[\w+#'-]+", query)[:_MAX_QUERY_WORDS]
    shares: dict[str, float] = {}
    for size in range(1, _MAX_TERM_WORDS + 1):
        for start in range(len(parts) - size + 1):
            phrase = " ".join(parts[start : start + size])
            if shared := keywords.intersection(words.words_in(phrase)):
                shares |= dict.fromkeys(_singulars(phrase), len(shared) / len(keywords))
    # A Druid that hears the word "action" is not being asked for all its actions.
    shares = {key: share for key, share in shares.items() if key not in MIND_TYPES}
    return shares | dict.fromkeys(_singulars(query), 1.0)


def _singulars(phrase: str) -> set[str]:
    """Return the phrase, and what it could be the English plural of."""
    forms = {phrase, phrase.removesuffix("s"), re.sub("ies$", "y", phrase)}
    forms.add(re.sub("(s|x|z|ch|sh|o)es$", r"\1", phrase))
    return forms - {""} if len(phrase) > 3 else {phrase} - {""}
