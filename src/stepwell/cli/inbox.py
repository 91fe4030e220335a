"""`stepwell inbox`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.options import DEFAULT_DB, Db, Json, Limit, OfGraph, WholeDb
from stepwell.cli.output import emit, first, moment, table, with_progress
from stepwell.cli.stores import read_store

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver

_UNFINISHED = ("waiting", "failed", "crashed", "cancelled", "timed out", "over budget")
"""A question stays open when a sibling of its node stops the run."""


def command(
    store: WholeDb = None,
    graph: OfGraph = None,
    overdue: Annotated[bool, typer.Option("--overdue", help="Only those past due.")] = False,
    limit: Limit = 50,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List open questions: the earliest deadlines first, and then the newest without one.

    Answer with `stepwell resume THREAD --question ID --answer JSON`.
    """
    from stepwell.checkpoint.steps import SHORT_ID

    with read_store(store or db) as saver:
        found = first(_questions(saver, graph, overdue), limit)
        if as_json:
            emit(found)
            return
        table(
            ["THREAD", "ID", "NODE", "DEADLINE", "QUESTION"],
            (
                [q["thread_id"], q["id"][:SHORT_ID], q["node"], moment(q["deadline"]), q["value"]]
                for q in with_progress(found, "Questions")
            ),
            "No question is overdue." if overdue else "No question is waiting.",
        )


def _questions(
    saver: BaseCheckpointSaver, graph: str | None, only_overdue: bool
) -> Iterator[dict[str, Any]]:
    from itertools import chain

    from stepwell.checkpoint.address import Address
    from stepwell.checkpoint.shown import Shown
    from stepwell.cli.reading import each_thread, questions
    from stepwell.engine.stored import pending

    horizon = time.time() if only_overdue else 1e18
    due = each_thread(saver, None, graph=graph, due_before=horizon)
    others = (one for status in _UNFINISHED for one in each_thread(saver, status, graph=graph))
    for thread in chain(due, () if only_overdue else (one for one in others if one.due is None)):
        head = saver.load(Address(thread.thread_id))
        if head is None or not (step := pending(head)).open_questions:
            continue
        where = {"thread_id": thread.thread_id, "graph": thread.graph}
        for one in questions(step, Shown.of(saver, thread.thread_id)):
            if not only_overdue or (one["deadline"] and one["deadline"].timestamp() <= horizon):
                yield where | one
