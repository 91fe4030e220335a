"""Reading threads from JSON Lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.shapes import GraphShape, Keyed
from stepwell.errors import FormatVersionError
from stepwell.journal import records
from stepwell.journal.reader import LAST
from stepwell.transfer import arrival, lines
from stepwell.transfer.arrival import Entry, Moved, Unmovable


class Export:
    """A file that is read once. Opening it raises if it is not an export that can be read."""

    def __init__(self, file: BinaryIO) -> None:
        self._lines = lines.read(file)
        self._number = 1
        self._shapes: list[GraphShape] = []
        self._line: lines.Line | lines.Damage | None = None
        """The first that has not been dealt with, or None at the end of the file."""
        self._advance()

    def import_to(self, saver: BaseCheckpointSaver) -> Iterator[Moved]:
        """Damage costs only the thread that it is in. Several exports may follow one another."""
        threads, is_ended, is_damaged = 0, False, False
        while (line := self._line) is not None:
            is_ended = isinstance(line, lines.End)
            if isinstance(line, lines.Thread):
                threads += 1
                self._advance()
                try:
                    yield _arrive(saver, line, self._entries(line.thread_id))
                except Unmovable as error:
                    yield Moved(line.thread_id, "failed", str(error))
                    is_damaged |= self._line is None
                    self._skip_thread()
                while self._shapes:
                    saver.shapes.put(Keyed.of(self._shapes.pop()))
            elif isinstance(line, lines.End):
                if line.threads != threads and not is_damaged:
                    reason = f"line {self._number} counts {line.threads} threads"
                    yield Moved(None, "failed", f"{reason}, but the file has {threads}")
                threads, is_damaged = 0, False
                self._advance()
            elif isinstance(line, lines.Start) and not threads:
                self._advance()
            else:
                yield Moved(None, "failed", self._complaint())
                is_damaged = True
                self._advance()
                self._skip_thread()
        if not is_ended:
            yield Moved(None, "failed", f"{self._complaint()}, and any later threads are missing")

    def _advance(self) -> None:
        self._number, self._line = next(self._lines, (self._number, None))
        if isinstance(self._line, lines.ThreadEnd):
            self._shapes += self._line.shapes

    def _skip_thread(self) -> None:
        while isinstance(self._line, lines.Item | lines.ThreadEnd | lines.Damage):
            self._advance()

    def _complaint(self) -> str:
        if self._line is None:
            return f"the file is cut off after line {self._number}"
        if isinstance(self._line, lines.Damage):
            return f"line {self._number} {self._line.reason}"
        return f"line {self._number} is out of place, so lines are missing or have been moved"

    def _entries(self, thread_id: str) -> Iterator[Entry]:
        """The records of the thread that starts here. It raises unless they are all there."""
        count = seq = 0
        while isinstance(item := self._line, lines.Item):
            if item.thread_id != thread_id or not seq < item.seq <= LAST:
                break
            try:
                record = records.decode(msgspec.json.encode(item.record))
            except (msgspec.DecodeError, FormatVersionError) as error:
                raise Unmovable(f"line {self._number} cannot be read: {error}") from None
            count, seq = count + 1, item.seq
            yield item.ns, seq, record
            self._advance()
        if not isinstance(self._line, lines.ThreadEnd) or self._line.thread_id != thread_id:
            raise Unmovable(self._complaint())
        if self._line.records != count:
            raise Unmovable(
                f"line {self._number} counts {self._line.records} records, but the file has {count}"
            )
        self._advance()


def _arrive(saver: BaseCheckpointSaver, thread: lines.Thread, entries: Iterator[Entry]) -> Moved:
    if not arrival.is_taken(saver, thread.thread_id):
        arrival.store(saver, thread, entries)
        return Moved(thread.thread_id, "moved")
    # It may have run on since it was imported, so it only has to begin the same.
    here = (
        (ns, one.seq, records.encode(one.record)) for ns, one in saver.records(thread.thread_id)
    )
    is_same = False
    for ns, seq, record in entries:
        if not (is_same := next(here, None) == (ns, seq, records.encode(record))):
            break
    if not is_same:
        raise arrival.conflict()
    return Moved(thread.thread_id, "skipped")
