"""Deadlines, statuses and the audit trail."""

import time

import pytest
from langchain_core.messages import AIMessage

from stepwell.controls import explain
from stepwell.errors import InterruptTimeoutError, UnknownInterruptError
from stepwell.graph import MessagesState
from stepwell.types import Command, interrupt
from tests.engine.support import asks, past, says, wired


def waits(seconds, **default):
    return lambda state: {"log": [interrupt("ok?", timeout=seconds, **default)]}


@pytest.mark.parametrize("nested", [False, True])
def test_after_its_deadline_a_question_takes_its_default(call, reopen, nested):
    node = waits(2, default=None)
    graph = wired(">a >b", a=wired(">i", i=node).compile() if nested else node, b=asks("b"))
    timed, other = call(graph.compile(reopen()), "invoke", {}, "t")["__interrupt__"]
    app = graph.compile(reopen())
    assert call(app, "invoke", Command(resume={other.id: 1}), "t")["__interrupt__"] == [timed]
    app.update_state("t", {"x": 1})
    assert call(app, "due_threads") == []
    time.sleep(max(timed.deadline.timestamp() - time.time(), 0) + 0.01)
    assert call(app, "due_threads") == ["t"]
    for late in ("yes", {timed.id: "yes"}):
        with pytest.raises(UnknownInterruptError, match="deadline"):
            call(app, "invoke", Command(resume=late), "t")
    assert call(app, "invoke", None, "t")["log"] == [None, "b=1"]
    assert app.due_threads() == []


def test_an_answer_in_time_is_taken_and_no_answer_raises(reopen):
    app = wired(">a", a=waits(60)).compile(reopen())
    app.invoke({}, "t")
    assert app.invoke(Command(resume="yes"), "t")["log"] == ["yes"]
    app = wired(">a", a=waits(0.001)).compile(reopen())
    app.invoke({}, "late")
    time.sleep(0.01)
    with pytest.raises(InterruptTimeoutError):
        app.invoke(None, "late")
    assert app.get_status("late") == "timed out"


def test_a_threads_status_follows_its_runs(call, reopen):
    seen = []
    app = wired(
        ">a a>b", a=asks("a"), b=lambda s: seen.append(app.get_status("t")) or {"x": 1 // s["x"]}
    ).compile(reopen())
    seen.append(call(app, "get_status", "t"))
    call(app, "invoke", {"x": 0}, "t")
    with pytest.raises(UnknownInterruptError):
        app.invoke(Command(resume={app.invoke({}, "u")["__interrupt__"][0].id: 1}), "t")
    seen.append(app.get_status("t"))
    with pytest.raises(ZeroDivisionError):
        call(app, "invoke", Command(resume=1), "t")
    seen.append(app.get_status("t"))
    call(app, "invoke", Command(update={"x": 1}), "t")
    assert [*seen, app.get_status("t")] == [
        None,
        "waiting",
        "running",
        "failed",
        "running",
        "completed",
    ]


def test_the_audit_trail(call, reopen):
    def route(state):
        explain("score too low", score=state["x"])
        return "b"

    def review(state):
        time.sleep(0.02)
        return asks("b")(state)

    graph = wired(">a", a=says("a"), b=review).add_conditional_edges("a", route)
    call(graph.compile(reopen()), "invoke", {"x": 5}, "t", actor="intake")
    time.sleep(0.5)
    app = graph.compile(reopen())
    app.update_state("t", {"x": 6}, actor="ops")
    call(app, "invoke", Command(resume="yes"), "t", actor="approver")
    trail = call(app, "get_audit_trail", "t")
    assert [(e.actor, e.source, e.next) for e in trail[2:]] == [
        ("intake", "loop", ("b",)),
        ("ops", "update", ("b",)),
        ("approver", "loop", ()),
    ]
    assert [list(e.changes) for e in trail[2:]] == [
        [("log", "set", (), ["a"])],
        [("x", "set", (), 6)],
        [("log", "append", (), ["b=yes"])],
    ]
    assert trail[2].why == ({"node": "a", "reason": "score too low", "score": 5},)
    assert [answer[:3] for answer in trail[-1].answers] == [("b", "yes", "approver")]
    assert 0.02 <= trail[-1].seconds < (trail[-1].at - trail[2].at).total_seconds() - 0.4


def test_the_audit_trail_tells_the_tokens_of_a_step(reopen):
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    app = wired(
        ">a", MessagesState, a=lambda s: {"messages": AIMessage("好", usage_metadata=usage)}
    ).compile(reopen())
    for _ in range(2):
        app.invoke({"messages": "hi"}, "t")
    assert [entry.tokens for entry in app.get_audit_trail("t")] == [0, 0, 7] * 2


def test_the_audit_trail_of_a_failed_thread_ends_with_its_answer_and_error(reopen):
    app = wired(">a", a=lambda s: {"x": 1 // interrupt("?")}).compile(reopen())
    app.invoke({}, "t")
    with pytest.raises(TypeError, match="Did you mean 'actor'"):
        app.invoke(Command(resume=0), "t", acter="ops")
    with pytest.raises(ZeroDivisionError):
        app.invoke(Command(resume=0), "t", actor="ops")
    last = app.get_audit_trail("t")[-1]
    assert (last.source, last.answers[0].actor) == ("unfinished", "ops")
    assert "ZeroDivisionError" in last.errors[0]


@pytest.mark.parametrize("option", ["actor", "expect_head"])
def test_an_actor_or_a_head_that_is_no_string_is_refused(call, reopen, option):
    app = wired(">a").compile(reopen())
    with pytest.raises(TypeError, match=f"{option} must be a string, not int"):
        call(app, "invoke", {}, "t", **{option: 1042})
    with pytest.raises(TypeError, match="must be a string"):
        call(app, "update_state", "t", {}, **{option: 1042})
    assert app.get_status("t") is None


def test_an_answer_stays_in_the_trail_when_its_branch_is_left(reopen):
    app = wired(">a a>b", b=lambda state: {"x": 1 // interrupt("?")}).compile(reopen())
    app.invoke({}, "t")
    with pytest.raises(ZeroDivisionError):
        app.invoke(Command(resume=0), "t", actor="manager")
    app.invoke(None, past(app)[1].config)
    [left] = [entry for entry in app.get_audit_trail("t") if entry.answers]
    assert (left.source, left.answers[0][:3]) == ("unfinished", ("?", 0, "manager"))
    assert "ZeroDivisionError" in left.errors[0]
