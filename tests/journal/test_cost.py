"""The bytes written follow what a step changed, however the node spelled it."""

import operator
import random
from typing import Annotated, Any, TypedDict

import pytest

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.types import Send


def stored_bytes(saver):
    return sum(stored.size for _, stored in saver.records("t"))


def text(n):
    return random.Random(n).randbytes(100).hex()


class State(TypedDict):
    rows: list
    log: Annotated[list, operator.add]
    merged: Annotated[dict, lambda old, new: {**old, **new}]
    deep: dict
    story: str
    numbers: Any
    n: int


def append_and_return(state):
    state["log"].append(text(state["n"]))
    return state


def subgraph():
    return (
        StateGraph(State)
        .add_node("inner", lambda s: {"log": ["x"]})
        .add_edge(START, "inner")
        .compile()
    )


SPELLINGS = {
    "old plus new": lambda s: {"rows": s["rows"] + [text(s["n"])]},
    "reducer": lambda s: {"log": [text(s["n"])]},
    "in place": lambda s: s["deep"]["a"]["rows"].append(text(s["n"])),
    "in place and returned": append_and_return,
    "deep copy by hand": lambda s: {"deep": {"a": {"rows": [*s["deep"]["a"]["rows"], 1]}}},
    "whole dict to a reducer": lambda s: {"merged": {**s["merged"], str(s["n"]): 1}},
    "new key first": lambda s: {"deep": {str(s["n"]): 1, **s["deep"]}},
    "keys kept sorted": lambda s: {"deep": dict(sorted({**s["deep"], str(s["n"]): 1}.items()))},
    "last key to the front": lambda s: {"deep": dict([s["deep"].popitem(), *s["deep"].items()])},
    "window": lambda s: {"rows": [*s["rows"][1:], text(-s["n"])]},
    "window of numbers": lambda s: {"numbers": [*s["numbers"][3:], 1, 2, 3]},
    "removal": lambda s: {"rows": s["rows"][:100] + s["rows"][101:]},
    "move to front": lambda s: {"rows": [s["rows"][-1], *s["rows"][:-1]]},
    "growing text": lambda s: {"story": s["story"] + text(s["n"])},
    "window of text": lambda s: {"story": s["story"][200:] + text(-s["n"] - 1)},
    "subgraph": subgraph(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("beside", [None, "sibling", "send"])
def test_a_small_change_to_a_large_state_is_small(spelling, beside):
    graph = StateGraph(State).add_node("change", SPELLINGS[spelling]).add_edge(START, "change")
    graph.add_node("other", lambda s: None)
    if beside == "sibling":
        graph.add_edge(START, "other")
    elif beside == "send":
        graph.add_conditional_edges(
            START, lambda s: [Send("other", s), Send("other", {**s, "n": 0})]
        )
    app = graph.compile(saver := InMemorySaver())
    rows = [text(n) for n in range(1000, 1300)]
    large = {"rows": rows, "log": rows, "story": "".join(rows)}
    large["deep"] = {"a": {"rows": rows}, **dict.fromkeys(sorted(rows))}
    numbers = random.Random(0).choices(range(10), k=20_000)
    app.invoke({**large, "merged": dict.fromkeys(rows), "numbers": numbers, "n": 1}, "t")
    before = stored_bytes(saver)
    for n in range(2, 12):
        app.invoke({"n": n}, "t")
    assert stored_bytes(saver) - before < 10 * 4000


def test_a_node_that_returns_the_whole_chat_stores_only_the_new_message():
    graph = StateGraph(MessagesState).add_edge(START, "reply")
    graph.add_node(
        "reply", lambda s: {"messages": s["messages"] + [("ai", text(len(s["messages"])))]}
    )
    app = graph.compile(saver := InMemorySaver())
    for n in range(100):
        app.invoke({"messages": [("user", text(-n))]}, "t")
    assert stored_bytes(saver) < 100 * 2000


def test_a_long_run_is_read_from_its_last_full_record():
    graph = StateGraph(State).add_node("tick", lambda s: {"n": s["n"] + 1}).add_edge(START, "tick")
    graph.add_conditional_edges("tick", lambda s: "tick" if s["n"] < 2000 else "__end__")
    app = graph.compile(saver := InMemorySaver())
    app.invoke({"n": 0, "story": "x" * 1000}, "t")
    *_, (_, last) = saver.records("t")
    assert last.seq - last.record.base < 200
    assert [s.values.get("n") for s in app.get_state_history("t")] == [*range(2000, -1, -1), None]
