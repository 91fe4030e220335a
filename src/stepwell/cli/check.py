"""`stepwell check`: tell before a deploy which stored threads a graph could not resume."""

from collections import Counter
from typing import Annotated

import typer

from stepwell.backtest.resuming import check_thread
from stepwell.backtest.sandbox import threads_of
from stepwell.cli.backtest import Graph, Store
from stepwell.cli.graphs import load_graph
from stepwell.cli.stores import open_store, plain_errors


def command(
    graph: Graph,
    db: Store,
    name: Annotated[
        str | None,
        typer.Option(help="The name of the graph that made the threads, if it has changed."),
    ] = None,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Leave out completed and cancelled threads.")
    ] = False,
) -> None:
    """List the stored threads that this graph could not resume, each with the cause.

    The store is only read. Migrations, reducers and factories run, on a copy; nodes do not.

    Exit status: 0 if it can resume them all, 1 if not, 2 if the check could not be made.
    """
    counts: Counter[str] = Counter()
    with plain_errors(), open_store(db, create=False) as saver:
        _, loaded = load_graph(graph)
        for thread in threads_of(saver, name or loaded.name):
            status = "running or crashed" if thread.owner else thread.status
            counts["found"] += 1
            if unfinished and status in ("completed", "cancelled"):
                continue
            verdict = check_thread(loaded, saver, thread)
            counts.update(checked=1, failed=bool(verdict.problem), unsure=bool(verdict.doubts))
            for line in [verdict.problem] if verdict.problem else verdict.doubts:
                print(f"{thread.thread_id!r} ({status}): {line}".replace("\n", "\n  "))
        if not counts["found"] and (others := {thread.graph for thread in saver.threads()}):
            raise ValueError(
                f"No thread is of a graph named {name or loaded.name!r}; there are some of "
                f"{sorted(others)}. If the graph was renamed, give its old name with --name."
            )
    unsure = f"; {counts['unsure']} could not be checked in full" if counts["unsure"] else ""
    print(f"{counts['failed']} of {counts['checked']} threads could not be resumed{unsure}.")
    raise typer.Exit(1 if counts["failed"] else 0)
