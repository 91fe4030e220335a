"""Tasks and subgraphs called inside a node, when that node runs again."""

import asyncio
import uuid

import pytest

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.func import entrypoint, task
from stepwell.types import Command, RetryPolicy, Send, interrupt
from tests.engine.support import asks, says, wired


def test_calls_that_race_get_their_own_results_back():
    @task
    async def fetch(name):
        await asyncio.sleep(0.03 * (name == "a"))
        return name.upper()

    @task
    async def score(text):
        return f"{text}!"

    async def both(name):
        return await score(await fetch(name))

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(names):
        return [await asyncio.gather(*map(both, names)), interrupt("?")]

    asyncio.run(flow.ainvoke(["a", "b"], "t"))
    assert asyncio.run(flow.ainvoke(Command(resume=1), "t")) == [["A!", "B!"], 1]


def test_subgraphs_that_race_get_their_own_answers():
    lags = [{1: 0, 2: 0.01}, {1: 0.01, 2: 0}]

    async def waits(state):
        await asyncio.sleep(0.05)

    inner = wired(">i i>j", i=waits, j=lambda s: {"x": interrupt(s["x"])}).compile()

    async def node(state):
        lag = lags.pop(0)

        async def call(x):
            await asyncio.sleep(lag[x])
            return (await inner.ainvoke({"x": x}))["x"]

        return {"log": await asyncio.gather(call(1), call(2))}

    app = wired(">a", a=node).compile(InMemorySaver())
    asked = asyncio.run(app.ainvoke({}, "t"))["__interrupt__"]
    answers = {question.id: question.value * 10 for question in asked}
    assert asyncio.run(app.ainvoke(Command(resume=answers), "t"))["log"] == [10, 20]


@pytest.mark.parametrize("edit", [None, "update_state", "command"])
def test_a_task_is_asked_anew_only_for_what_update_state_changed(edit):
    calls = []
    price = task(lambda x: calls.append(x) or x * 10, name="price")
    stamp = task(lambda text: calls.append("stamp"), name="stamp")

    def node(state):
        stamp("same" if edit else uuid.uuid4()).result()
        return {"log": [price(state["x"]).result(), interrupt("?")]}

    app = wired(">a", a=node).compile(InMemorySaver())
    app.invoke({"x": 1}, "t")
    if edit == "update_state":
        app.update_state("t", {"x": 2})
    output = app.invoke(Command(resume="ok", update={"x": 2} if edit == "command" else None), "t")
    expected = (20, ["stamp", 1, 2]) if edit == "update_state" else (10, ["stamp", 1])
    assert (output["log"][0], calls) == expected


def test_a_failure_that_was_caught_before_a_pause_is_met_again():
    trouble = [KeyError("down")]

    @task
    def primary():
        if trouble:
            raise trouble.pop()
        return "primary"

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        try:
            choice = primary().result()
        except KeyError:
            choice = "fallback"
        return choice, interrupt(choice)

    flow.invoke(1, "t")
    assert flow.invoke(Command(resume="ok"), "t") == ("fallback", "ok")


def test_a_retry_does_not_repeat_a_finished_task():
    charges, trouble = [], [ConnectionError()]

    def node(state):
        task(charges.append)(1).result()
        if trouble:
            raise trouble.pop()

    retry = {"retry_policy": RetryPolicy(initial_interval=0)}
    wired(">a", a=(node, retry)).compile(InMemorySaver()).invoke({}, "t")
    assert charges == [1]


def test_an_edit_reaches_a_subgraph_that_failed_or_waits():
    deep = wired(">k k>m", k=lambda s: {"log": [6 // s["x"]]}, m=asks("m")).compile()
    app = wired(">a", a=wired(">i i>j", j=deep).compile()).compile(InMemorySaver())
    with pytest.raises(ZeroDivisionError):
        app.invoke({"x": 0}, "t")
    app.update_state("t", {"x": 2})
    app.invoke(None, "t")
    app.update_state("t", {"x": 5})
    assert app.invoke(Command(resume=1), "t") == {"log": ["i", 3, "m=1"], "x": 5}


def test_an_edit_corrects_the_input_of_a_sent_task_that_waits():
    def pay(amount):
        return {"log": [f"paid {amount}" if amount < 5 or interrupt(amount) else "refused"]}

    graph = wired(">a", a=says("a"), pay=pay)
    graph.add_conditional_edges("a", lambda s: [Send("pay", 1), Send("pay", s["x"])])
    app = graph.compile(InMemorySaver())
    (question,) = app.invoke({"x": 1000}, "t")["__interrupt__"]
    app.update_state("t", {"x": 10})
    assert app.invoke(Command(resume={question.id: True}), "t")["log"] == ["a", "paid 1", "paid 10"]
