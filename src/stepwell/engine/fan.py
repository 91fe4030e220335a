"""Running machines side by side, on threads or on an event loop.

Workers take machines from one queue. A worker calls for another only as it begins a machine, so
machines that wait all overlap, while a thousand quick ones share a few workers.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepwell.effects import Effect, Machine, adrive, drive, pool
from stepwell.engine.call import SIBLING_FAILED

if TYPE_CHECKING:
    import asyncio

_DEFAULT_THREADS = 32


class Fan:
    """Its machines report through what they do, and must not raise."""

    def __init__(self, limit: int | None, loop: asyncio.AbstractEventLoop | None) -> None:
        self.loop = loop
        self.limit = limit or (_DEFAULT_THREADS if loop is None else 1 << 62)
        self.news: deque[Any] = deque()
        self._queue: deque[Machine[None]] = deque()
        self._workers = 0
        self._is_hiring = False
        self._is_halted = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._workers

    def add(self, machines: Iterable[Machine[None]]) -> None:
        with self._changed:
            self._queue.extend(machines)
            self._hire()

    def tell(self, news: Any) -> None:
        with self._changed:
            self.news.append(news)
            self._wake()

    def halt(self, reason: str | None = SIBLING_FAILED, cancels: bool = True) -> None:
        """Begin no more machines, and cancel those that can be cancelled."""
        self._is_halted = True
        if self.loop is not None and cancels:
            import asyncio

            for task in self._tasks - {asyncio.current_task(self.loop)}:
                task.cancel(reason)

    def _hire(self) -> None:
        if self._queue and not self._is_hiring and self._workers < self.limit:
            self._is_hiring = True
            self._workers += 1
            if self.loop is None:
                pool().submit(drive, self._work())
            else:
                self.loop.call_soon_threadsafe(self._start_task)

    def _next(self, is_new: bool) -> Machine[None] | None:
        """Threads that met at a lock for every machine would spend their time taking turns."""
        if is_new:
            # Starting a thread lets it run at once. It must not count as begun before its hirer
            # has gone on, or that one would call for another, and so on up to the limit.
            with self._lock:
                self._is_hiring = False
        while True:
            try:
                machine = None if self._is_halted else self._queue.popleft()
            except IndexError:
                machine = None
            if machine is not None and (self._is_hiring or self._workers >= self.limit):
                return machine
            with self._lock:
                if machine is not None:
                    self._hire()
                    return machine
                if self._is_halted or not self._queue:
                    self._workers -= 1
                    if not self._workers:
                        self._wake()
                    return None

    def _work(self) -> Machine[None]:
        machine = self._next(True)
        while machine is not None:
            yield from machine
            machine = self._next(False)

    def _start_task(self) -> None:
        assert self.loop is not None
        self.loop.create_task(self._awork())

    async def _awork(self) -> None:
        import asyncio

        me = asyncio.current_task()
        assert me is not None
        self._tasks.add(me)
        await adrive(self._work())
        self._tasks.discard(me)

    def _wake(self) -> None:
        self._changed.notify_all()
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


class Wait(Effect):
    """Waits until the fan has news or is idle. With `to_the_end`, only idle will do."""

    def __init__(self, fan: Fan, to_the_end: bool = False, due: float | None = None) -> None:
        self.fan, self.to_the_end, self.due = fan, to_the_end, due

    def _left(self) -> float | None:
        return None if self.due is None else self.due - time.monotonic()

    def _is_over(self) -> bool:
        return self.fan.is_idle or (bool(self.fan.news) and not self.to_the_end)

    def run(self) -> None:
        with self.fan._changed:
            if not self.fan._changed.wait_for(self._is_over, self._left()):
                raise TimeoutError("The step ran past the graph's step_timeout.")

    async def arun(self) -> None:
        import asyncio

        while not self._is_over():
            self.fan._waiter = asyncio.get_running_loop().create_future()
            await asyncio.wait_for(self.fan._waiter, self._left())


class Stop(Wait):
    """Halts the fan and waits for its machines to unwind, even in a task that is cancelled."""

    def __init__(self, fan: Fan, cause: BaseException | None) -> None:
        super().__init__(fan, to_the_end=True)
        self.reason = SIBLING_FAILED if cause and cause.args == (SIBLING_FAILED,) else None

    def run(self) -> None:
        self.fan.halt(self.reason)
        super().run()

    async def arun(self) -> None:
        import asyncio

        self.fan.halt(self.reason)
        while not self._is_over():
            with suppress(asyncio.CancelledError):
                await super().arun()


class _DriversLoop(Effect):
    def run(self) -> None:
        return None

    async def arun(self) -> Any:
        import asyncio

        return asyncio.get_running_loop()


DRIVERS_LOOP = _DriversLoop()
"""Gives the event loop under the async driver, and None under the sync one."""


def see_through(fan: Fan) -> Machine[None]:
    """Wait for all of its work, and stop that work if the wait is cancelled."""
    try:
        yield Wait(fan, to_the_end=True)
    except BaseException as cancel:
        yield Stop(fan, cancel)
        raise
