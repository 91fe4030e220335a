"""`stepwell threads`."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from stepwell.cli import options
from stepwell.cli.options import DEFAULT_DB, Db, Json, Limit, OfGraph, Status, WholeDb
from stepwell.cli.output import emit, first, moment, table
from stepwell.cli.stores import read_store

Age = Annotated[str | None, typer.Option(metavar="AGE", help="Such as 2h, 90d or 2026-03-01.")]


def command(
    store: WholeDb = None,
    status: Status = None,
    graph: OfGraph = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only ids that begin so, in their order.")
    ] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="The value is JSON, or else text. Repeatable."),
    ] = None,
    older_than: Age = None,
    newer_than: Age = None,
    limit: Limit = 50,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List threads, the most recently updated first."""
    from stepwell.cli.reading import each_thread, summary

    conditions = {
        "graph": graph,
        "prefix": prefix,
        "metadata": {k: _label(v) for k, v in options.pairs("--metadata", metadata).items()},
        "older_than": options.age("--older-than", older_than),
        "newer_than": options.age("--newer-than", newer_than),
    }
    with read_store(store or db) as saver:
        found = first(each_thread(saver, status, **conditions), limit)
        if as_json:
            emit(map(summary, found))
            return
        table(
            ["THREAD", "STATUS", "GRAPH", "UPDATED", "DUE", "METADATA"],
            (
                [*one[:3], moment(one.updated_at), moment(one.due), one.metadata or ""]
                for one in found
            ),
            "No thread matches." if status or any(conditions.values()) else "There are no threads.",
        )


def _label(text: str) -> Any:
    with suppress(ValueError):
        return options.parsed(text, "--metadata")
    return text
