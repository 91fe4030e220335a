"""`stepwell prune`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli import options
from stepwell.cli.exits import DONE, NO, confirm
from stepwell.cli.options import DEFAULT_DB, Db, Json, OfGraph, Status, Threads, WholeDb, Yes
from stepwell.cli.output import counted, emit, line, note, say, with_progress
from stepwell.cli.stores import in_bulk, open_store

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver
    from stepwell.checkpoint.listing import ThreadInfo


def command(
    store: WholeDb = None,
    keep_last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep so many steps of each thread.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Keep what is newer than 90d or 2026-03-01.")
    ] = None,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete whole threads: by default, completed ones.")
    ] = False,
    threads: Threads = None,
    status: Status = None,
    graph: OfGraph = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the threads, and change nothing.")
    ] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """Drop the steps that neither --keep-last nor --older-than keeps. The latest always stays.

    With --delete, delete the threads that are named, or that last ran before --older-than.

    Exit status: 0 if all was done, 1 if a thread was left out, 2 if nothing could be done.
    """
    from stepwell.checkpoint.retention import prune
    from stepwell.cli.reading import each_thread, find_thread
    from stepwell.errors import ConcurrencyError, CorruptRecordError

    before = options.age("--older-than", older_than)
    if threads and (status or graph):
        raise typer.BadParameter("--thread goes with neither --status nor --graph.")
    if delete and (keep_last or bool(threads) == bool(before)):
        raise typer.BadParameter("--delete takes --thread or --older-than, and no --keep-last.")
    if not delete and not keep_last and not before:
        raise typer.BadParameter("say what to keep: --keep-last, --older-than or both.")
    with open_store(store or db) as saver:
        if threads:
            chosen = [find_thread(saver, one) for one in dict.fromkeys(threads)]
        elif delete:
            chosen = list(each_thread(saver, status or "completed", graph=graph, older_than=before))
        else:
            chosen = list(each_thread(saver, status, graph=graph, prefix=""))
        what = f"{'' if delete else 'old steps of '}{counted(len(chosen), 'thread')}"
        if dry_run:
            _list(chosen, f"This would delete {what}.", as_json)
            return
        if chosen:
            confirm(f"This deletes {what} for good.", yes)
        done, left_out = Counter(threads=0) if delete else Counter(threads=0, steps=0), []
        with in_bulk(saver):
            for one in with_progress(chosen, "Threads", len(chosen)):
                try:
                    if delete:
                        done["threads"] += _delete(saver, one)
                    elif steps := prune(saver, one.thread_id, keep_last, before):
                        done.update(threads=1, steps=steps)
                except (ConcurrencyError, CorruptRecordError) as error:
                    left_out.append({"thread_id": one.thread_id, "reason": str(error)})
                    note(f"Thread {one.thread_id!r} was left out: {error}")
    part = "" if delete else f"{counted(done['steps'], 'step')} of "
    summary = f"Deleted {part}{counted(done['threads'], 'thread')}."
    emit({**done, "left_out": left_out}) if as_json else say(summary)
    raise typer.Exit(NO if left_out else DONE)


def _list(chosen: list[ThreadInfo], summary: str, as_json: bool) -> None:
    from stepwell.cli import reading

    if as_json:
        emit(map(reading.summary, chosen))
        return
    for one in chosen:
        say(line(one.thread_id))
    note(summary)


def _delete(saver: BaseCheckpointSaver, listed: ThreadInfo) -> bool:
    from stepwell.errors import ConcurrencyError

    now = saver.thread(listed.thread_id)
    if now is not None and now.updated_at != listed.updated_at:
        raise ConcurrencyError("It has run since it was listed.")
    saver.delete_thread(listed.thread_id)
    return now is not None
