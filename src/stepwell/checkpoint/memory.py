"""A saver that keeps threads in this process's memory."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from stepwell.checkpoint.backend import Append, Claim, Row, ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver

_seq = attrgetter("seq")


class InMemorySaver(BaseCheckpointSaver):
    """For tests and experiments. It keeps the same records as the durable savers do."""

    def __init__(self) -> None:
        super().__init__(MemoryBackend())


MemorySaver = InMemorySaver


class MemoryBackend:
    blocking = False

    def __init__(self) -> None:
        self._threads: dict[str, ThreadRow] = {}
        self._rows: dict[str, dict[str, list[Row]]] = {}
        self._lock = threading.Lock()

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        with self._lock:
            return [self._claim(claim) for claim in claims]

    def _claim(self, claim: Claim) -> ThreadRow:
        thread = self._threads.get(claim.thread_id)
        if thread is None:
            thread = self._threads[claim.thread_id] = ThreadRow(claim.thread_id, claim.owner)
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
            thread.status = release.status or thread.status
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

    def thread_ids(self) -> list[str]:
        return list(self._threads)

    def namespaces(self, thread_id: str) -> list[str]:
        return list(self._rows.get(thread_id, ()))

    def delete(self, claim: Claim) -> bool:
        with self._lock:
            thread = self._threads.get(claim.thread_id)
            if thread is None or thread.owner != claim.owner:
                return False
            del self._threads[claim.thread_id], self._rows[claim.thread_id]
            return True

    def close(self) -> None:
        """The threads stay readable for as long as the saver exists."""
