"""`stepwell cancel`."""

from typing import Annotated

import typer

from stepwell.cli.exits import DONE, NO, confirm
from stepwell.cli.graphs import program_output
from stepwell.cli.options import (
    DEFAULT_DB,
    Actor,
    Config,
    Context,
    Db,
    GraphOption,
    Json,
    Thread,
    Yes,
)
from stepwell.cli.stores import open_store


def command(
    thread: Thread,
    undo: Annotated[bool, typer.Option(help="Call the undo functions of its nodes.")] = True,
    graph: GraphOption = None,
    context: Context = None,
    config: Config = None,
    actor: Actor = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """End a thread that is waiting or stopped: close its questions, and undo its work.

    Exit status: 0 if it has ended, 1 if an undo failed, 2 if it could not be cancelled, 3 if an
    undo asks a question, 4 if it is running or has ended already.
    """
    from stepwell.cli import running
    from stepwell.cli.reading import find_step, find_thread
    from stepwell.errors import ConcurrencyError
    from stepwell.graph.launch import cancelling

    options = running.run_options(actor, context, config)
    with open_store(db) as saver:
        known, (_, head) = find_thread(saver, thread), find_step(saver, thread, None)
        if known.status == "running":
            raise ConcurrencyError(
                f"Thread {thread!r} is running. Stop its run first, with Ctrl-C or in the server "
                "that has it."
            )
        if not head.checkpoint.next:
            raise ConcurrencyError(f"Thread {thread!r} has ended already, as {known.status}.")
        with program_output():
            loaded = running.graph_of(saver, known, graph)
        work = "undoes its work" if undo else "leaves its work as it is"
        confirm(f"This ends thread {thread!r} for good, and {work}.", yes)
        options["expect_head"] = head.checkpoint.id
        with program_output(), running.attached(loaded, saver, db) as loaded:
            error = running.advance(loaded, None, thread, **cancelling(loaded, undo, options))
        status = running.conclude(saver, thread, error, as_json, db, graph)
    raise typer.Exit(DONE if status == NO and error is None else status)
