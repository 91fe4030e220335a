"""Letting one object serve programs written for `with`, for `async with`, or for neither."""

from collections.abc import Generator
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")


class Closing:
    """Makes a class with `close()` a context manager, sync and async."""

    __slots__ = ()

    def close(self) -> None:
        """Release what this object opened. What the caller passed in stays open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        import asyncio

        # Closing may wait for a write in progress, which must not stall the event loop.
        await asyncio.to_thread(self.close)


class Done(Generic[T]):
    """The result of work that is already finished. Awaiting it is allowed but not required."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self.value
