"""Unusual but legitimate ways of writing a program."""

import asyncio
import collections
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypedDict

from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AnyMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel

from tests.differential.packages import on_both, thread
from tests.engine.support import says, wired


class Box(TypedDict):
    x: Any


class Meter(TypedDict):
    calls: Annotated[int, operator.add]
    log: Annotated[list, operator.add]
    note: str


@on_both
def test_a_parsed_answer_in_every_place_that_stores(lg):
    chain = FakeListChatModel(responses=["你好"]) | StrOutputParser()
    ask = lg.task(cache_policy=lg.CachePolicy())(lambda: chain.invoke("q"))

    def node(state, store):
        store.put(("u",), "k", {"text": chain.invoke("q")})
        return {"x": [ask().result(), lg.interrupt(chain.invoke("q"))]}

    graph, store = wired(">a", Box, lg, a=node), lg.InMemoryStore()
    app = graph.compile(lg.InMemorySaver(), store=store, cache=lg.InMemoryCache())
    yield app.invoke({"x": chain.invoke("q")}, thread())
    yield app.invoke(lg.Command(resume=chain.invoke("q")), thread())
    yield [item.value for item in store.search(("u",), filter={"text": "你好"})]


@on_both
def test_a_node_assigns_its_share_and_returns_the_state(lg):
    def spend(state):
        usage = {"calls": 7}
        state["calls"], state["log"] = usage["calls"], ["called"]
        return state

    def count(state):
        state["calls"] += 1
        return state

    def one(state):
        state["calls"] = 1
        return state

    def guarded(state):
        assert state["calls"] < 100
        state["calls"] = 5
        return state

    class Counted(TypedDict):
        calls: Annotated[int, operator.add]

    for node in one, guarded:
        yield wired(">a a>b b>c", Counted, lg, a=node, b=node, c=node).compile().invoke({})
    for saver in None, lg.InMemorySaver():
        app = wired(">a a>b b>c", Meter, lg, a=spend, b=spend, c=spend).compile(saver)
        yield app.invoke({"calls": 100}, thread())
        yield wired(">a >b", Counted, lg, a=count, b=count).compile(saver).invoke({}, thread("u"))


@on_both
def test_a_subgraph_without_the_reducer_gives_the_same_share_each_time(lg):
    class Inner(TypedDict):
        calls: int
        log: list
        note: str

    def passes_on(state):
        return {"calls": 1, "log": [len(str(state)) and "searched"]}

    def plain(state):
        return {"calls": 1, "log": ["searched"]}

    nested = wired(">k", Inner, lg, k=plain).compile()
    for node in passes_on, plain, nested, lambda state: {**state, "calls": 1, "log": []}:
        inner = wired(">i i>j", Inner, lg, i=node, j=lambda state: None).compile()
        graph = wired(">a a>b b>c", Meter, lg, a=inner, b=inner, c=inner)
        for saver in None, lg.InMemorySaver():
            yield graph.compile(saver).invoke({"note": ""}, thread())


class Early(BaseModel):
    items: "Annotated[list[Late], operator.add]" = []


class Late(BaseModel):
    n: int


@on_both
def test_a_model_names_a_class_that_is_defined_after_it(lg):
    nodes = {name: lambda state, n=n: {"items": [Late(n=n)]} for n, name in enumerate("ab")}
    yield wired(">a a>b", Early, lg, **nodes).compile().invoke({})


@on_both
def test_a_model_as_input_takes_messages_in_any_form(lg):
    class Given(BaseModel):
        messages: Annotated[list[AnyMessage], lg.add_messages]

    class Whole(Given):
        n: int = 0

    graph = lg.StateGraph(Whole, input_schema=Given).add_node("a", lambda s: {"n": len(s.messages)})
    app = graph.add_edge(lg.START, "a").compile()
    yield app.invoke({"messages": [{"role": "user", "content": "hi"}, ("ai", "hello")]})


@on_both
def test_a_partial_declares_no_schema_and_no_routes(lg):
    def node(settings: Late, state: Box):
        return {"x": [settings.n, sorted(state)]}

    def route(state, to) -> Literal["__end__"]:
        return to

    graph = wired(">a", lg=lg, a=functools.partial(node, Late(n=3)), b=says("b"))
    yield graph.add_conditional_edges("a", functools.partial(route, to="b")).compile().invoke({})


@on_both
def test_parameters_with_our_names_and_other_types_keep_their_defaults(lg):
    class VectorStore:
        pass

    def node(state, store: VectorStore = "mine", writer: Callable = str.upper):
        return {"x": [store, writer("lu xun")]}

    yield wired(">a", Box, lg, a=node).compile(store=lg.InMemoryStore()).invoke({})


@on_both
def test_a_task_with_only_injected_parameters(lg):
    @lg.task
    def who(config: RunnableConfig):
        return config["configurable"]["thread_id"]

    @lg.task
    def what(*, runtime):
        return type(runtime).__name__

    yield lg.entrypoint()(lambda _: [who().result(), what().result()]).invoke(1, thread())


@on_both
def test_a_subgraph_streams_the_fields_that_its_caller_asked_for(lg):
    class Inner(Box):
        own: str

    graph = lg.StateGraph(Inner, output_schema=Box).add_edge(lg.START, "i")
    inner = graph.add_sequence([("i", lambda s: {"own": "o"}), ("j", lambda s: {"x": 2})]).compile()
    yield inner.invoke({"x": 1}, stream_mode="updates")
    for node in (
        inner,
        lambda state: inner.invoke(state),
        lambda state: inner.invoke(state, output_keys=["own"]) and None,
        lambda state: list(inner.stream(state)) and None,
    ):
        app = wired(">a", Box, lg, a=node).compile()
        yield list(app.stream({"x": 1}, stream_mode=["values", "updates"], subgraphs=True))


@on_both
async def test_the_next_turn_follows_a_break_from_events(lg):
    model = FakeListChatModel(responses=["hello"])

    async def reply(state):
        return {"x": (await model.ainvoke("q")).content}

    app = wired(">a", Box, lg, a=reply).compile(lg.InMemorySaver())

    async def turn():
        async for event in app.astream_events({"x": ""}, thread(), version="v2"):
            if event["event"] == "on_chat_model_end":
                return event["data"]["output"].content
        raise AssertionError("the model never ended")

    yield [await turn(), await turn()]


@on_both
async def test_a_graph_that_a_node_leaves_running(lg):
    for head_start in 0, 20:
        started, may_end = [], asyncio.Event()

        async def slow(state, may_end=may_end):
            await may_end.wait()
            return {"x": "remembered"}

        inner = wired(">i i>j", Box, lg, i=slow, j=lambda state: None).compile()

        async def node(state, inner=inner, started=started, head_start=head_start):
            started.append(asyncio.create_task(inner.ainvoke({"x": 0})))
            for _ in range(head_start):
                await asyncio.sleep(0)
            return {"x": 1}

        app = wired(">a", Box, lg, a=node).compile(lg.InMemorySaver())
        yield await app.ainvoke({}, thread())
        may_end.set()
        yield await started[0], (await app.aget_state(thread())).values


@on_both
def test_a_node_uses_its_own_config(lg):
    saver = lg.InMemorySaver()
    inner = wired(">i", Box, lg, i=lambda state: {"x": 1}).compile(saver)

    def node(state, config):
        other = {**config, "configurable": {**config["configurable"], "thread_id": "other"}}
        return {"x": [app.get_state(config).values, inner.invoke({}, other)]}

    app = wired(">a", Box, lg, a=node).compile(saver)
    yield app.invoke({}, thread())


@on_both
def test_a_router_reads_a_cached_property_and_has_a_default_path(lg):
    for base, declare in (BaseModel, lambda cls: cls), (object, dataclasses.dataclass):

        @declare
        class State(base):
            n: int = 1

            @functools.cached_property
            def size(self):
                return "large" if self.n > 1 else "small"

        graph = wired(">a", State, lg, a=lambda s: {"n": 2}, b=lambda s: {"n": 3})
        paths = collections.defaultdict(lambda: "b", small=lg.END)
        yield graph.add_conditional_edges("a", lambda s: s.size, paths).compile().invoke({"n": 1})


@on_both
def test_a_reducer_that_replaces_is_given_the_whole_list(lg):
    class Tags(TypedDict):
        tags: Annotated[list, lambda old, new: sorted(set(new))]

    class Inner(TypedDict):
        tags: list

    def extend(state):
        state["tags"].extend([9, 0])
        return state

    inner = wired(">i", Inner, lg, i=lambda state: {"tags": [*state["tags"], 9, 0]}).compile()
    for node in extend, inner:
        yield wired(">a", Tags, lg, a=node).compile().invoke({"tags": [1, 2]})
