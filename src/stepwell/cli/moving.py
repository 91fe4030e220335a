"""Showing how a move of threads goes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from stepwell.cli.exits import DONE, NO
from stepwell.cli.output import counted, emit, note, with_progress

if TYPE_CHECKING:
    from stepwell.transfer.arrival import Moved


def report(moves: Iterable[Moved], verb: str, as_json: bool, total: int | None = None) -> int:
    """Name each failure as it comes, sum up, and return the exit status."""
    count: Counter[str] = Counter()
    failures = []
    for thread_id, result, reason in with_progress(moves, "Threads", total):
        count[result if thread_id is not None else "damage"] += 1
        if result == "failed":
            failures.append({"thread_id": thread_id, "reason": reason})
            subject = "Error" if thread_id is None else f"Thread {thread_id!r} was not {verb}"
            note(f"{subject}: {reason.rstrip('.')}.")
    parts = [f"{counted(count['moved'], 'thread')} {verb}"]
    parts += [f"{count['skipped']} already there"] if count["skipped"] else []
    parts += [f"{count['failed']} failed"] if count["failed"] else []
    note(", ".join(parts) + ".")
    if as_json:
        emit({verb: count["moved"], "skipped": count["skipped"], "failed": failures})
    return NO if failures else DONE
