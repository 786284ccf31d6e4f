"""Finds the nodes that hear and speak for a conversation."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from lcdata.catalog import Call, Catalog, Node, NodeType, NodeTypes, Sequence, compile_node
from lcdata.config.documents import Place
from lcdata.executors.provider_node import provider_kind

# They use the environment's defaults. No node's name has a colon.
DEFAULT_SPEECH_NODES = {"stt": "default:stt", "tts": "default:tts"}
_DEFINITIONS: dict[str, dict[str, Any]] = {
    "stt": {"type": "stt", "output": {"transcript": "string"}},
    "tts": {"type": "tts"},
}


def with_default_speech_nodes(catalog: Catalog, like: Node, types: NodeTypes) -> Catalog:
    """Return the catalog with `DEFAULT_SPEECH_NODES`, and a node for each conversation's `voice`.

    Blocks, since it may import their types.
    """
    written = {name: _DEFINITIONS[kind] for kind, name in DEFAULT_SPEECH_NODES.items()}
    for node in catalog.nodes.values():
        if node.conversation and node.conversation.voice:
            written[_voice_node(node)] = _DEFINITIONS["tts"] | {"voice_id": node.conversation.voice}
    added = {
        name: compile_node(keys, like.folder.with_name(name), Place(name), types)
        for name, keys in written.items()
    }
    return replace(catalog, nodes=catalog.nodes | {name: node for name, node in added.items() if node})


def default_speech_types(catalog: Catalog, agents: list[Node], types: NodeTypes) -> dict[str, list[NodeType]]:
    """Return the default speech nodes that each of `agents` uses when it is talked to. Blocks."""
    if not agents:
        return {}
    added = with_default_speech_nodes(catalog, agents[0], types).nodes
    return {
        node.name: [
            body
            for name in (speech_node(catalog, kind, node) for kind in DEFAULT_SPEECH_NODES)
            if ":" in name and isinstance(body := added[name].body, NodeType)
        ]
        for node in agents
    }


def speech_node(catalog: Catalog, kind: str, *nodes: Node) -> str:
    """Name the "stt" or "tts" node of the first of `nodes` that has such a step, or chooses one."""
    for node in nodes:
        named = node.conversation.speech_nodes.get(kind) if node.conversation else None
        if found := own_speech_step(catalog, node, kind) or named:
            return found
        if kind == "tts" and node.conversation and node.conversation.voice:
            return _voice_node(node)
    return DEFAULT_SPEECH_NODES[kind]


def _voice_node(node: Node) -> str:
    return f"{node.name}:voice"


def own_speech_step(catalog: Catalog, node: Node, kind: str) -> str:
    """Name the first "stt" or "tts" node among a pipeline's steps, at any depth, or return ""."""
    return next((step.name for step in _steps(catalog, node, set()) if provider_kind(step) == kind), "")


def _steps(catalog: Catalog, node: Node, seen: set[str]) -> Iterator[Node]:
    """Yield the node and the nodes of its steps. A model's tools are not among them."""
    seen.add(node.name)
    yield node
    for step in node.body.walk() if isinstance(node.body, Sequence) else ():
        if isinstance(step, Call) and step.node not in seen:
            yield from _steps(catalog, catalog.nodes[step.node], seen)
