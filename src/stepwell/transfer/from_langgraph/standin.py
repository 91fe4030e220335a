"""Finding out which task LangGraph means by an id.

It stores a task's writes under a hash, with no name beside it. So we ask LangGraph: a stand-in
graph, whose nodes have the same names and do nothing, is shown a checkpoint with the same id.
None of the user's code runs, and nothing here touches the source.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypedDict

from stepwell.constants import START
from stepwell.extras import needs_extra
from stepwell.transfer.from_langgraph.outline import BRANCH, JOIN, SENDS, Step
from stepwell.transfer.from_langgraph.source import LAYOUT

with needs_extra("langgraph"):
    import langsmith
    from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
    from langgraph.config import get_config
    from langgraph.func import entrypoint, task
    from langgraph.graph import StateGraph
    from langgraph.types import Send

_OUTER = "outer"
_THREAD = {"configurable": {"thread_id": "-"}}
_BODY: ContextVar[Callable[[], None]] = ContextVar("body")


class Cast(NamedTuple):
    """The tasks of a step. `entry` is set if the input's task is among them."""

    entry: str | None
    sends: Sequence[str]
    pulled: Sequence[str]
    joins: Collection[str]


class Call(NamedTuple):
    name: str
    id: str


class _Nothing(TypedDict):
    pass


class _Shown(BaseCheckpointSaver[int]):
    """Has one checkpoint for the top level and one for a subgraph, and keeps nothing."""

    def __init__(self, top: CheckpointTuple, inner: CheckpointTuple | None = None) -> None:
        super().__init__()
        self.top, self.inner = top, inner

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        return self.inner if config["configurable"].get("checkpoint_ns") else self.top

    def put(self, config: Any, *args: Any, **kwargs: Any) -> Any:
        return config

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        pass


def _node(_: Any) -> None:
    _BODY.get()()


@lru_cache(maxsize=256)
def _graph(entry: str | None, nodes: frozenset[str], joins: frozenset[str]) -> Any:
    if entry not in (None, START):

        def function(given: Any) -> None:
            _node(given)

        function.__name__ = str(entry)
        return entrypoint()(function)
    edges = [join.removeprefix(JOIN).split(":") for join in joins]
    names = {*nodes, _OUTER, *(name for sources, _ in edges for name in sources.split("+"))}
    graph: Any = StateGraph(_Nothing)
    for name in names - {START}:
        graph.add_node(name, _node)
    for sources, target in edges:
        graph.add_edge(sources.split("+"), target)
    return graph.add_conditional_edges(START, lambda _: []).compile()


def _checkpoint(step: Step, cast: Cast) -> CheckpointTuple:
    values: dict[str, Any] = {BRANCH + name: None for name in cast.pulled}
    if cast.sends:
        values[SENDS] = [Send(name, None) for name in cast.sends]
    if cast.entry:
        values[START] = {}
    checkpoint: Any = {
        "v": LAYOUT,
        "id": step.id,
        "ts": "",
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, 1),
        "versions_seen": {},
        "updated_channels": None,
    }
    at = {"thread_id": "", "checkpoint_ns": step.ns, "checkpoint_id": step.id}
    metadata: Any = {"source": "loop", "step": step.number, "parents": {}}
    return CheckpointTuple({"configurable": at}, checkpoint, metadata, None, [])


def _staged(cast: Cast, saver: _Shown | None) -> Any:
    nodes = frozenset({*cast.sends, *cast.pulled})
    joins = frozenset(join for join in cast.joins if join.rpartition(":")[2] in cast.pulled)
    return _graph(cast.entry, nodes, joins).copy({"checkpointer": saver})


def task_ids(step: Step, cast: Cast) -> list[str]:
    """Those of the sends in order, then of the input's task, then of the pulled nodes."""
    tasks = _staged(cast, _Shown(_checkpoint(step, cast))).get_state(_THREAD).tasks
    found = {one.path[1]: one.id for one in tasks}
    keys = [*range(len(cast.sends)), *filter(None, [cast.entry]), *cast.pulled]
    return [found[key] for key in keys]


def find_calls(
    step: Step, cast: Cast, owners: Sequence[str], names: Sequence[str], wanted: Collection[str]
) -> dict[str, dict[int, Call]]:
    """Of the `wanted` ids, those of `@task` calls: by the id of their caller, and by their number.

    A call's id depends on its name, which is not known. So each of `names` is tried in each place,
    and the calls that were found make calls in their turn, until no more turn up.
    """
    found: dict[str, dict[int, Call]] = {owner: {} for owner in owners}
    reach = dict.fromkeys(owners, len(wanted) // len(owners) + 1)
    left, tried = set(wanted), {}

    def body(name: str, place: tuple[str, int, str] | None = None) -> None:
        own = _own_id()
        if place is not None:
            tried[own] = place
        for number in range(reach.get(own, 0)):
            known = found[own].get(number)
            called = name if known is None else known.name
            _call(called, partial(body, name, (own, number, called)))

    while left:
        for name in names:
            _run(step, cast, partial(body, name))
        if not (new := left & tried.keys()):
            break
        left -= new
        for call_id in new:
            caller, number, name = tried[call_id]
            found[caller][number] = Call(name, call_id)
            found[call_id], reach[call_id] = {}, 1
            reach[caller] = max(reach[caller], 2 * number + 2)
    return found


def _call(name: str, function: Callable[[], None]) -> None:
    # Naming a task renames its function, so each gets one of its own.
    def renamed() -> None:
        function()

    named: Any = task(name=name)
    named(renamed)()


def _own_id() -> str:
    return str(get_config()["metadata"]["langgraph_checkpoint_ns"].rpartition(":")[2])


def _run(step: Step, cast: Cast, body: Callable[[], None]) -> None:
    """Only a subgraph can be given a namespace, so the stand-in runs as one."""

    def as_subgraph() -> None:
        _BODY.set(body)
        given = {**get_config()["configurable"], "checkpoint_ns": step.ns}
        _staged(cast, None).invoke(None, {"configurable": given})

    _BODY.set(as_subgraph if step.ns else body)
    top = Cast(None, (), [_OUTER], ()) if step.ns else cast
    saver = _Shown(_checkpoint(step, top), _checkpoint(step, cast))
    with langsmith.tracing_context(enabled=False):
        _staged(top, saver).invoke(None, _THREAD)
