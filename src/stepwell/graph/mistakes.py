"""The structural mistakes that `compile()` reports, all at once and each with its fix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, product
from typing import TYPE_CHECKING

from stepwell.constants import END, START
from stepwell.controls.budget import Budget
from stepwell.engine.outcome import suggest
from stepwell.errors import InvalidGraphError

if TYPE_CHECKING:
    from stepwell.graph.compiler import Builder, Options


def find_mistakes(
    graph: Builder,
    pauses: Sequence[str],
    options: Options | None = None,
    budgets: Sequence[Budget | None] = (),
) -> None:
    problems = [*_mistakes(graph, pauses), *_in_contracts(graph)]
    for budget in filter(None, budgets):
        if budget.then is not None and budget.then not in graph.nodes:
            fix = _fix(graph, budget.then)
            problems.append(f"A budget goes on to {budget.then!r}, which is not a node. {fix}")
    if options is not None:
        problems += _in_versions(graph, options)
    if problems:
        raise InvalidGraphError(problems)


def _fix(graph: Builder, name: object) -> str:
    return suggest(name, graph.nodes, f"Add it with add_node({name!r}, ...).")


def _mistakes(graph: Builder, pauses: Sequence[str]) -> Iterator[str]:
    nodes, fix = graph.nodes, partial(_fix, graph)
    joined = [(source, end) for sources, end in graph.waiting_edges for source in sources]
    edges = [*graph.edges, *joined]
    sources = {source for source, _ in edges} | {name for name, b in graph.branches.items() if b}
    if START not in sources:
        yield (
            "Graph must have an entrypoint: add at least one edge from START to another node, "
            "with add_edge(START, ...)."
        )
    for name in sorted(sources - nodes.keys() - {START}, key=str):
        yield f"Found edge starting at unknown node {name!r}. {fix(name)}"
    for name in sorted({end for _, end in edges} - nodes.keys() - {END}, key=str):
        yield f"Found edge ending at unknown node `{name}`. {fix(name)}"
    routers = [
        (source, *pair) for source, named in graph.branches.items() for pair in named.items()
    ]
    for source, router, branch in routers:
        for end in (branch.ends or {}).values():
            if end not in nodes and end != END:
                yield f"At {source!r}, branch {router!r} found unknown target {end!r}. {fix(end)}"
    default_timeout = graph.defaults.get("timeout")
    for name, spec in nodes.items():
        for end in spec.ends:
            if end not in nodes and end != END:
                yield f"Found edge ending at unknown node `{end}`, from {name!r}. {fix(end)}"
        if (spec.timeout or default_timeout) and spec.action.coroutine is None:
            yield sync_timeout(name)
    for name in pauses:
        if name not in nodes:
            yield f"Interrupt node `{name}` not found. {fix(name)}"


def sync_timeout(name: str) -> str:
    return (
        "Node timeouts are only supported for async nodes because sync Python execution cannot be "
        f"safely cancelled in-process. Node {name!r} is sync: make it async, or drop the timeout."
    )


def _in_versions(graph: Builder, options: Options) -> Iterator[str]:
    if type(options.version) is not int or options.version < 1:
        yield f"version must be a whole number from 1, not {options.version!r}."
        return
    for source in options.migrations:
        if source not in range(1, options.version):
            yield (
                f"There is a migration from version {source!r}, but the graph is at version "
                f"{options.version}. Key each migration by the version that it starts from."
            )
    for old, new in options.renamed.items():
        if new not in graph.nodes:
            yield f"{old!r} is renamed to {new!r}, which is not a node. {_fix(graph, new)}"
        if old in graph.nodes:
            yield f"{old!r} is renamed, but is still a node. Give that node another name."


def _in_contracts(graph: Builder) -> Iterator[str]:
    managed = {name for shape in graph.shapes.values() for name in shape.managed}
    bound = {name: spec for name, spec in graph.nodes.items() if spec.reads or spec.writes}
    for name, spec in bound.items():
        for verb, fields in (("reads", spec.reads), ("writes", spec.writes)):
            if isinstance(fields, str):
                yield f"The node {name!r} has {verb}={fields!r}. Give a list of fields."
                continue
            for field in fields or ():
                if field not in graph.fields and field not in managed:
                    fix = suggest(field, graph.fields, "Add it to the state.")
                    yield f"The node {name!r} {verb} {field!r}, which no schema declares. {fix}"
    for first, second in _always_together(graph) if len(bound) > 1 else ():
        a, b = (set(graph.nodes[name].writes or ()) for name in (first, second))
        for field in sorted(a & b & graph.fields.keys()):
            if graph.fields[field].reducer is None and graph.fields[field].is_guarded:
                yield (
                    f"The nodes {first!r} and {second!r} run in parallel and both write {field!r}. "
                    "Give the field a reducer, or one owner."
                )


def _always_together(graph: Builder) -> list[tuple[str, str]]:
    """The pairs of nodes that plain edges bring into one step."""
    after: dict[str, list[str]] = {}
    for source, end in sorted(graph.edges):
        if end in graph.nodes and not graph.nodes[end].defer:
            after.setdefault(source, []).append(end)
    pairs = list(dict.fromkeys(pair for ends in after.values() for pair in combinations(ends, 2)))
    seen = set(pairs)
    for first, second in pairs:
        for a, b in product(after.get(first, ()), after.get(second, ())):
            if a != b and (pair := (min(a, b), max(a, b))) not in seen:
                seen.add(pair)
                pairs.append(pair)
    return pairs
