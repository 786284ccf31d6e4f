"""The operations that change a graph. They refer to nodes by name, never by id or coordinate."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from lcdata.errors import InputError, did_you_mean
from lcdata.store.graphs.rows import Direction

MAX_OPERATIONS = 10_000
MAX_NAME_LENGTH, MAX_DESCRIPTION_LENGTH = 200, 20_000
MAX_CHAIN_LENGTH, MAX_DIMENSION_LENGTH = 32, 100
DEFAULT_DIMENSION = "Generalization Axis"  # as in Redstring

Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Dimension = Annotated[str, Meta(max_length=MAX_DIMENSION_LENGTH)]


class _Operation(Struct, tag_field="op", kw_only=True, forbid_unknown_fields=True):
    pass


class _NodeOperation(_Operation, kw_only=True):
    name: Name
    type: Name | None = None
    description: Annotated[str, Meta(max_length=MAX_DESCRIPTION_LENGTH)] | None = None
    confidence: Annotated[float, Meta(ge=0, le=1)] | None = None
    definition: Name | None = None
    data: dict[str, Any] = {}


class AddNode(_NodeOperation, tag="add_node", kw_only=True):
    pass


class UpdateNode(_NodeOperation, tag="update_node", kw_only=True):
    new_name: Name | None = None


class DeleteNode(_Operation, tag="delete_node", kw_only=True):
    name: Name


class MergeNodes(_Operation, tag="merge_nodes", kw_only=True):
    name: Name
    into: Name


class AddEdge(_Operation, tag="add_edge", kw_only=True):
    source: Name
    target: Name
    label: Name = ""
    direction: Direction = "forward"
    data: dict[str, Any] = {}


class DeleteEdge(_Operation, tag="delete_edge", kw_only=True):
    source: Name
    target: Name
    label: Name | None = None


class Evidence(_Operation, tag="evidence", kw_only=True):
    name: Name
    supports: bool = True
    weight: Annotated[float, Meta(gt=0, le=10)] = 1


class SetChain(_Operation, tag="set_chain", kw_only=True):
    chain: Annotated[list[Name], Meta(min_length=2, max_length=MAX_CHAIN_LENGTH)]  # the most specific first
    dimension: Dimension = DEFAULT_DIMENSION


class RemoveFromChain(_Operation, tag="remove_from_chain", kw_only=True):
    name: Name
    dimension: Dimension = DEFAULT_DIMENSION


Operation = (
    AddNode
    | UpdateNode
    | DeleteNode
    | MergeNodes
    | AddEdge
    | DeleteEdge
    | Evidence
    | SetChain
    | RemoveFromChain
)
NAMES = [str(kind.__struct_config__.tag) for kind in Operation.__args__]


def parse_operations(items: list[Any]) -> list[Operation]:
    if len(items) > MAX_OPERATIONS:
        raise InputError(f"a batch has up to {MAX_OPERATIONS} operations, and this has {len(items)}")
    operations: list[Operation] = []
    for index, item in enumerate(items):
        if isinstance(item, dict) and (op := str(item.get("op", ""))) not in NAMES:
            raise InputError(f'operations[{index}]: unknown "op" "{op:.60}"{did_you_mean(op, NAMES)}')
        try:
            operations.append(msgspec.convert(item, Operation))
        except msgspec.ValidationError as error:
            raise InputError(f"operations[{index}]: {str(error).replace('`', ''):.300}") from None
    return operations
