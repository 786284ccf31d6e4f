"""The JSON Schema of node files, for editors."""

from typing import Any

import msgspec

from lcdata.catalog.formats import PipelineKeys
from lcdata.catalog.loading import NodeTypes


def node_file_schema(types: NodeTypes) -> dict[str, Any]:
    shapes = {name: kind.Keys for name, kind in types.items()} | {"pipeline": PipelineKeys}
    references, definitions = msgspec.json.schema_components(
        list(shapes.values()), schema_hook=lambda _duration: {"type": ["string", "number"]}
    )
    for definition in definitions.values():
        if definition.get("type") == "object":
            definition.pop("description", None)
            definition |= {"additionalProperties": False, "patternProperties": {r"^(x-|\$schema$)": {}}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "lcdata node",
        "type": "object",
        "if": {"not": {"required": ["nodes"]}},
        "then": {"required": ["type"]},
        "properties": {"type": {"enum": list(shapes)}},
        "allOf": [
            {"if": {"required": ["type"], "properties": {"type": {"const": name}}}, "then": reference}
            for name, reference in zip(shapes, references, strict=True)
        ],
        "$defs": definitions,
    }
