"""`stepwell check`: tell before a deploy which stored threads a graph could not resume."""

from typing import Annotated, Any

import typer

from stepwell.cli.exits import DONE, NO
from stepwell.cli.graphs import load_graph, program_output
from stepwell.cli.options import DEFAULT_DB, Db, Graph, Json
from stepwell.cli.output import emit, say, with_progress
from stepwell.cli.project import spec_of
from stepwell.cli.stores import read_store


def command(
    graph: Graph = None,
    name: Annotated[
        str | None,
        typer.Option(help="The name of the graph that made the threads, if it has changed."),
    ] = None,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Leave out completed and cancelled threads.")
    ] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List the stored threads that this graph could not resume, each with the cause.

    The store is only read. Migrations, reducers and factories run, on a copy; nodes do not.

    Exit status: 0 if it can resume them all, 1 if not, 2 if the check could not be made.
    """
    from stepwell.backtest.resuming import check_thread
    from stepwell.backtest.sandbox import threads_of

    found = checked = 0
    listed: list[dict[str, Any]] = []
    with read_store(db) as saver, program_output():
        _, loaded = load_graph(spec_of(graph))
        for thread in with_progress(threads_of(saver, name or loaded.name), "Threads"):
            status, found = "running or crashed" if thread.owner else thread.status, found + 1
            if unfinished and status in ("completed", "cancelled"):
                continue
            verdict, checked = check_thread(loaded, saver, thread), checked + 1
            if verdict.problem or verdict.doubts:
                told = {"problem": verdict.problem or None, "doubts": list(verdict.doubts)}
                listed.append({"thread_id": thread.thread_id, "status": status} | told)
        if not found and (others := {thread.graph for thread in saver.threads()}):
            raise ValueError(
                f"No thread is of a graph named {name or loaded.name!r}; there are some of "
                f"{sorted(others)}. If the graph was renamed, give its old name with --name."
            )
    failed, unsure = (sum(bool(one[key]) for one in listed) for key in ("problem", "doubts"))
    if as_json:
        emit({"checked": checked, "failed": failed, "threads": listed})
    else:
        for one in listed:
            for text in [one["problem"]] if one["problem"] else one["doubts"]:
                say(f"{one['thread_id']!r} ({one['status']}): {text}".replace("\n", "\n  "))
        doubt = f"; {unsure} could not be checked in full" if unsure else ""
        say(f"{failed} of {checked} threads could not be resumed{doubt}.")
    raise typer.Exit(NO if failed else DONE)
