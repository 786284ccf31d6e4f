"""Finds the inputs of a run that look like misspellings of the node's own."""

from collections.abc import Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any

from lcdata.catalog.nodes import Node

_MAX_CHECKED = 20


def misspelt_inputs(node: Node, input: Mapping[str, Any]) -> list[str]:
    """Return a warning for each undeclared input that resembles a declared one which the caller left out.

    A node may read inputs that it does not declare, so these are not errors.
    """
    unknown = list(islice((name for name in input if name not in node.inputs), _MAX_CHECKED))
    if not unknown:
        return []
    # Defaults have been filled in by now.
    omitted = {_normalized(name): name for name, f in node.inputs.items() if input.get(name) == f.default}
    return [
        f'"{node.name}" has no input "{name:.100}"; did you mean "{omitted[near[0]]}"?'
        for name in unknown
        if (near := get_close_matches(_normalized(name[:100]), omitted, n=1, cutoff=0.75))
    ]


def _normalized(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").replace(" ", "")
