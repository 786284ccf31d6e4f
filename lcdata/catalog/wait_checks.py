"""Where a run may not wait: in a conversation's turn, and in an `on_cancel`."""

from collections.abc import Mapping

from lcdata.catalog.dependencies import callee_place, calls_of, closure
from lcdata.catalog.nodes import Node, NodeType
from lcdata.catalog.steps import Call, Sleep, Wait
from lcdata.config.documents import Place

Nodes = Mapping[str, Node]


def check_on_cancel(node: Node, nodes: Nodes) -> None:
    steps = () if isinstance(node.body, NodeType) else node.body.walk()
    for handler in (step.on_cancel for step in steps):
        if (
            handler is not None
            and handler.node in nodes
            and (why := _way_to_wait(nodes[handler.node], nodes))
        ):
            callee_place(handler).error(
                f"an on_cancel cannot wait, but {why}; name a node that only releases what the step held"
            )


def check_turn(node: Node, nodes: Nodes, place: Place) -> None:
    if why := _way_to_wait(node, nodes):
        place.error(
            f"a conversation's turn cannot wait, but {why}; move that to the conversation's \"on_end\", "
            "or have the model ask the caller"
        )


def check_durable_on_end(on_end: Call, nodes: Nodes) -> None:
    """A run that goes on later reads the conversation as it had ended, and so must not change it."""
    used = closure(nodes, [nodes[on_end.node]], calls_of)
    setter = next((node for node in used if node.conversation_operation == "set"), None)
    if setter is not None and any(node.waits or node.durable for node in used):
        on_end.place.error(
            f'"{on_end.node}" is durable, so it may outlive the conversation\'s record, and cannot set '
            f'its state with "{setter.name}"; store that value with a database or http node'
        )


def _way_to_wait(start: Node, nodes: Nodes) -> str:
    """Say where a run of the node may wait, or return "" if it cannot."""
    node = next((node for node in closure(nodes, [start], calls_of) if node.waits), None)
    if node is None:
        return ""
    who = f'"{node.name}"' if node is start else f'"{start.name}" can reach "{node.name}", which'
    if isinstance(node.body, NodeType):
        return f'{who} asks for approval ("approve")'
    step = next(step for step in node.body.walk() if isinstance(step, Wait | Sleep))
    return f'{who} has the {"wait" if isinstance(step, Wait) else "sleep"} step "{step.id}"'
