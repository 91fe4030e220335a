"""Stored forms are reused for values that are known, and never for those that have been edited."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import MessagesState
from stepwell.types import Command, Send, interrupt
from tests.engine.support import past, wired


class Listed(TypedDict):
    rows: list
    log: Annotated[list, operator.add]


def rows(count=100):
    return [{"id": n, "tags": []} for n in range(count)]


def tags_seen(state):
    return {"log": [state["rows"][50]["tags"][:]]}


@pytest.mark.parametrize("edges", [">a", ">a >b"])
def test_a_subgraph_is_given_what_its_caller_has_just_edited(edges):
    inner = wired(">look", Listed, look=tags_seen).compile()

    def a(state):
        state["rows"][50]["tags"].append("edited")
        return {"log": inner.invoke({"rows": state["rows"]})["log"]}

    app = wired(edges, Listed, a=a, b=lambda state: None).compile(InMemorySaver())
    assert app.invoke({"rows": rows()}, "t")["log"] == [["edited"]]


@pytest.mark.parametrize("checkpointer", [None, True, False])
def test_a_subgraphs_edits_are_hidden_from_its_sibling(checkpointer):
    def edit(state):
        state["rows"][50]["tags"].append("edited")

    inner = wired(">edit", Listed, edit=edit).compile(checkpointer)
    app = wired(">a >b", Listed, a=inner, b=tags_seen).compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t"}, "max_concurrency": 1}
    assert app.invoke({"rows": rows()}, config)["log"] == [[]]
    assert [one.values["rows"][50]["tags"] for one in past(app)[1:]] == [[], ["edited"]]


def test_a_parallel_subgraphs_chat_outlasts_its_siblings_pause():
    inner = wired(">say", MessagesState, say=lambda state: {"messages": [("ai", "a")]}).compile()

    def ask(state):
        return {"messages": [("user", interrupt("and?"))]}

    app = wired(">a >b", MessagesState, a=inner, b=ask).compile(InMemorySaver())
    chat = [AIMessage(str(n)) for n in range(100)]
    app.invoke({"messages": chat}, "t")
    assert [m.content for m in app.get_state("t").tasks[0].result["messages"][-2:]] == ["99", "a"]
    final = app.invoke(Command(resume="b"), "t")["messages"]
    assert final[:100] == chat and [message.content for message in final[100:]] == ["a", "b"]


def test_a_send_carries_the_list_that_it_was_given():
    def send(state):
        edited = [*state["rows"][:50], {"id": 50, "tags": ["own"]}, *state["rows"][51:]]
        return [Send("look", state), Send("look", {"rows": edited})]

    graph = wired(">a", Listed, a=lambda state: None, look=tags_seen)
    app = graph.add_conditional_edges("a", send).compile(InMemorySaver())
    assert app.invoke({"rows": rows()}, "t")["log"] == [[], ["own"]]


def test_a_caller_may_hand_back_an_output_edited_or_not():
    app = wired(">a", Listed, a=lambda state: None).compile(InMemorySaver())
    given, expected = rows(), []
    for turn in range(6):
        if turn % 2:
            given[turn * 10]["tags"].append(turn)
        given = [*given, {"id": turn}]
        expected.append(repr(given))
        given = app.invoke({"rows": given}, "t")["rows"]
    assert [repr(one.values["rows"]) for one in past(app)[2::3]] == expected


def test_a_node_that_restores_an_earlier_output_undoes_its_own_edit():
    outputs = []

    def a(state):
        if len(outputs) == 3:
            state["rows"][50]["tags"].append("edited")
            return {"rows": outputs[-1]["rows"]}
        return None

    app = wired(">a", Listed, a=a).compile(InMemorySaver())
    for given in {"rows": rows()}, *[{"log": [1]}] * 3:
        outputs.append(app.invoke(given, "t"))
    assert outputs[-1]["rows"] == past(app)[-1].values["rows"] == rows()
