import subprocess
import sys
import types
from typing import Any, TypedDict

import pytest
from pydantic import BaseModel

from stepwell.cli import main
from stepwell.controls import GraphEdit, edit_graph
from stepwell.graph import START, StateGraph
from stepwell.types import interrupt

CALLS = []


class State(TypedDict, total=False):
    amount: Any


class Strict(BaseModel):
    amount: int


def work(state):
    CALLS.append("work")


def ask(state):
    CALLS.append("ask")
    interrupt("ok?")


def grow(state):
    edit_graph(GraphEdit().add_node("made", "asker").add_edge("first", "made"))


def line(first=work, last=ask, name="ask", schema=State, factory=None, **options):
    graph = StateGraph(schema).add_node("first", first, **options).add_node(name, last)
    graph.add_edge(START, "first").add_edge("first", name)
    return graph.add_factory(factory, lambda: ask) if factory else graph


def nested(name="ask", **options):
    return line(last=line(last=line(name=name).compile(**options)).compile())


def called(name="ask"):
    inner = line(name=name).compile()
    return line(last=lambda state: inner.invoke(state))


def joined(*sources):
    graph = line().add_node("side", work).add_node("end", work).add_edge(START, "side")
    return graph.add_edge(list(sources), "end")


@pytest.fixture
def check(tmp_path, reopen, monkeypatch, capsys):
    """Runs the command. It may call no node, and change nothing in the store."""

    def check(graph, *args):
        monkeypatch.setitem(sys.modules, "deploy", types.SimpleNamespace(graph=graph))
        monkeypatch.setattr(sys, "path", sys.path.copy())
        saver = reopen()
        before = list(saver.records("t")), saver.backend.thread("t")
        CALLS.clear()
        with pytest.raises(SystemExit) as stop:
            main(["check", "deploy:graph", "--db", str(tmp_path / "s.db"), *args])
        assert (CALLS, list(saver.records("t")), saver.backend.thread("t")) == ([], *before)
        return stop.value.code, "".join(capsys.readouterr())

    return check


CASES = {
    "node": (line(), line(name="review"), "waiting at the node 'ask'"),
    "migration": (line(), line().compile(version=2), "no migration from 1"),
    "failing migration": (
        line(),
        line().compile(version=2, migrations={1: lambda values: values["total"]}),
        "KeyError('total')",
    ),
    "schema": (line(), line(schema=Strict), "valid integer"),
    "subgraph": (nested(), nested("review"), "in the subgraph of 'ask'"),
    "lasting subgraph": (nested(checkpointer=True), nested("x", checkpointer=True), "node 'ask'"),
    "called subgraph": (called(), called("review"), "waiting at the node 'ask'"),
    "factory": (line(grow, factory="asker"), line(grow), "'asker'"),
    "undo": (line(undo=work), line(), "undo function of 'first'"),
    "join": (joined("side", "ask"), joined("first", "ask"), "join:side+ask:end"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_thread_that_could_not_be_resumed_is_named_with_the_cause(check, reopen, case):
    old, new, cause = CASES[case]
    old.compile(reopen()).invoke({"amount": "many"}, "t")
    assert check(old) == (0, "0 of 1 threads could not be resumed.\n")
    status, said = check(new)
    assert (status, said.startswith("'t' (waiting): ")) == (1, True)
    assert cause in said


def test_a_newer_thread_is_refused_and_an_upgrade_that_works_passes(check, reopen):
    line().compile(reopen(), version=2, migrations={1: dict}).invoke({"amount": "5"}, "t")
    assert "last run by version 2" in check(line())[1]
    upgrade = {"migrations": {2: lambda v: {"amount": int(v["amount"])}}, "renamed": {"ask": "b"}}
    assert check(line(name="b", schema=Strict).compile(version=3, **upgrade))[0] == 0


def test_a_class_that_is_gone_is_found(check, tmp_path):
    program = """
from dataclasses import dataclass
from typing import TypedDict
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import START, StateGraph
@dataclass
class Cash:
    cents: int
graph = StateGraph(TypedDict("S", {"amount": list})).add_node("a", dict).add_edge(START, "a")
graph.compile(SqliteSaver("s.db")).invoke({"amount": [Cash(5)]}, "t")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert "the class __main__:Cash" in check(line())[1]
    assert check(line().compile(version=2, migrations={1: lambda values: {"amount": 5}}))[0] == 0


def test_what_cannot_be_checked_is_said(check, reopen):
    nested().compile(reopen(), name="loans").invoke({}, "t")
    status, said = check(line())
    assert (status, "--name" in said) == (2, True)
    status, said = check(line(), "--name", "loans")
    assert (status, "1 could not be checked in full" in said) == (0, True)


def test_finished_threads_can_be_left_out(check, reopen):
    line(last=work).compile(reopen()).invoke({}, "t")
    new = line().compile(version=2)
    assert [check(new)[0], check(new, "--unfinished")[0]] == [1, 0]
