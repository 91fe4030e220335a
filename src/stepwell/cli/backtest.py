"""`stepwell backtest`: replay stored threads with some nodes or rules replaced."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.exits import DONE, NO
from stepwell.cli.graphs import load_graph, load_module, program_output
from stepwell.cli.options import DEFAULT_DB, Db, Graph, Json, Live, Threads, pairs
from stepwell.cli.output import emit, say, with_progress
from stepwell.cli.project import spec_of
from stepwell.cli.stores import read_store

if TYPE_CHECKING:
    from stepwell.backtest import Backtest


def command(
    graph: Graph = None,
    threads: Threads = None,
    live: Live = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option("--node", metavar="NODE=FILE.py:function", help="Run this in its place."),
    ] = None,
    rules: Annotated[
        list[str] | None,
        typer.Option("--rules", metavar="NODE=FILE", help="Route by these rules after the node."),
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="NODE|CHECKPOINT", help="Where to start each replay.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Replay stored threads, and show which decisions and fields differ. The store is only read.

    Routers run. Nodes that are not named give their recorded results.

    Exit status: 0 if no thread differs, 1 if one does, 2 if the backtest could not be made.
    """
    import asyncio

    from stepwell.backtest import abacktest
    from stepwell.backtest.sandbox import threads_of
    from stepwell.rules import Rules

    with read_store(db) as saver, program_output():
        _, loaded = load_graph(spec_of(graph))
        ids = threads or [row.thread_id for row in threads_of(saver, loaded.name)]
        if not ids:
            raise ValueError(f"The store has no thread of a graph named {loaded.name!r}.")
        changes: dict[str, Any] = {
            "live": live or (),
            "nodes": {name: _function(spec) for name, spec in pairs("--node", nodes).items()},
            "routers": {name: Rules(path) for name, path in pairs("--rules", rules).items()},
        }

        async def replay() -> list[Backtest]:
            return [
                (await abacktest(loaded, [one], saver=saver, start=start, **changes))[0]
                for one in with_progress(ids, "Threads", len(ids))
            ]

        results = asyncio.run(replay())
    differing = sum(result.differs for result in results)
    if as_json:
        emit(map(plain, results))
    else:
        for result in results:
            if result.differs or result.stale:
                say(str(result))
        decided = sum(bool(result.decisions) for result in results)
        stopped = sum(bool(result.stopped) for result in results)
        say(
            f"{differing} of {len(results)} threads differ: {decided} in a decision, "
            f"{stopped} stopped early."
        )
    raise typer.Exit(NO if differing else DONE)


def plain(result: Backtest) -> dict[str, Any]:
    from stepwell.checkpoint.shown import Shown
    from stepwell.journal.codec import freeze

    lists = {
        name: [Shown()(freeze(one._asdict())) for one in getattr(result, name)]
        for name in ("decisions", "fields", "stale")
    }
    return vars(result) | lists | {"differs": result.differs}


def _function(spec: str) -> Any:
    where, _, name = spec.rpartition(":")
    found = getattr(load_module(where), name, None) if where else None
    if not callable(found) and not hasattr(found, "invoke"):
        raise ValueError(f"{spec!r} is no function. Name one as FILE.py:name or module:name.")
    return found
