"""Group commit: whatever arrives while one batch is being written goes into the next."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from stepwell.effects import Effect, finish, pool

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


class Batcher(Generic[T]):
    """Passes items to `work` in batches, one batch at a time. `work` must not raise."""

    def __init__(self, work: Callable[[list[T]], None], blocking: bool) -> None:
        self.blocking = blocking
        self._work = work
        self._queue: deque[Turn[T]] = deque()
        self._lock = threading.Lock()
        self._is_scheduled = False

    def do(self, item: T) -> None:
        """The calling thread writes the batch itself, unless another already has."""
        if not self._queue and self._lock.acquire(False):
            try:
                self._work([item])
            finally:
                self._lock.release()
            return
        self._queue.append(turn := Turn(self, item))
        with self._lock:
            if not turn.is_done:
                self._drain()

    def start(self, turn: Turn[T]) -> None:
        """Have the batch written in the background."""
        self._queue.append(turn)
        if not self._is_scheduled:
            self._is_scheduled = True
            pool().submit(self._drain_later)

    def _drain_later(self) -> None:
        with self._lock:
            self._is_scheduled = False
            self._drain()

    def _drain(self) -> None:
        turns, items = [], []
        for _ in range(len(self._queue)):
            turns.append(turn := self._queue.popleft())
            items.append(turn.item)
        try:
            if items:
                self._work(items)
        finally:
            for turn in turns:
                turn.is_done = True
                if turn.future is not None:
                    turn.future.set_result(None)


class Turn(Effect, Generic[T]):
    """Waits until `item` has been through the batcher."""

    __slots__ = ("batcher", "future", "is_done", "item")

    def __init__(self, batcher: Batcher[T], item: T) -> None:
        self.batcher, self.item, self.is_done = batcher, item, False
        self.future: Future[Any] | None = None

    def run(self) -> None:
        self.batcher.do(self.item)

    async def arun(self) -> None:
        if not self.batcher.blocking:
            return self.run()
        from concurrent.futures import Future

        self.future = Future()
        self.batcher.start(self)
        return await finish(self.future)  # type: ignore[no-any-return]
