"""`stepwell export`: write threads to JSON Lines."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp
from typing import Annotated, BinaryIO

import typer

from stepwell.cli.moving import report
from stepwell.cli.stores import open_store, plain_errors
from stepwell.transfer.exporting import export_threads


def command(
    store: Annotated[
        str, typer.Argument(metavar="URL", help="postgresql://..., redis://... or a SQLite file.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A new file, not standard output."),
    ] = None,
    threads: Annotated[
        list[str] | None, typer.Option("--thread", metavar="ID", help="Only this one. Repeatable.")
    ] = None,
) -> None:
    """Write threads, with their history and open questions, as JSON Lines.

    An encrypted store's key is taken from STEPWELL_ENCRYPTION_KEY. The export is not encrypted.

    Exit status: 0 if every thread was written, 1 if one was not, 2 if the export could not go on.
    """
    with plain_errors(), open_store(store, create=False) as saver, _writing(output) as file:
        status = report(export_threads(saver, file, threads or ()), "exported")
        file.flush()
    raise typer.Exit(status)


@contextmanager
def _writing(path: Path | None) -> Iterator[BinaryIO]:
    """The file appears when it is complete, and only its owner may read it."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        return
    if path.exists():
        raise FileExistsError(f"{path} exists already. Remove it, or give another name.")
    descriptor, partial = mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            os.fsync(descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
