"""What the local transcribers have in common: a model that is downloaded on first use."""

from abc import ABC, abstractmethod
from typing import Any

from lcdata.errors import Need, StepError
from lcdata.providers.local.threads import LoadedModels
from lcdata.providers.protocols import Provider


class CachedModelProvider(Provider, ABC):
    @property
    @abstractmethod
    def models(self) -> LoadedModels[Any]: ...

    @abstractmethod
    def is_on_disk(self, name: str) -> bool:
        """Whether the model is ready to load. Raises `StepError` if `name` can be no model's."""

    def needs(self, model: str = "", voice: str = "") -> list[Need]:
        return self.models.needs(model or self.default_model, self.is_cached(model))

    def is_cached(self, model: str = "", voice: str = "") -> bool:
        try:
            return self.is_on_disk(model or self.default_model)
        except StepError:
            return False
