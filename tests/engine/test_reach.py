"""Only the fields that a function can reach are watched or copied, so no way in may be missed."""

import asyncio
import operator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import END, MessagesState, add_messages
from stepwell.prebuilt import ToolNode
from stepwell.types import Overwrite, RetryPolicy, interrupt
from tests.engine.support import past, wired

KEY = "box"


class Case(TypedDict):
    box: Any
    bo: Any
    other: Any


def put(box):
    box[0]["seen"] = True


def helper(state):
    put(state["box"])


def by_alias(state):
    alias = state
    put(alias["box"])


def by_closure(state):
    (lambda: put(state["box"]))()


def by_unpacking(state):
    match state:
        case {"box": box}:
            put(box)


class Methods:
    def by_key(self, state):
        put(state["box"])

    def __call__(self, state):
        put(state["box"])


WAYS = [
    lambda state: put(state["box"]),
    lambda state: put(state.get("box")),
    lambda state: put(state.get("box", [])),
    lambda state: put(state.get("absent", state["box"])),
    lambda state: put(state.get("bo" + KEY[2:])),
    lambda state: put(state.get("BOX".lower())),
    lambda state: put(state.get("bo" if not KEY else "box")),
    lambda state: put(state[KEY]),
    lambda state: put(state["box"]) if "box" in state else None,
    lambda state: put((state if KEY else {})["box"]),
    lambda state: put(next(map(state.get, ["box"]))),
    lambda state: put(next(iter(state.values()))),
    lambda state: put({**state}["box"]),
    lambda state: put(locals()["state"]["box"]),
    lambda state: [put(state[key]) for key in ["box"]].pop(),
    lambda state: helper(state),
    lambda *args: helper(*args),
    lambda state: RunnableLambda(helper),
    by_alias,
    by_closure,
    by_unpacking,
    Methods().by_key,
    Methods(),
]


def given(size=1):
    return {"box": [{"id": n} for n in range(size)], "bo": [], "other": [1]}


@pytest.mark.parametrize("way", range(len(WAYS)))
@pytest.mark.parametrize("size", [1, 3000])
def test_an_edit_is_stored_however_the_field_was_reached(way, size):
    app = wired(">a", Case, a=WAYS[way]).compile(InMemorySaver())
    app.invoke(given(size), "t")
    assert [one.values["box"][0] for one in past(app)[1:]] == [{"id": 0}, {"id": 0, "seen": True}]


@pytest.mark.parametrize("way", range(len(WAYS)))
@pytest.mark.parametrize("size", [1, 100])
def test_a_sibling_does_not_see_it_and_it_outlasts_a_pause(way, size):
    seen = []

    def b(state):
        seen.append(dict(state["box"][0]))
        interrupt("go on?")

    app = wired(">a >b", Case, a=WAYS[way], b=b).compile(InMemorySaver())
    app.invoke(given(size), {"configurable": {"thread_id": "t"}, "max_concurrency": 1})
    assert seen == [{"id": 0}]
    assert app.get_state("t").values["box"][0] == {"id": 0, "seen": True}


def test_an_async_node_and_a_router_reach_their_own_fields():
    async def a(state):
        put(state["box"])

    def route(state):
        state["other"].append(2)
        return END

    app = wired(">a", Case, a=a).add_conditional_edges("a", route).compile(InMemorySaver())
    asyncio.run(app.ainvoke(given(), "t"))
    assert past(app)[-1].values == {"box": [{"id": 0, "seen": True}], "bo": [], "other": [1, 2]}


def test_a_field_that_a_node_has_kept_hold_of_stays_watched():
    kept = []
    nodes = {"a": lambda state: kept.append(state["box"]), "b": lambda state: put(kept[0])}
    app = wired(">a a>b", Case, **nodes).compile(InMemorySaver())
    app.invoke(given(), "t")
    assert ["seen" in one.values["box"][0] for one in past(app)[1:]] == [False, False, True]


def test_a_callback_handler_reaches_every_field():
    class Editing(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, name=None, **_):
            if name == "a":
                helper(inputs)

    app = wired(">a", Case, a=lambda state: None).compile(InMemorySaver())
    app.invoke(given(), {"configurable": {"thread_id": "t"}, "callbacks": [Editing()]})
    assert past(app)[-1].values["box"] == [{"id": 0, "seen": True}]


def test_a_reducer_reaches_its_field():
    def mark(old, new):
        if old:
            put(old)
        return old + new

    class Marked(TypedDict):
        box: Annotated[list, mark]

    app = wired(">a", Marked, a=lambda state: {"box": [2]}).compile(InMemorySaver())
    app.invoke({"box": [{}]}, "t")
    assert past(app)[-1].values["box"] == [{"seen": True}, 2]


def test_a_node_may_edit_the_output_of_a_subgraph_that_never_read_it():
    inner = wired(">a", MessagesState, a=lambda state: None).compile()

    def outer(state):
        output = inner.invoke(state)
        output["messages"][0].content = "edited"
        return output

    app = wired(">a", MessagesState, a=outer).compile(InMemorySaver())
    app.invoke({"messages": [AIMessage("first")]}, "t")
    assert [message.content for message in past(app)[-1].values["messages"]] == ["edited"]


@dataclass
class Usage:
    tokens: int = 0

    def __add__(self, other):
        self.tokens += other.tokens
        return self


@pytest.mark.parametrize("hint", [Usage, Any, object])
@pytest.mark.parametrize("edges", [">a a>b", ">a >b"])
def test_an_operator_that_edits_its_operand_counts_each_update_once(hint, edges):
    class Metered(TypedDict):
        usage: Annotated[hint, operator.add]

    def spend(state):
        return {"usage": Usage(5)}

    graph = wired(edges, Metered, a=spend, b=spend).add_conditional_edges("b", lambda state: END)
    app = graph.compile(InMemorySaver())
    app.invoke({"usage": Overwrite(Usage(1))}, "t")
    assert past(app)[-1].values == {"usage": Usage(11)}


def test_the_class_of_the_state_reaches_every_field_of_a_node_that_only_reads():
    @dataclass
    class Queue:
        messages: Annotated[list, add_messages]
        queue: list = field(default_factory=list)

        def __post_init__(self):
            self.queue.sort()

    def ask(state):
        return {"queue": list(range(20, 0, -1)), "messages": [AIMessage("")]}

    app = wired(">a a>b", Queue, a=ask, b=ToolNode([])).compile(InMemorySaver())
    app.invoke({"messages": []}, "t")
    assert past(app)[-1].values["queue"] == list(range(1, 21))


def test_a_function_whose_code_is_reloaded_is_read_again():
    def a(state):
        return None

    app = wired(">a", Case, a=a).compile(InMemorySaver())
    app.invoke(given(), "first")
    a.__code__ = helper.__code__
    app.invoke(given(), "t")
    assert past(app)[-1].values["box"] == [{"id": 0, "seen": True}]


class Modelled(BaseModel):
    box: list[dict[str, Any]]
    other: list[dict[str, Any]]

    def fill(self):
        put(self.box)

    @property
    def same_box(self):
        return self.box


def by_augmenting(state):
    state.box += []
    put(state.box)


@pytest.mark.parametrize("edges", [">a", ">a >b"])
@pytest.mark.parametrize("has_saver", [False, True])
@pytest.mark.parametrize(
    "way",
    [
        lambda state: put(state.box),
        lambda state: state.fill(),
        lambda state: put(state.same_box),
        lambda state: put(state.__dict__["box"]),
        lambda state: put(getattr(state, KEY)),
        lambda state: RunnableLambda(Modelled.fill),
        by_augmenting,
    ],
)
def test_an_edit_to_what_validation_has_copied_is_kept(way, has_saver, edges):
    graph = wired(edges, Modelled, a=way, b=lambda state: len(state.other) and None)
    output = graph.compile(has_saver and InMemorySaver()).invoke({"box": [{}], "other": [{}]}, "t")
    assert output == {"box": [{"seen": True}], "other": [{}]}


@pytest.mark.parametrize("routes", [False, True])
@pytest.mark.parametrize(
    ("edit", "contents"),
    [
        (lambda chat: None, ["a", "b", "c", "new", "last"]),
        (lambda chat: setattr(chat[1], "id", "x"), ["a", "new", "c", "last"]),
        (lambda chat: chat.append(AIMessage("gone", id="x")), ["a", "b", "c", "new", "last"]),
        (lambda chat: setattr(chat[0], "id", "y"), ["last", "b", "c", "new"]),
        (lambda chat: chat.append(("user", "raw")), ["a", "b", "c", "raw", "new", "last"]),
    ],
)
def test_a_message_replaces_one_whose_id_was_edited_in_place(edit, contents, routes):
    def says(text, name=None):
        return lambda state: {"messages": [AIMessage(text, id=name)]}

    def edits(state):
        edit(state["messages"])
        return {"messages": [AIMessage("new", id="x")]}

    nodes = {"b": says("b"), "c": says("c"), "d": edits, "e": says("last", "y")}
    graph = wired(">b b>c c>d d>e", MessagesState, **nodes)
    if routes:
        graph.add_conditional_edges("d", lambda state: "e")
    output = graph.compile(InMemorySaver()).invoke({"messages": ["a"]}, "t")
    assert [message.content for message in output["messages"]] == contents


@pytest.mark.parametrize("by_router", [False, True])
def test_a_retry_without_a_saver_undoes_the_edits_of_the_node_and_its_routers(by_router):
    attempts = []

    def grows(state):
        state["box"].append(len(attempts))
        return END if by_router else None

    def fails_once(state):
        attempts.append(None)
        if len(attempts) == 1:
            raise ConnectionError
        return END

    policy = {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}
    graph = wired(">a", Case, a=((lambda state: None) if by_router else grows, policy))
    if by_router:
        graph.add_conditional_edges("a", grows)
    assert graph.add_conditional_edges("a", fails_once).compile().invoke({"box": []})["box"] == [1]


def test_a_retry_without_a_saver_undoes_the_edits_of_a_runnable_that_the_node_returned():
    def grows_and_fails_once(state):
        state["box"].append(len(attempts))
        attempts.append(None)
        if len(attempts) == 1:
            raise ConnectionError

    attempts, policy = [], {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}
    graph = wired(">a", Case, a=(lambda state: RunnableLambda(grows_and_fails_once), policy))
    assert graph.compile().invoke({"box": []})["box"] == [1]


def test_a_retry_without_a_saver_restores_every_field_that_holds_the_edited_object():
    def edits_and_fails_once(state):
        if not attempts:
            attempts.append(put(state["box"]))
            raise ConnectionError

    attempts, policy = [], {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}
    nodes = {"a": lambda state: {"box": state["other"]}, "b": (edits_and_fails_once, policy)}
    assert wired(">a a>b", Case, **nodes).compile().invoke({"other": [{}]})["other"] == [{}]
