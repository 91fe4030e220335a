"""Applying a thread's graph edits to a copy of the builder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stepwell.constants import END, START
from stepwell.engine.outcome import suggest
from stepwell.errors import InvalidGraphError
from stepwell.journal.codec import Tree, thaw

if TYPE_CHECKING:
    from stepwell.graph.compiler import Builder


def with_edits(base: Builder, entries: Sequence[Tree]) -> Builder:
    """Making an edit again changes nothing, since the node that makes it may run again."""
    graph, problems = base.copy(), []
    for change in (change for entry in entries for change in thaw(entry)["changes"]):
        try:
            _make(graph, base, change)
        except (ValueError, TypeError) as error:
            problems.append(str(error))
    try:
        graph.validate()
    except InvalidGraphError as error:
        problems += error.problems
    if problems:
        raise InvalidGraphError(problems)
    return graph


def _make(graph: Builder, base: Builder, change: dict[str, Any]) -> None:
    if "add_node" in change:
        name, factory = change["add_node"], change["factory"]
        if factory not in graph.factories:
            fix = suggest(factory, graph.factories, "Register it with add_factory.")
            raise ValueError(f"There is no factory {factory!r}. {fix}")
        if name not in base.nodes:
            graph.nodes.pop(name, None)
        make, options = graph.factories[factory]
        graph.add_node(name, make(**change["arguments"]), **options)
    elif "add_edge" in change:
        if change["add_edge"] == []:
            raise ValueError(
                f"The join into {change['end']!r} waits for no node, so it never runs."
            )
        graph.add_edge(change["add_edge"], change["end"])
    elif "remove_edge" in change:
        edge = change["remove_edge"], change["end"]
        if not {*graph.nodes, START, END}.issuperset(edge):
            raise ValueError(f"There is no edge from {edge[0]!r} to {edge[1]!r} to remove.")
        graph.edges.discard(edge)
    else:
        _insert(graph, change["insert"], *change["between"])


def _insert(graph: Builder, name: str, start: str, end: str) -> None:
    is_found = (name, end) in graph.edges
    if (start, end) in graph.edges:
        graph.edges.remove((start, end))
        graph.edges.add((start, name))
        is_found = True
    for router, branch in graph.branches[start].items():
        ends = branch.ends or {to: to for to in (*graph.nodes, END)}
        if end in ends.values():
            ends = {key: name if to == end else to for key, to in ends.items()}
            graph.branches[start][router], is_found = replace(branch, ends=ends), True
    if not is_found:
        raise ValueError(f"No edge or route leads from {start!r} to {end!r}, to put {name!r} on.")
    graph.edges.add((name, end))
