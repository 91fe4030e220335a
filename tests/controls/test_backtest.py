import asyncio
import contextlib
import cProfile
import operator
import os
import random
import subprocess
import sys
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage

from stepwell.backtest import abacktest, backtest
from stepwell.checkpoint import open_saver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.cli import main
from stepwell.controls import GraphEdit, Secret, edit_graph
from stepwell.errors import GraphRecursionError, InvalidUpdateError
from stepwell.graph import START, StateGraph, add_messages
from stepwell.rules import Rules
from stepwell.types import Command, Send, interrupt
from tests.differential.packages import STEPWELL
from tests.differential.random_graphs import build, random_spec

T = {"configurable": {"thread_id": "t"}}
CALLS = []


class State(TypedDict, total=False):
    score: int
    seen: dict
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    messages: Annotated[list, add_messages]
    card: Annotated[str, Secret]


@pytest.fixture(params=["sync", "async"])
def replay(request):
    """Backtests the thread "t". No node but those named may run, and the store must not change."""

    def replay(app, **options):
        saver = app.checkpointer
        before = list(saver.records("t")), saver.backend.thread("t")
        CALLS.clear()
        if request.param == "sync":
            [result] = backtest(app, ["t"], **options)
        else:
            [result] = asyncio.run(abacktest(app, **options))
        assert set(CALLS) <= {path.split("/")[-1] for path in options.get("live", ())}
        assert (list(saver.records("t")), saver.backend.thread("t")) == before
        return result

    return replay


def wired(edges, options=None, **nodes):
    def counted(name, node):
        return lambda state: CALLS.append(name) or node(state)

    graph = StateGraph(State)
    for name, node in nodes.items():
        action = node if hasattr(node, "invoke") else counted(name, node)
        graph.add_node(name, action, **(options or {}).get(name, {}))
    for edge in edges.split():
        source, target = edge.split(">")
        graph.add_edge(source.split("+") if "+" in source else source or START, target)
    return graph


def says(word):
    return lambda state: {"log": [word]}


def scores(score):
    def node(state):
        state["seen"]["score"] = score
        said = [AIMessage(str(score), id="score")]
        return {"score": score, "log": [score] * score, "total": score, "messages": said}

    return node


def in_place(key):
    def node(state):
        state["seen"][key] = True
        state["log"].append(key)

    return node


def notes(key):
    return lambda state: state["seen"].update({key: True})


def fail(state):
    raise ValueError("no")


def adds(state):
    return {"log": ["sub"], "total": 10, "messages": [AIMessage("sub", id="sub")]}


def handoff(state):
    return Command(graph=Command.PARENT, goto="c", update={"log": ["off"]})


def grows(state):
    edit_graph(GraphEdit().add_node("new", "says", word="new"))
    return Command(goto="new")


def calling(inner):
    return lambda state: inner.invoke(state)


SUB = wired(">x x>y", x=adds, y=lambda s: {"log": [interrupt("sub?")]})
SHAPES = {
    "in place": ("a>b", {"b": in_place("b")}),
    "whole state": ("a>b", {"b": lambda s: {**s, "total": 1, "log": ["b"]}}),
    "goto": ("a>b", {"b": lambda s: Command(goto="c", update={"log": ["b"]}), "c": says("c")}),
    "sends": (
        "a>b w>c",
        {
            "b": lambda s: Command(goto=[Send("w", n) for n in range(3)]),
            "w": lambda n: {"log": [f"w{n}"], "total": n},
            "c": says("c"),
        },
    ),
    "join": ("a>b a>c b+c>d", {"b": notes("b"), "c": notes("c"), "d": says("d")}),
    "answers": ("a>b a>c", {"b": lambda s: {"log": [interrupt(1), interrupt(2)]}, "c": says("c")}),
    "subgraph": ("a>b a>c", {"b": SUB.compile(), "c": says("c")}),
    "lasting subgraph": ("a>b", {"b": SUB.compile(checkpointer=True)}),
    "called subgraph": (
        "a>b",
        {"b": calling(wired(">x", x=lambda s: {"log": ["x"], "messages": []}).compile())},
    ),
    "to parent": ("a>b", {"b": wired(">x", x=handoff).compile(), "c": says("c")}),
    "graph edit": ("a>b", {"b": grows}),
}


def finish(app, given):
    result = app.invoke(given, T)
    while "__interrupt__" in result:
        result = app.invoke(Command(resume="yes"), T)
    return result


@pytest.mark.parametrize("shape", SHAPES)
def test_a_replay_ends_as_the_changed_graph_really_does(replay, reopen, shape):
    def app(score, saver):
        edges, nodes = SHAPES[shape]
        graph = wired(f">a {edges}", a=scores(score), **nodes).add_factory("says", says)
        return graph.compile(saver)

    old = finish(app(1, reopen()), {"seen": {}, "log": ["in"]})
    with SqliteSaver(":memory:") as saver:
        new = finish(app(2, saver), {"seen": {}, "log": ["in"]})
    same = replay(app(1, reopen()))
    assert (same.differs, same.stale) == (False, [])
    for result in (
        replay(app(1, reopen()), nodes={"a": scores(2)}),
        replay(app(2, reopen()), live=["a"], start="a"),
    ):
        assert (result.decisions, result.skipped, result.stopped) == ([], [], None)
        assert result.fields == [(name, old[name], new[name]) for name in sorted(old)]
        assert result.stale


def test_random_graphs_replay_as_they_ran():
    for seed in range(int(os.environ.get("STEPWELL_RANDOM_GRAPHS", "60"))):
        rng = random.Random(seed)
        spec = random_spec(rng)
        app, given = build(STEPWELL, spec, False, STEPWELL.InMemorySaver()), {"seen": ["in"]}
        for _ in range(rng.randint(2, 8)):
            with contextlib.suppress(GraphRecursionError, InvalidUpdateError):
                app.invoke(given, {**T, "recursion_limit": 12})
            state = app.get_state(T)
            given = None if state.next else {"seen": ["again"]}
            if state.interrupts:
                given = Command(resume={question.id: "!" for question in state.interrupts})
        for live in ([], [node.name for node in rng.sample(spec.nodes, 2)]):
            [result] = backtest(app, live=live)
            # Where the record ends unfinished, a node that runs may get further.
            if not (live and state.next):
                assert (result.differs, result.stale) == (False, []), f"{seed} {live}: {result}"


def test_an_edge_that_is_gone_is_not_taken_for_a_goto(replay, reopen):
    nodes = {"a": says("a"), "b": says("b")}
    wired(">a a>b", **nodes).compile(reopen()).invoke({}, T)
    assert replay(wired(">a", **nodes).compile(reopen())).skipped == ["b"]


def test_a_goto_counts_where_a_router_led_too(replay, reopen):
    graph = wired(
        ">a", a=lambda s: Command(goto=["b", Send("w", 1)]), b=says("b"), w=lambda n: {"log": [n]}
    )
    app = graph.add_conditional_edges("a", lambda s: ["b", Send("w", 2)]).compile(reopen())
    app.invoke({}, T)
    result = replay(app, routers={"a": lambda s: "__end__"})
    assert result.fields == [("log", ["b", 1, 2], ["b", 1])]
    reasons = [why["reason"] for why in app.get_audit_trail(T)[2].why]
    assert reasons == ["its router chose b, w", "its Command chose b, w"]


def test_a_replay_that_stops_at_once_finds_no_difference_in_its_input(replay, reopen):
    (app := wired(">a", a=says("a")).compile(reopen())).invoke({"score": 1}, T)
    result = replay(app, nodes={"a": fail})
    assert (result.fields, result.stopped[:14]) == ([], "ValueError: no")


def test_an_input_that_is_a_goto(replay, reopen):
    app = wired(">a", a=says("a"), b=says("b")).compile(reopen())
    app.invoke(Command(update={"score": 1}, goto="b"), T)
    assert not replay(app).differs


class Chat(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    plain: list


CHATS = {
    "new": lambda s: {"messages": [AIMessage("a")]},
    "whole": lambda s: {"messages": [*s["messages"], AIMessage("a")]},
    "in place": lambda s: s["messages"].append(AIMessage("a", id=str(len(s["messages"])))) or s,
    "unreturned": lambda s: s["plain"].append({"said": "a"}),
    "no reducer": lambda s: {"plain": [*s["plain"], {"said": "a"}]},
}


@pytest.mark.parametrize("style", CHATS)
def test_a_turn_takes_as_many_calls_late_in_a_chat_as_early(style):
    def calls(turns):
        graph = StateGraph(Chat).add_sequence([("ask", lambda s: None), ("say", CHATS[style])])
        app = graph.set_entry_point("ask").compile(STEPWELL.InMemorySaver())
        for turn in range(turns):
            app.invoke({"messages": ["hi"], **({} if turn else {"plain": []})}, T)
        with cProfile.Profile() as profile:
            [same] = backtest(app)
            [other] = backtest(app, nodes={"ask": lambda s: {"messages": ["more"]}})
        assert not same.differs and other.differs and not other.stopped
        return sum(one.callcount for one in profile.getstats()) / turns

    assert calls(120) < 1.3 * calls(20)


def loan(limit=600):
    graph = wired(
        ">score pay>mail",
        {"pay": {"undo": lambda s: CALLS.append("refund"), "reads": ["seen"]}},
        score=lambda s: {"score": 700},
        pay=says("pay"),
        mail=says("mail"),
        reject=says("reject"),
    )
    return graph.add_conditional_edges("score", rules(limit))


def rules(limit):
    listed = [{"when": f"score > {limit}", "goto": "pay"}, {"otherwise": "reject", "reason": "low"}]
    return Rules(lambda: {"rules": listed})


@pytest.mark.parametrize("path", ["", "loan/"])
def test_a_new_path_stops_where_nothing_is_recorded(replay, reopen, path):
    app = (wired(">loan", loan=loan().compile()) if path else loan()).compile(reopen())
    app.invoke({}, T)
    by_rules = replay(app, routers={f"{path}score": rules(800)})
    by_model = replay(app, nodes={f"{path}score": lambda s: {"score": 5}})
    for result in (by_rules, by_model):
        assert result.decisions[0][:3] == (f"{path}score", ("pay",), ("reject",))
        assert result.stopped == f"{path}reject has no recorded result"
        assert "pay -> reject (low)" in str(result)
    assert (by_rules.fields, by_model.fields) == ([], [] if path else [("score", 700, 5)])
    ends = replay(app, routers={f"{path}score": lambda s: "__end__"})
    assert (ends.skipped, ends.stopped) == ([f"{path}pay", f"{path}mail"], None)


@pytest.mark.parametrize("url", ["postgres_url", "redis_url"])
def test_threads_on_a_server(request, replay, url):
    with open_saver(request.getfixturevalue(url), create=True) as saver:
        app = wired(">a a>b", a=says("a"), b=SUB.compile()).compile(saver)
        finish(app, {})
        result = replay(app, nodes={"b/y": lambda s: {"log": [interrupt("sub?") * 2]}}, start="b")
    assert result.fields == [("log", ["a", "sub", "yes"], ["a", "sub", "yesyes"])]


def test_only_a_node_that_sees_the_change_is_flagged(replay, reopen):
    (app := loan().compile(reopen())).invoke({}, T)
    assert replay(app, nodes={"score": lambda s: {"score": 650}}).stale == [("mail", ("score",))]


def test_a_failure_in_a_replay_undoes_nothing(replay, reopen):
    (app := loan().compile(reopen())).invoke({}, T)
    for start in (None, "mail"):
        assert replay(app, nodes={"mail": fail}, start=start).stopped.startswith("ValueError: no")


def test_threads_that_wait_failed_or_were_undone_replay_as_far_as_they_went(replay, reopen):
    undo = {"a": {"undo": lambda s: CALLS.append("undo") or {"log": ["undone"]}}}
    app = wired(">a a>b", undo, a=says("a"), b=lambda s: fail(interrupt("?"))).compile(reopen())
    app.invoke({}, T)
    assert not replay(app).differs
    assert not replay(app, live=["b"]).differs
    with pytest.raises(ValueError, match="no"):
        app.invoke(Command(resume=1), T)
    assert not replay(app).differs
    assert replay(app, nodes={"b": says("mended")}).fields == [("log", ["a"], ["a", "mended"])]


def test_a_handled_error_is_replayed_as_handled(replay, reopen):
    handler = {"a": {"error_handler": lambda s: Command(update={"log": ["oh"]}, goto="c")}}
    app = wired(">a a>b", handler, a=fail, b=says("b"), c=says("c")).compile(reopen())
    assert app.invoke({}, T)["log"] == ["oh", "c"]
    assert not replay(app).differs


def test_a_node_that_runs_gets_the_recorded_answers(replay, reopen):
    app = wired(">a", a=lambda s: {"log": [interrupt("x"), interrupt("y")]}).compile(reopen())
    for given in ({}, Command(resume=1), Command(resume=2)):
        app.invoke(given, T)
    assert not replay(app, live=["a"]).differs
    swapped = replay(app, nodes={"a": lambda s: {"log": [interrupt("y"), interrupt("z")]}})
    assert swapped.fields == [("log", [1, 2], [2, 1])]
    assert swapped.stale == [("a", ("its question",))]
    more = replay(app, nodes={"a": lambda s: {"log": [interrupt(q) for q in "xyz"]}})
    assert more.stopped == "a asks a question that has no recorded answer"


def test_later_inputs_edits_and_forks_are_followed(replay, reopen):
    graph = wired(">a a>b b>c", a=says("a"), b=says("b"), c=lambda s: {"log": [interrupt(1)]})
    app = graph.compile(reopen(), interrupt_before=["b"])
    app.invoke({"log": ["one"]}, T)
    app.update_state(T, {"log": ["edit"]})
    fork = app.get_state(T).config
    finish(app, Command(update={"log": ["abandoned"]}))
    app.invoke(None, app.update_state(fork, {"score": 1}))
    app.invoke(Command(resume="c", update={"log": ["steer"]}), T)
    app.invoke({"log": ["two"]}, T)
    app.update_state(T, {"log": ["as b"]}, as_node="b")
    app.invoke(None, T)
    app.update_state(T, {"log": ["paused"]})
    app.invoke(Command(resume="c"), T)
    app.update_state(T, {"log": ["after"]})
    old = app.get_state(T).values["log"]
    assert not replay(app).differs
    result = replay(app, nodes={"a": says("A")})
    assert result.fields == [("log", old, ["A" if word == "a" else word for word in old])]
    later = replay(app, nodes={"a": says("A")}, start=fork["configurable"]["checkpoint_id"])
    assert later.fields[0].replayed.count("A") == 1


def test_sends_are_matched_by_their_input(replay, reopen):
    def fan(numbers):
        return lambda state: [Send("w", n) for n in numbers]

    graph = wired(">a", a=says("a"), w=lambda n: {"log": [n]})
    (app := graph.add_conditional_edges("a", fan([1, 2, 3])).compile(reopen())).invoke({}, T)
    fewer = replay(app, routers={"a": fan([3, 1])})
    assert (fewer.fields[0].replayed, fewer.skipped, fewer.stale) == (["a", 3, 1], ["w"], [])
    assert replay(app, routers={"a": fan([1, 2, 3, 4])}).stopped == "w has no recorded result"


def test_secrets_stay_masked_and_random_message_ids_do_not_count(replay, tmp_path):
    def node(card):
        return lambda state: {"card": card, "log": [f"to {card}"], "messages": [AIMessage("hi")]}

    with SqliteSaver(tmp_path / "s.db", encryption_key=b"k" * 32) as saver:
        (app := wired(">a", a=node("4111-1")).compile(saver)).invoke({}, T)
        result = replay(app, nodes={"a": node("4222-2")})
    assert result.fields == [("card", "***", "***"), ("log", ["to ***"], ["to ***"])]


def test_what_cannot_be_replayed_is_said(replay, reopen):
    graph = wired(">a a>b", a=says("a"), b=says("b"))
    (app := graph.compile(reopen())).invoke({}, T, durability="exit")
    assert replay(app).stopped == "no step of it is stored"
    app.invoke({}, T)
    assert "version 1" in replay(graph.compile(reopen(), version=2, migrations={1: dict})).stopped
    for options, said in [({"live": ["aa"]}, "no node"), ({"routers": {"a": str}}, "no router")]:
        with pytest.raises(ValueError, match=said):
            backtest(app, **options)


PROGRAM = """
from typing import TypedDict
from stepwell.errors import GraphRecursionError, InvalidUpdateError
from stepwell.graph import START, StateGraph

class Loan(TypedDict, total=False):
    score: int
    outcome: str

async def stricter(state):
    return {"score": 500}

graph = StateGraph(Loan).add_node("score", lambda s: {"score": 700}).add_edge(START, "score")
for name in ("approve", "reject"):
    graph.add_node(name, lambda s, name=name: {"outcome": name})
graph.add_conditional_edges("score", lambda s: "approve" if s["score"] > 600 else "reject")
"""


def test_the_commands(tmp_path, reopen, monkeypatch, capsys):
    def stepwell(command, *args):
        with pytest.raises(SystemExit) as stop:
            main([command, "bank_of_backtests.py:graph", "--db", "s.db", *args])
        return stop.value.code, "".join(capsys.readouterr())

    def case_passes():
        command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:langsmith_plugin"]
        return not subprocess.run(command, cwd="cases", capture_output=True).returncode

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "bank_of_backtests.py").write_text(PROGRAM)
    (tmp_path / "r.yaml").write_text("rules: [otherwise: reject]")
    exec(PROGRAM, program := {})
    program["graph"].compile(reopen()).invoke({}, "贷款 '1'")
    assert stepwell("backtest")[0] == 0
    for change in (["--rules", "score=r.yaml"], ["--node", "score=bank_of_backtests.py:stricter"]):
        status, said = stepwell("backtest", *change)
        assert (status, "after score: approve -> reject" in said) == (1, True)
    assert stepwell("backtest", "--thread", "x") == (2, "Error: The store has no thread 'x'.\n")
    making = "case", "--thread", "贷款 '1'", "-o", "cases/test_loan.py", "--live", "score"
    assert [stepwell(*making)[0], stepwell(*making)[0]] == [0, 2]
    assert case_passes()
    (tmp_path / "bank_of_backtests.py").write_text(PROGRAM.replace("700", "70"))
    assert not case_passes()
    wired(">a", a=says("a")).compile(reopen()).invoke({"card": "4111-1"}, T)
    assert "--with-secrets" in stepwell("case", "--thread", "t", "-o", "test_secret.py")[1]
