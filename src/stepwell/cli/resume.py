"""`stepwell resume`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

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
    json_value,
)
from stepwell.cli.output import moment
from stepwell.cli.stores import open_store

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver


def command(
    thread: Thread,
    answer: Annotated[
        str | None,
        typer.Option("--answer", "-a", metavar="JSON", help="Or @FILE, or @- for standard input."),
    ] = None,
    text: Annotated[
        str | None, typer.Option("--text", metavar="TEXT", help="An answer that is plain text.")
    ] = None,
    question: Annotated[
        str | None,
        typer.Option("--question", "-q", metavar="ID", help="Which one, if several are open."),
    ] = None,
    graph: GraphOption = None,
    context: Context = None,
    config: Config = None,
    actor: Actor = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Answer a thread's question and run on.

    With no answer, go on after a breakpoint, a failure, a crash, a fork or a missed deadline.

    Exit status: 0 if it completed, 1 if it failed, 2 if it could not go on, 3 if it is waiting,
    4 if another run has the thread or the question is closed.
    """
    from stepwell.cli import running
    from stepwell.cli.reading import find_thread
    from stepwell.types import Command

    if answer is not None and text is not None:
        raise typer.BadParameter("give --answer or --text, not both.")
    if question is not None and answer is None and text is None:
        raise typer.BadParameter("--question needs --answer or --text.")
    # Taking what is not JSON for text would turn a typed "no" or "False" into a true value.
    advice = "Give true, false, a number or an object; for plain text, use --text."
    value = text if answer is None else json_value("--answer", answer, advice)
    options = running.run_options(actor, context, config)
    with open_store(db) as saver:
        known, given = find_thread(saver, thread), None
        if answer is not None or text is not None:
            given = Command[str](resume={_open_question(saver, thread, question): value})
        with (
            program_output(),
            running.attached(running.graph_of(saver, known, graph), saver, db) as loaded,
        ):
            error = running.advance(loaded, given, thread, **options)
        raise typer.Exit(running.conclude(saver, thread, error, as_json, db, graph))


def _open_question(saver: BaseCheckpointSaver, thread_id: str, start: str | None) -> str:
    from stepwell.checkpoint.steps import SHORT_ID
    from stepwell.cli.reading import find_step
    from stepwell.engine.stored import pending
    from stepwell.errors import UnknownInterruptError
    from stepwell.journal.records import EXPIRED, Answered

    asked = pending(find_step(saver, thread_id, None)[1]).open_questions
    found = [one.id for one in asked if one.id.startswith(start or "")]
    if len(found) > 1:
        ids = ", ".join(one[:SHORT_ID] for one in found)
        raise ValueError(f"Several questions are open. Name one with --question: {ids}.")
    if found:
        return found[0]
    closed = "To go on without an answer, leave it out."
    for _, stored in saver.records(thread_id):
        if isinstance(note := stored.record, Answered) and not note.is_carried:
            for value in (v for key, v in note.answers.items() if key.startswith(start or "")):
                how = "missed its deadline" if value == EXPIRED else "was answered"
                who = f" by {note.actor}" if note.actor and value != EXPIRED else ""
                closed = f"{'It' if start else 'The last'} {how}{who} at {moment(note.at)}."
    which = f" {start}" if start else ""
    raise UnknownInterruptError(f"Thread {thread_id!r} has no open question{which}. {closed}")
