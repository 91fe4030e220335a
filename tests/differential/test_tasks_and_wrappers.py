"""Futures, cache keys and edits of calls, and a graph among LangChain's and a test's own tools."""

import asyncio
import enum
import operator
import re
import threading
from typing import Annotated, Any, TypedDict
from unittest.mock import create_autospec

import pydantic
import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.context import collect_runs

from tests.differential.packages import STEPWELL, on_both, raised, thread
from tests.engine.support import wired


class Box(TypedDict):
    x: Any


class Answer(pydantic.BaseModel):
    n: int


class ApiError(Exception):
    def __init__(self, text, *, detail):
        super().__init__(text)
        self.detail = detail


def fails(error):
    raise error


@on_both
def test_a_caught_error_of_a_task_is_whole_after_a_pause(lg):
    for fail, kind, describe in [
        (lambda: Answer(n="x"), pydantic.ValidationError, lambda e: e.error_count()),
        (lambda: fails(ApiError("no", detail=429)), ApiError, lambda e: e.detail),
        (
            lambda: fails(ApiError("no", detail=threading.Lock())),
            ApiError,
            lambda e: e.detail.locked(),
        ),
        (lambda: fails(OSError(2, "gone", "a.csv")), FileNotFoundError, lambda e: e.filename),
    ]:

        def flow(_, fail=fail, kind=kind, describe=describe):
            try:
                return lg.task(fail)().result()
            except kind as error:
                return [describe(error), lg.interrupt("by hand?")]

        app = lg.entrypoint(checkpointer=lg.InMemorySaver())(flow)
        app.invoke(1, thread())
        yield app.invoke(lg.Command(resume="yes"), thread())


@on_both
async def test_cancelling_a_future_stops_its_task_and_no_other(lg):
    seen = []

    @lg.task
    async def waits(began):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("stopped")

    @lg.task
    async def quick():
        await asyncio.sleep(0)
        return "done"

    @lg.entrypoint()
    async def flow(_):
        future, queued = waits(began := asyncio.Event()), quick()
        await began.wait()
        future.cancel()
        return [await queued, await quick()]

    for limit in None, 2:
        yield await flow.ainvoke(1, {"max_concurrency": limit}), seen


@on_both
def test_a_task_that_is_cancelled_before_it_begins_never_runs(lg):
    ran, may_end = [], threading.Event()

    @lg.task
    def job(number):
        may_end.wait(30)
        ran.append(number)

    @lg.entrypoint()
    def flow(_):
        futures = [job(number) for number in range(6)]
        cancelled = [future.cancel() for future in futures[3:]]
        may_end.set()
        return cancelled, [future.result() for future in futures[:3]]

    yield flow.invoke(1, {"max_concurrency": 2}), sorted(ran)


@on_both
def test_a_subgraph_call_is_given_its_edited_input(lg):
    class Order(TypedDict):
        amount: int
        paid: Any

    def outer(inner, then=lambda: None):
        called = wired(">i", Box, lg, i=inner).compile()

        def pay(state):
            paid = called.invoke({"x": state["amount"]})["x"]
            then()
            return {"paid": paid}

        return wired(">a a>b", Order, lg, a=lambda state: {}, b=pay).compile(lg.InMemorySaver())

    app = outer(lambda state: {"x": 1 / state["x"]})
    yield raised(app.invoke, {"amount": 0}, thread())
    app.update_state(thread(), {"amount": 2})
    yield app.invoke(None, thread())
    for app in (
        outer(lambda state: {"x": lg.interrupt("pay?") and state["x"]}),
        outer(lambda state: {"x": state["x"] * 2}, lambda: lg.interrupt("pay?")),
    ):
        app.invoke({"amount": 1000}, thread())
        app.update_state(thread(), {"amount": 10})
        yield app.invoke(lg.Command(resume=True), thread())


class Tagged(str):
    def __init__(self, _):
        self.language = "en"


@pytest.mark.parametrize(
    "pair",
    [
        (Tagged("a"), Tagged("b")),
        (ApiError("a", detail=1), ApiError("b", detail=1)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Answer, Tagged),
        (fails, thread),
        (re.compile("a").match, re.compile("b").match),
    ],
    ids=range(6),
)
def test_a_cache_tells_apart_whatever_arguments_differ(pair):
    """Stepwell alone: LangGraph's hits vary from run to run."""
    lg, calls = STEPWELL, []

    @lg.task(cache_policy=lg.CachePolicy())
    def counted(value):
        calls.append(None)
        return len(calls)

    flow = lg.entrypoint(cache=lg.InMemoryCache())
    assert flow(lambda _: [counted(one).result() for one in pair * 2]).invoke(1) == [1, 2, 1, 2]


@on_both
def test_a_listener_that_no_config_names(lg):
    with collect_runs() as runs:
        wired(">a", lg=lg).compile().invoke({})
    yield [(run.name, [child.name for child in run.child_runs]) for run in runs.traced_runs]


@on_both
def test_a_wrapped_graph_still_has_its_threads(lg):
    app = wired(">a", lg=lg).compile(lg.InMemorySaver())
    app.invoke({}, thread())
    for wrapped in (
        app.with_types(input_type=Box),
        app.bind(durability="sync"),
        app.with_listeners(on_end=lambda run: None),
        app.with_fallbacks([app]),
    ):
        yield wrapped.get_state(thread()).values
    mock = create_autospec(type(app))
    yield [hasattr(mock, name) for name in ("batch", "abatch", "astream_events", "get_graph")]


@on_both
def test_a_node_is_tried_by_itself_or_swapped(lg):
    config = {"configurable": {"__pregel_runtime": lg.Runtime(context=5)}}
    graph = wired(">a", Box, lg, a=lambda state, runtime: {"x": runtime.context})
    yield graph.compile().nodes["a"].invoke({}, config)
    yield RunnableLambda(lambda _: lg.get_runtime().context).invoke(1, config)
    graph.nodes["a"].runnable = RunnableLambda(lambda state: {"x": "fake"})
    yield graph.compile().invoke({})


@on_both
def test_odd_options_and_declarations(lg):
    class Plan(enum.StrEnum):
        PRO = "pro"

    @pydantic.dataclasses.dataclass
    class Logged:
        log: Annotated[list, operator.add] = pydantic.Field(default_factory=list)

    @lg.task
    def pages():
        yield from (1, 2)

    app = wired(">a", Logged, lg).compile(lg.InMemorySaver())
    yield list(
        app.stream(
            {}, thread(metadata={"plan": Plan.PRO, "by": Tagged("x")}), stream_mode=("updates",)
        )
    )
    yield len(list(app.get_state_history(thread(), filter={"plan": "pro"})))
    yield raised(app.invoke, {}, thread(), output_keys=["nope"])
    yield lg.entrypoint()(lambda _: list(pages().result())).invoke(1)
    yield [bool(cls[Any]) for cls in (lg.Interrupt, lg.CachePolicy, lg.entrypoint)]
