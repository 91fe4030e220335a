"""Reading and editing a graph's threads, at the top level or inside a subgraph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from stepwell.checkpoint.address import Address, Config, as_config
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.controls.edits import edited
from stepwell.controls.upgrades import Upgrade
from stepwell.effects import Machine
from stepwell.engine.edit import edit
from stepwell.engine.scope import BY_NAMESPACE
from stepwell.engine.settings import merge_configs
from stepwell.engine.snapshot import snapshot
from stepwell.engine.task import NOTHING, Task
from stepwell.graph import launch
from stepwell.graph.subgraphs import subgraph_of
from stepwell.journal.codec import bulk
from stepwell.journal.records import EDITS
from stepwell.types import StateSnapshot, StateUpdate

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepwell.graph.compiled import AnyGraph


def saver_of(graph: AnyGraph) -> BaseCheckpointSaver:
    if not isinstance(graph.checkpointer, BaseCheckpointSaver):
        raise ValueError(
            "No checkpointer set. Compile the graph with one, such as InMemorySaver()."
        )
    return graph.checkpointer


def thread_id(graph: AnyGraph, config: Config) -> str:
    return Address.of(merge_configs(graph.config, as_config(config))).thread_id


def as_edited(graph: AnyGraph, config: Config | None) -> AnyGraph:
    """The graph with the nodes and edges that a thread has added to it, if the config names one."""
    saver, given = graph.checkpointer, as_config(config).get("configurable", {})
    if not isinstance(saver, BaseCheckpointSaver) or "thread_id" not in given:
        return graph
    head = saver.load(Address.of(config))
    edits = head and head.tree.get(EDITS)
    return graph.copy({"plan": edited(graph.plan, edits)}) if edits else graph


def _locate(graph: AnyGraph, config: Config) -> tuple[AnyGraph, Address]:
    """The subgraph that a config's namespace belongs to, and where that subgraph stores."""
    at = Address.of(merge_configs(graph.config, as_config(config)))
    names = [part.partition(":")[0] for part in at.ns.split("|") if part]
    for name in names:
        renames = (c.renamed for c in graph.plan.controls if isinstance(c, Upgrade))
        inner = subgraph_of(graph, next(renames, NOTHING).get(name, name))
        if inner is None and not name.replace(".", "").isdigit() and at.ns not in BY_NAMESPACE:
            raise ValueError(f"Subgraph {'|'.join(names)} not found")
        graph = inner or graph
    return graph, at._replace(ns="|".join(names)) if graph.checkpointer is True else at


def state(graph: AnyGraph, config: Config, subgraphs: bool) -> StateSnapshot:
    saver = saver_of(graph)
    inner, at = _locate(graph, config)
    with bulk():
        if (head := saver.load(at)) is None:
            asked = cast("RunnableConfig", as_config(config))
            return StateSnapshot({}, (), asked, None, None, None, (), ())
        state_of = partial(_task_state, graph, inner, at, subgraphs)
        return snapshot(inner.plan, at, head, at.checkpoint_id is None, state_of)


def _task_state(
    top: AnyGraph, graph: AnyGraph, at: Address, opens: bool, task: Task, task_id: str
) -> Any:
    if subgraph_of(graph, task.name) is None:
        return None
    ns = f"{at.ns}|{task.first_name or task.name}:{task_id}".lstrip("|")
    config = {"configurable": {"thread_id": at.thread_id, "checkpoint_ns": ns}}
    return state(top, config, subgraphs=True) if opens else config


def history(
    graph: AnyGraph,
    config: Config,
    filter: Mapping[str, Any] | None,
    before: Config | None,
    limit: int | None,
) -> Iterator[StateSnapshot]:
    saver = saver_of(graph)
    inner, at = _locate(graph, config)
    state_of = partial(_task_state, graph, inner, at, False)
    for head in saver.history(at, filter, before, limit):
        yield snapshot(inner.plan, at, head, False, state_of)


def update(
    graph: AnyGraph,
    config: Config,
    supersteps: Sequence[Sequence[StateUpdate]],
    options: Mapping[str, Any],
) -> Machine[RunnableConfig]:
    saver = saver_of(graph)
    if not supersteps:
        raise ValueError("No supersteps provided")
    if not all(supersteps):
        raise ValueError("No updates provided")
    inner, at = _locate(graph, config)
    place = {"thread_id": at.thread_id, "checkpoint_ns": at.ns, "checkpoint_id": at.checkpoint_id}
    merged = merge_configs(graph.config, as_config(config), {"configurable": place})
    return edit(launch.prepare_edit(graph, inner.plan, saver, merged, options), supersteps)
