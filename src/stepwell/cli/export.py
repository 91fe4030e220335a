"""`stepwell export`: write threads to JSON Lines."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from stepwell.cli.moving import report
from stepwell.cli.options import DEFAULT_DB, Db, Json, Threads, WholeDb, new_file
from stepwell.cli.stores import read_store


def command(
    store: WholeDb = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A new file, not standard output."),
    ] = None,
    threads: Threads = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Write threads, with their history and open questions, as JSON Lines.

    The export holds secret fields as they are, and is not encrypted, even if the store is.

    Exit status: 0 if every thread was written, 1 if one was not, 2 if the export could not go on.
    """
    from stepwell.transfer.exporting import export_threads

    output = None if str(output) == "-" else output
    if as_json and output is None:
        raise typer.BadParameter("--json prints a summary, so the export needs --output FILE.")
    with read_store(store or db) as saver, _writing(output) as file:
        status = report(export_threads(saver, file, threads or ()), "exported", as_json)
        file.flush()
    raise typer.Exit(status)


@contextmanager
def _writing(path: Path | None) -> Iterator[BinaryIO]:
    """The file appears when it is complete, and only its owner may read it."""
    from tempfile import mkstemp

    if path is None:
        yield sys.stdout.buffer
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}.")
    descriptor, partial = mkstemp(".partial", f"{new_file(path).name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            os.fsync(descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
