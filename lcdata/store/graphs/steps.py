"""How a step of an abstraction chain is stored: as an edge whose label and `data` name its dimension.

So chains need no table of their own, and undo restores them with the other edges.
"""

from lcdata.store.graphs.operations import DEFAULT_DIMENSION
from lcdata.store.graphs.rows import Edge, key_of

STEP_LABEL, DIMENSION_KEY = "is a kind of", "abstraction_chain"  # part of the stored format


def step_label(dimension: str) -> str:
    return STEP_LABEL if key_of(dimension) == key_of(DEFAULT_DIMENSION) else f"{STEP_LABEL} ({dimension})"


def dimension_of(edge: Edge) -> str | None:
    """Return the dimension in which the edge is a step, or None for an ordinary edge."""
    dimension = edge.data.get(DIMENSION_KEY)
    is_step = isinstance(dimension, str) and key_of(edge.label) == key_of(step_label(dimension))
    return dimension if is_step and dimension else None
