"""`stepwell show`."""

from typing import Annotated

import typer

from stepwell.cli.options import DEFAULT_DB, At, Db, Json, Thread
from stepwell.cli.output import emit
from stepwell.cli.stores import read_store


def command(
    thread: Thread,
    at: At = None,
    full: Annotated[bool, typer.Option("--full", help="Cut no value or chat short.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show a thread's state, what runs next, its open questions and its errors."""
    from stepwell.cli.card import print_thread
    from stepwell.cli.reading import describe

    with read_store(db) as saver:
        described = describe(saver, thread, at)
    emit(described) if as_json else print_thread(described, full)
