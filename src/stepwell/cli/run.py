"""`stepwell run`."""

from typing import Annotated

import typer

from stepwell.cli.exits import confirm
from stepwell.cli.graphs import load_graph, program_output
from stepwell.cli.options import (
    DEFAULT_DB,
    Actor,
    Config,
    Context,
    Db,
    Graph,
    Json,
    Yes,
    json_value,
)
from stepwell.cli.project import spec_of
from stepwell.cli.stores import open_store


def command(
    graph: Graph = None,
    input: Annotated[
        str,
        typer.Option("--input", "-i", metavar="JSON", help="Or @FILE, or @- for standard input."),
    ] = "{}",
    thread: Annotated[
        str | None, typer.Option("--thread", "-t", metavar="ID", help="By default a new one.")
    ] = None,
    context: Context = None,
    config: Config = None,
    actor: Actor = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """Run a graph on an input, until it ends or pauses.

    Input to an unfinished thread abandons its questions and pending work, so that asks first.

    Exit status: 0 if it completed, 1 if it failed, 2 if it could not start, 3 if it is waiting,
    4 if another run has the thread.
    """
    from uuid import uuid4

    from stepwell.checkpoint.address import Address
    from stepwell.cli import running

    given, thread_id = json_value("--input", input), thread or str(uuid4())
    if given is None:
        raise ValueError("--input is null. To go on without input, use `stepwell resume`.")
    options = running.run_options(actor, context, config)
    with program_output():
        _, loaded = load_graph(spec_of(graph))
    given = running.as_declared("--input", loaded.plan, loaded.plan.input, given)
    with open_store(db, create=True) as saver, running.attached(loaded, saver, db) as loaded:
        known, head = saver.thread(thread_id), saver.load(Address(thread_id))
        if known and head and known.status != "running":
            options["expect_head"] = head.checkpoint.id
            if known.graph not in ("", loaded.name):
                confirm(f"Thread {thread_id!r} belongs to another graph, {known.graph!r}.", yes)
            elif head.checkpoint.next:
                confirm(
                    f"Thread {thread_id!r} is unfinished ({known.status}). New input abandons its "
                    "pending work; `stepwell resume` would take that up.",
                    yes,
                )
        with program_output():
            error = running.advance(loaded, given, thread_id, **options)
        raise typer.Exit(running.conclude(saver, thread_id, error, as_json, db, graph))
