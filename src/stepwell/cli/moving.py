"""Showing how a move of threads goes."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

from stepwell.transfer.arrival import Moved

T = TypeVar("T")
_LOG_SECONDS = 5.0


def with_progress(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """A bar on a terminal. A log gets a line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total, description=what)
        return
    shown = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - shown >= _LOG_SECONDS:
            shown = time.monotonic()
            print(f"{what}: {count}{f' of {total}' if total else ''}", file=sys.stderr)


def report(moves: Iterable[Moved], verb: str, total: int | None = None) -> int:
    """Name each failure as it comes, sum up, and return the exit status."""
    count: Counter[str] = Counter()
    for thread_id, result, reason in with_progress(moves, "Threads", total):
        count[result if thread_id is not None else "damage"] += 1
        if result == "failed":
            subject = "Error" if thread_id is None else f"Thread {thread_id!r} was not {verb}"
            print(f"{subject}: {reason.rstrip('.')}.", file=sys.stderr)
    parts = [f"{count['moved']} thread{'' if count['moved'] == 1 else 's'} {verb}"]
    parts += [f"{count['skipped']} already there"] if count["skipped"] else []
    parts += [f"{count['failed']} failed"] if count["failed"] else []
    print(", ".join(parts) + ".", file=sys.stderr)
    return 1 if count["failed"] or count["damage"] else 0
