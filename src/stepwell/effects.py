"""Logic that is written once and runs both sync and async.

A machine is a generator. It yields an effect whenever it needs the outside world, and is sent the
result or thrown the error. `drive` carries effects out by blocking and `adrive` by awaiting.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

_FAIR_SECONDS = 0.002


class Effect:
    __slots__ = ()

    def run(self) -> Any:
        raise NotImplementedError

    async def arun(self) -> Any:
        raise NotImplementedError


Machine: TypeAlias = Generator[Effect, Any, T]

HANDOVER = Effect()
"""Makes the driver return, so that a stream can hand chunks to its reader and then drive on."""


def drive(machine: Machine[T], error: BaseException | None = None) -> T | Effect:
    """Run `machine` to its result or its next handover, first throwing `error` into it."""
    send = machine.send
    try:
        effect = send(None) if error is None else machine.throw(error)
        # Python 3.11 never optimises a function that is called once and loops on a condition.
        while True:
            if effect is HANDOVER:
                return HANDOVER
            try:
                result = effect.run()
            except BaseException as raised:
                effect = machine.throw(raised)
            else:
                effect = send(result)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def adrive(machine: Machine[T], error: BaseException | None = None) -> T | Effect:
    send, clock = machine.send, time.monotonic
    due = clock() + _FAIR_SECONDS
    try:
        effect = send(None) if error is None else machine.throw(error)
        while True:
            if effect is HANDOVER:
                return HANDOVER
            try:
                result = await effect.arun()
            except BaseException as raised:
                effect = machine.throw(raised)
                continue
            effect = send(result)
            # Nodes that never really wait would otherwise keep the loop from all its other work.
            if clock() > due:
                effect, due = _AfterOthers.wrap(effect), clock() + _FAIR_SECONDS
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class Interruptible(Effect):
    """An effect that may be dropped, and so is where a cancellation can take hold."""

    __slots__ = ()


class _AfterOthers(Effect):
    def __init__(self, effect: Effect) -> None:
        self.effect = effect

    @classmethod
    def wrap(cls, effect: Effect) -> Effect:
        return cls(effect) if isinstance(effect, Interruptible) else effect

    async def arun(self) -> Any:
        await Sleep(0).arun()
        return await self.effect.arun()


def run(machine: Machine[T]) -> T:
    """Drive a machine that never hands over."""
    return drive(machine)  # type: ignore[return-value]


async def arun(machine: Machine[T]) -> T:
    return await adrive(machine)  # type: ignore[return-value]


class Sleep(Interruptible):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def run(self) -> None:
        time.sleep(self.seconds)

    async def arun(self) -> None:
        import asyncio

        await asyncio.sleep(self.seconds)


class Io(Effect):
    """A call into storage. Once begun it always ends, even in a task that is cancelled."""

    __slots__ = ("blocking", "function")

    def __init__(self, function: Callable[[], Any], blocking: bool = True) -> None:
        self.function, self.blocking = function, blocking

    def run(self) -> Any:
        return self.function()

    async def arun(self) -> Any:
        return await finish(pool().submit(self.function)) if self.blocking else self.function()


async def finish(job: Future[T] | asyncio.Future[T]) -> T:
    """Wait for `job`. A cancellation is held back until the job is done."""
    import asyncio

    future = asyncio.wrap_future(job)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        # anyio cancels again at every await, hence the loop.
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise


def is_running(loop: asyncio.AbstractEventLoop) -> bool:
    """Say whether the calling thread is the one that runs `loop`."""
    import asyncio

    return asyncio._get_running_loop() is loop


@functools.cache
def pool() -> ThreadPoolExecutor:
    """Threads for all runs. It has no real bound, since a task may wait for one that it starts."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max_workers=1 << 16, thread_name_prefix="stepwell")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
