"""Undoing finished nodes, and the keys that make side effects safe to repeat."""

import asyncio

import pytest

from stepwell.errors import ConcurrencyError, InvalidUpdateError, UndoneError, UnknownInterruptError
from stepwell.rules import Rules, RulesError
from stepwell.types import Command, RetryPolicy, Send
from tests.engine.support import asks, past, says, wired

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


def test_cancelling_a_thread_that_does_not_exist_names_it(call, reopen):
    app = wired(">a", a=asks("a")).compile(reopen())
    with pytest.raises(InvalidUpdateError):
        app.invoke({"no_such_field": 1}, "refused")
    for thread in ("typo", "refused"):
        with pytest.raises(ValueError, match=f"no thread '{thread}' to cancel"):
            call(app, "cancel", thread)
        assert app.get_status(thread) is None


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


def before(app, name, config="t"):
    return next(state for state in past(app, config) if state.next == (name,))


BRANCHES = {
    "replay": lambda call, app, at: call(app, "invoke", None, at),
    "answer": lambda call, app, at: call(app, "invoke", Command(resume=2), at),
    "edit": lambda call, app, at: call(app, "update_state", at, {"x": 1}),
    "input": lambda call, app, at: call(app, "invoke", {}, at),
    "cancel": lambda call, app, at: call(app, "cancel", at),
}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("way", BRANCHES)
@pytest.mark.parametrize("is_inside", [False, True])
def test_no_branch_builds_on_work_that_was_undone(call, reopen, way, is_inside, durability):
    undone = []
    pay = wired(">i", i=undoable("a", undone)).compile() if is_inside else undoable("a", undone)
    graph = wired(">a a>b b>c", a=pay, b=asks("b"), c=fails)
    app = graph.compile(reopen())
    for _ in range(2):
        app.invoke({}, "t", durability=durability)
        with pytest.raises(ValueError, match="out of stock"):
            app.invoke(Command(resume=1), "t", durability=durability)
    app, history = graph.compile(reopen()), past(app)
    holding = [state for state in history if state.next not in ((), ("__start__",), ("a",))]
    assert len(holding) >= 2
    for state in holding:
        with pytest.raises(UndoneError, match=r"before 'a(/i)?' ran"):
            BRANCHES[way](call, app, state.config)
    assert (len(undone), past(app), app.get_status("t")) == (2, history, "failed")


def test_a_replay_from_before_the_work_does_it_and_undoes_it_afresh(call, reopen):
    undone = []
    app = wired(">a a>b", a=undoable("a", undone), b=fails).compile(reopen())
    with pytest.raises(ValueError, match="out of stock"):
        app.invoke({}, "t")
    with pytest.raises(ValueError, match="out of stock"):
        call(app, "invoke", None, before(app, "a").config)
    assert undone == [("a", ["a"])] * 2


def test_a_new_answer_does_not_repeat_undone_work_under_its_old_key(call, reopen):
    undone = []
    app = wired(">a a>b", a=(asks("a"), {"undo": undone.append}), b=fails).compile(reopen())
    app.invoke({}, "t")
    with pytest.raises(ValueError, match="out of stock"):
        app.invoke(Command(resume=1), "t")
    with pytest.raises(UndoneError):
        call(app, "invoke", Command(resume=2), before(app, "a").config)
    assert len(undone) == 1


def test_work_that_two_branches_share_is_undone_once(call, reopen):
    undone = []
    app = wired(">a a>b b>c", a=undoable("a", undone), c=asks("c")).compile(reopen())
    app.invoke({}, "t")
    first = app.get_state("t").config
    call(app, "invoke", None, before(app, "b").config)
    call(app, "cancel", "t")
    with pytest.raises(UndoneError):
        call(app, "cancel", first)
    assert len(undone) == 1


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_replay_inside_a_subgraph_knows_the_work_before_it(call, reopen, is_undone):
    undone = []
    inner = wired(">i i>j j>k", i=undoable("i", undone), j=asks("j"), k=undoable("k", undone))
    app = wired(">a a>b", a=inner.compile(), b=asks("b")).compile(reopen())
    app.invoke({}, "t")
    inside = app.get_state("t", subgraphs=True).tasks[0].state.config
    app.invoke(Command(resume=1), "t")
    if is_undone:
        app.cancel("t")
        with pytest.raises(UndoneError, match="before 'a/i' ran"):
            call(app, "invoke", None, inside)
    else:
        call(app, "invoke", None, inside)
        app.cancel("t")
    assert [name for name, _ in undone] == ["k"] * is_undone + ["i"]


def stuck(reopen, undone, trouble):
    nodes = {"a": undoable("a", undone), "b": undoable("b", undone, trouble), "c": fails}
    graph = wired(">p", p=wired(">a a>b b>c", **nodes).compile())
    with pytest.raises((ValueError, Died)):
        graph.compile(reopen()).invoke({}, "t")
    return graph.compile(reopen())


@pytest.mark.parametrize("trouble", [[Died()], [ConnectionError()] * 3])
def test_nothing_leads_away_from_undoing_that_has_not_finished(call, reopen, trouble):
    app = stuck(reopen, undone := [], [*trouble])
    with pytest.raises(ConcurrencyError, match="not finished undoing"):
        call(app, "invoke", None, before(app, "p").config)
    with pytest.raises(ConcurrencyError, match="not finished undoing"):
        call(app, "update_state", "t", {}, as_node="p")
    call(app, "update_state", "t", {"x": 1})
    with pytest.raises(ValueError, match="out of stock"):
        call(app, "invoke", Command(goto="undo p/a"), "t")
    assert [name for name, _ in undone] == ["b", "a"]


def test_a_person_can_do_one_undo_by_hand(call, reopen):
    app = stuck(reopen, undone := [], [ConnectionError()] * 3)
    call(app, "update_state", "t", {"log": ["by hand"]}, as_node="undo p/b")
    with pytest.raises(ValueError, match="out of stock"):
        call(app, "invoke", None, "t")
    assert [name for name, _ in undone] == ["a"]
    assert (app.get_state("t").values["log"], app.get_status("t")) == (
        ["by hand", "undo a"],
        "failed",
    )


@pytest.mark.parametrize("way", ["edit", "goto"])
def test_an_undone_thread_that_is_sent_on_runs_as_any_other(call, reopen, way):
    undone = []
    graph = wired(">a a>b b>c", a=undoable("a", undone), b=undoable("b", undone), c=asks("c"))
    app = graph.compile(reopen())
    app.invoke({}, "t")
    app.cancel("t")
    if way == "edit":
        call(app, "update_state", "t", {}, as_node="a")
    call(app, "invoke", None if way == "edit" else Command(goto="b"), "t")
    assert app.get_state("t").next == ("c",)
    call(graph.compile(reopen()), "cancel", "t")
    assert [name for name, _ in undone] == ["b", "a", "b"]


def test_copies_of_a_thread_undo_under_one_key(reopen):
    keys = []
    undo = {"undo": lambda state, runtime: keys.append(runtime.idempotency_key)}
    app = wired(">a a>b b>c", a=(says("a"), undo), b=(says("b"), undo), c=asks("c")).compile(
        reopen()
    )
    app.invoke({}, "t")
    app.checkpointer.copy_thread("t", "copy")
    app.cancel("t")
    app.cancel("copy")
    assert keys[:2] == keys[2:] and len(set(keys)) == 2


def test_a_rule_that_must_be_mended_undoes_nothing(call, reopen):
    undone, rule = [], {"when": "x > 1", "goto": "END"}
    rules = Rules(lambda: {"rules": [rule, {"otherwise": "b"}]}, every=0)
    graph = wired(">a", a=undoable("a", undone), b=says("b")).add_conditional_edges("a", rules)
    with pytest.raises(RulesError):
        call(graph.compile(reopen()), "invoke", {}, "t")
    rule["when"] = "x is not None and x > 1"
    assert call(graph.compile(reopen()), "invoke", None, "t") == {"log": ["a", "b"]}
