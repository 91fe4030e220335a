"""The heads of recently used threads, so that the next run need not read them again."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from stepwell.checkpoint.backend import ThreadRow
from stepwell.journal.reader import Head
from stepwell.journal.tracker import Tracker

_MAX_BYTES = 64_000_000
"""Of stored state. As live objects it takes from two to twenty times as much."""
_SMALLEST_BYTES = 32_000


@dataclass(slots=True)
class Recent:
    epoch: str
    seq: int
    head: Head
    tracker: Tracker | None = None
    """Live values that match the head. The run that takes them owns them."""
    user: object = None
    """Who made the live values. Another graph may give their classes another meaning."""

    @property
    def size(self) -> int:
        return max(self.head.cost, _SMALLEST_BYTES)


class Heads:
    def __init__(self) -> None:
        self._recent: dict[str, Recent] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, thread: ThreadRow) -> Recent | None:
        """Another process may have added to the thread since."""
        recent = self._recent.get(thread.thread_id)
        is_of_it = recent and recent.epoch == thread.epoch and recent.seq <= thread.seq
        return recent if is_of_it else None

    def put(self, thread_id: str, recent: Recent | None) -> None:
        with self._lock:
            if old := self._recent.pop(thread_id, None):
                self._bytes -= old.size
            if recent is not None:
                self._recent[thread_id] = recent
                self._bytes += recent.size
            # The newest always stays: its run has just held it in memory anyway.
            while self._bytes > _MAX_BYTES and len(self._recent) > 1:
                self._bytes -= self._recent.pop(next(iter(self._recent))).size
