"""Threads that an earlier version of their graph left."""

import operator
from typing import Annotated, TypedDict

import pytest

from stepwell.errors import InvalidGraphError, VersionError
from stepwell.types import Command, interrupt
from tests.engine.support import Log, asks, past, says, wired


class Cents(TypedDict):
    log: Annotated[list, operator.add]
    cents: int


def to_cents(values):
    return {"log": values["log"], "cents": values["x"] * 100}


def paused_at_version_one(reopen):
    inner = wired(">i i>j", j=asks("j")).compile()
    graph = wired(">ask >b ask+b>c", ask=inner, b=lambda s: {"x": 7, "log": ["b"]})
    return graph.compile(reopen()).invoke({"x": 1}, "t")["__interrupt__"][0]


def version_two(reopen, **options):
    inner = wired(">i i>j", Cents, i=says("again"), j=asks("j")).compile()
    graph = wired(">review >b review+b>c", Cents, review=inner, c=lambda s: {"log": [s["cents"]]})
    return graph.compile(
        reopen(),
        **{"version": 2, "migrations": {1: to_cents}, "renamed": {"ask": "review"}, **options},
    )


def test_a_paused_thread_is_migrated_as_a_step_and_keeps_its_work(call, reopen):
    question = paused_at_version_one(reopen)
    assert call(version_two(reopen), "invoke", None, "t")["__interrupt__"] == [question]
    app = version_two(reopen)
    assert app.get_state("t", subgraphs=True).tasks[1].state.next == ("j",)
    output = call(app, "invoke", Command(resume={question.id: 1}), "t")
    assert output == {"log": ["b", "i", "j=1", 700], "cents": 700}
    assert [s.metadata["source"] for s in past(app)].count("migration") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"version": 3}, "no migration from 2"),
        ({"migrations": {1: lambda values: values}}, "has 'x', which version 2 does not declare"),
        ({"migrations": {1: lambda values: None}}, "must return"),
        ({"renamed": {}}, "'ask', which this graph does not have"),
    ],
)
def test_a_thread_that_cannot_be_migrated_is_left_as_it_was(reopen, options, cause):
    paused_at_version_one(reopen)
    app = version_two(reopen, **options)
    before = past(app)
    with pytest.raises(ValueError, match=cause):
        app.invoke(Command(resume=1), "t")
    assert (past(app), app.get_status("t")) == (before, "waiting")


def test_migrations_chain_and_an_older_graph_refuses_the_thread(reopen):
    old = wired(">a").compile(reopen())
    old.invoke({"x": 1}, "t")
    migrations = {1: to_cents, 2: lambda values: {**values, "cents": values["cents"] + 1}}
    new = wired(">a", Cents).compile(reopen(), version=3, migrations=migrations)
    assert [new.invoke({}, "t")["cents"] for _ in range(2)] == [101, 101]
    assert new.invoke(None, past(new)[1].config) == {"log": ["a"], "cents": 101}
    new.update_state("fresh", {"cents": 5})
    assert new.invoke({}, "fresh")["cents"] == 5
    with pytest.raises(VersionError, match="version 3"):
        old.invoke({}, "t")


def test_a_subgraph_has_its_own_version(reopen):
    wired(">a", a=wired(">i", i=asks("i")).compile()).compile(reopen()).invoke({"x": 2}, "t")
    inner = wired(">k", Cents, k=lambda s: {"log": [interrupt("i") + s["cents"]]})
    inner = inner.compile(version=2, migrations={1: to_cents}, renamed={"i": "k"})
    assert wired(">a", a=inner).compile(reopen()).invoke(Command(resume=1), "t")["log"] == [201]


def test_mistakes_in_the_declaration():
    with pytest.raises(InvalidGraphError) as raised:
        wired(">a").compile(version=2, migrations={2: dict}, renamed={"old": "gone"})
    assert len(raised.value.problems) == 2


@pytest.mark.parametrize(("schema", "field"), [(Log, "x"), (Cents, "cents")])
def test_an_undo_is_given_what_its_node_wrote_in_the_new_terms(call, reopen, schema, field):
    refunded = []

    def graph(schema, field):
        pay = lambda s: {field: s[field] + 1}, {"undo": lambda s: refunded.append(s[field])}
        graph = wired(">a", schema, a=pay, b=asks("b"))
        return graph.add_conditional_edges("a", lambda s: "a" if s[field] < 2 else "b")

    graph(Log, "x").compile(reopen()).invoke({"x": 0}, "t")
    migrations = {1: lambda values: {"log": values["log"], field: values["x"] * 100}}
    app = graph(schema, field).compile(reopen(), version=2, migrations=migrations)
    app.update_state("t", {field: 7})
    call(app, "cancel", "t")
    assert refunded == [200, 100]


def test_a_migration_that_fails_is_named(reopen):
    paused_at_version_one(reopen)
    with pytest.raises(VersionError, match=r"from 1 failed: KeyError\('y'\)"):
        version_two(reopen, migrations={1: lambda values: values["y"]}).invoke(None, "t")


def test_a_subgraph_that_cannot_be_migrated_undoes_nothing(call, reopen):
    def app(**options):
        inner = wired(">i", i=asks("i")).compile(**options)
        return wired(">a a>b", a=(says("a"), {"undo": says("undo")}), b=inner).compile(reopen())

    app().invoke({}, "t")
    with pytest.raises(VersionError):
        call(app(version=2), "invoke", Command(resume=1), "t")
    assert call(app(version=2, migrations={1: dict}), "invoke", None, "t")["log"] == ["a", "i=1"]
