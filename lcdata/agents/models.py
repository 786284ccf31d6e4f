"""An `llm` node that is part of another node's file."""

from typing import Any

import msgspec

from lcdata.catalog import Node, Source
from lcdata.catalog.loading import compile_node
from lcdata.documents import Place
from lcdata.executors.llm import Llm

# The instructions come as an input, so that nothing in them is read as a template again.
_FILE = {"type": "llm", "system_prompt": "{{.input.instructions}}", "prompt": "{{.input.message}}"}


class _Inline(Llm):
    def overlook(self, field: str) -> None:
        """The model is still asked for it by its schema, but any value passes."""
        assert self._structure is not None
        self._structure.schema = self._structure.schema | {"properties": self._structure.fields | {field: {}}}


def inline_model(source: Source, id: str, place: Place, unchecked: str = "", **keys: Any) -> Node:
    """It takes `instructions`, `message` and `history`. `keys` are an llm's; `place` is blamed for them."""
    own = Place(place.file, [], place.path)
    node = compile_node(_FILE | keys, source.folder, own, {"llm": _Inline})
    assert node is not None and isinstance(node.body, _Inline)
    if unchecked:
        node.body.overlook(unchecked)
    for problem in own.problems:
        path = problem.path.replace(".structured_output", ".outputSchema")
        place.problems.append(msgspec.structs.replace(problem, path=path))
    node.body.calls = {name: place / "tools" / index for index, name in enumerate(keys.get("tools", ()))}
    return msgspec.structs.replace(node, name=f"{source.name}/{id}")
