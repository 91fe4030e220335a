"""Graphs that are long, wide or deep, and the functional API. All keep their steps in memory."""

import operator
from typing import Annotated, TypedDict

from benchmarks.sample import workload
from benchmarks.workloads.shapes import (
    END,
    START,
    Count,
    awaitable,
    counter,
    increment,
    single,
    thread,
)


class Gathered(TypedDict):
    found: Annotated[list, operator.add]


class Order(Gathered):
    number: int


def look_up(order):
    return {"found": [order["number"] * 2]}


@workload(100, "nodes")
def chain(run, n):
    """Different nodes in a row."""
    graph = run.use("graph")
    nodes = [(f"node{i}", lambda state: increment(state)) for i in range(n)]
    with run.timing(n, "node", "compile"):
        builder = graph.StateGraph(Count).add_sequence(nodes).add_edge(START, "node0")
        app = builder.compile(run.saver())
    with run.timing(n, "step", "run"):
        result = app.invoke({"n": 0}, thread())
    assert result == {"n": n}


def spread(run, n, node):
    send = run.use("types").Send
    builder = run.use("graph").StateGraph(Gathered).add_node("each", node)
    builder.add_conditional_edges(START, lambda _: [send("each", {"number": i}) for i in range(n)])
    return builder.compile(run.saver())


@workload(100, "tasks")
def fan_out(run, n):
    """A `Send` for each item, gathered by a reducer."""

    app, async_app = spread(run, n, look_up), spread(run, n, awaitable(look_up))
    with run.timing(n, "task", "sync"):
        result = app.invoke({"found": []}, thread())
    async_result = run.time_async(async_app.ainvoke({"found": []}, thread()), n, "task", "async")
    assert result == async_result == {"found": list(range(0, 2 * n, 2))}


@workload(40, "subgraphs")
def fan_out_subgraphs(run, n):
    """A `Send` for each item, to a subgraph of two nodes."""
    inner = single(run, Order, lambda order: {"number": order["number"] + 1})
    inner.add_node(look_up).add_edge("work", "look_up")
    app = spread(run, n, inner.compile())
    with run.timing(n, "subgraph"):
        result = app.invoke({"found": []}, thread())
    assert result == {"found": list(range(2, 2 * n + 2, 2))}


@workload(200, "records in the state")
def branches(run, n):
    """Five rounds of eight parallel nodes and a join, which all read one large state."""

    class Case(Gathered):
        records: list
        n: int

    builder = single(run, Case, increment).add_node("join", lambda state: None)
    names = [f"check{i}" for i in range(8)]
    for name in names:
        builder.add_node(name, lambda state: {"found": [len(state["records"])]})
        builder.add_edge("work", name)
    builder.add_edge(names, "join")
    builder.add_conditional_edges("join", lambda state: "work" if state["n"] < 5 else END)
    app = builder.compile(run.saver())
    records = [{"id": i, "tags": ["a", "b"], "amount": i / 4} for i in range(n)]
    with run.timing(5, "round"):
        result = app.invoke({"records": records, "n": 0}, thread())
    assert result["found"] == [n] * 40


@workload(10, "levels")
def nesting(run, n):
    """Subgraphs inside each other, around a loop of five steps."""
    builder = counter(run, 5)
    for _ in range(n):
        builder = single(run, Count, builder.compile())
    app = builder.compile(run.saver())
    with run.timing(3 * n, "level"):
        results = [app.invoke({"n": 0}, thread(name)) for name in "abc"]
    assert results == [{"n": 5}] * 3


@workload(100, "steps")
def command_routing(run, n):
    """Two nodes with a retry policy and a context, which hand over by `Command`."""
    types, runtime = run.use("types"), run.use("runtime")

    def hand_to(other):
        def node(state):
            more = state["n"] + 1 < runtime.get_runtime().context["steps"]
            return types.Command(update=increment(state), goto=other if more else END)

        return node

    builder = run.use("graph").StateGraph(Count, context_schema=dict).add_edge(START, "ping")
    builder.add_node("ping", hand_to("pong"), retry_policy=types.RetryPolicy())
    builder.add_node("pong", hand_to("ping"), retry_policy=types.RetryPolicy())
    app = builder.compile(run.saver())
    with run.timing(n, "step"):
        result = app.invoke({"n": 0}, thread(), context={"steps": n})
    assert result == {"n": n}


@workload(50, "calls")
def cached_node(run, n):
    """Calls whose one node is served from InMemoryCache."""
    calls = []

    def costly(state):
        calls.append(state)
        return increment(state)

    builder = run.use("graph").StateGraph(Count).add_edge(START, "costly")
    builder.add_node(costly, cache_policy=run.use("types").CachePolicy())
    app = builder.compile(cache=run.use("cache.memory").InMemoryCache())
    app.invoke({"n": 0})
    with run.timing(n, "call"):
        results = [app.invoke({"n": 0}) for _ in range(n)]
    assert results == [{"n": 1}] * n and len(calls) == 1


@workload(80, "tasks")
def functional(run, n):
    """An `@entrypoint` that calls `@task`s one after another, or all at once."""
    func = run.use("func")

    @func.task
    def double(number):
        return number * 2

    def in_turn(count):
        return [double(i).result() for i in range(count)]

    def at_once(count):
        return [future.result() for future in [double(i) for i in range(count)]]

    for part, body in {"in turn": in_turn, "at once": at_once}.items():
        app = func.entrypoint(checkpointer=run.saver())(body)
        with run.timing(n, "task", part):
            result = app.invoke(n, thread())
        assert result == list(range(0, 2 * n, 2))
