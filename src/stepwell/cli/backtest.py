"""`stepwell backtest`: replay stored threads with some nodes or rules replaced."""

import asyncio
from typing import Annotated, Any

import typer

from stepwell.backtest import abacktest
from stepwell.cli.graphs import _module, load_graph
from stepwell.cli.stores import open_store, plain_errors
from stepwell.rules import Rules

Graph = Annotated[str, typer.Argument(metavar="FILE.py:graph", help="The graph to load.")]
Store = Annotated[
    str,
    typer.Option("--db", metavar="URL", help="postgresql://..., redis://... or a SQLite file."),
]
Threads = Annotated[
    list[str] | None, typer.Option("--thread", metavar="ID", help="Only this one. Repeatable.")
]
Live = Annotated[
    list[str] | None,
    typer.Option("--live", metavar="NODE", help="Run this node as the graph has it. Repeatable."),
]


def command(
    graph: Graph,
    db: Store,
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
) -> None:
    """Replay stored threads, and show which decisions and fields differ. The store is only read.

    Routers run. Nodes that are not named give their recorded results.

    Exit status: 0 if no thread differs, 1 if one does, 2 if the backtest could not be made.
    """
    with plain_errors(), open_store(db, create=False) as saver:
        _, loaded = load_graph(graph)
        replaying = abacktest(
            loaded,
            threads,
            saver=saver,
            live=live or (),
            nodes={name: _function(spec) for name, spec in _pairs("--node", nodes)},
            routers={name: Rules(path) for name, path in _pairs("--rules", rules)},
            start=start,
        )
        if not (results := asyncio.run(replaying)):
            raise ValueError(f"The store has no thread of a graph named {loaded.name!r}.")
    for result in results:
        if result.differs or result.stale:
            print(result)
    differing = sum(result.differs for result in results)
    decided = sum(bool(result.decisions) for result in results)
    stopped = sum(bool(result.stopped) for result in results)
    print(
        f"{differing} of {len(results)} threads differ: {decided} in a decision, "
        f"{stopped} stopped early."
    )
    raise typer.Exit(1 if differing else 0)


def _pairs(option: str, given: list[str] | None) -> list[list[str]]:
    for one in given or ():
        if "=" not in one:
            raise ValueError(f"{option} takes NODE=..., not {one!r}.")
    return [one.split("=", 1) for one in given or ()]


def _function(spec: str) -> Any:
    where, _, name = spec.rpartition(":")
    found = getattr(_module(where), name, None) if where else None
    if not callable(found) and not hasattr(found, "invoke"):
        raise ValueError(f"{spec!r} is no function. Name one as FILE.py:name or module:name.")
    return found
