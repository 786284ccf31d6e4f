"""Which other nodes a node names: those that it calls, and those that only a conversation uses."""

from collections.abc import Callable, Iterable, Mapping

from lcdata.catalog.nodes import Catalog, Node, NodeType
from lcdata.catalog.steps import Call
from lcdata.config.documents import Place

Named = list[tuple[str, Place]]  # each node's name, and where the file has it


def calls_of(node: Node) -> Named:
    """Return the nodes that `node` may call directly."""
    if isinstance(node.body, NodeType):
        return list(node.body.calls.items())
    return [(step.node, callee_place(step)) for step in node.body.walk() if isinstance(step, Call)]


def steps_of(node: Node) -> Named:
    """Return the nodes that a pipeline's steps call. A model's tools are not among them."""
    return [] if isinstance(node.body, NodeType) else calls_of(node)


def hand_offs_of(node: Node) -> Named:
    bodies = (part.body for part in (node, *node.inline_tools))
    return [named for body in bodies if isinstance(body, NodeType) for named in body.hands_off_to.items()]


def dependencies_of(node: Node) -> Named:
    """Return the nodes that `node` calls or hands off to, and those that its `conversation` key names."""
    in_key = node.conversation.named_nodes.values() if node.conversation else ()
    return [*calls_of(node), *hand_offs_of(node), *in_key]


def reachable(catalog: Catalog, node: Node) -> list[Node]:
    """Return the node, and every node that a run of it may call."""
    return closure(catalog.nodes, [node], calls_of)


def with_dependencies(catalog: Catalog, node: Node) -> list[Node]:
    """Return the node, and every node that a run of it or a conversation with it may need."""
    return closure(catalog.nodes, [node], dependencies_of)


def closure(nodes: Mapping[str, Node], start: Iterable[Node], edges: Callable[[Node], Named]) -> list[Node]:
    """Return `start` and all of `nodes` that `edges` lead to, nearest first."""
    found = {node.name: node for node in start}
    for node in (listed := list(found.values())):
        for name, _ in edges(node):
            if name in nodes and name not in found:
                listed.append(found.setdefault(name, nodes[name]))
    return listed


def callee_place(step: Call) -> Place:
    return step.place if step.place.path.endswith((".on_error", ".on_cancel")) else step.place / "node"
