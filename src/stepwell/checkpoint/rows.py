"""Records to the rows that a back end stores, and back."""

from __future__ import annotations

from zlib import crc32

import msgspec

from stepwell.checkpoint.backend import Row
from stepwell.errors import CorruptRecordError
from stepwell.journal import records
from stepwell.journal.reader import Stored
from stepwell.journal.records import Checkpoint, Record


class RowCodec:
    def row(self, thread_id: str, ns: str, seq: int, record: Record) -> Row:
        body = records.encode(record)
        return Row(seq, ns, type(record) is Checkpoint, crc32(body), body)

    def stored(self, thread_id: str, row: Row) -> Stored:
        try:
            if crc32(row.body) != row.checksum:
                raise ValueError("its checksum does not match")
            return Stored(row.seq, records.decode(row.body), len(row.body))
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
            raise CorruptRecordError(
                f"Record {row.seq} of thread {thread_id!r} is corrupt: {error}. Restore the store "
                "from a backup, or go on from an earlier checkpoint."
            ) from error
