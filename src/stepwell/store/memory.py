"""A store in the memory of this process."""

import math
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice
from operator import is_
from typing import Any

from stepwell.errors import UnstorableValueError
from stepwell.store.backend import Backend, Row, Scope
from stepwell.store.base import IndexConfig, TTLConfig
from stepwell.store.copying import first_copy
from stepwell.store.core import Store
from stepwell.store.filters import compile_filter
from stepwell.store.ops import Namespace
from stepwell.store.vectors import Vector, cosines, ranked

_UNWRITTEN = datetime.min
_from_timestamp = datetime.fromtimestamp


class InMemoryStore(Store):
    """Holds copies of its values until the process ends. Items can expire if `ttl` is given."""

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(_MemoryBackend(), index, ttl)
        self.supports_ttl = ttl is not None


class _Entry(Row):
    """Also serves as a write, which has no times yet, and no layout if it deletes."""

    vectors: Sequence[Vector] = ()
    expires_at: float = math.inf


class _MemoryBackend(Backend):
    """Lists items in the order of their first write, namespace by namespace."""

    in_process = True
    precision = "d"

    def __init__(self) -> None:
        self._spaces: dict[Namespace, dict[str, _Entry]] = {}
        # The namespaces under each prefix, so that one user's search does not visit all users.
        self._under: dict[Namespace, dict[Namespace, dict[str, _Entry]]] = {}
        # The last prefix that was listed and its namespaces, sorted, until one comes or goes.
        self._listed: tuple[Namespace, list[Namespace]] | None = None
        self._lock = threading.Lock()

    def prepare(
        self,
        namespace: Namespace,
        key: str,
        value: Any,
        ttl: float | None,
        vectors: Sequence[Vector],
    ) -> _Entry:
        try:
            value, layout = (None, None) if value is None else first_copy(value)
        except (TypeError, RecursionError) as error:
            raise UnstorableValueError(
                f"Cannot store the item {key!r} in {namespace}: its value cannot be copied "
                f"({error}). Store plain data, with no live objects and no cycles."
            ) from None
        return _Entry(namespace, key, value, _UNWRITTEN, _UNWRITTEN, ttl, layout, vectors)

    def write(self, writes: Iterable[_Entry], now: float) -> None:
        moment = _from_timestamp(now, UTC)
        with self._lock:
            for entry in writes:
                namespace, key = entry.namespace, entry.key
                if entry.layout is None:
                    self._remove(namespace, key)
                    continue
                space = self._spaces.get(namespace) or self._add_space(namespace)
                entry.created_at = space[key].created_at if key in space else moment
                entry.updated_at = moment
                if entry.ttl is not None:
                    entry.expires_at = now + entry.ttl
                space[key] = entry

    def read(self, namespace: Namespace, key: str, alive_at: float) -> Row | None:
        space = self._spaces.get(namespace)
        entry = space.get(key) if space else None
        return entry if entry and entry.expires_at > alive_at else None

    def scan(self, scope: Scope, skip: int, expected: int) -> Iterable[Row]:
        return islice(self._entries(scope, skip + expected), skip, None)

    def nearest(self, scope: Scope, query: Vector, expected: int) -> Iterable[tuple[Row, Any]]:
        """Items without a vector come last with no score, as in LangGraph's store in memory."""
        entries = list(self._entries(scope, sys.maxsize))
        if scope.filter:
            test = compile_filter(scope.filter, absent_differs=True)
            entries = [entry for entry in entries if test(entry.value)]
        owners = [entry for entry in entries for _ in entry.vectors]
        vectors = [vector for entry in entries for vector in entry.vectors]
        yield from ranked(owners, [cosines(query, vectors, self.precision)], id)
        yield from ((entry, None) for entry in entries if not entry.vectors)

    def namespaces(self, scope: Scope, depth: int | None, expected: int) -> Iterable[Namespace]:
        with self._lock:
            if self._listed is None or self._listed[0] != scope.prefix:
                self._listed = scope.prefix, sorted(self._under.get(scope.prefix, ()))
            found = self._listed[1]
            if not scope.alive_at:
                return found
            return [
                namespace
                for namespace in found
                if any(e.expires_at > scope.alive_at for e in self._spaces[namespace].values())
            ]

    def refresh(self, rows: Sequence[Row], now: float) -> None:
        with self._lock:
            for row in rows:
                entry = self._spaces.get(row.namespace, {}).get(row.key)
                if entry and entry.ttl is not None:
                    entry.expires_at = now + entry.ttl

    def sweep(self, now: float) -> int:
        with self._lock:
            entries = (entry for space in self._spaces.values() for entry in space.values())
            expired = [entry for entry in entries if entry.expires_at <= now]
            for row in expired:
                self._remove(row.namespace, row.key)
        return len(expired)

    def _entries(self, scope: Scope, expected: int) -> Iterator[_Entry]:
        entries = chain.from_iterable(self._snapshots(scope.prefix, expected))
        return (e for e in entries if e.expires_at > scope.alive_at) if scope.alive_at else entries

    def _snapshots(self, prefix: Namespace, expected: int) -> Iterator[Iterable[_Entry]]:
        """Other threads can write while the caller filters these.

        There are two, since a first page should not pay for a snapshot of all.
        """
        yield (first := self._snapshot(prefix, expected))
        if len(first) < expected:
            return
        entries = self._snapshot(prefix, None)
        if all(map(is_, entries, first)):
            yield islice(entries, expected, None)
        else:
            seen = {(entry.namespace, entry.key) for entry in first}
            yield (entry for entry in entries if (entry.namespace, entry.key) not in seen)

    def _snapshot(self, prefix: Namespace, count: int | None) -> list[_Entry]:
        with self._lock:
            spaces = self._under.get(prefix, {}).values()
            return list(islice(chain.from_iterable(map(dict.values, spaces)), count))

    def _add_space(self, namespace: Namespace) -> dict[str, _Entry]:
        space, self._listed = self._spaces.setdefault(namespace, {}), None
        for depth in range(len(namespace) + 1):
            self._under.setdefault(namespace[:depth], {})[namespace] = space
        return space

    def _remove(self, namespace: Namespace, key: str) -> None:
        space = self._spaces.get(namespace, {})
        if space.pop(key, None) is None or space:
            return
        del self._spaces[namespace]
        self._listed = None
        for depth in range(len(namespace) + 1):
            prefix = namespace[:depth]
            del self._under[prefix][namespace]
            if not self._under[prefix]:
                del self._under[prefix]
