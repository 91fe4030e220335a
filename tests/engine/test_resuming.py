"""Stop a run anywhere and resume it elsewhere: the result is that of an uninterrupted run."""

import contextlib
import operator
import os
import random
import subprocess
import sys
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.memory import InMemorySaver, MemoryBackend
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import ConcurrencyError, StorageError
from stepwell.func import task
from stepwell.graph import START, StateGraph
from stepwell.types import Command, RetryPolicy, Send, interrupt
from tests.engine.support import past, says, wired
from tests.journal.values import described, edit_in_place, random_value


class Failing(MemoryBackend):
    """Loses every write from the nth on, as a store does when its process dies."""

    blocking = True

    def __init__(self, writes):
        super().__init__()
        self.writes = writes

    def append(self, appends):
        if any(append.rows for append in appends):
            self.writes -= 1
            if self.writes < 0:
                raise OSError("the store is gone")
        return super().append(appends)


def extend(old, new):
    old.extend(new)
    return old


class State(TypedDict):
    log: Annotated[list, extend]
    left: list
    right: list
    n: Annotated[int, operator.add]


def editing_graph(seed):
    @task
    def double(n):
        return (n, n)

    def edits(field, returns):
        def node(state):
            edit_in_place(random.Random(f"{seed}{field}{state['n']}"), state[field])
            state["log"].append(f"{field} in place")
            return returns(state)

        return node

    def alias(state):
        state["left"].append(state["right"])
        return {"log": [double(state["n"]).result(), interrupt("go on?")], "n": 1}

    inner = StateGraph(State).add_sequence(
        [("i", edits("right", lambda s: {"n": 2})), ("j", says("j"))]
    )
    graph = StateGraph(State).add_node("a", edits("left", lambda s: {"n": 1}))
    graph.add_node("b", edits("right", lambda s: {"log": s["log"]})).add_node(alias)
    graph.add_node("sub", inner.add_edge(START, "i").compile()).add_node("w", lambda n: {"n": n})
    graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "alias").add_edge(
        "alias", "sub"
    )
    graph.add_conditional_edges("sub", lambda s: ["a", "b", Send("w", 1)] if s["n"] < 6 else [])
    return graph


def finish(app, given):
    output = app.invoke(given, "t")
    while "__interrupt__" in output:
        output = app.invoke(Command(resume="yes"), "t")
    return output


@pytest.mark.parametrize("seed", range(8))
def test_a_stop_at_every_commit_point(seed):
    rng = random.Random(seed)
    given = {"left": [random_value(rng), []], "right": [random_value(rng), {}]}
    graph = editing_graph(seed)
    whole = graph.compile(BaseCheckpointSaver(backend := Failing(1000)))
    expected = described(finish(whole, given))
    history = [described(snapshot.values) for snapshot in past(whole)]
    assert 1000 - backend.writes > 15
    for writes in range(1, 1000 - backend.writes):
        with contextlib.suppress(StorageError):
            finish(graph.compile(BaseCheckpointSaver(stopped := Failing(writes))), given)
        stopped.writes = 1000
        app = graph.compile(BaseCheckpointSaver(stopped))
        assert described(finish(app, None)) == expected
        assert [described(snapshot.values) for snapshot in past(app)] == history


@pytest.mark.parametrize("saver", [None, InMemorySaver])
@pytest.mark.parametrize("edges", [">a", ">a >b"])
def test_a_retry_starts_from_unedited_state(saver, edges):
    seen = []

    def flaky(state):
        seen.append(repr(state["log"]))
        state["log"][0].append(len(seen))
        if len(seen) < 3:
            raise ConnectionError

    retry = {"retry_policy": RetryPolicy(initial_interval=0)}
    app = wired(edges, a=(flaky, retry)).compile(saver and saver())
    assert app.invoke({"log": [[]]}, "t")["log"][0] == [3]
    assert seen == ["[[]]"] * 3


def test_a_paused_node_keeps_none_of_its_edits_and_its_sibling_keeps_all():
    def pauses(state):
        state["log"].append("a")
        interrupt("?")

    app = wired(">a >b", a=pauses, b=lambda s: s["log"].append("b")).compile(InMemorySaver())
    assert app.invoke({"log": []}, "t")["log"] == ["b"]
    assert app.invoke(Command(resume=1), "t")["log"] == ["a", "b"]


def test_edits_to_a_model_are_kept_whether_its_fields_were_given_converted_or_defaults():
    class Line(BaseModel):
        qty: int

    class Order(BaseModel):
        given: list[int] = []
        converted: list[Line] = []
        default: list[str] = []
        name: str = ""

    def edit(order):
        order.given.append(2)
        order.converted[0].qty += 1
        order.default.append("x")
        order.name = "n"

    for saver in (None, InMemorySaver()):
        output = (
            wired(">a", Order, a=edit)
            .compile(saver)
            .invoke({"given": [1], "converted": [{"qty": 1}]}, "t")
        )
        assert output == {
            "given": [1, 2],
            "converted": [Line(qty=2)],
            "default": ["x"],
            "name": "n",
        }


@pytest.mark.parametrize("size", [1, 100])
def test_what_a_caller_does_to_values_never_reaches_the_thread(size):
    def spoil(values):
        for item in values["log"]:
            item["spoiled"] = True
        values["log"].append({})

    adds = lambda state: {"log": [{"n": 1}]}  # noqa: E731
    app = wired(">a a>b", a=adds, b=adds).compile(InMemorySaver())
    given = {"log": [{"n": 1} for _ in range(size)]}
    spoil(app.invoke(given, "t"))
    spoil(given)
    for turn in range(2, 5):
        spoil(app.get_state("t").values)
        for mode, chunk in app.stream({"x": 1}, "t", stream_mode=["values", "updates"]):
            values = chunk if mode == "values" else next(iter(chunk.values()))
            assert all(item == {"n": 1} for item in values["log"])
            spoil(values)
        assert app.get_state("t").values["log"] == [{"n": 1}] * (size + 2 * turn)


WORKER = """
import os, sys, time
from stepwell.checkpoint.sqlite import SqliteSaver
from tests.engine.support import wired

def work(name):
    def node(state):
        with open(sys.argv[1] + "/ran", "a") as ran:
            print(name, file=ran)
        if name == sys.argv[2]:
            print("waiting", flush=True)
            time.sleep(60)
        return {"log": [name]}
    return node

graph = wired(">a a>b a>c b+c>d", **{name: work(name) for name in "abcd"})
app = graph.compile(SqliteSaver(sys.argv[1] + "/s.db"))
given = None if app.get_state("t").next else {"log": []}
print(app.invoke(given, {"configurable": {"thread_id": "t"}, "max_concurrency": 1})["log"])
"""


def worker(folder, waits_in):
    command = [sys.executable, "-c", WORKER, str(folder), waits_in]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("victim", "abcd")
def test_kill_9_loses_and_repeats_no_finished_task(tmp_path, victim):
    with worker(tmp_path, victim) as first:
        assert first.stdout.readline() == "waiting\n"
        first.kill()
    reader = wired(">a a>b a>c b+c>d").compile(SqliteSaver(tmp_path / "s.db"))
    assert victim in reader.get_state("t").next
    with worker(tmp_path, "none") as second:
        assert second.stdout.read() == "['a', 'b', 'c', 'd']\n"
    assert (tmp_path / "ran").read_text().split() == sorted("abcd" + victim)


def test_a_second_process_cannot_write_while_the_first_runs(tmp_path):
    app = wired(">a a>b a>c b+c>d").compile(SqliteSaver(tmp_path / "s.db"))
    with worker(tmp_path, "d") as first:
        try:
            assert first.stdout.readline() == "waiting\n"
            with pytest.raises(ConcurrencyError):
                app.invoke({"log": ["second"]}, "t")
            with pytest.raises(ConcurrencyError):
                app.update_state("t", {"x": 1})
        finally:
            first.kill()
        # Dead, but not yet reaped.
        os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
        assert app.invoke(None, "t")["log"] == ["a", "b", "c", "d"]
