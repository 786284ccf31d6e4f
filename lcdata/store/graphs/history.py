"""Which revision an undo or a redo reverts, and what it then did, in words.

A revision's state is in its column `undoable`. Only `IN_EFFECT` matters to an undo, so a version of lcdata
that has no redo can share the store.
"""

from collections.abc import Iterable
from typing import Any

from lcdata.store.graphs.draft import Draft
from lcdata.store.graphs.rows import Edge, Rows, caption_of

# A change is IN_EFFECT or UNDONE. An undo is REDOABLE until it is redone; then it and its redo are SETTLED.
UNDONE, IN_EFFECT, REDOABLE, SETTLED = range(4)  # part of the stored format
_MAX_NAMED, _MAX_CHARS = 5, 60


def next_undo(rows: Rows) -> int | None:
    """Return the newest change that is in effect."""
    row = _newest(rows, "undoable = ?", IN_EFFECT)
    return row[0] if row else None


def next_redo(rows: Rows) -> tuple[int, int] | None:
    """Return the newest undo that was not redone and the change that it undid, unless a change followed."""
    row = _newest(rows, "undoable <> ?", SETTLED)
    return (row[0], int(row[2].split()[-1])) if row and row[1] == REDOABLE else None


def set_state(rows: Rows, revision: int, state: int) -> None:
    update = "UPDATE graph_revisions SET undoable = ? WHERE graph = ? AND revision = ?"
    rows.db.execute(update, [state, rows.name, revision])


def describe(draft: Draft, verb: str, revision: int) -> str:
    """Say what the saved `draft`, which undid or redid `revision`, has removed, restored and changed."""
    nodes, edges = draft.nodes.changed().values(), draft.edges.changed().values()
    known = {node.id: node for pair in nodes for node in pair if node}

    def edge_text(edge: Edge) -> str:
        ends = known | draft.rows.by_id({edge.source, edge.target} - known.keys())
        source, target = (_short(caption_of(ends[end])) for end in (edge.source, edge.target))
        return f"{source} {_short(edge.label) or 'is linked to'} {target}"

    note = _newest(draft.rows, "revision = ?", revision)[2]
    sentences = [f"{verb} revision {revision}" + (f" ({_short(note)})." if note else ".")]
    for how in ("Removed", "Restored", "Changed"):
        its_nodes = [new or old for old, new in nodes if _how(old, new) == how]
        its_edges = [new or old for old, new in edges if _how(old, new) == how]
        node_names = (_short(caption_of(node)) for node in its_nodes[:_MAX_NAMED] if node)
        edge_names = (edge_text(edge) for edge in its_edges[:_MAX_NAMED] if edge)
        parts = [_listed("node", len(its_nodes), node_names), _listed("edge", len(its_edges), edge_names)]
        if any(parts):
            sentences.append(f"{how} {' and '.join(filter(None, parts))}.")
    return " ".join(sentences)


def _newest(rows: Rows, condition: str, value: int) -> Any:
    query = f"SELECT revision, undoable, note FROM graph_revisions WHERE graph = ? AND {condition}"
    return rows.db.execute(f"{query} ORDER BY revision DESC LIMIT 1", [rows.name, value]).fetchone()


def _how(old: object, new: object) -> str:
    return "Removed" if new is None else "Restored" if old is None else "Changed"


def _listed(noun: str, count: int, names: Iterable[str]) -> str:
    more = f" and {count - _MAX_NAMED} more" * (count > _MAX_NAMED)
    return f"{count} {noun}{'s' * (count > 1)} ({', '.join(names)}{more})" if count else ""


def _short(text: str) -> str:
    return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS - 1]}…"
