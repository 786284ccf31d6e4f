"""Long-lived objects that runs share, such as clients and connection pools."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Protocol, TypeVar, runtime_checkable

import trio

from lcdata._core.faults import report_fault

T = TypeVar("T")


@runtime_checkable
class _Closeable(Protocol):
    async def aclose(self) -> None: ...


class ResourceCache:
    def __init__(self) -> None:
        self._resources: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, trio.Lock] = {}

    def one(self, kind: Callable[[], T]) -> T:
        """Return the shared instance of a class that is cheap to construct."""
        if kind not in self._resources:
            self._resources[kind] = kind()
        resource: T = self._resources[kind]
        return resource

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Return the object under `key`. It is created once, however many callers ask at the same time."""
        if key not in self._resources:
            async with self._locks.setdefault(key, trio.Lock()):
                if key not in self._resources:
                    self._resources[key] = await make()
        resource: T = self._resources[key]
        return resource

    async def aclose(self) -> None:
        while self._resources:
            _, resource = self._resources.popitem()
            if isinstance(resource, _Closeable):
                try:
                    await resource.aclose()
                except Exception as error:
                    report_fault("shutdown", error)
