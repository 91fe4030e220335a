"""The interface of a cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from stepwell.connections.closing import Closing

ValueT = TypeVar("ValueT")
T = TypeVar("T")
Namespace = tuple[str, ...]
FullKey = tuple[Namespace, str]


class BaseCache(Closing, ABC, Generic[ValueT]):
    """Values by namespace and key. Graphs store `bytes`, and call only the sync methods."""

    blocking: ClassVar[bool] = True
    """Whether calls wait for I/O, so that async code must make them from a worker thread."""

    @abstractmethod
    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        """Return the values of those keys that are present and have not expired."""

    @abstractmethod
    def set(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        """Store each value for its number of seconds, or for good where that is `None`."""

    @abstractmethod
    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Empty exactly these namespaces, or the whole cache if given `None`."""

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        return await self._off_loop(self.get, keys)

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        await self._off_loop(self.set, pairs)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._off_loop(self.clear, namespaces)

    async def _off_loop(self, method: Callable[[Any], T], argument: Any) -> T:
        if not self.blocking:
            return method(argument)
        import asyncio

        return await asyncio.to_thread(method, argument)
