"""Finding threads, and telling what state each is in."""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from msgspec.structs import replace

from stepwell.checkpoint.address import checked_thread_id
from stepwell.checkpoint.backend import MAX_LABEL, Backend, Position, Query, ThreadRow, is_label

if TYPE_CHECKING:
    from stepwell.checkpoint.session import Desk

Moment: TypeAlias = datetime | float
"""A number is in seconds since 1970."""
Age: TypeAlias = timedelta | float | datetime
"""A number is in seconds."""
Find: TypeAlias = Callable[[Query], list[ThreadRow]]

STATUSES = (
    "running",
    "crashed",
    "waiting",
    "completed",
    "failed",
    "cancelled",
    "timed out",
    "over budget",
    "undo failed",
)


class ThreadInfo(NamedTuple):
    thread_id: str
    status: str
    graph: str
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    """When its last run ended or paused."""
    due: datetime | None
    """The earliest deadline among its open questions."""
    cursor: str = ""
    """Its place in the list that it came from."""


def status_of(desk: Desk, thread: ThreadRow) -> str:
    if not thread.owner:
        return thread.status
    return "crashed" if thread.lapsed or desk.is_gone(thread.owner) else "running"


def describe(desk: Desk, thread: ThreadRow, cursor: str = "") -> ThreadInfo:
    return ThreadInfo(
        thread.thread_id,
        status_of(desk, thread),
        thread.graph,
        dict(thread.metadata),
        datetime.fromtimestamp(thread.created_at, UTC),
        datetime.fromtimestamp(thread.updated_at, UTC),
        None if thread.due is None else datetime.fromtimestamp(thread.due, UTC),
        cursor,
    )


def cutoff(age: Age) -> float:
    """The moment at which something of that age happened, in seconds since 1970."""
    if isinstance(age, datetime):
        return age.timestamp()
    return time.time() - (age.total_seconds() if isinstance(age, timedelta) else age)


def query(
    graph: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    prefix: str | None = None,
    older_than: Age | None = None,
    newer_than: Age | None = None,
    due_before: Moment | None = None,
    limit: int = 100,
    after: ThreadInfo | str | None = None,
) -> Query:
    if limit < 0:
        raise ValueError(f"limit is the size of a page, and cannot be {limit}.")
    for name, value in (metadata or {}).items():
        if not is_label(name, value):
            raise ValueError(
                f"Cannot search threads by {name!r}: only numbers, booleans, None and text of up "
                f"to {MAX_LABEL} characters are indexed."
            )
    return Query(
        limit=limit,
        after=None if after is None else _position(after),
        graph=graph,
        metadata=dict(metadata or {}),
        prefix=prefix and checked_thread_id(prefix),
        updated_before=None if older_than is None else cutoff(older_than),
        updated_since=None if newer_than is None else cutoff(newer_than),
        due_before=due_before.timestamp() if isinstance(due_before, datetime) else due_before,
    )


def _position(after: ThreadInfo | str) -> Position:
    try:
        moment, thread_id = (after if isinstance(after, str) else after.cursor).split(":", 1)
        return float(moment), checked_thread_id(thread_id)
    except (ValueError, AttributeError):
        raise ValueError(
            f"`after` takes the last item of the page before, or its `cursor`; got {after!r}."
        ) from None


def page(
    desk: Desk, wanted: Query, status: str | None, find: Find | None = None
) -> list[ThreadInfo]:
    """`find` takes the back end's place, to list only some of its threads."""
    if status is not None and status not in STATUSES:
        raise ValueError(f"No thread has the status {status!r}. Use one of: {', '.join(STATUSES)}.")
    # Only this side can tell whether the owner of a held thread is alive.
    queries = [replace(wanted, held=True)] if status in ("running", "crashed") else []
    if status != "running":
        queries.append(wanted if status is None else replace(wanted, held=False, status=status))
    rows = heapq.merge(
        *(_walk(find or desk.backend.threads, one) for one in queries),
        key=wanted.position,
        reverse=wanted.order == "updated_at",
    )
    found = (describe(desk, row, "{!r}:{}".format(*wanted.position(row))) for row in rows)
    return list(islice((info for info in found if status in (None, info.status)), wanted.limit))


def every(backend: Backend) -> Iterator[ThreadRow]:
    return _walk(backend.threads, Query(limit=256, prefix=""))


def _walk(find: Find, wanted: Query) -> Iterator[ThreadRow]:
    while True:
        rows = find(wanted)
        yield from rows
        if len(rows) < wanted.limit:
            return
        wanted = replace(wanted, after=wanted.position(rows[-1]), limit=max(wanted.limit, 256))
