"""A compiled graph, as the engine reads it. Everything that can be resolved ahead of a run is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from stepwell.constants import START
from stepwell.engine.reach import own_code, reach
from stepwell.journal.codec import ATOMS
from stepwell.runtime import Runtime, given_runtime
from stepwell.types import CachePolicy, RetryPolicy, TimeoutPolicy, TracePolicy

if TYPE_CHECKING:
    from stepwell.effects import Machine
    from stepwell.engine.control import Control
    from stepwell.engine.scope import Scope

ROOT = "__root__"
"""The one field of a state that is a single value, such as a list."""


@dataclass(slots=True)
class Field:
    name: str
    reducer: Callable[[Any, Any], Any] | None = None
    is_batch: bool = False
    """The reducer takes a list of writes."""
    is_pure: bool = True
    """The reducer is known not to edit its arguments."""
    empty: Callable[[], Any] | None = None
    default: Callable[[], Any] | None = None
    is_guarded: bool = True
    is_ephemeral: bool = False
    is_untracked: bool = False
    is_secret: bool = False
    coerce: Callable[[Any], tuple[Any, Any]] | None = None
    """Turns a write into what is applied, and what streams show."""
    novel: Callable[[Any, Any], Any] | None = None
    """For a reducer that merges by id: the part of a whole value that is not in the old one."""
    appends: Callable[[Any, list[Any]], bool] | None = None
    """Says whether these writes are just added on to a value that has these ids."""

    def reduces_like(self, other: Field) -> bool:
        """Two lambdas with the same code count as one, as in two schemas written side by side."""
        a, b = (getattr(field.reducer, "__code__", None) for field in (self, other))
        if a is None or b is None or getattr(self.reducer, "__closure__", None):
            return self.reducer == other.reducer or (self.novel or a) is other.novel is not None
        return bool((a.co_code, a.co_consts, a.co_names) == (b.co_code, b.co_consts, b.co_names))


@dataclass(slots=True)
class Shape:
    """A schema: which fields a function is given, and in what."""

    cls: Any
    names: tuple[str, ...]
    build: Callable[[dict[str, Any]], Any] | None = None
    """Makes the dataclass or the model. None for a dict."""
    check: Callable[[dict[str, Any]], None] | None = None
    managed: Mapping[str, Callable[[int], Any]] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()
    """Fields of the schema that the function is not given."""
    is_everything: bool = False
    """It is a plain dict of all the graph's fields."""

    @property
    def is_root(self) -> bool:
        return self.names == (ROOT,)

    @property
    def is_dict(self) -> bool:
        return self.build is None and not self.is_root


class Action(Struct):
    """User code. `wants` gives each extra parameter and how to get it from the scope."""

    name: str
    sync: Callable[..., Any] | None
    coroutine: Callable[..., Any] | None = None
    wants: Sequence[tuple[str, Callable[[Scope], Any]]] = ()
    machine: Callable[[Scope, Any], Machine[Any]] | None = None
    """The same work as a machine, which then needs no thread or task of its own."""
    source: Any = None
    is_graph: bool = False
    """Its output crosses a border, where keys that this graph does not know are left behind."""
    only_reads: bool = False
    """It is known not to edit its input."""
    copies_input: Callable[[Plan], bool] | None = None
    """Says whether, in a stored run of that plan, it reaches only a copy of its own making."""

    def reaches(self, shape: Shape) -> Collection[str]:
        """The fields that it can get hold of when it is given this shape."""
        is_one = self.machine is None and (self.sync is None or self.coroutine is None)
        found = reach(self.sync or self.coroutine if is_one and not shape.is_root else None)
        if found.is_all_shown:
            if shape.build is None and not found.attributes:
                return found.keys
            if shape.build and not found.keys and found.attributes.issubset(shape.names):
                return found.attributes
        return shape.names

    def reads(self, name: str) -> bool:
        """Say whether its own code is seen to look this field up."""
        found = reach(own_code(self.sync or self.coroutine))
        return name in found.keys or name in found.attributes

    def sets(self, name: str, value: Any) -> bool:
        """Say whether it is seen to assign this to the field, where identity cannot tell."""
        assigned = reach(own_code(self.sync or self.coroutine)).assigned
        is_constant = type(value) in ATOMS and (name, value) in assigned
        return is_constant or ((name, ...) in assigned and not self.reads(name))

    def names(self, name: str) -> bool:
        """Say whether its own code spells this field, as in the keys of a dict that it builds."""
        code = getattr(own_code(self.sync or self.coroutine), "__code__", None)
        constants = code.co_consts if code else ()
        return any(one == name or (type(one) is tuple and name in one) for one in constants)

    def invoke(self, state: Any, config: Any = None) -> Any:
        if self.sync is None:
            raise TypeError(f"{self.name!r} is async. Call it with ainvoke.")
        return self.sync(state, **self._outside_a_run(config))

    async def ainvoke(self, state: Any, config: Any = None) -> Any:
        if self.coroutine is None:
            return self.invoke(state, config)
        return await self.coroutine(state, **self._outside_a_run(config))

    def _outside_a_run(self, config: Any) -> dict[str, Any]:
        runtime: Runtime[Any] = given_runtime(config) or Runtime()
        given = {
            "config": config or {"configurable": {}},
            "runtime": runtime,
            "writer": runtime.stream_writer,
            "store": runtime.store,
        }
        return {name: given.get(name) for name, _ in self.wants}


@dataclass(slots=True)
class Router:
    action: Action
    shape: Shape
    path_map: Mapping[Any, str] | None
    shortcuts: Mapping[Any, tuple[str, ...]]
    """Where each single answer leads, checked ahead."""


@dataclass(frozen=True, slots=True)
class Join:
    name: str
    sources: frozenset[str]
    target: str


class Node(Struct):
    name: str
    action: Action
    shape: Shape
    position: int = 0
    successors: tuple[str, ...] = ()
    routers: tuple[Router, ...] = ()
    joins: tuple[Join, ...] = ()
    """Those that wait for this node."""
    is_deferred: bool = False
    retries: Sequence[RetryPolicy] = ()
    cache: CachePolicy | None = None
    timeout: TimeoutPolicy | None = None
    handler: Node | None = None
    metadata: Mapping[str, Any] | None = None
    trace: TracePolicy | None = None
    undo: Node | None = None
    writes: frozenset[str] | None = None
    """The only fields that it may write, if it says."""
    triggers: tuple[str, ...] = ()
    looks_early: bool = False
    """No user code follows it in its step, and a chat is quicker to add to once checked."""
    identity: str | None = None
    """What tells its function from every other in a cache."""

    @property
    def is_guarded(self) -> bool:
        return bool(self.retries) or self.handler is not None

    def invoke(self, state: Any, config: Any = None) -> Any:
        """Call the node's function by itself, as a test of it would."""
        return self.action.invoke(state, config)

    async def ainvoke(self, state: Any, config: Any = None) -> Any:
        return await self.action.ainvoke(state, config)


@dataclass(slots=True, eq=False)
class Plan:
    name: str
    fields: dict[str, Field]
    nodes: dict[str, Node]
    state: Shape
    input: Shape
    output: Shape
    as_action: Callable[[Any], Action | None]
    """Recognises a return value that is itself something to run."""
    entry: str
    """The node that is given the input: START, or the function of an entrypoint."""
    joins: dict[str, Join] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()
    """Keys that may be written to no effect, such as those of managed fields."""
    only_field: str | None = None
    """Set if streams and snapshots show this one field in place of a dict."""
    split: Callable[[Any], list[tuple[str, Any]]] | None = None
    """Turns an entrypoint's return value into writes."""
    context_schema: Any = None
    controls: tuple[Control, ...] = ()
    thawers: Mapping[str, Any] = field(default_factory=dict)
    """For the classes of its schemas that another graph may have twins of."""
    builder: Any = None
    with_edits: Callable[[Sequence[Any]], Plan] | None = None
    """Gives the plan of the graph as it was compiled, with these edits made to it."""
    subgraphs: dict[str, Any] = field(default_factory=dict)
    """The graph that each node calls, or None, as far as anyone has asked."""
    family: list[Plan] = field(default_factory=list, repr=False)
    """Itself and the plans of its subgraphs at any depth, once anyone has asked."""
    shapes: dict[str, Any] = field(default_factory=dict)
    """What a store keeps of it, under each name that it has run with."""

    reducers: dict[str, Field] = field(init=False)
    ephemeral: tuple[str, ...] = field(init=False)
    untracked: frozenset[str] = field(init=False)
    targets: frozenset[str] = field(init=False)
    keys: frozenset[str] = field(init=False)
    coerces: bool = field(init=False)
    edits_in_place: bool = field(init=False)
    """Some reducer may."""
    secrets: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        fields = self.fields.values()
        self.targets = frozenset(self.nodes) - {START}
        self.keys = frozenset(self.fields)
        self.secrets = frozenset(f.name for f in fields if f.is_secret)
        self.edits_in_place = not all(f.is_pure for f in fields)
        self.coerces = any(f.coerce for f in fields)
        self.reducers = {f.name: f for f in fields if f.reducer is not None}
        self.ephemeral = tuple(f.name for f in fields if f.is_ephemeral)
        self.untracked = frozenset(f.name for f in fields if f.is_untracked)
