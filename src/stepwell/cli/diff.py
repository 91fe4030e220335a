"""`stepwell diff`."""

from typing import Annotated

import typer

from stepwell.cli import output
from stepwell.cli.exits import DONE, NO
from stepwell.cli.options import DEFAULT_DB, Db, Json, Thread
from stepwell.cli.stores import read_store

_VALUE_LENGTH = 200


def command(
    thread: Thread,
    before: Annotated[
        str | None,
        typer.Option("--from", metavar="STEP", help="By default the step before --to."),
    ] = None,
    after: Annotated[
        str | None, typer.Option("--to", metavar="STEP", help="By default the last.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Cut no value short.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show how the state differs between two steps, each an id or a number from `history`.

    Exit status: 0 if it does not differ, 1 if it does, 2 if it could not be read.
    """
    from stepwell.checkpoint.shown import Shown
    from stepwell.checkpoint.steps import differences
    from stepwell.cli.reading import find_step, find_thread, spelled

    with read_store(db) as saver:
        find_thread(saver, thread)
        _, new = find_step(saver, thread, after)
        before = before or new.checkpoint.parent
        old = find_step(saver, thread, before)[1] if before else None
        found = differences(old.tree if old else {}, new.tree, Shown.of(saver, thread))
    if as_json:
        ids = {"from": old and old.checkpoint.id, "to": new.checkpoint.id}
        output.emit(ids | {"differences": [one._asdict() for one in found]})
    elif not found:
        output.note("The state is the same.")
    for path, action, *values in () if as_json else found:
        signs = [("-", "red", action != "added"), ("+", "green", action != "removed")]
        for (sign, colour, applies), value in zip(signs, values, strict=True):
            if applies:
                text = output.as_json(value)
                text = text if full else output.clipped(text, _VALUE_LENGTH)
                output.say(f"{sign} {output.line(spelled(path))}: {text}", colour)
    raise typer.Exit(NO if found else DONE)
