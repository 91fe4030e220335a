"""Schemas, reducers, channels and edits."""

import dataclasses
import enum
import operator
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from pydantic import BaseModel

from tests.differential.packages import on_both, raised, thread
from tests.engine.support import Log, says, wired


def history(app, config=None):
    return [
        (s.values, s.next, s.metadata, [(t.name, t.result) for t in s.tasks])
        for s in app.get_state_history(config or thread())
    ]


@on_both
def test_what_a_node_may_return(lg):
    for returned in (
        {},
        None,
        [lg.Command(update={"x": 1}), lg.Command(update={"log": [1]}), {"log": [2]}],
        lg.Command(update=[("log", [1]), ("log", [2])]),
        lg.Command(goto=lg.END),
        lg.Command(goto=["b", lg.Send("b", {})]),
        {"log": {"__overwrite__": [5]}},
        {"log": lg.Overwrite([5])},
        RunnableLambda(says("runnable")),
    ):
        app = wired(">a", lg=lg, a=lambda s, r=returned: r, b=says("b")).compile()
        yield app.invoke({"log": [0]})
        yield sorted(map(repr, app.stream({"log": [0]})))
    for returned in (3, [], {"log": None}, lg.Command(graph=lg.Command.PARENT)):
        yield raised(wired(">a", lg=lg, a=lambda s, r=returned: r).compile().invoke, {})


@on_both
def test_models_and_dataclasses_as_state(lg):
    class Model(BaseModel):
        a: int = 1
        b: str | None = None
        d: Annotated[list, operator.add] = []
        e: int | None = 5

    @dataclasses.dataclass
    class Data:
        a: int = 1
        b: str | None = None
        e: int | None = 5

    for cls in (Model, Data):
        for given in ({}, {"a": "2"}, cls(), cls(e=None)):
            yield wired(">a", cls, lg, a=lambda s: None).compile().invoke(given)
        for node in (lambda s: s, lambda s, cls=cls: cls(a=3)):
            app = wired(">a", cls, lg, a=node).compile(lg.InMemorySaver())
            yield list(
                app.stream({"b": "x"}, thread(), stream_mode=["updates", "values"], version="v2")
            )
            yield app.invoke({"e": 7}, thread(), version="v2").value
    yield raised(wired(">a", Model, lg).compile().invoke, {"a": "x"})


@on_both
def test_input_output_and_private_schemas(lg):
    class Given(TypedDict):
        x: int

    class Private(TypedDict):
        secret: str

    def reads_private(state: Private):
        return {"log": [dict(state)], "x": 2}

    graph = lg.StateGraph(Log, input_schema=Given, output_schema=Given)
    graph.add_sequence([("a", lambda s: {"secret": str(s)}), reads_private]).set_entry_point("a")
    app = graph.compile(lg.InMemorySaver())
    yield app.invoke({"x": 1, "log": ["not an input"]}, thread())
    yield history(app)
    for keys in ("log", ["x", "secret"]):
        yield app.invoke({}, thread(), output_keys=keys)
        yield list(app.stream({}, thread(), output_keys=keys, stream_mode=["values", "updates"]))


@on_both
def test_a_state_that_is_one_value(lg):
    for schema, given, node in (
        (Annotated[list, operator.add], [0], lambda s: [len(s)]),
        (int, 1, lambda n: n + 1),
        (dict, {"z": 1}, lambda s: {"q": s["z"]}),
    ):
        app = wired(">a", schema, lg, a=node).compile(lg.InMemorySaver())
        yield list(app.stream(given, thread(), stream_mode=["values", "updates"]))
        yield app.invoke(given, thread())
        yield app.get_state(thread()).values


@on_both
def test_where_reducers_start(lg):
    class State(TypedDict):
        a: Annotated[int, operator.add]
        b: Annotated[list | None, operator.add]
        c: Annotated[Sequence[int], operator.add]
        d: Annotated[dict[str, int], operator.or_]
        e: Annotated[Any, lambda old, new: (old, new)]
        f: NotRequired[Annotated[list, operator.add]]
        g: Annotated[str, "only a description"]

    yield (
        wired(">a", State, lg, a=lambda s: {"e": 2, "b": [1]}).compile().invoke({"e": 1, "g": "x"})
    )


@on_both
def test_special_channels(lg):
    class State(Log):
        flash: Annotated[int, lg.EphemeralValue]
        client: Annotated[Any, lg.UntrackedValue(object)]
        batched: Annotated[list, lg.DeltaChannel(lambda old, writes: old + sum(writes, []))]  # noqa: RUF017
        left: lg.RemainingSteps
        last: lg.IsLastStep

    def look(state):
        return {
            "log": [str(state.get(key)) for key in ("flash", "client", "left", "last")],
            "batched": [1],
        }

    sets = lambda s: {"flash": 1, "client": print}  # noqa: E731
    app = wired(">a a>b a>c c>d", State, lg, a=sets, b=look, c=look, d=look).compile(
        lg.InMemorySaver()
    )
    yield str(app.invoke({"flash": 0}, thread(recursion_limit=4)))
    yield [snapshot.values for snapshot in app.get_state_history(thread())]


@on_both
def test_add_messages(lg):
    old = [HumanMessage("a", id="1")]
    for new in (
        [RemoveMessage("1"), HumanMessage("b", id="1")],
        [HumanMessage("b", id="2"), RemoveMessage("2")],
        [HumanMessage("b", id="2"), HumanMessage("c", id="2")],
        ["x", RemoveMessage(lg.REMOVE_ALL_MESSAGES), "y"],
        AIMessageChunk("c"),
        ("user", "x"),
        {"role": "assistant", "content": "d", "id": "1"},
    ):
        yield lg.add_messages(old, new)
    yield raised(lg.add_messages, old, RemoveMessage("2"))
    converts = lg.add_messages(format="langchain-openai")
    yield [m.content for m in converts(old, AIMessage([{"type": "text", "text": "t"}]))]
    reply = lambda s: {"messages": [("ai", "t"), {"role": "ai", "content": "d"}]}  # noqa: E731
    app = wired(">a", lg.MessagesState, lg, a=reply).compile(lg.InMemorySaver())
    yield list(app.stream({"messages": "hi"}, thread(), stream_mode=["updates", "values"]))


@on_both
def test_routers(lg):
    class Name(enum.StrEnum):
        B = "b"

    def hinted(state) -> Literal["b", "__end__"]:
        return "b"

    for router, paths in (
        (lambda s: True, {True: "b", False: lg.END}),
        (lambda s: Name.B, None),
        (lambda s: ["b", "c"], ["b", "c"]),
        (lambda s: ("c", lg.Send("b", {})), {"c": "c"}),
        (RunnableLambda(lambda s: "c", name="pick"), None),
        (hinted, None),
    ):
        graph = wired(">a", lg=lg, b=says("b"), c=says("c"))
        yield graph.add_conditional_edges("a", router, paths).compile().invoke({})


@on_both
def test_what_is_injected(lg):
    @dataclasses.dataclass
    class Context:
        user: str

    def node(state, config: RunnableConfig, runtime, *, store, writer):
        store.put(("users",), runtime.context.user, {"n": 1})
        writer(lg.get_runtime().context.user)
        info, given = runtime.execution_info, config["configurable"]
        seen = [given["k"], lg.get_config()["metadata"], info.thread_id, info.node_attempt]
        return {"log": [*seen, lg.get_store().get(("users",), "u").value, config["tags"]]}

    graph = lg.StateGraph(Log, Context).add_node(node, metadata={"m": 1}).add_edge(lg.START, "node")
    app = graph.compile(lg.InMemorySaver(), store=lg.InMemoryStore()).with_config(tags=["t"])
    config = {"configurable": {"thread_id": 1, "k": "v"}}
    yield list(app.stream({}, config, context={"user": "u"}, stream_mode=["custom", "updates"]))


@on_both
def test_the_recursion_limit(lg):
    app = wired(">a a>b", lg=lg).compile(lg.InMemorySaver())
    for limit in (1, 2):
        yield raised(app.invoke, {}, thread(str(limit), recursion_limit=limit))
        yield app.invoke(None, thread(str(limit)))
    yield app.invoke({}, thread(recursion_limit=3))


@on_both
def test_edits(lg):
    app = wired(">a a>b b>c", lg=lg).compile(lg.InMemorySaver(), interrupt_before=["b"])
    app.update_state(thread(), {"x": 1})
    app.invoke(None, thread())
    for values, node in (
        ({"x": 2}, None),
        (None, None),
        ({"x": 3}, "b"),
        (None, "a"),
        ({"x": 4}, lg.START),
        (None, "__copy__"),
        (None, lg.END),
    ):
        app.update_state(thread(), values, node)
        yield app.get_state(thread())[:2], app.get_state(thread()).metadata
    yield raised(app.update_state, thread(), {"x": 1}, "gone")
    update = lg.StateUpdate
    app.bulk_update_state(
        thread("bulk"),
        [
            [update({"x": 1}, "__input__")],
            [update({"x": 2}, lg.START)],
            [update({"log": [1]}, "a"), update({"log": [2]}, "a")],
        ],
    )
    yield [step[:3] for step in history(app, thread("bulk"))]


@on_both
def test_reading_history(lg):
    app = wired(">a a>b", lg=lg).compile(saver := lg.InMemorySaver())
    for user in ("u1", "u2"):
        app.invoke({}, thread(metadata={"user": user}))
    middle = list(app.get_state_history(thread()))[3].config
    for options in (
        {"limit": 2},
        {"filter": {"user": "u1"}},
        {"before": middle, "limit": 2},
        {"filter": {"source": "input"}, "limit": 1},
    ):
        yield [s.metadata for s in app.get_state_history(thread(), **options)]
        yield [(t.config, t.metadata, t.parent_config) for t in saver.list(thread(), **options)]
    yield (
        app.get_state(middle),
        app.get_state(thread("none")),
        saver.get(thread())["channel_values"],
    )
    saver.delete_thread("t")
    yield saver.get_tuple(thread()), raised(app.invoke, None, thread()), raised(app.invoke, {})


@on_both
def test_mistakes_in_a_graph(lg):
    yield raised(wired("a>b", lg=lg).compile)
    yield raised(wired(">a", lg=lg).add_edge("a", "gone").compile)
    yield raised(wired(">a", lg=lg).compile, interrupt_before=["gone"])
    yield raised(wired(">a", lg=lg).compile, 3)
    for name in ("a", "x:y", lg.END):
        yield raised(wired(">a", lg=lg).add_node, name, says("x"))
    yield raised(lg.interrupt, 1)
