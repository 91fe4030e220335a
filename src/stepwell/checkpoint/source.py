"""A thread's records, as a reader asks for them."""

from __future__ import annotations

from stepwell.checkpoint.backend import Backend
from stepwell.checkpoint.rows import RowCodec
from stepwell.journal.changes import Change
from stepwell.journal.reader import RECORD_COST, Stored, parent_of
from stepwell.journal.records import decode_link

_PAGE = 1024


class ThreadSource:
    def __init__(self, backend: Backend, codec: RowCodec, thread_id: str) -> None:
        self._backend, self._codec, self._thread_id = backend, codec, thread_id

    def page(self, ns: str, low: int, high: int, limit: int, newest_first: bool) -> list[Stored]:
        thread_id, decode, found = self._thread_id, self._codec.record, []
        rows = self._backend.read(thread_id, ns, low, high, limit, newest_first)[::-1]
        # Each row is let go of at once, so that the next record can have its memory.
        while rows:
            row = rows.pop()
            found.append(Stored(row.seq, decode(thread_id, row), len(row.body)))
        return found

    def line(self, ns: str, seq: int, base: int) -> tuple[list[tuple[int, list[Change]]], int, int]:
        thread_id, decode, backend = self._thread_id, self._codec.record, self._backend
        line, cost, first = [], 0, 0
        while seq and seq != first:
            first = seq
            rows = backend.read(thread_id, ns, base, seq, _PAGE, True)[::-1]
            for _ in range(len(rows)):
                if (row := rows.pop()).seq == seq and row.is_checkpoint:
                    link = decode(thread_id, row, decode_link)
                    if link.changes:
                        line.append((seq, link.changes))
                    cost += len(row.body) + RECORD_COST
                    seq = parent_of(seq, link)
        return line, cost, seq
