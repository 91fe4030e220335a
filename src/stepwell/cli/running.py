"""Taking a thread further with the program's graph, and telling how that ended."""

import asyncio
import getpass
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stepwell.checkpoint.address import Address
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.listing import ThreadInfo
from stepwell.checkpoint.shown import scrubbed
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.cli import exits
from stepwell.cli.card import print_thread, resume_command
from stepwell.cli.graphs import load_graph
from stepwell.cli.options import json_object, json_value
from stepwell.cli.output import emit, line, note
from stepwell.cli.project import PROJECT, load_graphs, spec_of
from stepwell.cli.reading import describe, path_of
from stepwell.engine.plan import Plan, Shape
from stepwell.errors import ConcurrencyError, StorageError, UnknownInterruptError, is_invalid_resume
from stepwell.graph.compiled import AnyGraph
from stepwell.graph.shape import keyed_shape
from stepwell.graph.typed import typed


def graph_of(saver: BaseCheckpointSaver, thread: ThreadInfo, given: str | None) -> AnyGraph:
    """The one that is named, or else the project's graph that ran the thread."""
    if given is not None:
        return load_graph(spec_of(given))[1]
    # A thread whose first run crashed does not say which graph it belongs to, but its shape does.
    name = thread.graph or (saver.graph_shape(thread.thread_id) or {}).get("name")
    graphs = load_graphs(None).values() if PROJECT.exists() else ()
    found = [graph for graph in graphs if graph.name == name]
    if len(found) > 1 and (head := saver.load(Address(thread.thread_id))):
        key = saver.shape_key(thread.thread_id, head.end)
        found = [graph for graph in found if keyed_shape(graph).key == key]
    if len(found) != 1:
        raise ValueError(
            f"Thread {thread.thread_id!r} needs the code of its graph, {name!r}. Name that with "
            "--graph FILE.py:name."
        )
    return found[0]


@contextmanager
def attached(graph: AnyGraph, saver: BaseCheckpointSaver, db: str) -> Iterator[AnyGraph]:
    """As under the server, a graph that has no store gets the one in a SQL database."""
    with ExitStack() as stack:
        store = graph.store
        if store is None and isinstance(saver, SqliteSaver):
            from stepwell.store.sqlite import SqliteStore

            store = stack.enter_context(SqliteStore(saver.conn))
        elif store is None and db.lower().startswith("postgres"):
            from stepwell.store.postgres import PostgresStore

            store = stack.enter_context(PostgresStore(saver.conn))  # type: ignore[attr-defined]
        yield graph.copy({"checkpointer": saver, "store": store})


def actor_of(given: str | None) -> str | None:
    # In a container the user may have no name.
    with suppress(KeyError, OSError):
        return given or getpass.getuser()
    return None


def run_options(actor: str | None, context: str | None, config: str | None) -> dict[str, Any]:
    return {
        "actor": actor_of(actor),
        "context": None if context is None else json_value("--context", context),
        "config": json_object("--config", config),
    }


def advance(
    graph: AnyGraph, given: Any, thread_id: str, config: dict[str, Any], **options: Any
) -> Exception | None:
    """Run, name each node as it finishes, and return the error that the run ended in, if any."""
    address = {**config.get("configurable", {}), "thread_id": thread_id}
    config = config | {"configurable": address}
    before = graph.checkpointer.thread(thread_id)  # type: ignore[union-attr]
    try:
        if before is None:
            _check_input(graph, given)
        updates = graph.astream(given, config, stream_mode="updates", subgraphs=True, **options)
        asyncio.run(_follow(updates))
    except KeyboardInterrupt:
        note(f"\nStopped. `stepwell resume` goes on with thread {thread_id!r}.")
        raise
    except (ConcurrencyError, StorageError, UnknownInterruptError):
        raise
    except Exception as error:
        if is_invalid_resume(error):
            reason = "The answer was refused, and the question stays open."
        elif graph.checkpointer.thread(thread_id) == before:  # type: ignore[union-attr]
            reason = "The run could not start."
        else:
            return error
        raise ValueError(f"{reason} {_why(error)}") from None
    return None


def _check_input(graph: AnyGraph, given: Any) -> None:
    """A run would find a field missing only at its first node, and leave a failed thread."""
    schema = getattr(graph.builder, "input_schema", None)
    if hasattr(schema, "model_validate") and schema is not graph.builder.state_schema:
        schema.model_validate(given, strict=False, by_name=True)  # type: ignore[union-attr]


async def _follow(updates: AsyncIterator[Any]) -> None:
    async for namespace, update in updates:
        path = [*map(path_of, namespace)]
        for node in update:
            if not node.startswith("__"):
                note(f"  ran {line('/'.join([*path, node]))}")


def conclude(
    saver: BaseCheckpointSaver,
    thread_id: str,
    error: Exception | None,
    as_json: bool,
    db: str,
    graph: str | None,
) -> int:
    """Print the thread as the run left it, and return the exit status."""
    thread = describe(saver, thread_id)
    if error is not None and not thread["errors"]:
        thread["errors"] = [{"node": "", "error": scrubbed(repr(error))}]
    emit(thread) if as_json else print_thread(thread)
    if error is not None:
        note(f"\n{scrubbed(exits.traced(error))}")
    if thread["next"] and not as_json:
        note(f"\nGo on with: {resume_command(thread, db, graph)}")
    if error is not None:
        return exits.NO
    statuses = {"completed": exits.DONE, "waiting": exits.WAITING}
    return statuses.get(thread["status"], exits.NO)


def _why(error: Exception) -> str:
    if type(error).__name__ != "ValidationError" or not hasattr(error, "errors"):
        return str(error)
    parts = (": ".join([*map(str, one["loc"]), one["msg"]]) for one in error.errors())
    return "; ".join(parts) + "."


def as_declared(option: str, plan: Plan, shape: Shape, values: Any) -> Any:
    """JSON has no dates, decimals or dataclasses, so each value is made what its field declares."""
    try:
        return typed(plan, shape, values)
    except ValueError as error:
        raise ValueError(f"{option} does not fit the graph's schema. {error}") from None
