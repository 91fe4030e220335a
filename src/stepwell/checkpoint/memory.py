"""A saver that keeps threads in this process's memory."""

from __future__ import annotations

import heapq
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from stepwell.checkpoint.backend import Append, Backend, Claim, Query, Row, ThreadRow, new_epoch
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.rows import Keys

_seq = attrgetter("seq")


class InMemorySaver(BaseCheckpointSaver):
    """For tests and experiments. It keeps the same records as the durable savers do."""

    def __init__(self, *, encryption_key: Keys = None) -> None:
        super().__init__(MemoryBackend(), encryption_key)


MemorySaver = InMemorySaver


class MemoryBackend(Backend):
    blocking = False

    def __init__(self) -> None:
        self._threads: dict[str, ThreadRow] = {}
        self._rows: dict[str, dict[str, list[Row]]] = {}
        self._shapes: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def setup(self) -> None:
        """There is nothing to make."""

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        with self._lock:
            return [self._claim(claim) for claim in claims]

    def _claim(self, claim: Claim) -> ThreadRow:
        thread = self._threads.get(claim.thread_id)
        if thread is None:
            thread = self._threads[claim.thread_id] = ThreadRow(claim.thread_id, claim.owner)
            thread.created_at = thread.updated_at = time.time()
            self._rows[claim.thread_id] = {}
        if thread.owner in ("", claim.replaces):
            thread.owner = claim.owner
        return replace(thread)

    def renew(self, claims: Sequence[Claim]) -> None:
        """An owner cannot outlive this store, so there are no leases."""

    def append(self, appends: Sequence[Append]) -> list[bool]:
        with self._lock:
            return list(map(self._append, appends))

    def _append(self, append: Append) -> bool:
        thread = self._threads.get(append.thread_id)
        if thread is None or thread.owner != append.owner:
            return False
        spaces = self._rows[append.thread_id]
        for row in append.rows:
            spaces.setdefault(row.ns, []).append(row)
            thread.seq = row.seq
        if release := append.release:
            thread.owner, thread.sealed = "", release.sealed
            if release.status is not None:
                thread.status, thread.graph, thread.due = release.status, release.graph, release.due
                thread.metadata, thread.updated_at = thread.metadata | release.metadata, time.time()
            if not thread.seq and not thread.status:
                del self._threads[append.thread_id], self._rows[append.thread_id]
        return True

    def read(
        self, thread_id: str, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Row]:
        with self._lock:
            rows = self._rows.get(thread_id, {}).get(ns, [])
            start, stop = bisect_left(rows, low, key=_seq), bisect_right(rows, high, key=_seq)
            if newest_first:
                return rows[max(start, stop - limit) : stop][::-1]
            return rows[start : min(stop, start + limit)]

    def thread(self, thread_id: str) -> ThreadRow | None:
        with self._lock:
            thread = self._threads.get(thread_id)
            return thread and replace(thread)

    def threads(self, query: Query) -> list[ThreadRow]:
        first = heapq.nlargest if query.order == "updated_at" else heapq.nsmallest
        with self._lock:
            found = filter(query.matches, self._threads.values())
            return [replace(thread) for thread in first(query.limit, found, key=query.position)]

    def namespaces(self, thread_id: str) -> list[str]:
        return list(self._rows.get(thread_id, ()))

    def rewrite(
        self, claim: Claim, rows: Sequence[Row], sealed: int, metadata: Mapping[str, Any]
    ) -> bool:
        spaces: dict[str, list[Row]] = {}
        for row in rows:
            spaces.setdefault(row.ns, []).append(row)
        with self._lock:
            thread = self._threads.get(claim.thread_id)
            if thread is None or thread.owner != claim.owner:
                return False
            self._rows[claim.thread_id] = spaces
            thread.epoch, thread.sealed = new_epoch(), sealed
            thread.metadata = dict(metadata)
            thread.seq = max(thread.seq, rows[-1].seq if rows else 0)
            return True

    def delete(self, claim: Claim) -> bool:
        with self._lock:
            thread = self._threads.get(claim.thread_id)
            if thread is None or thread.owner != claim.owner:
                return False
            del self._threads[claim.thread_id], self._rows[claim.thread_id]
            return True

    def put_shape(self, key: str, body: bytes) -> None:
        self._shapes[key] = body

    def shape(self, key: str) -> bytes | None:
        return self._shapes.get(key)

    def close(self) -> None:
        """The threads stay readable for as long as the saver exists."""
