"""Long lists and wide dicts take other ways through the journal than short ones do."""

import copy
import enum
import random
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, TypedDict

import pytest

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import UnstorableValueError
from stepwell.graph import END, START, StateGraph
from tests.engine.support import past, wired

STEPS = 25


@dataclass
class Box:
    item: Any


class State(TypedDict):
    data: Any
    n: int


def atom(rng):
    return rng.choice([0, 1, True, 1.0, -0.0, None, "a", "杭州" * 200, 2**70, rng.random(), ()])


def made(rng, depth):
    if not depth or rng.random() < 0.2:
        return atom(rng)
    size = rng.choice([0, 2, 12, 70, 140] if depth == 2 else [0, 1, 3])
    items = [made(rng, depth - 1) for _ in range(size)]
    wide = {f"k{index}": item for index, item in enumerate(items)}
    return rng.choice([items, items, wide, wide, [*map(Box, items)], [*range(size)], Box(items)])


def edit_list(rng, items):
    at, new = rng.randrange(len(items) + 1), made(rng, rng.randint(0, 2))
    return rng.choice(
        [
            [*items, new],
            [*items[:at], new, *items[at:]],
            [*items[:at], new, *items[at + 1 :]],
            [*items[:1], *items[3:], new],
            [*items[at:], *items[:at]],
            [*items, *items[at : at + 1]],
            items[1:],
            items[::-1],
            items[:],
            [made(rng, 1) for _ in items],
        ]
    )


def edit_dict(rng, items):
    key, new = rng.choice([*items, "new", "$", 7]), made(rng, rng.randint(0, 2))
    rest = {k: v for k, v in items.items() if k != key}
    moved = {**rest, key: items.get(key)}
    return rng.choice([{**items, key: new}, rest, moved, {key: new, **rest}, copy.deepcopy(items)])


def changed(rng, value, in_place):
    """Change something somewhere inside `value`."""
    if isinstance(value, Box):
        value = value if in_place else Box(value.item)
        value.item = changed(rng, value.item, in_place)
        return value
    if not isinstance(value, list | dict):
        return made(rng, rng.randint(0, 2))
    if value and rng.random() < 0.6:
        key = rng.choice([*value] if isinstance(value, dict) else range(len(value)))
        value = value if in_place else value.copy()
        value[key] = changed(rng, value[key], in_place or rng.random() < 0.2)
        return value
    new = edit_list(rng, value) if isinstance(value, list) else edit_dict(rng, value)
    if not in_place:
        return new
    value.clear()
    value.extend(new) if isinstance(value, list) else value.update(new)
    return value


@pytest.mark.parametrize("seed", range(30))
def test_history_holds_what_each_step_left(seed, tmp_path):
    rng, left = random.Random(seed), []

    def change(state):
        assert repr(state["data"]) == left[-1]
        data = state["data"]
        for _ in range(rng.randint(1, 3)):
            data = changed(rng, data, rng.random() < 0.5)
        left.append(repr(data))
        is_returned = data is not state["data"] or rng.random() < 0.5
        return {"n": state["n"] + 1, **({"data": data} if is_returned else {})}

    graph = StateGraph(State).add_node(change).add_edge(START, "change")
    graph.add_conditional_edges("change", lambda state: "change" if state["n"] < STEPS else END)
    given = {"data": [made(rng, 2), made(rng, 2)] if seed % 2 else made(rng, 2), "n": 0}
    left.append(repr(given["data"]))
    with SqliteSaver(tmp_path / "s.db") as saver:
        assert repr(graph.compile(saver).invoke(given, "t", durability="async")["data"]) == left[-1]
    with SqliteSaver(tmp_path / "s.db") as saver:
        app = graph.compile(saver)
        history = list(app.get_state_history("t"))[-2::-1]
        assert [repr(one.values["data"]) for one in history] == left
        assert [repr(app.get_state(one.config).values["data"]) for one in history] == left


class Kind(enum.StrEnum):
    A = "a"


ODD = [
    *({key: 1} for key in (Kind.A, 7, None, "$", "\ud800")),
    *(Kind.A, (1,), {1}, b"a", "\ud800", OrderedDict(a=1), Box(1), True, 1.0, -0.0),
    *(float("nan"), float("inf"), 2**63, 2**64, -(2**63) - 1, 10**40),
]


def records(odd):
    return [{"id": n, "tags": [odd if n == 50 else 0.5]} for n in range(100)]


@pytest.mark.parametrize("odd", ODD, ids=ascii)
def test_one_odd_value_among_plain_records_comes_back_exactly(odd):
    app = wired(">a", State, a=lambda state: None).compile(InMemorySaver())
    assert repr(app.invoke({"data": records(odd)}, "t")["data"]) == repr(records(odd))
    assert repr(past(app)[-1].values["data"]) == repr(records(odd))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (1, True),
        (1, 1.0),
        (0.0, -0.0),
        ("a", Kind.A),
        ([1], (1,)),
        ({"a": 1}, OrderedDict(a=1)),
        ({"a": 1}, {Kind.A: 1}),
        ({"a": 1, "b": 1}, {"b": 1, "a": 1}),
    ],
)
@pytest.mark.parametrize("edges", [">a a>b", ">a >b"])
def test_an_edit_to_an_equal_value_among_plain_records_is_stored(before, after, edges):
    def edit(state):
        state["data"][50]["tags"][0] = after

    app = wired(edges, State, a=edit, b=lambda state: None).compile(InMemorySaver())
    app.invoke({"data": records(before)}, "t")
    assert repr(past(app)[-1].values["data"]) == repr(records(after))


def test_records_that_each_hold_their_own_list_are_refused():
    data = records(0)
    for record in data:
        record["all"] = data
    with pytest.raises(UnstorableValueError, match="cycle"):
        wired(">a", State, a=lambda state: None).compile(InMemorySaver()).invoke(
            {"data": data}, "t"
        )
