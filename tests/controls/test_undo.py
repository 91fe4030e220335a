"""Undoing finished nodes, and the keys that make side effects safe to repeat."""

import asyncio

import pytest

from stepwell.errors import ConcurrencyError, InvalidUpdateError, UnknownInterruptError
from stepwell.types import Command, RetryPolicy, Send
from tests.engine.support import asks, says, wired

QUICK = RetryPolicy(initial_interval=0, jitter=False, retry_on=ConnectionError)


class Died(BaseException):
    """Ends a run as abruptly as anything in a process can."""


def fails(state):
    raise ValueError("out of stock")


def undoable(name, undone, trouble=()):
    def undo(state):
        if trouble:
            raise trouble.pop()
        undone.append((name, [*state["log"]]))
        return {"log": [f"undo {name}"]}

    return says(name), {"undo": undo, "retry_policy": QUICK}


@pytest.mark.parametrize("has_saver", [False, True])
def test_finished_nodes_are_undone_newest_first(call, reopen, has_saver):
    undone = []
    inner = wired(">i i>j", i=undoable("i", undone), j=undoable("j", undone)).compile()
    nodes = {"a": undoable("a", undone, [ConnectionError()]), "b": lambda s: inner.invoke(s)}
    app = wired(">a a>b b>c", **nodes, c=(fails, undoable("c", undone)[1])).compile(
        has_saver and reopen()
    )
    with pytest.raises(ValueError, match="out of stock"):
        call(app, "invoke", {}, "t")
    assert undone == [
        ("j", ["a", "i", "j"]),
        ("i", ["a", "i"]),
        ("a", ["a", "i", "j", "undo j", "undo i"]),
    ]
    if has_saver:
        assert (app.get_status("t"), app.get_state("t").next) == ("failed", ())
        steps = [entry.nodes for entry in app.get_audit_trail("t") if not entry.namespace]
        assert steps[-3:] == [("undo b/j",), ("undo b/i",), ("undo a",)]
        with pytest.raises(ValueError, match="out of stock"):
            app.invoke(None, "t")
        assert len(undone) == 3


def test_parallel_and_sent_tasks_are_undone_even_after_a_pause(call, reopen):
    undone = []
    graph = wired(
        ">a a>p a>b b>c", a=undoable("a", undone), p=undoable("p", undone), b=asks("b"), c=fails
    )
    graph.add_node("w", lambda n: None, undo=undone.append).add_conditional_edges(
        "a", lambda s: [Send("w", 1), Send("w", 2)]
    )
    call(graph.compile(reopen()), "invoke", {}, "t")
    with pytest.raises(ValueError):
        call(graph.compile(reopen()), "invoke", Command(resume=1), "t")
    names = [str(one if isinstance(one, int) else one[0]) for one in undone]
    assert (sorted(names[:3]), names[3:]) == (["1", "2", "p"], ["a"])


def test_an_earlier_run_that_completed_is_not_undone(reopen):
    undone = []
    app = wired(">a a>b", a=undoable("a", undone), b=lambda s: {"x": 1 // s["x"]}).compile(reopen())
    app.invoke({"x": 1}, "t")
    with pytest.raises(ZeroDivisionError):
        app.invoke({"x": 0}, "t")
    assert app.invoke({"x": 1}, "t")["log"] == ["a", "a", "undo a", "a"]
    assert app.get_status("t") == "completed"


def test_an_error_that_is_handled_undoes_nothing():
    undone = []
    inner = wired(">i i>j", i=undoable("i", undone), j=fails).compile()
    assert wired(">a", a=(inner, {"error_handler": says("handled")})).compile().invoke({}) == {
        "log": ["handled"]
    }
    assert undone == []


@pytest.mark.parametrize(
    ("trouble", "status"), [([Died()], "cancelled"), ([ConnectionError("bank")] * 3, "undo failed")]
)
def test_undoing_that_stops_goes_on_where_it_stopped(call, reopen, trouble, status):
    undone = []
    graph = wired(
        ">a a>b b>c", a=undoable("a", undone, [*trouble]), b=undoable("b", undone), c=fails
    )
    with pytest.raises((Died, ValueError)):
        call(graph.compile(reopen()), "invoke", {}, "t")
    app = graph.compile(reopen())
    assert (app.get_status("t"), app.get_state("t").next) == (status, ("undo a",))
    with pytest.raises(ConcurrencyError, match="not finished undoing"):
        app.invoke({}, "t")
    with pytest.raises(ValueError, match="out of stock"):
        call(app, "invoke", None, "t")
    assert ([name for name, _ in undone], app.get_status("t")) == (["b", "a"], "failed")


@pytest.mark.parametrize("undo", [True, False])
def test_a_waiting_thread_can_be_cancelled(call, reopen, undo):
    undone = []
    inner = wired(">i i>j", i=undoable("i", undone), j=asks("j")).compile()
    graph = wired(">a a>b", a=undoable("a", undone), b=inner)
    (question,) = graph.compile(reopen()).invoke({}, "t")["__interrupt__"]
    app = graph.compile(reopen())
    call(app, "cancel", "t", undo=undo, actor="ops")
    assert [name for name, _ in undone] == ["i", "a"] * undo
    assert (app.get_status("t"), app.get_state("t").next) == ("cancelled", ())
    with pytest.raises(UnknownInterruptError):
        app.invoke(Command(resume={question.id: 1}), "t")
    app.cancel("t")
    assert (len(undone), app.get_status("t")) == (2 * undo, "cancelled")


@pytest.mark.parametrize("has_saver", [False, True])
def test_each_visit_is_undone_with_what_it_wrote(reopen, has_saver):
    refunded = []
    pay = (lambda s: {"x": s["x"] + 1}, {"undo": lambda s: refunded.append(s["x"])})
    graph = wired(">a", a=pay, b=fails).add_conditional_edges(
        "a", lambda s: "a" if s["x"] < 3 else "b"
    )
    with pytest.raises(ValueError):
        graph.compile(has_saver and reopen()).invoke({"x": 0}, "t")
    assert refunded == [3, 2, 1]


@pytest.mark.parametrize("returned", [{"typo": 1}, {"x": print}])
def test_a_node_whose_update_is_refused_is_undone(reopen, returned):
    undone = []
    app = wired(">a", a=(lambda s: returned, {"undo": undone.append})).compile(reopen())
    with pytest.raises(InvalidUpdateError):
        app.invoke({}, "t")
    assert undone == [{"log": []}]


def test_an_async_sibling_finishes_and_is_undone():
    undone = []

    async def slow(state):
        await asyncio.sleep(0.05)

    with pytest.raises(ValueError):
        asyncio.run(
            wired(">a >b", a=(slow, {"undo": undone.append}), b=fails).compile().ainvoke({})
        )
    assert len(undone) == 1


def test_what_there_is_to_undo_is_stored_at_exit(reopen):
    undone = []
    graph = wired(">a >b", a=undoable("a", undone), b=asks("b"))
    graph.compile(reopen()).invoke({}, "t", durability="exit")
    graph.compile(reopen()).cancel("t")
    assert undone == [("a", ["a"])]


def test_a_task_has_one_key_through_retries_crashes_and_edits(call, reopen):
    keys, trouble = [], [ConnectionError(), Died(), ConnectionError()]

    def pay(state, runtime):
        keys.append(runtime.idempotency_key)
        if trouble:
            raise trouble.pop()

    graph = wired(">a", a=wired(">i", i=(pay, {"retry_policy": QUICK})).compile())
    with pytest.raises(Died):
        call(graph.compile(reopen()), "invoke", {}, "t")
    app = graph.compile(reopen())
    app.update_state("t", {"x": 1})
    call(app, "invoke", None, app.get_state("t").config)
    assert len(keys) == 4 and len(set(keys)) == 1
    app.invoke({}, "t")
    app.invoke({}, "other")
    assert len(set(keys)) == 3
