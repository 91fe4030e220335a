"""Which nodes and edges a picture of a compiled graph has."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable, RunnableLambda, RunnablePassthrough
from langchain_core.runnables.graph import Edge, Graph

from stepwell.constants import END, START
from stepwell.engine.plan import Node, Plan
from stepwell.graph.drawing.picture import Picture
from stepwell.graph.shape import Choices, choices_of
from stepwell.graph.subgraphs import subgraph_of

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph

_LOOP_STEPS = 250
"""A loop of plain edges never ends, so after this many steps only new nodes are followed."""


def outline(graph: AnyGraph, xray: int | bool) -> Picture:
    picture, plan = Picture(), graph.plan
    for node in _in_order(plan):
        picture.add_node(_runnable(node), node.name, metadata=_metadata(graph, node) or None)
    if plan.entry == START:
        picture.edges = _edges(plan, choices_of(plan))
    else:
        picture.add_node(None, START)
        picture.edges = [Edge(START, plan.entry), Edge(plan.entry, END, conditional=True)]
    picture.add_node(None, END)
    for name, node in plan.nodes.items() if xray else ():
        # A graph that LangGraph compiled draws itself.
        inner = subgraph_of(graph, name) or (node.action.is_graph and node.action.source)
        if inner and inner.checkpointer is not False:
            open_subgraph(picture, name, inner.get_graph(xray=xray is True or xray - 1))
    return picture


def _in_order(plan: Plan) -> Iterator[Node]:
    shared = {}
    for node in plan.nodes.values():
        if node.handler is not None and node.handler.name.endswith(f"handler__{node.name}"):
            yield node.handler
        elif node.handler is not None:
            shared[node.handler.name] = node.handler
        yield node
    yield from shared.values()


def _runnable(node: Node) -> Runnable[Any, Any]:
    action = node.action
    if isinstance(action.source, Runnable):
        return action.source
    function = action.sync or action.coroutine
    return RunnableLambda(function, name=node.name) if function else RunnablePassthrough()


def _metadata(graph: AnyGraph, node: Node) -> dict[str, Any]:
    metadata = dict(node.metadata or {})
    if node.is_deferred:
        metadata["defer"] = True
    pauses = {"before": graph.interrupt_before_nodes, "after": graph.interrupt_after_nodes}
    if when := [when for when, names in pauses.items() if names != "*" and node.name in names]:
        metadata["__interrupt"] = ",".join(when)
    return metadata


def _edges(plan: Plan, choices: Choices) -> list[Edge]:
    """The edges that a run can take. A node from which none leads on is joined to the end."""
    found: dict[tuple[str, str], Edge] = {}
    visited, last_step = set[str](), list[str]()
    steps = list(_steps(plan, choices))
    reached = {name for step, _ in steps for name in step}
    for step, is_deferred in steps:
        for name in step:
            node = plan.nodes[name]
            ways = [Edge(name, end) for end in node.successors]
            if name not in visited:
                ways += [Edge(name, end, label, True) for end, label in choices[name].items()]
            ways += [Edge(name, join.target) for join in node.joins if join.sources <= reached]
            if is_deferred and not any((before, name) in found for before in last_step):
                ways += [Edge(before, name, conditional=True) for before in last_step]
            found |= {(edge.source, edge.target): edge for edge in ways}
        visited.update(step)
        last_step = step
    edges = [found[ends] for ends in sorted(found)]
    dead_ends = sorted(visited - {source for source, _ in found})
    if not dead_ends and len(last_step) == 1 and all(end != END for _, end in found):
        return [*edges, Edge(last_step[0], END, conditional=True)]
    return edges + [Edge(name, END, conditional=name == START) for name in dead_ends]


def _steps(plan: Plan, choices: Choices) -> Iterator[tuple[list[str], bool]]:
    """The steps of a run that takes every choice once, and whether each is of deferred nodes."""
    untaken, due = dict(choices), {START}
    arrived: defaultdict[str, set[str]] = defaultdict(set)
    for number in itertools.count():
        if number > _LOOP_STEPS:
            due = {name for name in due if name in untaken}
        if not due:
            return
        prompt = [name for name in due if not plan.nodes[name].is_deferred]
        step = sorted(prompt or due)
        yield step, not prompt
        due = due.difference(step)
        for name in step:
            node = plan.nodes[name]
            due.update(node.successors, untaken.pop(name, ()))
            for join in node.joins:
                arrived[join.name].add(name)
                if arrived[join.name] == join.sources:
                    due.add(join.target)
                    del arrived[join.name]
        due.discard(END)


def open_subgraph(picture: Picture, name: str, inner: Graph) -> None:
    """Put the nodes of a subgraph in the place of the node that runs it."""
    inner.trim_first_node()
    inner.trim_last_node()
    first, last = (
        inner.nodes.get(mark) or found
        for mark, found in ((START, inner.first_node()), (END, inner.last_node()))
    )
    if first is None or last is None:
        return
    del picture.nodes[name]
    picture.edges = [
        edge.copy(
            source=f"{name}:{last.id}" if edge.source == name else None,
            target=f"{name}:{first.id}" if edge.target == name else None,
        )
        for edge in picture.edges
    ]
    picture.extend(inner, prefix=name)
