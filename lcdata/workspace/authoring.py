"""What a model may write, replace, delete or run."""

from lcdata.catalog import Catalog, calls_of
from lcdata.config.settings import Settings
from lcdata.errors import ForbiddenError

TYPES = ("llm", "transform", "pipeline", "agent")


def require_authorable(catalog: Catalog, name: str, settings: Settings) -> None:
    allowed = settings.authoring_allow
    allowed = allowed.replace(",", " ").split() if isinstance(allowed, str) else allowed
    if "*" in allowed or (name not in catalog.nodes and name not in catalog.broken):
        return
    if name in catalog.broken:
        raise ForbiddenError(f'"{name}" has errors, so what it does is unknown, and a model may not touch it')
    waiting, seen = [name], {name}
    for current in waiting:
        node = catalog.nodes[current]
        if node.type not in TYPES and current == name:
            raise ForbiddenError(
                f'"{name}" is of type {node.type}; a model may only write {", ".join(TYPES)}'
            )
        if node.type not in TYPES:
            raise ForbiddenError(
                f'"{name}" calls "{current}", which has side effects; permit it in authoring_allow'
            )
        for callee, _ in calls_of(node):
            if callee not in seen and callee not in catalog.pure and callee not in allowed:
                seen.add(callee)
                waiting.append(callee)
