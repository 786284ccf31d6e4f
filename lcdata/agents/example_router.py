"""Routers that choose by the nearest text: one of their `examples`, or what a route's member does."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from lcdata.agents.formats import ConfigKeys
from lcdata.catalog import NodeType, Source
from lcdata.config.choices import Choice
from lcdata.config.credentials import Environment
from lcdata.config.documents import Place
from lcdata.engine import Context, Services
from lcdata.errors import Need, did_you_mean
from lcdata.executors.classify import ExampleNode, check_examples
from lcdata.executors.provider_node import ProviderNode, ProviderNodeKeys
from lcdata.providers.uses import ProviderUse, UsesProviders


class ExampleRouter(ExampleNode):
    """Its needs and its warm-up are those of the embedder or of `model`, whichever will choose."""

    outputs = {"intent": "string", "confidence": "number"}

    def __init__(
        self, examples: dict[str, list[str]], min_confidence: float, model: NodeType, source: Source
    ) -> None:
        super().__init__(ProviderNodeKeys(type="classify"), source, examples)
        self._min_confidence, self._model = min_confidence, model
        self.calls, self.waits = model.calls, model.waits

    async def has_embedder(self, services: Services, env: Environment) -> bool:
        """An embedder that the environment names is always used. The default one may not be installed."""
        if env.defaults.embedding.provider:
            return True
        needs = await services.shared.get(("embedder needs", id(env)), partial(super().needs, services, env))
        return not any(need.fatal for need in needs)

    async def chooses(self, context: Context) -> bool:
        """Whether it chooses the route in this run, rather than the model."""
        return await context.remember(lambda: self.has_embedder(context.services, context.env), bool)

    async def needs(self, services: Services, env: Environment) -> list[Need]:
        if await self.has_embedder(services, env):
            return await super().needs(services, env)
        return await self._model.needs(services, env)

    async def warm(self, services: Services, env: Environment) -> None:
        if not await self.has_embedder(services, env):
            await self._model.warm(services, env)
        elif not await self.needs(services, env):  # an agent is warmed even if some members lack something
            await super().warm(services, env)

    def provider_uses(self, env: Environment) -> list[ProviderUse]:
        uses = super().provider_uses(env)
        if env.defaults.embedding.provider:
            return uses
        assert isinstance(self._model, UsesProviders)
        return [*(replace(use, optional=True) for use in uses), *self._model.provider_uses(env)]

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        intent, confidence = next(iter((await self.scores(context, input["text"])).items()))
        return {"intent": None if confidence < self._min_confidence else intent, "confidence": confidence}


class PurposeRouter(ExampleRouter):
    """Stands in for the default local model, which chooses a route little better than chance."""

    def _stands_in(self, env: Environment) -> bool:
        assert isinstance(self._model, ProviderNode)
        return self._model.candidates(env)[0].choice == Choice(provider="local")

    async def has_embedder(self, services: Services, env: Environment) -> bool:
        return self._stands_in(env)

    async def chooses(self, context: Context) -> bool:
        return self._stands_in(context.env)

    def provider_uses(self, env: Environment) -> list[ProviderUse]:
        assert isinstance(self._model, UsesProviders)
        return (
            ExampleNode.provider_uses(self, env) if self._stands_in(env) else self._model.provider_uses(env)
        )


def purpose_router(intents: dict[str, str], model: NodeType, source: Source) -> PurposeRouter | None:
    """`intents` has what each route's member does. Returns None unless that is known of them all."""
    if not intents or not all(intents.values()):
        return None
    return PurposeRouter({label: [purpose] for label, purpose in intents.items()}, 0, model, source)


def example_router(
    config: ConfigKeys, place: Place, intents: dict[str, str], model: NodeType, source: Source
) -> ExampleRouter | None:
    """Check a router's examples against its `intents`. Returns None if it has none that it can use.

    Deleting an edge in the builder or in Redstring can cause any of the warnings, so they are not errors.
    """
    at, min_confidence = place / "examples", config.min_confidence
    check_examples(config.examples, at)
    for label in (label for label in config.examples if label not in intents):
        (at / label).warn(f"is not used: the router has no such route{did_you_mean(label, intents)}")
    if min_confidence and not (config.examples and config.default_route):
        (place / "minConfidence").warn('is not used: it needs "examples" and a "defaultRoute"')
        min_confidence = 0
    examples = {label: texts for label, texts in config.examples.items() if label in intents}
    return ExampleRouter(examples, min_confidence, model, source) if examples else None
