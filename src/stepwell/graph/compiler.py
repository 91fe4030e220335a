"""From a declared graph to the plan that the engine runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from stepwell.constants import END, START
from stepwell.controls import undo
from stepwell.controls.contracts import CONTRACTS
from stepwell.controls.upgrades import Migration, Upgrade
from stepwell.engine.control import Control
from stepwell.engine.plan import ROOT, Action, Join, Node, Plan, Router, Shape
from stepwell.errors import InvalidGraphError
from stepwell.graph import actions, editing
from stepwell.graph.schema import data_classes, field_checker
from stepwell.journal.codec import Thawer, Tree, forget_classes
from stepwell.types import RetryPolicy

if TYPE_CHECKING:
    from stepwell.graph.builder import NodeSpec, StateGraph

    Builder = StateGraph[Any, Any, Any, Any]


@dataclass(frozen=True)
class Options:
    name: str
    validate: bool
    version: int
    migrations: Mapping[int, Migration]
    renamed: Mapping[str, str]


def retries(given: Any) -> tuple[RetryPolicy, ...]:
    return (given,) if isinstance(given, RetryPolicy) else tuple(given or ())


def compile_plan(graph: Builder, options: Options) -> Plan:
    """`graph` becomes the plan's own."""
    for spec in graph.nodes.values():
        for function in (spec.error_handler or graph.defaults.get("error_handler"), spec.undo):
            if function is not None and (schema := actions.hints_of(function)[0]):
                graph.add_schema(schema)
    shapes = _Shapes(graph)
    state = replace(graph.shapes[graph.state_schema])
    if options.validate and state.check is None:
        state.check = field_checker(graph.shapes.values(), graph.fields)
    given, output = (
        state if schema is graph.state_schema else graph.shapes[schema]
        for schema in (graph.input_schema, graph.output_schema)
    )
    nodes, joins = _nodes_and_joins(graph, shapes)
    plan = Plan(
        options.name,
        graph.fields,
        nodes,
        state,
        given,
        output,
        actions.returned_action,
        START,
        joins,
    )
    plan.ignored = frozenset(
        key
        for shape in graph.shapes.values()
        for key in (*shape.managed, *getattr(shape.cls, "model_computed_fields", ()))
    )
    plan.only_field = ROOT if state.is_root else None
    plan.context_schema, plan.builder = graph.context_schema, graph
    plan.controls, plan.thawers = _controls(graph), _local_classes(graph)
    if options.version != 1 or options.renamed:
        plan.controls += (Upgrade(options.version, options.migrations, options.renamed),)

    @lru_cache(maxsize=64)
    def edited(entries: bytes) -> Plan:
        twin = editing.with_edits(graph, msgspec.json.decode(entries))
        if twin.fields.keys() != graph.fields.keys():
            raise InvalidGraphError(["A node made at run time cannot add fields to the state."])
        nodes, joins = _nodes_and_joins(twin, shapes)
        return replace(
            plan, nodes=nodes, joins=joins, builder=twin, controls=_controls(twin), subgraphs={}
        )

    def with_edits(entries: Sequence[Tree]) -> Plan:
        return edited(msgspec.json.encode(entries)) if entries else plan

    plan.with_edits = with_edits
    return plan


def _controls(graph: Builder) -> tuple[Control, ...]:
    specs = graph.nodes.values()
    has_contracts = any(spec.writes is not None for spec in specs)
    has_undo = any(spec.undo is not None for spec in specs)
    return (CONTRACTS,) * has_contracts + (undo.UNDOING,) * has_undo


class _Shapes:
    """What each function is given: its schema, less what its node does not read."""

    def __init__(self, graph: Builder) -> None:
        self._graph = graph
        self._secrets = frozenset(name for name, field in graph.fields.items() if field.is_secret)
        self._made: dict[Any, Shape] = {}

    def of(self, schema: Any, reads: Sequence[str] | None, only: bool = True) -> Shape:
        """Without `only`, `reads` just says which secrets may be seen."""
        key = schema if reads is None else (schema, frozenset(reads), only)
        if key not in self._made:
            shape = self._graph.add_schema(schema)
            closed = shape.names if only and reads is not None else self._secrets
            hidden = frozenset(closed).intersection(shape.names).difference(reads or ())
            is_plain = not (shape.build or shape.managed or shape.is_root or hidden)
            is_everything = is_plain and self._graph.fields.keys() == set(shape.names)
            self._made[key] = replace(shape, hidden=hidden, is_everything=is_everything)
        return self._made[key]


def _nodes_and_joins(graph: Builder, shapes: _Shapes) -> tuple[dict[str, Node], dict[str, Join]]:
    nodes = {START: Node(START, Action(START, None), shapes.of(graph.state_schema, None), -1)}
    for position, (name, spec) in enumerate(graph.nodes.items()):
        nodes[name] = _node(graph, shapes, name, spec, position)
    successors = defaultdict(list)
    for source, end in graph.edges:
        if end != END:
            successors[source].append(nodes[end].name)
    for source, ends in successors.items():
        nodes[source].successors = tuple(ends)
    direct = {END: (), **{name: (name,) for name in graph.nodes}} if graph.branches else {}
    for source, branches in graph.branches.items():
        reads = graph.nodes[source].reads if source in graph.nodes else None
        for branch in branches.values():
            shape = shapes.of(branch.input_schema or nodes[source].shape.cls, reads, only=False)
            shortcuts = {k: direct[to] for k, to in branch.ends.items()} if branch.ends else direct
            nodes[source].routers += (Router(branch.action, shape, branch.ends, shortcuts),)
    fields = graph.fields.values()
    if any(field.appends for field in fields) and all(field.is_pure for field in fields):
        for node in nodes.values():
            is_plain = node.shape.build is None
            node.looks_early = is_plain and all(router.action.only_reads for router in node.routers)
    joins = {}
    for sources, end in sorted(graph.waiting_edges):
        if end != END:
            names, target = [nodes[source].name for source in sources], nodes[end]
            join = Join(f"join:{'+'.join(names)}:{target.name}", frozenset(names), target.name)
            joins[join.name] = join
            target.triggers += (join.name,)
            for source in join.sources:
                nodes[source].joins += (join,)
    return nodes, joins


def _node(graph: Builder, shapes: _Shapes, name: str, spec: NodeSpec, position: int) -> Node:
    def companion(label: str, function: Any, policies: tuple[RetryPolicy, ...]) -> Node:
        shape = shapes.of(
            actions.hints_of(function)[0] or spec.input_schema, spec.reads, only=False
        )
        return Node(label, actions.to_action(function, label), shape, retries=policies)

    node = Node(name, spec.action, shapes.of(spec.input_schema, spec.reads), position)
    node.is_deferred, node.metadata, node.trace = spec.defer, spec.metadata, spec.trace_policy
    node.triggers = (f"branch:to:{name}",)
    if spec.writes is not None:
        node.writes = frozenset(spec.writes)
    defaults = graph.defaults
    if defaults or spec.retry_policy or spec.cache_policy or spec.timeout or spec.error_handler:
        node.retries = retries(spec.retry_policy or defaults.get("retry_policy"))
        node.cache = spec.cache_policy or defaults.get("cache_policy")
        node.timeout = spec.timeout or defaults.get("timeout")
        if handler := spec.error_handler or defaults.get("error_handler"):
            label = (
                f"__error_handler__{name}" if spec.error_handler else "__default_error_handler__"
            )
            node.handler = companion(label, handler, retries(defaults.get("retry_policy")))
            node.handler.timeout, node.handler.writes = defaults.get("timeout"), node.writes
    if spec.undo is not None:
        node.undo = companion(f"undo {name}", spec.undo, (*node.retries, *undo.DEFAULT_RETRIES))
    return node


def _local_classes(graph: Builder) -> dict[str, Thawer]:
    """Stored values of the classes that the schemas name come back as those very classes."""
    forget_classes()
    seen: set[type] = set()
    found = {}
    for schema in graph.shapes:
        for cls in data_classes(schema, seen):
            if not hasattr(cls, "__required_keys__"):
                from stepwell.journal import classes, lookup

                if (thawer := classes.register(cls)) and not lookup.is_global(cls):
                    found[lookup.shaped_tag(cls)] = thawer
    return found
