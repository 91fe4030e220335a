"""Nodes and edges added while a graph runs."""

import pytest

from stepwell.controls import GraphEdit, edit_graph
from stepwell.errors import InvalidGraphError, InvalidRouteError
from stepwell.types import Command, Send
from tests.engine.support import asks, past, says, wired


def planner(lasts):
    def plan(state):
        edit, names = GraphEdit(lasts), [f"查询{n}" for n in range(state["x"])]
        for name in names:
            edit.add_node(name, "query", label=name).add_edge("plan", name)
        edit_graph(edit.add_edge(names, "answer"))

    return wired(">plan", plan=plan, answer=asks("answer")).add_factory(
        "query", lambda label: says(label)
    )


@pytest.mark.parametrize("nested", [False, True])
def test_nodes_are_made_run_in_parallel_and_joined_across_a_restart(call, reopen, nested):
    graph = wired(">sub", sub=planner("run").compile()) if nested else planner("run")
    for count in (3, 1):
        before = graph.compile(reopen()).get_state("t").values.get("log", [])
        call(graph.compile(reopen()), "invoke", {"x": count}, "t")
        output = call(graph.compile(reopen()), "invoke", Command(resume=1), "t")
        assert output["log"] == [*before, *(f"查询{n}" for n in range(count)), "answer=1"]


def test_an_edit_shows_in_streams_history_and_pictures_of_its_own_thread(reopen):
    app = planner("thread").compile(reopen(), interrupt_after=["plan"])
    first, _ = app.stream({"x": 2}, "t")
    (edit,) = first["__metadata__"]["graph_edits"]
    app = planner("thread").compile(reopen())
    assert past(app)[-1].next == ("查询0", "查询1")
    assert past(app)[-1].metadata["graph_edits"] == [edit]
    assert "查询1" in app.get_graph("t").nodes and "查询1" not in app.get_graph("other").nodes
    assert [[*chunk] for chunk in app.stream(None, "t")][-1] == ["__interrupt__"]


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(("answer", "log"), [(True, ["b", "review", "c"]), (False, ["b", "c"])])
def test_a_review_step_is_inserted_if_a_person_approves(call, reopen, is_routed, answer, log):
    def propose(state):
        edit = GraphEdit().add_node("review", "step", name="review").insert("review", ("b", "c"))
        return {"x": edit_graph(edit, needs_approval=True)}

    graph = wired(">a a>b", a=propose, c=says("c")).add_factory("step", says)
    graph.add_conditional_edges("b", lambda s: "c") if is_routed else graph.add_edge("b", "c")
    (question,) = call(graph.compile(reopen()), "invoke", {}, "t")["__interrupt__"]
    assert question.value["edit"][1] == {"insert": "review", "between": ["b", "c"]}
    assert call(graph.compile(reopen()), "invoke", Command(resume=answer), "t") == {
        "log": log,
        "x": answer,
    }


def test_a_node_can_go_to_what_it_made_while_a_sibling_waits(reopen):
    def makes(state):
        edit_graph(GraphEdit().add_node("new", "step", name="new"))
        return Command(goto="new")

    graph = wired(">a >b", a=makes, b=asks("b")).add_factory("step", says)
    graph.compile(reopen()).invoke({}, "t")
    assert graph.compile(reopen()).invoke(Command(resume=1), "t")["log"] == ["b=1", "new"]
    assert wired(">a", a=makes).add_factory("step", says).compile().invoke({})["log"] == ["new"]


def test_an_edit_is_checked_as_compile_would(reopen):
    edit = GraphEdit().add_node("n", "stpe").add_node("a", "step", name="x").add_edge("a", "gone")
    app = wired(">a", a=lambda s: edit_graph(edit)).add_factory("step", says).compile(reopen())
    with pytest.raises(InvalidGraphError, match="Did you mean 'step'") as raised:
        app.invoke({}, "t")
    assert len(raised.value.problems) == 3
    assert app.get_state("t").next == ("a",)


def test_an_approval_holds_only_for_the_edit_that_was_shown(reopen):
    def propose(state):
        edit_graph(GraphEdit().add_node("n", "step", name=state["x"]), needs_approval=True)

    app = wired(">a", a=propose).add_factory("step", says).compile(reopen())
    app.invoke({"x": 1}, "t")
    (again,) = app.invoke(Command(resume=True, update={"x": 2}), "t")["__interrupt__"]
    assert again.value["edit"][0]["arguments"] == {"name": 2}


def test_a_send_cannot_pass_by_an_inserted_step():
    edit = GraphEdit().add_node("review", "step", name="review").insert("review", ("a", "b"))
    graph = wired(">a", a=lambda s: edit_graph(edit) and None, b=says("b")).add_factory(
        "step", says
    )
    with pytest.raises(InvalidRouteError, match="pass by 'review'"):
        graph.add_conditional_edges("a", lambda s: Send("b", {})).compile().invoke({})


@pytest.mark.parametrize("nested", [False, True])
def test_a_made_node_is_undone_even_after_its_edit_has_ended(call, reopen, nested):
    undone = []

    def plan(state):
        if state["x"]:
            edit = GraphEdit("run").add_node("pay", "pay", label=("付款",))
            edit_graph(edit.insert("pay", between=("plan", "ask")))

    def app():
        graph = wired(">plan plan>ask", plan=plan, ask=asks("ask"))
        graph.add_factory("pay", lambda label: says(label), undo=lambda s: undone.append(s["log"]))
        return (wired(">sub", sub=graph.compile()) if nested else graph).compile(reopen())

    for x in (1, 0):
        call(app(), "invoke", {"x": x}, "t")
    call(app(), "cancel", "t")
    assert undone == [[("付款",)]]
