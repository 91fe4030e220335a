"""`stepwell case`: turn a recorded thread into a pytest case."""

import asyncio
import io
import os
from pathlib import Path
from typing import Annotated

import typer

from stepwell.backtest import abacktest
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.cli.backtest import Graph, Live, Store
from stepwell.cli.graphs import load_graph
from stepwell.cli.stores import open_store, plain_errors
from stepwell.journal.records import BOOKS
from stepwell.transfer.exporting import export_threads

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
    graph: Graph,
    db: Store,
    thread: Annotated[str, typer.Option("--thread", metavar="ID", help="The recorded thread.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="test_NAME.py", help="A new file.")
    ],
    live: Live = None,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Write a thread that has secret fields.")
    ] = False,
) -> None:
    """Write a pytest case that replays a thread, and beside it the thread as JSON Lines.

    The case is tried first, so the nodes named by --live run. The store is only read.

    Exit status: 0 if the case passes, 1 if it was written but fails, 2 if it was not written.
    """
    with plain_errors(), open_store(db, create=False) as saver:
        data = output.with_suffix(".jsonl")
        if output.suffix != ".py":
            raise ValueError(f"Name the case as test_NAME.py, not as {output}.")
        if taken := [path for path in (output, data) if path.exists()]:
            raise FileExistsError(f"{taken[0]} exists already. Remove it, or give another name.")
        _, loaded = load_graph(graph)
        recording = _exported(saver, thread, with_secrets)
        [result] = asyncio.run(abacktest(loaded, [thread], saver=saver, live=live or ()))
        source = _CASE.format(live=live or [], graph=_spec(graph, output), thread=thread)
        output.parent.mkdir(parents=True, exist_ok=True)
        data.write_bytes(recording)
        output.write_text(source, "utf-8")
    print(f"Wrote {output} and {data}, which holds all of the thread's data.")
    if result.differs:
        print(f"The case fails with the graph as it is now.\n{result}")
        raise typer.Exit(1)


def _exported(saver: BaseCheckpointSaver, thread: str, with_secrets: bool) -> bytes:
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
