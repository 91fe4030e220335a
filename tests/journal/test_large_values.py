"""Long lists and wide dicts take other ways through the journal than short ones do."""

import copy
import random
from dataclasses import dataclass
from typing import Any, TypedDict

import pytest

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import END, START, StateGraph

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
