"""The index from words to the nodes that have them.

A row lists one word's nodes within one page of ids, separated by spaces and in no order. So a batch writes a
row for each distinct word, and not one for each word of each node.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

import apsw
import msgspec

from lcdata.store.database import chunks, param_list
from lcdata.store.graphs.rows import Rows, key_of, stop_if_cancelled

_PAGE_SIZE = 4096  # part of the stored format
_SELECT_PAGES = "SELECT page, nodes FROM graph_words WHERE graph = ? AND word = ?"
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]{1,40}")
_ASCII_WORD = re.compile(r"[0-9A-Za-z_]{1,40}")  # the same for ASCII, and quicker
_STOP_WORDS = frozenset(
    re.findall(r"\w+", "a an and are as at be by did do does for from how i in is it me my of on or s that")
    + re.findall(r"\w+", "the this to was what when where which who why with you")
)


def words_in(text: str) -> list[str]:
    """Return the distinct words that a text is indexed or searched by, in order."""
    key = key_of(text)
    words = (_ASCII_WORD if key.isascii() else _WORD).findall(key)
    keywords = [word for word in words if word not in _STOP_WORDS] or words
    return [*dict.fromkeys([word.removesuffix("s") if len(word) > 3 else word for word in keywords])]


def reindex(rows: Rows, texts: Mapping[int, tuple[str, str]]) -> None:
    """Bring the index up to date, given each changed node's old and new text."""
    for page, ids in groupby(sorted(texts), lambda id: id // _PAGE_SIZE):
        removed, added = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for id in ids:
            stop_if_cancelled()
            node, (before, after) = str(id), (set(words_in(text)) for text in texts[id])
            for word in before - after:
                removed[word].append(node)
            for word in after - before:
                added[word].append(node)
        for chunk in chunks(sorted(removed)):
            query = f"DELETE FROM graph_words WHERE graph = ? AND page = ? AND word IN ({param_list(chunk)})"
            for word, nodes in rows.db.execute(f"{query} RETURNING word, nodes", [rows.name, page, *chunk]):
                if remaining := set(nodes.split()).difference(removed[word]):
                    added[word] += remaining
        _append(rows, page, added)


def newest_with_word(rows: Rows, word: str, limit: int) -> list[int]:
    """Return the ids of up to `limit` nodes that have the word, newest first."""
    query = f"{_SELECT_PAGES} AND page < ? ORDER BY page DESC LIMIT ?"
    found: list[int] = []
    below, count = rows.graph.last_id // _PAGE_SIZE + 1, 2  # a common word needs only its newest pages
    while True:
        pages = rows.db.execute(query, [rows.name, word, below, count]).fetchall()
        for _, nodes in pages:
            found += sorted(map(int, nodes.split()), reverse=True)
            if len(found) >= limit:
                return found[:limit]
        if len(pages) < count:
            return found
        below, count = pages[-1][0], count * 16


def filter_by_word(rows: Rows, word: str, ids: Sequence[int]) -> list[int]:
    """Return those of `ids`, a few hundred at most, whose nodes have the word."""
    if not (wanted := sorted({id // _PAGE_SIZE for id in ids})):
        return []
    query = f"{_SELECT_PAGES} AND page IN ({param_list(wanted)})"
    pages = {page: f" {nodes} " for page, nodes in rows.db.execute(query, [rows.name, word, *wanted])}
    return [id for id in ids if f" {id} " in pages.get(id // _PAGE_SIZE, "")]


def _append(rows: Rows, page: int, added: Mapping[str, list[str]]) -> None:
    # One JSON value carries many rows, which costs the driver far less than their parameters would.
    pairs = "json_each(?)" if isinstance(rows.db, apsw.Connection) else "json_each_text(?::json)"
    statement = f"""INSERT INTO graph_words SELECT ?, key, ?, value FROM {pairs} WHERE true
        ON CONFLICT (graph, word, page) DO UPDATE SET nodes = graph_words.nodes || ' ' || excluded.nodes"""
    for chunk in chunks(sorted(added)):
        lists = msgspec.json.encode({word: " ".join(added[word]) for word in chunk}).decode()
        rows.db.execute(statement, [rows.name, page, lists])
