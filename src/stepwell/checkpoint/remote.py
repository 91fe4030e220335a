"""Finding out whether a write went through, for back ends whose replies can be lost.

A write is a compare-and-swap, so its repeat is refused just as a stale owner's write is. Only what
is stored tells the two apart.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from stepwell.checkpoint.backend import Append, Backend


def is_stored(backend: Backend, append: Append) -> bool:
    return all(
        backend.read(append.thread_id, row.ns, row.seq, row.seq, 1, False)
        == [replace(row, is_idle=False)]
        for row in append.rows
    )


def deleted(backend: Backend, thread_id: str, delete: Callable[[], bool]) -> bool:
    before = backend.thread(thread_id)
    if before is None or delete():
        return True
    after = backend.thread(thread_id)
    return after is None or after.created_at != before.created_at
