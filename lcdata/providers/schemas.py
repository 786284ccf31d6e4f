"""Decides which JSON Schemas the vendors can enforce. They accept only objects with named fields."""

from collections.abc import Iterator
from typing import Any

import msgspec

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"),
    *("$ref", "$defs", "title", "description", "pattern", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


def has_fixed_shape(schema: dict[str, Any]) -> bool:
    """Return whether every value has a known shape, so that forbidding other fields loses nothing."""
    return all(
        isinstance(part, dict)
        and part.keys() & {"type", "enum", "const", "$ref", "anyOf", "oneOf"}
        and not part.keys() & {"definitions", "patternProperties", "prefixItems", "allOf"}
        and not part.get("additionalProperties")
        and (part.get("properties") or not _has_type(part, "object"))
        and (part.get("items") or not _has_type(part, "array"))
        for part in _subschemas(schema)
    )


def to_strict_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Convert the schema for OpenAI's strict mode. Return None if that would change its meaning."""
    if not has_fixed_shape(schema):
        return None
    closed: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(schema))
    for part in _subschemas(closed):
        if part.keys() - _STRICT_KEYWORDS or set(part.get("required", ())) != set(part.get("properties", ())):
            return None
        if not part.keys() & {"type", "anyOf", "$ref"} or ("$ref" in part and len(part) > 1):
            return None
        if _has_type(part, "object"):
            part["additionalProperties"] = False
    return None if "anyOf" in closed else closed


def _has_type(part: dict[str, Any], kind: str) -> bool:
    named = part.get("type")
    return kind in named if isinstance(named, list) else kind == named


def _subschemas(schema: Any) -> Iterator[Any]:
    yield schema
    if isinstance(schema, dict):
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        items = [schema["items"]] if "items" in schema else []
        for part in (*named, *items, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from _subschemas(part)
