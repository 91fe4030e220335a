"""A thread's records, as a reader asks for them."""

from __future__ import annotations

from stepwell.checkpoint.backend import Backend
from stepwell.checkpoint.rows import RowCodec
from stepwell.journal.reader import RECORD_COST, Line, Stored, parent_of
from stepwell.journal.records import decode_link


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

    def line(self, ns: str, seq: int, low: int) -> Line:
        thread_id, page, decoded = self._thread_id, self._backend.checkpoints, self._codec.decoded
        changes, size, tried, link, wants_idle = [], 0, 0, None, False
        while seq >= max(low, 1) and seq != tried:
            tried = at = seq
            for at, checksum, body in page(thread_id, ns, low, seq, wants_idle):
                if at == seq:
                    link = decoded(thread_id, ns, seq, checksum, body, decode_link)
                    changes.append((seq, link.changes))
                    size += len(body)
                    seq = link.follows if 0 < low <= link.follows < seq else parent_of(seq, link)
            # Imported checkpoints do not say what they follow, so the way leads through idle ones.
            wants_idle |= seq > at
        return Line(
            changes[::-1], size + RECORD_COST * len(changes), seq, link.parent if link else ""
        )
