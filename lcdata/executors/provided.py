"""What the node types that a provider serves have in common."""

from functools import partial
from typing import Annotated, Any, ClassVar

from lcdata import providers
from lcdata.catalog import NodeKeys, NodeType, Source, about
from lcdata.credentials import Choice, Environment
from lcdata.engine import Context, Services
from lcdata.errors import did_you_mean


class ProvidedKeys(NodeKeys, kw_only=True):
    provider: Annotated[str, about("Else the environment's default, else local")] = ""
    model: Annotated[str, about("A model's name; for a local one also a repository or a path")] = ""


class Provided(NodeType):
    kind: ClassVar[str]
    pure = True

    def __init__(self, keys: ProvidedKeys, source: Source) -> None:
        known = providers.PROVIDERS[self.kind]
        if keys.provider and keys.provider not in known:
            hint = did_you_mean(keys.provider, known)
            (source.place / "provider").error(f'unknown {self.kind} provider "{keys.provider}"{hint}')
        model, voice = (_beside(source, name) for name in (keys.model, getattr(keys, "voice_id", "")))
        self.choice = Choice(provider=keys.provider, model=model, voice_id=voice)

    async def connect(self, context: Context) -> tuple[Any, Choice]:
        choice = providers.choose(self.kind, self.choice, context.env)
        return await providers.connect(
            self.kind, choice.provider, context.env, context.services.shared
        ), choice

    async def warm(self, services: Services, env: Environment) -> None:
        choice = providers.choose(self.kind, self.choice, env)
        provider = await providers.connect(self.kind, choice.provider, env, services.shared)
        if provider.is_cached(choice.model, choice.voice_id):
            once = partial(provider.warm, choice.model, choice.voice_id)
            await services.shared.get(("warm", provider, choice), once)


def _beside(source: Source, model: str) -> str:
    """A model written as `./file` or `../file` is found from the node's folder."""
    return str((source.folder / model).absolute()) if model.startswith(("./", "../")) else model
