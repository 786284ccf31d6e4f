"""Limits on the nodes that a model may write, replace, delete or run."""

import os
from typing import Any

from lcdata.catalog import Catalog, Node, NodeType, dependencies_of
from lcdata.config.settings import Settings
from lcdata.errors import ConflictError, ForbiddenError
from lcdata.workspace.editing import node_file
from lcdata.workspace.versions import Workspace

AUTHORABLE_TYPES = ("llm", "transform", "pipeline", "agent")


def require_authorable(catalog: Catalog, name: str, settings: Settings) -> None:
    """Raise ForbiddenError if the node or one that it names has forbidden side effects or secrets.

    So it does for a node with triggers, which would lose them if it were replaced.
    """
    allowed = settings.authoring_allow
    allowed = allowed.replace(",", " ").split() if isinstance(allowed, str) else allowed
    if "*" in allowed or (name not in catalog.nodes and name not in catalog.broken):
        return
    if name in catalog.broken:
        raise ForbiddenError(f'"{name}" has errors, so what it does is unknown, and a model may not touch it')
    if catalog.nodes[name].triggers:
        raise ForbiddenError(f'"{name}" has triggers, so a model may not touch it')
    _require_no_secrets_in_reach(catalog, name, allowed)
    queue, seen = [name], {name}
    for current in queue:
        node = catalog.nodes[current]
        if node.type not in AUTHORABLE_TYPES and current == name:
            raise ForbiddenError(
                f'"{name}" is of type {node.type}; a model may only write {", ".join(AUTHORABLE_TYPES)}'
            )
        if node.type not in AUTHORABLE_TYPES:
            raise ForbiddenError(
                f'"{name}" calls "{current}", which has side effects; permit it in authoring_allow'
            )
        if key := _inline_effect(node):
            fix = "leave that for a person to add" if current == name else "permit it in authoring_allow"
            raise ForbiddenError(f'"{current}" has "{key}", which a model may not use; {fix}')
        for callee, _ in dependencies_of(node):
            if callee not in seen and callee not in catalog.pure and callee not in allowed:
                seen.add(callee)
                queue.append(callee)


def require_model_written(catalog: Catalog, name: str, settings: Settings) -> None:
    """As `require_authorable`, for a node that a model wrote.

    No setting lets such a node be Python code, have triggers or use `secret`.
    """
    node = catalog.nodes.get(name)
    if node and isinstance(node.body, NodeType) and node.body.runs_code:
        raise ForbiddenError(
            f'"{name}" is of type {node.type}, which a model may never write; '
            "call a node of that type, and permit that one in authoring_allow"
        )
    if node and node.triggers:
        raise ForbiddenError(
            f'"{name}" has triggers, which a node that a model writes may not; '
            'leave "triggers" out, for a person to add'
        )
    if node and node.uses.secrets:
        raise ForbiddenError(
            f'"{name}" uses secret, which a node that a model writes may not; '
            "call a node that uses it, and permit that one in authoring_allow"
        )
    require_authorable(catalog, name, settings)


def _inline_effect(node: Node) -> str:
    """Name a key of the node that stands for a `conversation` or `tts` node, which no model may write."""
    if node.inline_tools:
        return node.inline_tools[0].conversation_operation
    return "voice" if node.conversation and node.conversation.voice else ""


def _require_no_secrets_in_reach(catalog: Catalog, name: str, allowed: list[str]) -> None:
    """Even a callee without side effects could return its secret, for the caller to spell in another way."""
    queue = [name]
    for current in queue:
        node = catalog.nodes[current]
        if node.uses.secrets and current == name:
            raise ForbiddenError(f'"{name}" uses secret, so a model may not touch it')
        if node.uses.secrets:
            raise ForbiddenError(
                f'"{name}" calls "{current}", which uses secret; permit it in authoring_allow'
            )
        queue += sorted({callee for callee, _ in dependencies_of(node)}.difference(queue, allowed))


async def save_new_node(workspace: Workspace, config: dict[str, Any]) -> None:
    """Save a node that a model drafted. Raises ConflictError if it exists, or ForbiddenError."""
    name = config["name"]

    def approve(_: Catalog, after: Catalog) -> None:
        if os.path.lexists(workspace.folder / name):
            raise ConflictError(f'there is a node "{name}" already; choose another with --name')
        require_model_written(after, name, workspace.settings)

    await workspace.save({name: {f"{name}.json": node_file(config)}}, approve)
