"""Random graphs, described as data so that each package can build the same one.

They keep clear of the differences that docs/from-langgraph.md lists: for instance, a field that
is shared with a subgraph has a reducer that does not mind being given an item twice.
"""

import collections
import dataclasses
import functools
import operator
import random
from typing import Annotated, TypedDict


def union(old, new):
    return old + [item for item in new if item not in old]


class Top(TypedDict):
    log: Annotated[list, operator.add]
    seen: Annotated[list, union]
    total: Annotated[int, operator.add]
    last: str


def inner_state(depth):
    fields = {"seen": Annotated[list, union], f"count{depth}": Annotated[int, operator.add]}
    return TypedDict("Inner", fields)


@dataclasses.dataclass
class Node:
    name: str
    kind: str
    edges: list
    choices: list
    sends: list
    defer: bool = False
    inner: "Spec | None" = None


@dataclasses.dataclass
class Spec:
    nodes: list
    entries: list
    joins: list
    before: list
    after: list
    depth: int


KINDS = ["plain"] * 5 + ["silent", "goto", "asks", "writer", "flaky", "tasks", "subgraph"]


def random_spec(rng: random.Random, prefix="", depth=0):
    names = [
        f"{prefix}{letter}" for letter in rng.sample("abcdefgh", rng.randint(2, 7 - 2 * depth))
    ]
    kinds = [kind for kind in KINDS if kind != "subgraph" or depth < 2]
    nodes = []
    for index, name in enumerate(names):
        later = names[index + 1 :]
        node = Node(
            name,
            rng.choice(kinds),
            rng.sample(later, min(len(later), rng.choice([0, 1, 1, 2]))),
            [],
            [],
        )
        if rng.random() < 0.35 or node.kind == "goto":
            node.choices = [rng.choice([*names, "__end__"]) for _ in range(3)]
        if later and rng.random() < 0.15:
            node.sends = [rng.choice(later) for _ in range(rng.randint(1, 3))]
        node.defer = index > 0 and rng.random() < 0.1
        if node.kind == "subgraph":
            node.inner = random_spec(rng, f"{name}_", depth + 1)
        nodes.append(node)
    joins = []
    if len(names) > 2 and rng.random() < 0.4:
        picked = sorted(rng.sample(range(len(names)), 3))
        joins.append(([names[picked[0]], names[picked[1]]], names[picked[2]]))
    pauses = [[name for name in names if not depth and rng.random() < 0.08] for _ in "ba"]
    return Spec(nodes, names[: rng.choice([1, 1, 2])], joins, *pauses, depth)


def build(lg, spec, is_async, checkpointer=None):
    graph = lg.StateGraph(inner_state(spec.depth) if spec.depth else Top)
    for node in spec.nodes:
        retry = lg.RetryPolicy(initial_interval=0, jitter=False) if node.kind == "flaky" else None
        action = (
            build(lg, node.inner, is_async) if node.inner else _action(lg, spec, node, is_async)
        )
        graph.add_node(node.name, action, defer=node.defer, retry_policy=retry)
    for node in spec.nodes:
        for target in node.edges:
            graph.add_edge(node.name, target)
        if node.sends or (node.choices and node.kind != "goto"):
            graph.add_conditional_edges(node.name, _router(lg, node))
    for name in spec.entries:
        graph.add_edge(lg.START, name)
    for sources, target in spec.joins:
        graph.add_edge(sources, target)
    return graph.compile(checkpointer, interrupt_before=spec.before, interrupt_after=spec.after)


def _progress(state):
    return next(value for value in state.values() if isinstance(value, int))


def _choice(node, state):
    """Loops end, because every node that can choose also adds to the count."""
    return node.choices[_progress(state) % 3] if _progress(state) < 6 else "__end__"


def _router(lg, node):
    def route(state):
        chosen = (
            [_choice(node, state)]
            if node.choices and node.kind not in ("goto", "silent", "subgraph")
            else []
        )
        sent = {"seen": [], "total": 50}
        return chosen + [
            lg.Send(to, {**sent, "seen": [f"sent{i}"]}) for i, to in enumerate(node.sends)
        ]

    return route


def _update(name, depth, state, note=""):
    entry = f"{name}@{_progress(state)}/{len(state['seen'])}{note}"
    if depth:
        return {"seen": [entry], f"count{depth}": 1}
    return {"log": [entry], "seen": [name], "total": 1}


def _action(lg, spec, node, is_async):
    name, attempts = node.name, collections.Counter()

    @lg.task
    def double(number):
        return number * 2

    update = functools.partial(_update, name, spec.depth)

    def act(state, config):
        if node.kind == "silent":
            return None
        if node is spec.nodes[-1] and not spec.depth and _progress(state) < 50:
            return {**update(state), "last": name}
        if node.kind == "goto":
            return lg.Command(update=update(state), goto=_choice(node, state))
        if node.kind == "asks":
            return update(state, lg.interrupt(f"{name}?{state['seen'][-1:]}"))
        if node.kind == "writer":
            lg.get_stream_writer()(name)
        if node.kind == "flaky":
            attempts[task := config["metadata"]["langgraph_checkpoint_ns"]] += 1
            if attempts[task] == 1:
                raise ConnectionError(name)
        if node.kind == "tasks":
            return update(state, str([future.result() for future in [double(1), double(2)]]))
        return update(state)

    async def async_act(state, config):
        if node.kind == "tasks":
            return update(state, str([await double(1), await double(2)]))
        return act(state, config)

    return async_act if is_async else act
