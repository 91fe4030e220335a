"""Where Stepwell differs from LangGraph on purpose."""

import asyncio
import contextlib
import operator
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import anyio
import pytest
from pydantic import BaseModel, Field, ValidationError

from stepwell.cache.memory import InMemoryCache
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import (
    ConcurrencyError,
    InvalidGraphError,
    InvalidUpdateError,
    UnknownInterruptError,
)
from stepwell.func import entrypoint, task
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.types import CachePolicy, Command, Overwrite, Send, interrupt
from tests.engine.support import Log, asks, past, says, wired


def counted(calls, name):
    return lambda state: calls.append(name) or {"log": [name]}


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, tmp_path):
    with InMemorySaver() if request.param == "memory" else SqliteSaver(tmp_path / "s.db") as opened:
        yield opened


def test_waiting_runs_take_turns(saver):
    app = wired(">a", a=lambda s: time.sleep(0.002) or {"x": s.get("x", 0) + 1}).compile(saver)
    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda _: app.invoke({"log": []}, "t", on_busy="wait")["x"], range(24))
    assert sorted(seen) == list(range(1, 25))


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_every_step_of_many_parallel_threads_is_stored(saver, durability):
    graph = wired(">a >b", a=lambda s: {"x": s["x"] + 1})
    app = graph.add_conditional_edges("a", lambda s: ["a", "b"] if s["x"] < 60 else []).compile(
        saver
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: app.invoke({"x": 0}, name, durability=durability), "pqrs"))
    for name in "pqrs":
        seqs = [stored.seq for _, stored in saver.records(name)]
        assert seqs == list(range(1, len(seqs) + 1))
        assert [snapshot.values.get("x") for snapshot in past(app, name)] == [None, *range(61)]


def test_expect_head_refuses_a_thread_that_has_moved(saver):
    app = wired(">a", a=asks("a")).compile(saver)
    app.invoke({}, "t")
    head = app.get_state("t").config["configurable"]["checkpoint_id"]
    app.update_state("t", {"x": 1}, expect_head=head, actor="ops")
    with pytest.raises(ConcurrencyError, match="has moved"):
        app.invoke(Command(resume=1), "t", expect_head=head)
    assert app.get_state("t").metadata["actor"] == "ops"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_finished_sibling_is_not_run_again_after_a_failure(saver, is_async):
    calls, failures = [], [ValueError("once")]
    all_began = threading.Barrier(3, timeout=60)

    def fails(state):
        if failures:
            all_began.wait()
            time.sleep(0.02)
            raise failures.pop()

    def quick(state):
        update = counted(calls, "b")(state)
        all_began.wait()
        return update

    def slow(state):
        all_began.wait()
        time.sleep(0.06)
        return counted(calls, "c")(state)

    app = wired(">a >b >c", a=fails, b=quick, c=slow).compile(saver)
    invoke = (lambda *a: asyncio.run(app.ainvoke(*a))) if is_async else app.invoke
    with pytest.raises(ValueError, match="once"):
        invoke({}, "t")
    assert invoke(None, "t")["log"] == calls == ["b", "c"]


def test_a_failed_router_is_tried_again_without_its_node(saver):
    calls, failures = [], [TimeoutError()]

    def node(state):
        state["log"].append("in place")
        return counted(calls, "a")(state)

    def route(state):
        if failures:
            raise failures.pop()
        return "b"

    app = wired(">a", a=node, b=says("b")).add_conditional_edges("a", route).compile(saver)
    with pytest.raises(TimeoutError):
        app.invoke({}, "t")
    assert app.get_state("t")[:2] == ({"log": []}, ("a",))
    assert app.invoke(None, "t")["log"] == ["in place", "a", "b"]
    assert calls == ["a"]


def assigns(state):
    state["x"] = 1
    return "__end__"


@pytest.mark.parametrize(
    ("returned", "router", "cause"),
    [
        ({"lgo": [1]}, None, "'lgo'.*Did you mean 'log'"),
        (Command(goto="bb"), None, "'bb', which is not a node"),
        (None, lambda s: "bb", "'bb', which is not a node"),
        (None, lambda s: [Send("bb", 1)], "'bb', which is not a node"),
        (None, assigns, "assigns to the state"),
    ],
)
def test_nothing_vanishes_in_silence(saver, returned, router, cause):
    graph = wired(">a", a=lambda s: returned, b=says("b"))
    app = (graph.add_conditional_edges("a", router) if router else graph).compile(saver)
    with pytest.raises(InvalidUpdateError, match=cause):
        app.invoke({"x": 0}, "t")
    assert app.get_state("t")[:2] == ({"log": [], "x": 0}, ("a",))
    assert wired(">a a>b").compile(saver).invoke(None, "t")["log"][-1] == "b"


def test_an_unknown_key_in_the_input_leaves_no_trace(saver):
    app = wired(">a").compile(saver)
    with pytest.raises(InvalidUpdateError, match="'y'"):
        app.invoke({"y": 1}, "t")
    assert past(app) == []


class Budget(BaseModel):
    owner: str = Field("", alias="ownerName")
    left: Annotated[int, operator.add, "What may still be spent"] = 100
    scores: list[int] = []


@pytest.mark.parametrize(("given", "left"), [({}, 70), ({"left": 50}, 20)])
def test_defaults_and_aliases_apply(given, left):
    app = wired(">a", Budget, a=lambda s: {"left": -30, "ownerName": s.owner + "!"}).compile()
    assert app.invoke({**given, "ownerName": "ops"}) == {"owner": "ops!", "left": left}


def test_only_the_task_whose_update_was_rejected_runs_again(saver):
    calls, scores = [], [[1], ["many"]]
    spends = lambda s: calls.append(1) or {"left": -1}  # noqa: E731
    app = wired(">a >b", Budget, a=lambda s: {"scores": scores.pop()}, b=spends).compile(saver)
    with pytest.raises(ValidationError):
        app.invoke({}, "t")
    assert app.get_state("t").next == ("a",)
    assert (app.invoke(None, "t"), calls) == ({"left": 99, "scores": [1]}, [1])


def test_a_step_whose_updates_collide_does_not_look_finished(saver):
    app = wired(">a >b", a=lambda s: {"x": 1}, b=lambda s: {"x": 2}).compile(saver)
    with pytest.raises(InvalidUpdateError, match="only one value"):
        app.invoke({}, "t")
    assert app.get_state("t").next == ("a", "b")
    app.update_state("t", {"x": 3})
    assert app.invoke(None, "t")["x"] == 3


def test_editing_a_paused_thread_keeps_its_work_and_its_questions(saver):
    calls = []
    inner = wired(">i i>j", i=counted(calls, "i"), j=asks("j")).compile()
    app = wired(">a >b >c b>d", a=asks("a"), b=counted(calls, "b"), c=inner).compile(saver)
    asked = app.invoke({}, "t")["__interrupt__"]
    app.update_state("t", {"x": 1})
    assert list(app.get_state("t").interrupts) == asked
    app.update_state("t", {"log": ["by hand"]}, as_node="a")
    assert app.get_state("t").next == ("c",)
    output = app.invoke(Command(resume={asked[1].id: 2}), "t")
    assert output["log"] == ["by hand", "b", "i", "j=2", "d"]
    assert sorted(calls) == ["b", "i"]


def test_an_edit_routes_again_and_keeps_what_a_command_planned(saver):
    graph = wired(">a", a=lambda s: Command(goto="c"), b=says("b"), c=says("c"), d=says("d"))
    app = graph.add_conditional_edges("a", lambda s: "d" if s["x"] else "b").compile(
        saver, interrupt_after=["a"]
    )
    app.invoke({"x": 0}, "t")
    app.update_state("t", {"x": 1})
    assert app.invoke(None, "t")["log"] == ["c", "d"]


def test_a_bulk_update_is_stored_whole_or_not_at_all(saver):
    app = wired(">a").compile(saver)
    app.invoke({}, "t")
    with pytest.raises(InvalidUpdateError):
        app.bulk_update_state("t", [[({"x": 1}, "a")], [({"y": 1}, "a")]])
    assert app.get_state("t").values == past(app)[-1].values == {"log": ["a"]}


def digits(old, new):
    return old * 10 + new


class Shared(TypedDict):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    code: Annotated[int, digits]
    tags: Annotated[dict, operator.or_]


def adds(n):
    def node(state):
        state["tags"][f"edit{n}"] = True
        return {"log": [n], "total": n, "code": n}

    return node


@pytest.mark.parametrize("has_saver", [False, True])
@pytest.mark.parametrize("wraps", [lambda g: g, lambda g: lambda s: g.invoke(s)])
@pytest.mark.parametrize("edges", [">a a>b", ">a >b"])
def test_subgraphs_add_only_what_they_added(has_saver, wraps, edges):
    deep = wired(">k", Shared, k=adds(2)).compile()
    first = wired(">i i>j", Shared, i=adds(1), j=deep).compile()
    second = wired(">i", Shared, i=adds(3)).compile()
    app = wired(edges, Shared, a=wraps(first), b=wraps(second)).compile(
        has_saver and InMemorySaver()
    )
    tags = {"edit1": True, "edit2": True, "edit3": True}
    assert app.invoke({"log": [9], "total": 9, "code": 9}, "t") == {
        "log": [9, 1, 2, 3],
        "total": 15,
        "code": 9123,
        "tags": tags,
    }


@pytest.mark.parametrize("keeps_state", [None, True])
def test_a_subgraph_counts_once_across_a_pause(saver, keeps_state):
    inner = wired(">i i>j", Shared, i=lambda s: {"total": 1}, j=lambda s: {"total": interrupt("?")})
    app = wired(">a >b", Shared, a=inner.compile(keeps_state), b=lambda s: {"total": 100}).compile(
        saver
    )
    for total in (1111, 2222):
        app.invoke({"total": 1000}, "t")
        assert app.invoke(Command(resume=10), "t")["total"] == total
    app.invoke({"total": 1000}, "t")
    assert app.invoke(Command(resume=10, update={"total": 5}), "t")["total"] == 3338


@pytest.mark.parametrize("has_saver", [False, True])
@pytest.mark.parametrize(
    "returns", [lambda s: s, lambda s: {"log": s["log"]}, lambda s: {**s}, lambda s: None]
)
def test_a_list_appended_to_in_place_counts_once(has_saver, returns):
    def node(state):
        state["log"].append("new")
        return returns(state)

    app = wired(">a", a=node).compile(has_saver and InMemorySaver())
    assert app.invoke({"log": ["old"]}, "t")["log"] == ["old", "new"]


class Replaced(TypedDict):
    log: Annotated[list, lambda old, new: new]
    total: Annotated[int, operator.add]
    twin: list


def appends(state):
    state["log"].append("new")
    return {"log": state["log"]}


@pytest.mark.parametrize("has_saver", [False, True])
def test_handing_back_what_was_given_neither_doubles_nor_loses(has_saver):
    def run(graph):
        return graph.compile(has_saver and InMemorySaver()).invoke({"log": ["old"]}, "t")

    def whole(state):
        state["total"] += 1
        state["log"].append("new")
        state["twin"] = state["log"]
        return state

    assert run(wired(">a a>b", Replaced, a=whole, b=whole)) == {
        "log": ["old", "new", "new"],
        "total": 2,
        "twin": ["old", "new", "new"],
    }
    assert run(wired(">a", Replaced, a=wired(">i", i=says("new")).compile()))["log"] == [
        "old",
        "new",
    ]
    sends = wired("", w=appends).add_conditional_edges(START, lambda s: [Send("w", s)] * 2)
    assert run(sends)["log"] == ["old", "new", "new"]
    up = wired(">i i>j", j=lambda s: Command(graph=Command.PARENT, update=s)).compile()
    assert run(wired(">a", a=up))["log"] == ["old", "i"]


def test_a_subgraph_called_in_a_function_filters_at_its_border():
    inner = wired(">i", Replaced, i=lambda s: {"twin": [1]}).compile()
    assert wired(">a", a=lambda s: inner.invoke(s)).compile().invoke({}) == {"log": []}


def test_a_message_appended_in_place_goes_through_the_reducer(saver):
    def reply(state):
        state["messages"].append(("ai", "好"))
        return state

    output = wired(">a", MessagesState, a=reply).compile(saver).invoke({"messages": "hi"}, "t")
    assert [(m.type, m.content) for m in output["messages"]] == [("human", "hi"), ("ai", "好")]


def test_overwrite_works_without_a_reducer():
    assert wired(">a", a=lambda s: {"x": Overwrite(1)}).compile().invoke({})["x"] == 1


def test_commands_to_the_parent_from_parallel_tasks_all_arrive(saver):
    up = lambda n: lambda s: Command(graph=Command.PARENT, update={"log": [n]}, goto="z")  # noqa: E731
    inner = wired(">i >j", i=up("i"), j=up("j")).compile()
    assert wired(">a", a=inner, z=says("z")).compile(saver).invoke({}, "t")["log"] == [
        "i",
        "j",
        "z",
    ]


def test_a_cache_entry_is_never_served_to_another_function():
    cache, cached = InMemoryCache(), {"cache_policy": CachePolicy()}
    for name in ("first", "second"):
        assert wired(">a", a=(says(name), cached)).compile(cache=cache).invoke({})["log"] == [name]


def test_an_answer_is_taken_once_and_only_by_its_own_thread(saver):
    def form(state):
        try:
            return {"log": [interrupt("one"), interrupt("two")]}
        except Exception:
            return {"log": ["swallowed"]}

    app = wired(">a", a=form).compile(saver)
    (first,), (foreign,) = (app.invoke({}, name)["__interrupt__"] for name in ("t", "other"))
    (second,) = app.invoke(Command(resume={first.id: None}), "t")["__interrupt__"]
    for closed in (first, foreign):
        with pytest.raises(UnknownInterruptError, match=closed.id):
            app.invoke(Command(resume={closed.id: 1}), "t")
    assert app.invoke(Command(resume={second.id: {}}), "t")["log"] == [None, {}]
    app.invoke({}, "other")
    with pytest.raises(UnknownInterruptError):
        app.invoke(Command(resume={foreign.id: 1}), "other")
    with pytest.raises(UnknownInterruptError, match="no checkpoint"):
        app.invoke(Command(resume=1), "typo")


def test_an_old_question_in_a_subgraph_can_be_answered_anew(saver):
    calls = []
    inner = wired(">i i>j", i=counted(calls, "i"), j=asks("j")).compile()
    app = wired(">a", a=inner).compile(saver)
    app.invoke({}, "t")
    paused = app.get_state("t").config
    for answer in ("yes", "no", "maybe"):
        assert app.invoke(Command(resume=answer), paused)["log"] == ["i", f"j={answer}"]
    assert calls == ["i"]


def test_parallel_tasks_each_get_their_own_answer(saver):
    @task
    def approve(what):
        return f"{what}:{interrupt(what)}"

    @entrypoint(checkpointer=saver)
    def flow(items):
        return [future.result() for future in [approve(item) for item in items]]

    asked = flow.invoke(["pay", "ship"], "t")["__interrupt__"]
    assert flow.invoke(Command(resume={q.id: q.value.upper() for q in asked}), "t") == [
        "pay:PAY",
        "ship:SHIP",
    ]


def test_a_task_whose_failure_nobody_looked_at_fails_the_run():
    @entrypoint()
    def flow(_):
        task(lambda: 1 / 0)()

    with pytest.raises(ZeroDivisionError):
        flow.invoke(1)


def test_a_node_can_ask_for_a_pause_after_its_step(saver):
    app = wired(">a a>b", a=lambda s: {"log": ["a"], "interrupt": True}).compile(saver)
    assert app.invoke({}, "t") == {"log": ["a"]}
    assert app.invoke(None, "t") == {"log": ["a", "b"]}


@pytest.mark.parametrize("how", ["asyncio", "anyio"])
@pytest.mark.parametrize("mode", [None, "updates", "custom"])
def test_cancelling_stops_everything_and_the_thread_goes_on(saver, how, mode):
    running, blocks = set(), [True]

    def waits(name):
        async def node(state):
            running.add(name)
            try:
                await asyncio.sleep(60 * len(blocks))
            finally:
                running.discard(name)
            return {"log": [name]}

        return node

    inner = wired(">i i>j", j=waits("j")).compile()
    app = wired(">a >b", a=inner, b=waits("b")).compile(saver)

    async def consume():
        await app.ainvoke({}, "t", stream_mode=mode)

    async def main():
        async with anyio.create_task_group() as group:
            job = asyncio.create_task(consume()) if how == "asyncio" else group.start_soon(consume)
            while len(running) < 2:
                await asyncio.sleep(0.005)
            if how == "asyncio":
                job.cancel()
                await asyncio.gather(job, return_exceptions=True)
            group.cancel_scope.cancel()
        assert not running
        blocks.clear()
        return await app.ainvoke(None, "t")

    assert asyncio.run(main())["log"] == ["i", "j", "b"]


@pytest.mark.parametrize("mode", ["updates", ["updates", "custom"]])
def test_leaving_a_stream_frees_the_thread(saver, mode):
    app = wired(">a a>b b>c").compile(saver)

    async def main():
        async for _ in app.astream({}, "async", stream_mode=mode):
            break
        return await app.ainvoke(None, "async")

    for _ in app.stream({}, "sync", stream_mode=mode):
        break
    assert app.invoke(None, "sync") == asyncio.run(main()) == {"log": ["a", "b", "c"]}


def test_a_question_can_be_answered_from_inside_the_loop_that_reads_it(saver):
    app = wired(">a", a=asks("a")).compile(saver)
    assert [app.invoke(Command(resume=1), "t") for _ in app.stream({}, "t")] == [{"log": ["a=1"]}]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_node_cannot_run_far_ahead_of_a_slow_reader(is_async):
    written = []

    def floods(state, writer):
        for n in range(3000):
            written.append(writer(n))

    async def floods_async(state, writer):
        for n in range(3000):
            written.append(writer(n))
            await asyncio.sleep(0)

    app = wired(">a", a=floods_async if is_async else floods).compile()

    async def read():
        async for n in app.astream({}, stream_mode="custom"):
            await asyncio.sleep(0.1 * (n == 0))
            yield len(written) - n

    async def leads():
        return [lead async for lead in read()]

    assert max(asyncio.run(leads())) < 300
    if not is_async:
        written.clear()
        leads = [
            time.sleep(0.1 * (n == 0)) or len(written) - n
            for n in app.stream({}, stream_mode="custom")
        ]
        assert len(leads) == 3000 and max(leads) < 300


@pytest.mark.parametrize("limit", [None, 3])
def test_sync_nodes_overlap_up_to_the_limit(limit):
    barrier, running, peak = threading.Barrier(limit or 12, timeout=60), [], []

    def work(n):
        running.append(n)
        peak.append(len(running))
        barrier.wait()
        running.remove(n)

    graph = wired("", w=work).add_conditional_edges(
        START, lambda s: [Send("w", n) for n in range(12)]
    )
    graph.compile().invoke({}, {"max_concurrency": limit})
    assert max(peak) == (limit or 12)


def test_invoke_works_inside_a_running_loop(saver):
    async def main():
        return wired(">a >b").compile(saver).invoke({}, "t")

    assert asyncio.run(main())["log"] == ["a", "b"]


def test_compile_reports_every_mistake_with_its_fix():
    graph = StateGraph(Log).add_node("review", says("r")).add_edge("reviw", "gone")
    graph.add_conditional_edges("review", lambda s: "x", {"x": "missing"})
    with pytest.raises(InvalidGraphError) as raised:
        graph.compile(interrupt_before=["nope"])
    assert len(raised.value.problems) == 5
    assert "Did you mean 'review'?" in str(raised.value)


def test_credentials_in_the_config_are_not_stored(saver):
    given = {"thread_id": "t", "user": "u1", "max_tokens": 5, "api_key": "k", "accessToken": "k"}
    app = wired(">a").compile(saver)
    app.invoke({}, {"configurable": given})
    assert app.get_state("t").metadata == {
        "source": "loop",
        "step": 1,
        "parents": {},
        "user": "u1",
        "max_tokens": 5,
    }


def test_a_graph_without_messages_loads_no_heavy_library():
    program = """
import sys
from stepwell.graph import START, StateGraph
from stepwell.checkpoint.memory import InMemorySaver
graph = StateGraph(dict).add_node("a", lambda s: s).add_edge(START, "a").compile(InMemorySaver())
assert graph.invoke({"x": 1}, "t") == {"x": 1}
assert not {"langchain_core", "langgraph", "pydantic", "asyncio"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("has_saver", [False, True])
def test_a_subgraph_without_the_reducer_hands_back_what_it_was_given(has_saver):
    class Outer(TypedDict):
        calls: Annotated[int, operator.add]
        note: str

    class Inner(TypedDict):
        calls: int
        note: str

    idle = wired(">i", Inner, i=lambda state: None).compile()
    for node in (
        idle,
        lambda state: idle.invoke(state),
        lambda state: state,
        lambda state: {**state, "note": "seen"},
        lambda state: {"calls": state["calls"]},
    ):
        graph = wired(">a", Outer, a=wired(">i", Inner, i=node).compile())
        app = graph.compile(has_saver and InMemorySaver())
        assert app.invoke({"calls": 5, "note": ""}, "t")["calls"] == 5


def test_a_share_that_a_subgraph_gave_before_a_pause_is_added():
    class Inner(TypedDict):
        log: list

    inner = wired(">i i>j", Inner, i=says("same"), j=lambda state: interrupt("ok?") and None)
    app = wired(">a", a=inner.compile()).compile(InMemorySaver())
    app.invoke({"log": ["same"]}, "t")
    assert app.invoke(Command(resume=True), "t")["log"] == ["same", "same"]


def test_an_assignment_that_failed_adds_nothing():
    def parse(state):
        with contextlib.suppress(ValueError):
            state["total"] = int("many")
        return state

    assert wired(">a", Replaced, a=parse).compile().invoke({"total": 5})["total"] == 5
