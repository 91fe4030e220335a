"""A stream: the chunks that a run has made and its reader has not yet taken."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from stepwell.effects import Machine, adrive, drive, finish, is_running, pool
from stepwell.engine.call import Cancelled

if TYPE_CHECKING:
    import asyncio

    from stepwell.engine.run import Run

_CAPACITY = 256
_STALL_SECONDS = 0.25


class Sink:
    """The run advances only while its reader asks for more.

    In a live sink, chunks also come from inside running nodes. The run then goes on in another
    thread or task, and a node that gets too far ahead of the reader waits.
    """

    def __init__(
        self,
        modes: Collection[str],
        shape: Callable[[str, tuple[str, ...], Any], Any],
        keys: str | Sequence[str] | None = None,
        subgraphs: bool = False,
        is_live: bool = False,
    ) -> None:
        self.modes, self.shape, self.keys, self.subgraphs = modes, shape, keys, subgraphs
        self.is_live, self.is_closed = is_live, False
        self.seen_messages: set[str] = set()
        self.chunks: deque[Any] = deque()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_asked_at: float | None = None
        self._sleepers: deque[Callable[[], None]] = deque()
        """Each wakes a reader or a writer, which then looks again at what it waits for."""

    @property
    def is_full(self) -> bool:
        return len(self.chunks) >= _CAPACITY and not self.is_closed

    def put(self, chunk: Any) -> None:
        if self.is_closed:
            return
        self.chunks.append(chunk)
        if self.is_live:
            if self._sleepers:
                self._wake()
            if self.is_full and not (self._loop and is_running(self._loop)):
                self._wait(self._may_go_on)

    def _may_go_on(self) -> bool:
        """A reader's event loop that does not answer may be blocked on this very writer."""
        if not self.is_full or self._loop is None:
            return not self.is_full
        if (asked := self._loop_asked_at) is None:
            asked = self._loop_asked_at = time.monotonic()
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(setattr, self, "_loop_asked_at", None)
        return time.monotonic() - asked > _STALL_SECONDS

    async def room(self) -> None:
        await self._await(lambda: not self.is_full)

    def _wait(self, is_over: Callable[[], bool]) -> None:
        while not is_over():
            (asleep := threading.Lock()).acquire()
            self._sleepers.append(asleep.release)
            while not is_over() and not asleep.acquire(timeout=_STALL_SECONDS):
                pass

    async def _await(self, is_over: Callable[[], bool]) -> None:
        import asyncio

        while not is_over():
            asleep = asyncio.get_running_loop().create_future()
            self._sleepers.append(partial(_resolve, asleep))
            if not is_over():
                await asleep

    def _wake(self, *_: object) -> None:
        try:
            for _number in range(len(self._sleepers)):
                self._sleepers.popleft()()
        except IndexError:
            pass

    def _take(self) -> Iterator[Any]:
        chunks = self.chunks
        while chunks:
            chunk = chunks.popleft()
            if self._sleepers and len(chunks) <= _CAPACITY // 2:
                self._wake()
            yield chunk

    def _close(self, run: Run, machine: Machine[Any]) -> None:
        run.is_cancelled |= _is_unfinished(machine)
        self.is_closed = True
        self._wake()

    def read(self, run: Run, machine: Machine[Any]) -> Iterator[Any]:
        job = None
        try:
            while _is_unfinished(machine):
                if self.is_live:
                    job = pool().submit(drive, machine)
                    job.add_done_callback(self._wake)
                    while not job.done():
                        self._wait(lambda: bool(self.chunks) or job.done())  # noqa: B023
                        yield from self._take()
                try:
                    drive(machine) if job is None else job.result()
                except Exception:
                    yield from self._take()
                    raise
                yield from self._take()
        finally:
            self._close(run, machine)
            if _is_unfinished(machine):
                if job is not None:
                    job.exception()
                with suppress(Cancelled):
                    while _is_unfinished(machine):
                        drive(machine, Cancelled())

    async def aread(self, run: Run, machine: Machine[Any]) -> AsyncIterator[Any]:
        import asyncio

        run.loop = self._loop = asyncio.get_running_loop()
        job = None
        try:
            while _is_unfinished(machine):
                if self.is_live:
                    job = asyncio.ensure_future(adrive(machine))
                    job.add_done_callback(self._wake)
                    while not job.done():
                        await self._await(lambda: bool(self.chunks) or job.done())  # noqa: B023
                        for chunk in self._take():
                            yield chunk
                try:
                    await adrive(machine) if job is None else job.result()
                except Exception:
                    for chunk in self._take():
                        yield chunk
                    raise
                for chunk in self._take():
                    yield chunk
        finally:
            self._close(run, machine)
            if _is_unfinished(machine):
                await finish(asyncio.ensure_future(_unwind(machine, job)))
            elif job is not None and job.done() and not job.cancelled():
                job.exception()


async def _unwind(machine: Machine[Any], job: asyncio.Future[Any] | None) -> None:
    import asyncio

    if job is not None:
        job.cancel()
        await asyncio.gather(job, return_exceptions=True)
    with suppress(Cancelled):
        while _is_unfinished(machine):
            await adrive(machine, Cancelled())


def _is_unfinished(machine: Any) -> bool:
    return machine.gi_frame is not None


def _resolve(asleep: asyncio.Future[None]) -> None:
    if not is_running(loop := asleep.get_loop()):
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(_resolve, asleep)
    elif not asleep.done():
        asleep.set_result(None)


class Printer(Sink):
    """Prints each chunk at once, for `print_mode` and `debug`."""

    def put(self, chunk: Any) -> None:
        print(chunk)
