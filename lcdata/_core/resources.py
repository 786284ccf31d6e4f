"""Long-lived objects that runs share, such as clients and connection pools."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

import trio

from lcdata._core.faults import report_fault

T = TypeVar("T")


class ResourceCache:
    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, trio.Lock] = {}

    def one(self, kind: Callable[[], T]) -> T:
        """The one instance of a class that is cheap to make."""
        if kind not in self._made:
            self._made[kind] = kind()
        made: T = self._made[kind]
        return made

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """The object under `key`, made once however many callers ask at the same time."""
        if key not in self._made:
            async with self._locks.setdefault(key, trio.Lock()):
                if key not in self._made:
                    self._made[key] = await make()
        made: T = self._made[key]
        return made

    async def aclose(self) -> None:
        while self._made:
            _, made = self._made.popitem()
            if hasattr(made, "aclose"):
                try:
                    await made.aclose()
                except Exception as error:
                    report_fault("shutdown", error)
