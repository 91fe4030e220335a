"""From a declared graph to the plan that the engine runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stepwell.constants import END, START
from stepwell.engine.outcome import suggest
from stepwell.engine.plan import ROOT, Action, Join, Node, Plan, Router, Shape
from stepwell.errors import InvalidGraphError
from stepwell.graph import actions
from stepwell.graph.schema import data_classes
from stepwell.types import RetryPolicy

if TYPE_CHECKING:
    from stepwell.graph.builder import NodeSpec, StateGraph

    Builder = StateGraph[Any, Any, Any, Any]


def find_mistakes(graph: Builder, pauses: Sequence[str]) -> None:
    if problems := list(_mistakes(graph, pauses)):
        raise InvalidGraphError(problems)


def _mistakes(graph: Builder, pauses: Sequence[str]) -> Iterator[str]:
    nodes = graph.nodes

    def fix(name: object) -> str:
        return suggest(name, nodes, f"Add it with add_node({name!r}, ...).")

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


def retries(given: Any) -> tuple[RetryPolicy, ...]:
    return (given,) if isinstance(given, RetryPolicy) else tuple(given or ())


def compile_plan(graph: Builder, name: str) -> Plan:
    for handler in (
        graph.defaults.get("error_handler"),
        *(s.error_handler for s in graph.nodes.values()),
    ):
        if handler is not None and (schema := actions.hints_of(handler)[0]):
            graph.add_schema(schema)
    # The builder may get more fields later, which changes what a shape covers.
    shapes = {schema: replace(shape) for schema, shape in graph.shapes.items()}
    state = shapes[graph.state_schema]
    nodes = {START: Node(START, Action(START, None), state, -1)}
    for position, (node_name, spec) in enumerate(graph.nodes.items()):
        nodes[node_name] = _node(graph, shapes, node_name, spec, position)
    successors = defaultdict(list)
    for source, end in graph.edges:
        if end != END:
            successors[source].append(nodes[end].name)
    for source, ends in successors.items():
        nodes[source].successors = tuple(ends)
    direct = {END: (), **{name: (name,) for name in graph.nodes}} if graph.branches else {}
    for source, branches in graph.branches.items():
        for branch in branches.values():
            shape = shapes.get(branch.input_schema, nodes[source].shape)
            shortcuts = {k: direct[to] for k, to in branch.ends.items()} if branch.ends else direct
            nodes[source].routers += (Router(branch.action, shape, branch.ends, shortcuts),)
    joins = {}
    for sources, end in sorted(graph.waiting_edges):
        if end != END:
            names, target = [nodes[source].name for source in sources], nodes[end]
            join = Join(f"join:{'+'.join(names)}:{target.name}", frozenset(names), target.name)
            joins[join.name] = join
            target.triggers += (join.name,)
            for source in join.sources:
                nodes[source].joins += (join,)
    _register_classes(graph)
    return Plan(
        name,
        dict(graph.fields),
        nodes,
        state,
        shapes[graph.input_schema],
        shapes[graph.output_schema],
        actions.returned_action,
        START,
        joins,
        frozenset(key for shape in graph.shapes.values() for key in shape.managed),
        ROOT if state.is_root else None,
        context_schema=graph.context_schema,
    )


def _node(
    graph: Builder, shapes: dict[Any, Shape], name: str, spec: NodeSpec, position: int
) -> Node:
    node = Node(name, spec.action, shapes[spec.input_schema], position)
    node.is_deferred, node.metadata, node.trace = spec.defer, spec.metadata, spec.trace_policy
    node.triggers = (f"branch:to:{name}",)
    defaults = graph.defaults
    if defaults or spec.retry_policy or spec.cache_policy or spec.timeout or spec.error_handler:
        node.retries = retries(spec.retry_policy or defaults.get("retry_policy"))
        node.cache = spec.cache_policy or defaults.get("cache_policy")
        node.timeout = spec.timeout or defaults.get("timeout")
        if handler := spec.error_handler or defaults.get("error_handler"):
            label = (
                f"__error_handler__{name}" if spec.error_handler else "__default_error_handler__"
            )
            shape = shapes[actions.hints_of(handler)[0] or spec.input_schema]
            node.handler = Node(label, actions.to_action(handler, label), shape)
            node.handler.retries = retries(defaults.get("retry_policy"))
            node.handler.timeout = defaults.get("timeout")
    return node


def _register_classes(graph: Builder) -> None:
    """Stored values of the classes that the schemas name come back as those very classes."""
    seen: set[type] = set()
    for schema in graph.shapes:
        for cls in data_classes(schema, seen):
            if not hasattr(cls, "__required_keys__"):
                from stepwell.journal import classes

                classes.register(cls)
