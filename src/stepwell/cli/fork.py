"""`stepwell fork`."""

from typing import Annotated

import typer

from stepwell.cli.exits import confirm
from stepwell.cli.graphs import program_output
from stepwell.cli.options import (
    DEFAULT_DB,
    Actor,
    At,
    Db,
    GraphOption,
    Json,
    Thread,
    Yes,
    json_object,
)
from stepwell.cli.output import emit, note
from stepwell.cli.stores import open_store


def command(
    thread: Thread,
    at: At = None,
    update: Annotated[
        str | None, typer.Option("--set", metavar="JSON", help="An edit for the branch's state.")
    ] = None,
    as_node: Annotated[
        str | None, typer.Option(metavar="NODE", help="Take the edit as this node's result.")
    ] = None,
    into: Annotated[
        str | None, typer.Option(metavar="ID", help="Branch in a copy of the thread, so named.")
    ] = None,
    graph: GraphOption = None,
    actor: Actor = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """Start a branch from a step of a thread, with an edit or without. `resume` then runs it.

    The branch becomes the thread's present and the old one stays in its history, so this asks
    first. With --into the thread is left as it is. Nothing that has happened is undone.

    Exit status: 0 if the branch was made, 2 if not, 4 if another run has the thread.
    """
    from stepwell.cli import running
    from stepwell.cli.card import print_thread, resume_command
    from stepwell.cli.reading import describe, find_step, find_thread
    from stepwell.constants import START

    values, edits = json_object("--set", update), update is not None or as_node is not None
    if not edits and at is None and into is None:
        raise typer.BadParameter("give --at, --set or --into.")
    with open_store(db) as saver:
        known, (place, head) = find_thread(saver, thread), find_step(saver, thread, at)
        if place.ns:
            raise ValueError(f"Step {at} is inside a subgraph. Fork at a step of the top graph.")
        if head.checkpoint.next == [START]:
            raise ValueError(f"Step {at} comes before the input is read. Fork at the one after it.")
        seen, actor = find_step(saver, thread, None)[0].checkpoint_id, running.actor_of(actor)
        with program_output():
            loaded = running.graph_of(saver, known, graph) if edits or not head.is_latest else None
        if loaded is not None:
            values = running.as_declared("--set", loaded.plan, loaded.plan.state, values)
        if into is None:
            step = head.checkpoint.step
            confirm(f"Thread {thread!r} will go on from step {step}, on a new branch.", yes)
        else:
            saver.copy_thread(thread, into)
        try:
            if loaded is not None:
                config = place._replace(thread_id=into or thread).config(head.checkpoint.id, {})
                with program_output(), running.attached(loaded, saver, db) as loaded:
                    edit = (values, as_node) if edits else (None, "__copy__")
                    loaded.update_state(config, *edit, actor=actor, expect_head=seen)
        except BaseException:
            if into is not None:
                saver.delete_thread(into)
            raise
        branch = describe(saver, into or thread)
    emit(branch) if as_json else print_thread(branch)
    if branch["next"] and not as_json:
        note(f"\nGo on with: {resume_command(branch, db, graph)}")
