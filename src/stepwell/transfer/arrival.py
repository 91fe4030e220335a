"""Storing a thread that comes from elsewhere: whole or not at all, and over no other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct

from stepwell.checkpoint.address import checked_thread_id
from stepwell.checkpoint.backend import Append, Release
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.errors import ConcurrencyError, UnstorableValueError
from stepwell.journal.records import Deadline, Record

Entry: TypeAlias = tuple[str, int, Record]
"""A record after its namespace and its seq."""


class Moved(NamedTuple):
    """What became of one thread. A failure that belongs to no thread has no id."""

    thread_id: str | None
    result: Literal["moved", "skipped", "failed"]
    reason: str = ""


class Unmovable(Exception):
    """Says why a thread cannot be moved. The other threads can."""


class Summary(Struct):
    """What a store knows about a thread beside its records."""

    thread_id: str
    status: str
    graph: str
    metadata: dict[str, Any]
    due: Deadline | None = None


def is_taken(saver: BaseCheckpointSaver, thread_id: str) -> bool:
    try:
        found = saver.backend.thread(checked_thread_id(thread_id))
    except ValueError as error:
        raise Unmovable(str(error)) from None
    return found is not None and found.seq > 0


def conflict() -> Unmovable:
    return Unmovable(
        "the destination has a different thread with this id, or an earlier state of this one. "
        "That was left as it is; to replace it, delete it there and import again"
    )


def store(saver: BaseCheckpointSaver, summary: Summary, entries: Iterable[Entry]) -> None:
    """The records and the summary go in one write, so no stop leaves a part of the thread."""
    thread_id = summary.thread_id
    try:
        rows = [saver.codec.row(thread_id, *entry) for entry in entries]
        sealed = max((row.seq for row in rows if not row.ns), default=0)
        release = Release(summary.status, sealed, summary.graph, summary.metadata, summary.due)
        with saver.holding(thread_id) as session:
            if session.seq:
                raise conflict()
            if not saver.backend.append([Append(thread_id, session.claim.owner, rows, release)])[0]:
                raise ConcurrencyError("Another run took the thread over. Import again.")
            session.thread.owner = ""
            saver.desk.forget(session)
    except (ConcurrencyError, UnstorableValueError) as error:
        raise Unmovable(str(error)) from None
