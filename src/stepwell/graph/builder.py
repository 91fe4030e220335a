"""`StateGraph`: declaring nodes and edges."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Self

from stepwell.constants import END, START
from stepwell.controls.budget import Budget
from stepwell.controls.upgrades import Migration
from stepwell.engine.plan import Action, Field, Shape
from stepwell.graph import actions
from stepwell.graph.compiled import CompiledStateGraph, ContextT, InputT, OutputT, StateT
from stepwell.graph.compiler import Options, compile_plan
from stepwell.graph.mistakes import find_mistakes
from stepwell.graph.schema import read_schema
from stepwell.types import All, CachePolicy, Checkpointer, RetryPolicy, TimeoutPolicy, TracePolicy

if TYPE_CHECKING:
    from stepwell.cache.base import BaseCache
    from stepwell.store.base import BaseStore

Retries = RetryPolicy | Sequence[RetryPolicy] | None
Timeout = float | timedelta | TimeoutPolicy | None


@dataclass(slots=True)
class NodeSpec:
    action: Action
    input_schema: Any
    defer: bool = False
    metadata: dict[str, Any] | None = None
    retry_policy: Retries = None
    cache_policy: CachePolicy | None = None
    error_handler: Any = None
    timeout: TimeoutPolicy | None = None
    trace_policy: TracePolicy | None = None
    ends: tuple[str, ...] | dict[str, str] = ()
    """Where its commands may lead. Only pictures and checks use this."""
    reads: Sequence[str] | None = None
    writes: Sequence[str] | None = None
    undo: Any = None

    @property
    def runnable(self) -> Any:
        return self.action.source if hasattr(self.action.source, "invoke") else self.action

    @runnable.setter
    def runnable(self, other: Any) -> None:
        self.action = actions.to_action(other, self.action.name)


@dataclass(slots=True)
class BranchSpec:
    action: Action
    ends: dict[Hashable, str] | None
    input_schema: Any


class StateGraph(Generic[StateT, ContextT, InputT, OutputT]):
    """Nodes that read and update a shared state. Call `compile()` to get a graph that runs."""

    def __init__(
        self,
        state_schema: type[StateT],
        context_schema: type[ContextT] | None = None,
        *,
        input_schema: type[InputT] | None = None,
        output_schema: type[OutputT] | None = None,
    ) -> None:
        self.state_schema, self.context_schema = state_schema, context_schema
        self.input_schema: Any = input_schema or state_schema
        self.output_schema: Any = output_schema or state_schema
        self.nodes: dict[str, NodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: defaultdict[str, dict[str, BranchSpec]] = defaultdict(dict)
        self.factories: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {}
        self.defaults: dict[str, Any] = {}
        self.shapes: dict[Any, Shape] = {}
        self.fields: dict[str, Field] = {}
        for schema in (state_schema, self.input_schema, self.output_schema):
            self.add_schema(schema)

    @property
    def channels(self) -> dict[str, Field]:
        return self.fields

    def add_schema(self, schema: Any) -> Shape:
        if schema not in self.shapes:
            shape, fields = read_schema(schema)
            for field in fields:
                known = self.fields.setdefault(field.name, field)
                known.is_secret = field.is_secret = known.is_secret or field.is_secret
                if known.reducer is None and field.reducer is not None:
                    self.fields[field.name] = field
                elif field.reducer is not None and not field.reduces_like(known):
                    raise ValueError(
                        f"Channel {field.name!r} already exists with a different type: two schemas "
                        "give it different reducers. Use the same one, or leave it out of one."
                    )
            self.shapes[schema] = shape
        return self.shapes[schema]

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: dict[str, Any] | None = None,
        input_schema: type[Any] | None = None,
        retry_policy: Retries = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Callable[..., Any] | None = None,
        destinations: dict[str, str] | tuple[str, ...] | None = None,
        timeout: Timeout = None,
        trace_policy: TracePolicy | None = None,
        reads: Sequence[str] | None = None,
        writes: Sequence[str] | None = None,
        undo: Callable[..., Any] | None = None,
    ) -> Self:
        """Add a function, a runnable or a compiled graph, under its own name or a given one.

        The node sees only the fields in `reads`, and may change only those in `writes`. If the
        run fails for good or is cancelled after the node has finished, `undo` is run as a node.
        """
        if not isinstance(node, str):
            node, action = actions.name_of(node), node
        elif action is None:
            raise RuntimeError(f"add_node({node!r}) needs the function that the node runs.")
        name = str.__str__(node) if type(node) is not str else node
        if name in self.nodes:
            raise ValueError(f"Node `{name}` already present. Give one of the two another name.")
        if name in (START, END):
            raise ValueError(f"Node `{name}` is reserved. Choose another name.")
        if "|" in name or ":" in name:
            mark = "|" if "|" in name else ":"
            raise ValueError(
                f"{mark!r} is a reserved character and is not allowed in the node names."
            )
        declared, returns = actions.hints_of(action)
        schema = input_schema or declared or self.state_schema
        if schema is not self.state_schema:
            self.add_schema(schema)
        self.nodes[name] = NodeSpec(
            actions.to_action(action, name),
            schema,
            defer,
            metadata,
            retry_policy,
            cache_policy,
            error_handler,
            None if timeout is None else TimeoutPolicy.coerce(timeout),
            trace_policy,
            destinations or (() if returns is None else actions.command_targets(returns)),
            reads,
            writes,
            undo,
        )
        return self

    def add_factory(self, name: str, factory: Callable[..., Any], **options: Any) -> Self:
        """Let a `GraphEdit` add nodes that `factory` makes. `options` are those of `add_node`."""
        if options.get("input_schema") is not None:
            self.add_schema(options["input_schema"])
        self.factories[name] = factory, options
        return self

    def copy(self) -> Self:
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set):
                setattr(twin, name, value.copy())
        twin.branches.update({source: named.copy() for source, named in self.branches.items()})
        return twin

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """With several start nodes, `end_key` runs once they all have."""
        sources = (start_key,) if isinstance(start_key, str) else tuple(start_key)
        if END in sources:
            raise ValueError("END cannot be a start node")
        if end_key == START:
            raise ValueError("START cannot be an end node")
        if isinstance(start_key, str):
            self.edges.add((start_key, end_key))
        else:
            self.waiting_edges.add((sources, end_key))
        return self

    def add_conditional_edges(
        self, source: str, path: Any, path_map: dict[Any, str] | Sequence[str] | None = None
    ) -> Self:
        """After `source`, go wherever `path` says: a node, a key of `path_map`, or several."""
        name = actions.name_of(path)
        name = "condition" if name == "<lambda>" else name
        if name in self.branches[source]:
            raise ValueError(f"Branch with name `{name}` already exists for node `{source}`")
        declared, returns = actions.hints_of(path)
        if declared is not None:
            self.add_schema(declared)
        listed = actions.literals(returns) if path_map is None else path_map
        ends = listed.copy() if isinstance(listed, dict) else {end: end for end in listed}
        self.branches[source][name] = BranchSpec(
            actions.to_action(path, name), ends or None, declared
        )
        return self

    def add_sequence(self, nodes: Sequence[Any]) -> Self:
        """Add functions or (name, function) pairs as nodes, with an edge from each to the next."""
        if not nodes:
            raise ValueError("Sequence requires at least one node.")
        previous = None
        for node in nodes:
            name, action = node if isinstance(node, tuple) else (actions.name_of(node), node)
            self.add_node(name, action)
            if previous is not None:
                self.edges.add((previous, name))
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(
        self, path: Any, path_map: dict[Any, str] | Sequence[str] | None = None
    ) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def set_node_defaults(
        self,
        *,
        retry_policy: Retries = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Callable[..., Any] | None = None,
        timeout: Timeout = None,
    ) -> Self:
        """Set the policies of every node that has none of its own. Subgraphs keep theirs."""
        given = {
            "retry_policy": retry_policy,
            "cache_policy": cache_policy,
            "error_handler": error_handler,
            "timeout": TimeoutPolicy.coerce(timeout),
        }
        self.defaults |= {name: value for name, value in given.items() if value is not None}
        return self

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        """Raise `InvalidGraphError` with every structural mistake."""
        find_mistakes(self, interrupt or ())
        return self

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        cache: BaseCache[Any] | None = None,
        store: BaseStore | None = None,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        validate: bool = False,
        budget: Budget | None = None,
        thread_budget: Budget | None = None,
        version: int = 1,
        migrations: Mapping[int, Migration] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> CompiledStateGraph[StateT, ContextT, InputT, OutputT]:
        """Check the graph, and return one that runs.

        As a subgraph, `checkpointer` may be None (use the parent's, afresh for each call), True
        (use the parent's, and keep state between calls) or False (store nothing). `validate` checks
        every update against the state's annotations. `migrations[n]` turns the values of version
        n into those of the next, and `renamed` gives the new names of nodes.
        """
        pauses = [given or () for given in (interrupt_before, interrupt_after)]
        options = Options(name or "LangGraph", validate, version, migrations or {}, renamed or {})
        named = [node for given in pauses if given != "*" for node in given]
        find_mistakes(self, named, options, (budget, thread_budget))
        graph: CompiledStateGraph[StateT, ContextT, InputT, OutputT] = CompiledStateGraph(
            compile_plan(self.copy(), options), checkpointer, store, cache
        )
        graph.debug, graph.budget, graph.thread_budget = debug, budget, thread_budget
        graph.interrupt_before_nodes, graph.interrupt_after_nodes = (
            given if given == "*" else list(given) for given in pauses
        )
        return graph
