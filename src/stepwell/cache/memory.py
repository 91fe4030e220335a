"""A cache in the memory of this process."""

import heapq
import math
import threading
from collections.abc import Mapping, Sequence
from time import monotonic

from stepwell.cache.base import BaseCache, FullKey, Namespace, ValueT


class InMemoryCache(BaseCache[ValueT]):
    """Holds values until they expire or the process ends."""

    blocking = False

    def __init__(self) -> None:
        self._entries: dict[FullKey, tuple[ValueT, float]] = {}
        self._deadlines: list[tuple[float, FullKey]] = []
        self._lock = threading.Lock()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        now = monotonic()
        found = {}
        for key in keys:
            entry = self._entries.get(key)
            if entry is not None and entry[1] > now:
                found[key] = entry[0]
        return found

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        now = monotonic()
        with self._lock:
            for key, (value, ttl) in pairs.items():
                self._entries[key] = (value, math.inf if ttl is None else now + ttl)
                if ttl is not None:
                    heapq.heappush(self._deadlines, (now + ttl, key))
            self._drop_expired(now)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        with self._lock:
            if namespaces is None:
                self._entries = {}
            else:
                gone = {tuple(namespace) for namespace in namespaces}
                self._entries = {k: entry for k, entry in self._entries.items() if k[0] not in gone}

    def _drop_expired(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            _, key = heapq.heappop(self._deadlines)
            if key in self._entries and self._entries[key][1] <= now:
                del self._entries[key]
        # An entry that is overwritten or cleared leaves its old deadline behind.
        if len(self._deadlines) > 2 * len(self._entries) + 64:
            self._deadlines = sorted(
                (deadline, key)
                for key, (_, deadline) in self._entries.items()
                if deadline < math.inf
            )
