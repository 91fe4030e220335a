"""Finding the graph that a node is, or calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stepwell.engine.discovery import graphs_in

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph


def subgraph_of(graph: AnyGraph, name: str) -> AnyGraph | None:
    found = graph.plan.subgraphs
    if name not in found:
        node = graph.plan.nodes.get(name)
        inner = None if node is None else next(graphs_in(node.action.source), None)
        is_own = inner is not None and (inner.checkpointer is False or inner.plan is graph.plan)
        found[name] = None if is_own else inner
    return found[name]  # type: ignore[no-any-return]


def walk(graph: AnyGraph, recurse: bool) -> Iterator[tuple[str, AnyGraph]]:
    for name in graph.plan.nodes:
        if (inner := subgraph_of(graph, name)) is not None:
            yield name, inner
            if recurse:
                yield from ((f"{name}|{path}", found) for path, found in walk(inner, True))
