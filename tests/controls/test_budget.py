"""Limits on tokens, cost, model calls, time and visits."""

import itertools
import time

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from stepwell.controls import Budget
from stepwell.errors import BudgetExceededError
from stepwell.types import Command, Send, interrupt
from tests.engine.support import past, says, wired

USAGE = {"input_tokens": 80, "output_tokens": 20, "total_tokens": 100}
PRICES = {"qwen": (1.0, 1.0), "qwen-plus": (1000.0, 6000.0)}


def thinks(state, usage=USAGE):
    reply = AIMessage(
        "ok", usage_metadata=usage, response_metadata={"model_name": "qwen-plus-0112"}
    )
    GenericFakeChatModel(messages=itertools.repeat(reply)).invoke("hi")
    return {"log": ["think"]}


def looping(node=thinks):
    graph = wired(">a", a=node, out=thinks)
    return graph.add_conditional_edges("a", lambda s: "a" if len(s["log"]) < 5 else "__end__")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "limit",
    [{"tokens": 250}, {"model_calls": 3}, {"cost": 0.5, "prices": PRICES}, {"visits": {"a": 3}}],
)
def test_a_run_stops_at_its_limit_and_goes_on_with_a_higher_one(call, reopen, nested, limit):
    graph = wired(">sub", sub=looping().compile()) if nested else looping()
    for given in ({}, None):
        app = graph.compile(reopen(), budget=Budget(**limit))
        with pytest.raises(BudgetExceededError, match=next(iter(limit))):
            call(app, "invoke", given, "t")
        state = app.get_state("t", subgraphs=True)
        assert len((state.tasks[0].state if nested else state).values["log"]) == 3
        assert app.get_status("t") == "over budget"
    assert len(call(app, "invoke", None, "t", budget=Budget(tokens=501))["log"]) == 5
    assert sum(entry.tokens for entry in app.get_audit_trail("t")) == 500


def test_parallel_branches_share_one_count(call, reopen):
    graph = wired("", w=thinks).add_conditional_edges(
        "__start__", lambda s: [Send("w", n) for n in range(20)]
    )
    app = graph.compile(reopen())
    with pytest.raises(BudgetExceededError):
        call(app, "invoke", {}, "t", budget=Budget(model_calls=7))
    assert len(app.get_state("t").values["log"]) == 7


def test_a_threads_budget_spans_its_runs_and_counts_what_a_pause_repeats(reopen):
    def node(state):
        thinks(state)
        return {"log": [interrupt("?")]}

    options = {"budget": Budget(tokens=201), "thread_budget": Budget(tokens=400)}
    for _ in range(2):
        wired(">a", a=node).compile(reopen(), **options).invoke({}, "t")
        wired(">a", a=node).compile(reopen(), **options).invoke(Command(resume=1), "t")
    with pytest.raises(BudgetExceededError, match="thread's limit of 400"):
        wired(">a", a=node).compile(reopen(), **options).invoke({}, "t")


@pytest.mark.parametrize("has_saver", [False, True])
@pytest.mark.parametrize("limit", [{"tokens": 200}, {"visits": {"a": 2}}])
def test_a_limit_can_lead_to_a_node_but_not_back_into_the_work(call, reopen, has_saver, limit):
    budget = Budget(**limit, then="out")
    app = looping().compile(has_saver and reopen(), budget=budget)
    assert len(call(app, "invoke", {}, "t")["log"]) == 3
    with pytest.raises(BudgetExceededError):
        looping().add_edge("out", "a").compile(budget=budget).invoke({})


def test_time_counts_only_while_running(reopen):
    app = looping(lambda s: time.sleep(0.05) or says("a")(s)).compile(
        reopen(), interrupt_before=["a"]
    )
    app.invoke({}, "t", budget=Budget(seconds=1))
    time.sleep(1.05)
    assert app.invoke(None, "t", budget=Budget(seconds=1))["log"] == ["a"]
    with pytest.raises(BudgetExceededError, match="seconds"):
        app.invoke(None, "t", budget=Budget(seconds=0.04))


def test_what_cannot_be_counted_is_an_error():
    with pytest.raises(ValueError, match="no usage"):
        looping(lambda s: thinks(s, None)).compile(budget=Budget(tokens=9)).invoke({})
    with pytest.raises(ValueError, match="no price"):
        looping().compile(budget=Budget(cost=1, prices={"glm": (1, 1)})).invoke({})


@pytest.mark.parametrize("way", ["replay", "fork", "input"])
def test_a_branch_does_not_get_back_what_the_thread_has_spent(call, reopen, way):
    app = wired(">a", a=thinks).compile(reopen(), thread_budget=Budget(tokens=150))
    app.invoke({}, "t")
    start = past(app)[1].config

    def branch():
        at = call(app, "update_state", start, {"x": 1}) if way == "fork" else start
        call(app, "invoke", {} if way == "input" else None, at)

    branch()
    with pytest.raises(BudgetExceededError, match="200 used"):
        branch()
    assert [entry.tokens for entry in app.get_audit_trail("t") if entry.tokens] == [100, 100]


def test_the_time_before_a_question_counts(call, reopen):
    slow = lambda state: time.sleep(0.05) or interrupt("?")  # noqa: E731
    app = wired(">a", a=slow).compile(reopen(), budget=Budget(seconds=0.04))
    call(app, "invoke", {}, "t", budget=Budget(seconds=60))
    with pytest.raises(BudgetExceededError, match="seconds"):
        call(app, "invoke", Command(resume=None), "t")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"visits": {"wirte": 1}}, "Did you mean 'write'"),
        ({"visits": 3}, "for each node"),
        ({"tokens": "5"}, "must be a number"),
        ({"cost": 1, "prices": {"qwen": 3}}, "input, output"),
    ],
)
def test_a_limit_that_could_never_apply_is_refused(options, said):
    app = wired(">a", a=wired(">write").compile()).compile()
    with pytest.raises((TypeError, ValueError), match=said):
        app.invoke({}, budget=Budget(**options))
