"""Nodes that are part of another node, such as an `llm` in an agent's file."""

from typing import Any

import msgspec

from lcdata.catalog import Node, NodeType, Source, compile_node
from lcdata.config.credentials import Environment
from lcdata.config.documents import Place
from lcdata.engine import Context, Services
from lcdata.errors import Need
from lcdata.executors.llm.node import Llm
from lcdata.executors.llm.tools import Toolbox
from lcdata.providers.uses import ProviderUse, UsesProviders

MODEL_KEYS = ("provider", "model", "reasoning", "api", "fallback", "first_chunk_timeout")
# The instructions come as an input, so that nothing in them is read as a template again.
_LLM_KEYS = {"type": "llm", "system_prompt": "{{.input.instructions}}", "prompt": "{{.input.message}}"}


class NodeWithModels(NodeType):
    """A node type that takes its needs from its inline `models`, and warms them."""

    models: list[NodeType]

    async def needs(self, services: Services, env: Environment) -> list[Need]:
        return list({need: None for model in self.models for need in await model.needs(services, env)})

    def provider_uses(self, env: Environment) -> list[ProviderUse]:
        models = (model for model in self.models if isinstance(model, UsesProviders))
        return [use for model in models for use in model.provider_uses(env)]

    async def warm(self, services: Services, env: Environment) -> None:
        for model in self.models:
            await model.warm(services, env)


def inner_node(context: Context, id: str, body: NodeType) -> Node:
    """Return a node for a step of the running node's own, which takes any input."""
    name = f"{context.node.name}/{id}"
    return msgspec.structs.replace(
        context.node, name=name, body=body, limits=None, check_input=lambda given, _: given
    )


def inline_model(
    source: Source, id: str, place: Place, unchecked: str = "", tools: Toolbox | None = None, **keys: Any
) -> Node:
    """Compile an `llm` node from `keys`. Its inputs are `instructions`, `message` and `history`.

    Problems are reported at `place`. The output field `unchecked` is not validated against the schema.
    """
    own = Place(place.file, [], place.path)
    written = msgspec.to_builtins(keys, enc_hook=float)  # for a Duration
    node = compile_node(_LLM_KEYS | written, source.folder, own, {"llm": Llm})
    assert node is not None and isinstance(node.body, Llm)
    if unchecked and node.body.structure:
        node.body.structure.overlook(unchecked)
    for problem in own.problems:
        path = problem.path.replace(".structured_output", ".outputSchema")
        place.problems.append(msgspec.structs.replace(problem, path=path))
    if tools is not None:
        node.body.borrow_tools(tools)
        node = msgspec.structs.replace(node, uses=source.binder.uses)  # which has those of their templates
    return msgspec.structs.replace(node, name=f"{source.name}/{id}")
