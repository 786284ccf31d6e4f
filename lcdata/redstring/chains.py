"""Converts between Redstring's abstraction chains and the steps in `Space.broader`.

Redstring keeps a chain on one of its prototypes, as a list of ids by dimension. Its editor orders the list
from specific to general, and that is followed here, although its `skos:broader` links read it the other way.
It also gives each prototype the chain [itself, its type, Thing], which says nothing more than its type does.
"""

from collections import defaultdict
from itertools import pairwise

from lcdata.redstring.space import THING, Json, Space
from lcdata.store.graphs.operations import DEFAULT_DIMENSION, MAX_CHAIN_LENGTH, MAX_DIMENSION_LENGTH
from lcdata.store.graphs.rows import key_of

AGENT = "Agent"  # the most general step of the chain that types an agent's members


def read_chains(space: Space, prototypes: dict[str, Json]) -> None:
    """Fill `space.broader`. A step that it cannot hold is dropped, with a note."""
    spellings = {key_of(DEFAULT_DIMENSION): DEFAULT_DIMENSION}
    heights: dict[str, dict[str, int]] = defaultdict(dict)
    for id, obj in prototypes.items():
        owner = space.prototypes[id]
        where = f'"{owner.name:.60}"'
        chains = space.get(obj, where, Json, "abstractionChains") or {}
        for written in chains:
            chain = space.get(chains, f"the chains of {where}", list[str], written) or []
            if chain == [id, owner.type_id, THING]:
                continue
            dimension = " ".join(written.replace("\0", " ").split()) or DEFAULT_DIMENSION
            if len(dimension) > MAX_DIMENSION_LENGTH:
                space.notes.append(
                    f'cut the dimension "{dimension:.40}…" to {MAX_DIMENSION_LENGTH} characters'
                )
                dimension = dimension[:MAX_DIMENSION_LENGTH].rstrip()
            dimension = spellings.setdefault(key_of(dimension), dimension)
            for lost in (step for step in chain if step != THING and step not in prototypes):
                space.notes.append(f'dropped "{lost:.60}", which is not in the file, from a chain of {where}')
            for specific, general in pairwise(step for step in chain if step != THING and step in prototypes):
                if fault := _add_step(
                    space.broader.setdefault(dimension, {}), heights[dimension], specific, general
                ):
                    first, second = space.prototypes[specific].name, space.prototypes[general].name
                    step = f'the step from "{first:.60}" to "{second:.60}" in "{dimension}"'
                    space.notes.append(f"dropped {step}, because {fault}")


def _add_step(broader: dict[str, str], heights: dict[str, int], specific: str, general: str) -> str | None:
    """Add a step, or return why it cannot be. `heights` has the length of the longest chain up to each id."""
    if specific in broader:
        return None if broader[specific] == general else "another chain leads elsewhere from there"
    above, height = way_up(broader, general), heights.get(specific, 1)
    if specific in above:
        return "it closes a cycle"
    if height + len(above) > MAX_CHAIN_LENGTH:
        return f"a chain has up to {MAX_CHAIN_LENGTH} nodes"
    broader[specific] = general
    for distance, id in enumerate(above, 1):
        heights[id] = max(heights.get(id, 1), height + distance)
    return None


def way_up(broader: dict[str, str], id: str) -> list[str]:
    """Return the id and the ever more general ones above it."""
    chain = [id]
    while chain[-1] in broader and len(chain) < MAX_CHAIN_LENGTH:
        chain.append(broader[chain[-1]])
    return chain


def written_chains(space: Space) -> dict[str, dict[str, list[str]]]:
    """Return the chains by owner and dimension. A chain's most specific prototype owns it."""
    owned: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for dimension, broader in space.broader.items():
        general = set(broader.values())
        for id in broader:
            if id not in general:
                owned[id][dimension] = way_up(broader, id)
    return owned


def directly_above(space: Space, id: str) -> list[str]:
    """Return the prototypes one step up from this one in each dimension, and then its type."""
    found = [broader[id] for broader in space.broader.values() if id in broader]
    return [other for other in (*found, space.prototypes[id].type_id) if other]


def all_above(space: Space, ids: list[str]) -> list[str]:
    """Return the ids, and then all that is more general by chains or types, nearest first."""
    found, seen = list(ids), set(ids)
    for id in found:
        found += (new := [other for other in dict.fromkeys(directly_above(space, id)) if other not in seen])
        seen.update(new)
    return found
