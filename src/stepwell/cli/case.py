"""`stepwell case`: turn a recorded thread into a pytest case."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.backtest import plain
from stepwell.cli.exits import DONE, NO
from stepwell.cli.graphs import load_graph, program_output
from stepwell.cli.options import DEFAULT_DB, Db, Graph, Json, Live, new_file
from stepwell.cli.output import emit, say
from stepwell.cli.project import spec_of
from stepwell.cli.stores import read_store

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver

_CASE = '''\
"""A recorded thread must still take the same decisions, and end with the same values."""

import asyncio
from pathlib import Path

from stepwell.backtest import abacktest, load_export
from stepwell.cli.graphs import load_graph

HERE = Path(__file__)
LIVE = {live!r}  # These nodes run, and so do the routers. The others give their recorded results.


def test_recorded_thread():
    _, graph = load_graph({graph})
    saver = load_export(HERE.with_suffix(".jsonl"))
    [result] = asyncio.run(abacktest(graph, [{thread!r}], saver=saver, live=LIVE))
    assert not result.differs, str(result)
'''


def command(
    thread: Annotated[str, typer.Option("--thread", "-t", metavar="ID", help="The recorded one.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="test_NAME.py", help="A new file.")
    ],
    graph: Graph = None,
    live: Live = None,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Write a thread that has secret fields.")
    ] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Write a pytest case that replays a thread, and beside it the thread as JSON Lines.

    The case is tried first, so the nodes named by --live run. The store is only read.

    Exit status: 0 if the case passes, 1 if it was written but fails, 2 if it was not written.
    """
    import asyncio

    from stepwell.backtest import abacktest

    if output.suffix != ".py":
        raise ValueError(f"Name the case as test_NAME.py, not as {output}.")
    data, spec = new_file(new_file(output).with_suffix(".jsonl")), spec_of(graph)
    with read_store(db) as saver, program_output():
        _, loaded = load_graph(spec)
        recording = _exported(saver, thread, with_secrets)
        [result] = asyncio.run(abacktest(loaded, [thread], saver=saver, live=live or ()))
    output.parent.mkdir(parents=True, exist_ok=True)
    data.write_bytes(recording)
    source = _CASE.format(live=live or [], graph=_spec(spec, output), thread=thread)
    output.write_text(source, "utf-8")
    if as_json:
        emit(plain(result) | {"files": [str(output), str(data)]})
    else:
        say(f"Wrote {output} and {data}, which holds all of the thread's data.")
        if result.differs:
            say(f"The case fails with the graph as it is now.\n{result}")
    raise typer.Exit(NO if result.differs else DONE)


def _exported(saver: BaseCheckpointSaver, thread: str, with_secrets: bool) -> bytes:
    from stepwell.journal.records import BOOKS
    from stepwell.transfer.exporting import export_threads

    file = io.BytesIO()
    for moved in export_threads(saver, file, [thread]):
        if moved.result == "failed":
            raise ValueError(f"Thread {thread!r} cannot be used: {moved.reason}.")
    secrets = {n for _, one in saver.records(thread) for n in getattr(one.record, "secret", ())}
    if secrets - BOOKS and not with_secrets:
        raise ValueError(
            f"The case would hold the secret fields {sorted(secrets - BOOKS)} in plain text. "
            "If they are made up, pass --with-secrets."
        )
    return file.getvalue()


def _spec(graph: str, output: Path) -> str:
    """Source code for the graph's name. A file is found from the case, wherever pytest runs."""
    where, _, name = graph.rpartition(":")
    if not where.endswith(".py"):
        return repr(graph)
    relative = Path(os.path.relpath(Path(where).resolve(), output.resolve().parent)).as_posix()
    return f"str(HERE.parent / {f'{relative}:{name}'!r})"
