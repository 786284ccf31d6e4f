"""Which JSON Schemas the vendors can enforce. They take only objects whose fields are all named."""

from collections.abc import Iterator
from typing import Any

import msgspec

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"),
    *("$ref", "$defs", "title", "description", "pattern", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


def can_close(schema: dict[str, Any]) -> bool:
    """Whether every value has a known shape, so that forbidding other fields loses nothing."""
    return all(
        isinstance(part, dict)
        and part.keys() & {"type", "enum", "const", "$ref", "anyOf", "oneOf"}
        and not part.keys() & {"definitions", "patternProperties", "prefixItems", "allOf"}
        and not part.get("additionalProperties")
        and (part.get("properties") or not _is(part, "object"))
        and (part.get("items") or not _is(part, "array"))
        for part in _parts(schema)
    )


def strict(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema for OpenAI's strict mode, unless that would change its meaning."""
    if not can_close(schema):
        return None
    closed: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(schema))
    for part in _parts(closed):
        if part.keys() - _STRICT_KEYWORDS or set(part.get("required", ())) != set(part.get("properties", ())):
            return None
        if not part.keys() & {"type", "anyOf", "$ref"} or ("$ref" in part and len(part) > 1):
            return None
        if _is(part, "object"):
            part["additionalProperties"] = False
    return None if "anyOf" in closed else closed


def _is(part: dict[str, Any], kind: str) -> bool:
    named = part.get("type")
    return kind in named if isinstance(named, list) else kind == named


def _parts(schema: Any) -> Iterator[Any]:
    yield schema
    if isinstance(schema, dict):
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        items = [schema["items"]] if "items" in schema else []
        for part in (*named, *items, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from _parts(part)
