"""A store in the memory of this process."""

import math
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any

from stepwell.errors import UnstorableValueError
from stepwell.store.backend import Backend, Row, Scope, Write
from stepwell.store.base import IndexConfig, TTLConfig
from stepwell.store.copying import copy_value
from stepwell.store.core import Store
from stepwell.store.filters import compile_filter
from stepwell.store.ops import Namespace
from stepwell.store.vectors import Vector, cosines


class InMemoryStore(Store):
    """Holds copies of its values until the process ends. Items can expire if `ttl` is given."""

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(_MemoryBackend(), index, ttl)
        self.supports_ttl = ttl is not None


@dataclass(slots=True)
class _Entry:
    row: Row
    vectors: list[bytes]
    expires_at: float


class _MemoryBackend(Backend):
    """Lists items in the order of their first write, namespace by namespace."""

    in_process = True
    precision = "d"

    def __init__(self) -> None:
        self._spaces: dict[Namespace, dict[str, _Entry]] = {}
        # The namespaces under each prefix, so that one user's search does not visit all users.
        self._under: dict[Namespace, dict[Namespace, None]] = {}
        self._lock = threading.Lock()

    def pack(self, value: dict[str, Any], where: tuple[Namespace, str]) -> Any:
        try:
            return copy_value(value)
        except (TypeError, RecursionError) as error:
            raise UnstorableValueError(
                f"Cannot store the item {where[1]!r} in {where[0]}: its value cannot be copied "
                f"({error}). Store plain data, with no live objects and no cycles."
            ) from None

    def write(self, writes: Sequence[Write], now: float) -> None:
        moment = datetime.fromtimestamp(now, UTC)
        with self._lock:
            for namespace, key, value, ttl, vectors in writes:
                if value is None:
                    self._remove(namespace, key)
                    continue
                space = self._spaces.get(namespace) or self._add_space(namespace)
                created_at = space[key].row.created_at if key in space else moment
                space[key] = _Entry(
                    Row(namespace, key, value, created_at, moment, ttl),
                    list(map(bytes, vectors)),
                    math.inf if ttl is None else now + ttl,
                )

    def read(self, namespace: Namespace, key: str, alive_at: float) -> Row | None:
        space = self._spaces.get(namespace)
        entry = space.get(key) if space else None
        return entry.row if entry and entry.expires_at > alive_at else None

    def scan(self, scope: Scope, skip: int, expected: int) -> Iterable[Row]:
        entries = self._entries(scope, skip + expected)
        return map(attrgetter("row"), islice(entries, skip, None))

    def nearest(self, scope: Scope, query: Vector, expected: int) -> Iterable[tuple[Row, Any]]:
        """Items without a vector come last with no score, as in LangGraph's store in memory."""
        entries = list(self._entries(scope, sys.maxsize))
        if scope.filter:
            test = compile_filter(scope.filter, absent_differs=True)
            entries = [entry for entry in entries if test(entry.row.value)]
        scores = iter(cosines(query, [vector for entry in entries for vector in entry.vectors]))
        hits = [(e.row, max(islice(scores, len(e.vectors)))) for e in entries if e.vectors]
        hits.sort(key=itemgetter(1), reverse=True)
        return [*hits, *((entry.row, None) for entry in entries if not entry.vectors)]

    def namespaces(self, scope: Scope) -> Iterable[Namespace]:
        with self._lock:
            return [
                namespace
                for namespace in self._under.get(scope.prefix, ())
                if not scope.alive_at
                or any(e.expires_at > scope.alive_at for e in self._spaces[namespace].values())
            ]

    def refresh(self, rows: Sequence[Row], now: float) -> None:
        with self._lock:
            for row in rows:
                entry = self._spaces.get(row.namespace, {}).get(row.key)
                if entry and entry.row.ttl is not None:
                    entry.expires_at = now + entry.row.ttl

    def sweep(self, now: float) -> int:
        with self._lock:
            entries = (entry for space in self._spaces.values() for entry in space.values())
            expired = [entry.row for entry in entries if entry.expires_at <= now]
            for row in expired:
                self._remove(row.namespace, row.key)
        return len(expired)

    def _entries(self, scope: Scope, expected: int) -> Iterator[_Entry]:
        """Works on snapshots, so that other threads can write while the caller filters."""
        with self._lock:
            spaces = [self._spaces[namespace] for namespace in self._under.get(scope.prefix, ())]
        for space in spaces:
            # A first page should not pay for a snapshot of a whole large namespace.
            with self._lock:
                first = dict(islice(space.items(), expected))
            yield from (entry for entry in first.values() if entry.expires_at > scope.alive_at)
            if len(first) == expected:
                with self._lock:
                    rest = space.copy()
                for key, entry in rest.items():
                    if entry.expires_at > scope.alive_at and key not in first:
                        yield entry

    def _add_space(self, namespace: Namespace) -> dict[str, _Entry]:
        for depth in range(len(namespace) + 1):
            self._under.setdefault(namespace[:depth], {})[namespace] = None
        return self._spaces.setdefault(namespace, {})

    def _remove(self, namespace: Namespace, key: str) -> None:
        space = self._spaces.get(namespace, {})
        if space.pop(key, None) is None or space:
            return
        del self._spaces[namespace]
        for depth in range(len(namespace) + 1):
            prefix = namespace[:depth]
            del self._under[prefix][namespace]
            if not self._under[prefix]:
                del self._under[prefix]
