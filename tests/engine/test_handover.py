"""An edit of a waiting thread, and the subgraphs and tasks that had begun under it."""

import asyncio
import operator
import sqlite3
from contextlib import closing
from typing import Annotated, Any, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.func import task
from stepwell.graph import MessagesState
from stepwell.types import Command, Overwrite, interrupt
from tests.engine.support import wired


class Query(TypedDict):
    q: str
    note: str
    out: Any


def line(schema, *nodes, saver=None):
    edges = " ".join([">n0", *(f"n{n}>n{n + 1}" for n in range(len(nodes) - 1))])
    return wired(edges, schema, **{f"n{n}": one for n, one in enumerate(nodes)}).compile(saver)


def texts(state):
    return [message.content for message in state["messages"]]


def waits(state):
    interrupt("ok?")


def by_update_state(app, edit):
    app.update_state("t", edit)
    return app.invoke(Command(resume=True), "t")


def by_command(app, edit):
    return app.invoke(Command(resume=True, update=edit), "t")


@pytest.mark.parametrize("as_task", [False, True])
@pytest.mark.parametrize(("edit", "runs"), [(by_update_state, 2), (by_command, 1)])
def test_a_call_with_a_fresh_id_is_made_again_only_for_each_update_state(edit, runs, as_task):
    paid = []
    call = task(paid.append) if as_task else line(Query, paid.append).invoke

    def node(state):
        made = call({"q": str(uuid4())})
        return {"out": [made.result() if as_task else None, *map(interrupt, range(4))]}

    app = line(Query, node, saver=InMemorySaver())
    app.invoke({}, "t")
    edit(app, {"note": "x"})
    for _ in range(3):
        output = app.invoke(Command(resume=True), "t")
    assert (len(paid), len(output["out"])) == (runs, 5)


def test_a_subgraph_that_has_worked_on_its_input_starts_over_and_asks_again():
    inner = line(Query, lambda s: {"q": s["q"] + "!"}, lambda s: {"out": interrupt(s["q"])})
    app = line(Query, lambda s: inner.invoke({"q": s["note"]}), saver=InMemorySaver())
    app.invoke({"note": "old"}, "t")
    assert [asked.value for asked in by_update_state(app, {"note": "new"})["__interrupt__"]] == [
        "new!"
    ]
    assert app.invoke(Command(resume="yes"), "t")["out"] == "yes"


@pytest.mark.parametrize(
    ("edit", "seen"), [({"note": "x"}, ["old"]), ({"q": "new"}, ["old", "new"])]
)
def test_an_agent_starts_over_only_if_the_messages_built_for_it_differ(edit, seen):
    asked = []
    agent = line(MessagesState, lambda state: asked.extend(texts(state)), waits)

    def node(state):
        agent.invoke({"messages": [HumanMessage(state["q"])]})

    app = line(Query, node, saver=InMemorySaver())
    app.invoke({"q": "old"}, "t")
    by_update_state(app, edit)
    assert asked == seen


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("edit", [by_update_state, by_command])
def test_a_subgraph_gets_the_edits_of_a_chat_and_keeps_its_own(edit, depth):
    seen = []

    def redact(state):
        return {"messages": [HumanMessage("card XXXX", id="card"), ("ai", "call")]}

    inner = line(MessagesState, redact, waits, lambda state: seen.extend(texts(state)))
    inner = line(MessagesState, inner) if depth == 2 else inner
    app = line(MessagesState, inner, saver=InMemorySaver())
    app.invoke({"messages": [HumanMessage(text, id=text) for text in ("hi", "oops", "card")]}, "t")
    stored = edit(app, {"messages": [RemoveMessage("oops"), "one more thing"]})
    assert seen == texts(stored) == ["hi", "card XXXX", "one more thing", "call"]


@pytest.mark.parametrize("edit", [by_update_state, by_command])
def test_an_edit_of_a_reducer_field_reaches_a_subgraph_and_counts_once(edit):
    class Shared(TypedDict):
        to: Annotated[dict, operator.or_]
        log: Annotated[list, operator.add]
        total: Annotated[int, operator.add]

    seen = []
    own = {"to": {"by": "inner"}, "log": ["inner"], "total": 1}
    inner = line(Shared, lambda state: own, waits, lambda state: seen.append(dict(state)))
    app = line(Shared, inner, saver=InMemorySaver())
    app.invoke({"to": {"name": "wrong"}, "log": ["first"], "total": 10}, "t")
    stored = edit(app, {"to": {"name": "right"}, "log": ["edit"], "total": 100})
    expected = {"to": {"name": "right", "by": "inner"}, "log": ["first", "edit", "inner"]}
    assert seen == [stored] == [{**expected, "total": 111}]


def test_the_attributes_of_a_caught_error_are_not_stored(tmp_path):
    @task
    def call():
        error = ConnectionError("refused")
        error.headers = {"Authorization": "Bearer hunter2"}
        raise error

    def node(state):
        try:
            call().result()
        except ConnectionError:
            interrupt("by hand?")

    with SqliteSaver(tmp_path / "s.db") as saver:
        line(Query, node, saver=saver).invoke({}, "t")
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        bodies = b"".join(body for (body,) in database.execute("SELECT body FROM stepwell_records"))
    assert b"by hand?" in bodies and b"hunter2" not in bodies


def test_an_answer_stays_with_its_item_when_an_edit_puts_another_first():
    sent = []
    send = line(Query, lambda state: sent.append((state["q"], interrupt(state["q"]))))
    app = line(
        Query, lambda s: [send.invoke({"q": q}) for q in s["out"]] and None, saver=InMemorySaver()
    )
    app.invoke({"out": ["a", "b"]}, "t")
    output = app.invoke(Command(resume="yes to a"), "t")
    app.update_state("t", {"out": ["x", "a", "b"]})
    while asked := output.get("__interrupt__"):
        output = app.invoke(Command(resume={asked[0].id: f"yes to {asked[0].value}"}), "t")
    assert sent == [("a", "yes to a"), ("x", "yes to x"), ("b", "yes to b")]


def test_every_subgraph_that_a_node_waits_for_gets_the_edit():
    seen = []
    inner = line(MessagesState, waits, lambda state: seen.append(texts(state)))

    async def both(state):
        await asyncio.gather(inner.ainvoke(state), inner.ainvoke(state))

    app = line(MessagesState, both, saver=InMemorySaver())
    asked = asyncio.run(app.ainvoke({"messages": ["secret", "question"]}, "t"))["__interrupt__"]
    question = app.get_state("t").values["messages"][1]
    app.update_state("t", {"messages": [RemoveMessage("__remove_all__"), "summary", question]})
    asyncio.run(app.ainvoke(Command(resume={one.id: True for one in asked}), "t"))
    assert seen == [["summary", "question"]] * 2


@pytest.mark.parametrize(
    ("work", "log", "found"),
    [
        (lambda state: {"log": Overwrite(["summary"])}, ["summary", "edit"], {}),
        (lambda state: state["log"].remove("a"), ["b", "edit"], {}),
        (lambda state: state["log"].insert(0, "first"), ["first", "a", "b", "edit"], {}),
        (lambda state: state["found"].update(own=1), ["a", "b", "edit"], {"own": 1}),
        (
            lambda state: {"found": Overwrite({"own": 1, "first": 0})},
            ["a", "b", "edit"],
            {"own": 1},
        ),
    ],
)
def test_an_edit_keeps_what_a_subgraph_did_besides_adding(work, log, found):
    class Shared(TypedDict):
        log: Annotated[list, operator.add]
        found: Annotated[dict, operator.or_]

    app = line(Shared, line(Shared, work, waits, waits), saver=InMemorySaver())
    app.invoke({"log": ["a", "b"]}, "t")
    by_update_state(app, {"log": ["edit"], "found": {"first": 1}})
    output = by_update_state(app, {"found": {"second": 2}})
    assert output == {"log": log, "found": {**found, "first": 1, "second": 2}}


def test_racing_calls_that_are_passed_different_fields_keep_their_results():
    inner = line(Query, lambda state: {"out": interrupt("ok?") and sorted(state)})
    order = [["q", "note"], ["note", "q"]]

    async def node(state):
        names = order.pop(0)
        results = await asyncio.gather(*(inner.ainvoke({name: state[name]}) for name in names))
        return {"out": {name: one["out"] for name, one in zip(names, results, strict=True)}}

    app = line(Query, node, saver=InMemorySaver())
    asked = asyncio.run(app.ainvoke({"q": [1], "note": [2]}, "t"))["__interrupt__"]
    output = asyncio.run(app.ainvoke(Command(resume={one.id: True for one in asked}), "t"))
    assert output["out"] == {"q": ["q"], "note": ["note"]}


def test_a_number_that_equals_the_parents_by_chance_is_no_shared_field():
    inner = line(Query, lambda state: {"out": interrupt(state["q"]) and state["q"]})

    def node(state):
        return {"out": [inner.invoke({"q": page})["out"] for page in range(3)]}

    app = line(Query, node, saver=InMemorySaver())
    app.invoke({"q": 1}, "t")
    app.invoke(Command(resume=True), "t")
    by_command(app, {"q": 0})
    assert app.invoke(Command(resume=True), "t")["out"] == [0, 1, 2]


def test_a_task_is_asked_anew_if_only_the_given_id_of_a_message_differs():
    delete = task(lambda message: message.id)

    def node(state):
        return {"out": [delete(RemoveMessage(state["q"])).result(), interrupt("ok?")]}

    app = line(Query, node, saver=InMemorySaver())
    app.invoke({"q": "m1"}, "t")
    assert by_update_state(app, {"q": "m2"})["out"] == ["m2", True]
