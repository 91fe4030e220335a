"""A graph's nodes and edges as plain data, which is what a store keeps of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stepwell.checkpoint.shapes import GraphShape, Keyed
from stepwell.constants import END, START
from stepwell.engine.plan import Node, Plan
from stepwell.graph.subgraphs import subgraph_of

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph

Choices = dict[str, dict[str, str | None]]
"""For each node, where its routers and commands may lead, and the label of each way."""


def keyed_shape(graph: AnyGraph) -> Keyed:
    # A renamed graph has a copy of the plan, which shares this dict.
    known, name = graph.plan.shapes, graph.plan.name
    if name not in known:
        known[name] = Keyed.of(shape_of(graph))
    return known[name]  # type: ignore[no-any-return]


def shape_of(graph: AnyGraph, above: tuple[Plan, ...] = ()) -> GraphShape:
    plan, nodes = graph.plan, []
    for name, node in plan.nodes.items():
        if name == START:
            continue
        described: dict[str, Any] = {"name": name}
        if node.undo is not None:
            described["undo"] = True
        inner = subgraph_of(graph, name)
        if inner is not None and inner.plan not in above:
            described["subgraph"] = shape_of(inner, (*above, plan))
        nodes.append(described)
    return {
        "name": plan.name,
        "version": next((c.version for c in plan.controls if hasattr(c, "version")), 1),
        "input": list(plan.input.names),
        "secrets": sorted(plan.secrets),
        "nodes": nodes,
        "edges": list(_edges(plan)),
    }


def choices_of(plan: Plan) -> Choices:
    choices: Choices = {}
    declared = plan.builder.nodes
    for name, node in plan.nodes.items():
        ends = declared[name].ends if name in declared else ()
        ways = [(end, ends[end] if isinstance(ends, dict) else end) for end in ends]
        for router in node.routers:
            ways += [(end, str(key)) for key, end in (router.path_map or {}).items()]
        labels = choices[name] = {}
        # Two ways to one node make one edge, which takes the label that sorts first.
        for end, label in sorted(ways):
            labels.setdefault(end, None if label == end else label)
    return choices


def _edges(plan: Plan) -> Iterator[dict[str, Any]]:
    if plan.entry != START:
        yield {"source": START, "target": plan.entry}
        yield {"source": plan.entry, "target": END}
        return
    choices, declared = choices_of(plan), plan.builder.edges
    for name, node in plan.nodes.items():
        ways: dict[str, dict[str, Any]] = {
            end: {"conditional": True} | ({"label": label} if label else {})
            for end, label in choices[name].items()
        }
        ways |= {end: {} for end in _always_after(node)}
        if (name, END) in declared:
            ways[END] = {}
        elif not ways:
            # A router that does not say where it may lead can at least end the run.
            ways[END] = {"conditional": True} if node.routers else {"implied": True}
        yield from ({"source": name, "target": end, **ways[end]} for end in sorted(ways))


def _always_after(node: Node) -> list[str]:
    return [*node.successors, *(join.target for join in node.joins)]
