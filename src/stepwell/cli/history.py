"""`stepwell history`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.options import DEFAULT_DB, Db, Json, Limit, Thread
from stepwell.cli.output import emit, first, moment, table
from stepwell.cli.stores import read_store

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver


def command(
    thread: Thread,
    subgraphs: Annotated[bool, typer.Option("--subgraphs", help="List theirs too.")] = False,
    limit: Limit = 50,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List a thread's steps, the newest first. A branch names the step that it starts from."""
    import heapq
    from itertools import pairwise

    from stepwell.checkpoint.steps import SHORT_ID
    from stepwell.cli.card import names
    from stepwell.cli.reading import find_thread, path_of

    with read_store(db) as saver:
        find_thread(saver, thread)
        spaces = saver.namespaces(thread) if subgraphs else [""]
        each = [_steps(saver, thread, ns) for ns in spaces]
        steps = first(heapq.merge(*each, key=lambda one: one["checkpoint_id"], reverse=True), limit)
        if as_json:
            emit(steps)
            return
        listed = list(steps)
    top = [one for one in listed if not one["namespace"]]
    branches = {
        a["checkpoint_id"] for a, b in pairwise(top) if a["parent_id"] != b["checkpoint_id"]
    }
    table(
        ["ID", "STEP", "TIME", "FROM", "IN", "RAN", "NEXT", "ACTOR", "CHANGED"],
        (
            [
                one["checkpoint_id"][:SHORT_ID],
                str(one["step"]),
                moment(one["at"]),
                one["parent_id"][:SHORT_ID] if one["checkpoint_id"] in branches else "",
                path_of(one["namespace"]),
                names(one["nodes"]) if one["source"] == "loop" else f"({one['source']})",
                names(one["next"]),
                one["actor"] or "",
                ", ".join(one["changed"]),
            ]
            for one in listed
        ),
        "It has no step yet.",
    )


def _steps(saver: BaseCheckpointSaver, thread_id: str, ns: str) -> Iterator[dict[str, Any]]:
    from datetime import datetime

    from stepwell.checkpoint.address import Address, timestamp
    from stepwell.checkpoint.steps import changed_fields

    at = Address(thread_id, ns)
    for record in (head.checkpoint for head in saver.history(at)):
        yield {
            "checkpoint_id": record.id,
            "parent_id": record.parent,
            "namespace": ns,
            "step": record.step,
            "at": datetime.fromisoformat(timestamp(record.at)),
            "source": record.source,
            "nodes": record.nodes,
            "next": [getattr(target, "node", target) for target in record.next],
            "actor": record.actor,
            "changed": changed_fields(saver, at, record),
        }
