"""Writing threads to JSON Lines."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

from stepwell.checkpoint import listing
from stepwell.checkpoint.address import checked_thread_id
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.errors import CorruptRecordError, FormatVersionError
from stepwell.transfer import lines
from stepwell.transfer.arrival import Moved, Unmovable

_IN_MEMORY_BYTES = 16_000_000


def export_threads(
    saver: BaseCheckpointSaver, file: BinaryIO, thread_ids: Sequence[str] = ()
) -> Iterator[Moved]:
    """Write the named threads, or all. The file is complete once the iterator is exhausted."""
    file.write(lines.encode(lines.Start(lines.FORMAT)))
    every = (row.thread_id for row in listing.every(saver.backend) if row.seq or row.status)
    count, shapes = 0, set[str]()
    for thread_id in dict.fromkeys(thread_ids) or every:
        # Nothing of a thread reaches the file until all of it has been read.
        with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
            try:
                for line in _lines_of(saver, thread_id, shapes):
                    spool.write(lines.encode(line))
            except (Unmovable, CorruptRecordError, FormatVersionError) as error:
                yield Moved(thread_id, "failed", str(error))
                continue
            spool.seek(0)
            shutil.copyfileobj(spool, file)
        count += 1
        yield Moved(thread_id, "moved")
    file.write(lines.encode(lines.End(count)))


def _lines_of(saver: BaseCheckpointSaver, thread_id: str, shapes: set[str]) -> Iterator[lines.Line]:
    """`shapes` has the keys of those that the file holds, and is added to."""
    row = saver.backend.thread(checked_thread_id(thread_id))
    if row is None:
        raise Unmovable("there is no such thread")
    # The run that holds it will not follow it to the other store.
    status = "crashed" if row.owner else row.status
    yield lines.Thread(thread_id, status, row.graph, row.metadata, row.due)
    count = sealed = 0
    named = set()
    for ns, stored in saver.records(thread_id, row.seq):
        count, sealed = count + 1, sealed if ns else stored.seq
        named.add(getattr(stored.record, "shape", ""))
        yield lines.Item(thread_id, stored.seq, ns, stored.record)
    now = saver.backend.thread(thread_id)
    if now is None or now.epoch != row.epoch:
        raise Unmovable("it was pruned or deleted while it was being read. Export it again")
    if sealed < row.sealed:
        raise Unmovable(f"record {row.sealed}, its newest, is missing from the store")
    new = [keyed.shape for keyed in saver.shapes.each(sorted(named - shapes))]
    shapes |= named
    yield lines.ThreadEnd(thread_id, count, new)
