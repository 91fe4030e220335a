"""Values come back exactly, or are refused before the commit."""

import collections
import copy
import dataclasses
import enum
import json
import random
import subprocess
import sys
import threading
import time
from typing import Any, TypedDict

import numpy as np
import pytest
from hypothesis import given, settings
from langchain_core.messages import AIMessage
from langchain_core.runnables import AddableDict
from pydantic import create_model

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import UnstorableValueError
from stepwell.graph import START, StateGraph
from tests.journal.values import (
    LEAVES,
    WRAPPERS,
    Page,
    described,
    edit_in_place,
    random_value,
    values,
)


class Holder(TypedDict):
    value: Any


def holder(saver, node=lambda state: None):
    return StateGraph(Holder).add_node("node", node).add_edge(START, "node").compile(saver)


def from_records(app, thread="t"):
    """History is always folded from the stored records, never taken from a cache."""
    return [snapshot.values for snapshot in app.get_state_history(thread)]


@given(values)
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
def test_any_value_comes_back_exactly(value):
    app = holder(InMemorySaver())
    assert described(app.invoke({"value": value}, "t")["value"]) == described(value)
    assert described(from_records(app)[0]["value"]) == described(value)


def test_every_kind_comes_back_in_a_new_process(tmp_path):
    app = holder(SqliteSaver(tmp_path / "s.db"))
    app.invoke(
        {"value": [LEAVES, [wrap(1) for wrap in WRAPPERS[:11]], Page[list[int] | None](item=[1])]},
        "t",
    )
    program = f"""
from tests.journal.test_values import *
got = holder(SqliteSaver({str(tmp_path / "s.db")!r})).get_state("t").values["value"]
page = Page[list[int] | None](item=[1])
assert described(got) == described([LEAVES, [wrap(1) for wrap in WRAPPERS[:11]], page])
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("seed", range(150))
def test_random_edits_are_stored_exactly(seed):
    rng, seen = random.Random(seed), []

    def edit(state):
        for _ in range(rng.randint(1, 3)):
            edit_in_place(rng, state["value"])
        seen.append(described(state["value"]))
        return rng.choice([None, state, {"value": copy.copy(state["value"])}])

    graph = StateGraph(Holder).add_node(edit).add_edge(START, "edit")
    graph.add_conditional_edges("edit", lambda _: "edit" if len(seen) < 12 else "__end__")
    app = graph.compile(InMemorySaver())
    output = app.invoke({"value": [random_value(rng) for _ in range(4)]}, "t")
    assert described(output["value"]) == seen[-1]
    assert [described(values["value"]) for values in from_records(app)[:12]] == seen[::-1]


@pytest.mark.parametrize("seed", range(100))
def test_random_changes_to_lists_and_text_are_stored_exactly(seed):
    rng = random.Random(seed)
    pool = rng.choice([[0, 1, True, 1.0], list("abcdefghij"), [{"n": n} for n in range(40)]])
    versions = [[rng.choice(pool) for _ in range(rng.randint(0, 120))]]
    for _ in range(10):
        items = list(versions[-1])
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(items))
            items[at : at + rng.randint(0, 9)] = rng.choices(pool, k=rng.randint(0, 9))
        versions.append(items)
    versions = [[items, "".join(map(str, items))] for items in versions]
    app = holder(InMemorySaver())
    for version in versions:
        app.update_state("t", {"value": version})
    assert repr([values["value"] for values in from_records(app)]) == repr(versions[::-1])


def test_two_classes_of_one_name_stay_apart():
    first, second = create_model("Out", a=(int, 0)), create_model("Out", b=(str, ""))
    app = holder(InMemorySaver())
    assert app.invoke({"value": [first(a=1), second(b="x")]}, "t")["value"] == [
        first(a=1),
        second(b="x"),
    ]


def nested(levels, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [WRAPPERS[n] for n in (0, 1, 2, 4, 14, 17)])
def test_two_hundred_levels_are_stored(wrap):
    app = holder(InMemorySaver())
    app.invoke({"value": nested(200, wrap)}, "t")
    app.invoke({"value": nested(201, wrap)}, "t")
    assert from_records(app)[0]["value"] == nested(201, wrap)


def cycle():
    items = []
    items.append(items)
    return items


class Items(list):
    def __init__(self, items):
        super().__init__(items)
        self.source = "disk"


def _must_not_run(*args):
    raise AssertionError


@pytest.mark.parametrize("bare", ["文", 7, 0.5, (1, [2]), [1, (2,)], {"a": [1], 2: 3}, {1, 2}])
def test_a_child_of_a_builtin_comes_back_as_its_class(bare):
    cls = type("Child", (type(bare),), {})
    value = cls(bare)
    cls.__init__ = cls.__str__ = _must_not_run
    app = holder(InMemorySaver())
    for found in app.invoke({"value": value}, "t"), from_records(app)[0]:
        assert (type(found["value"]), found["value"]) == (cls, bare)


def test_an_edit_inside_a_child_of_a_builtin_is_stored():
    app = holder(InMemorySaver(), lambda state: state["value"]["hits"].append(2))
    app.invoke({"value": AddableDict(hits=[1])}, "t")
    found = from_records(app)[0]["value"]
    assert (type(found), found) == (AddableDict, {"hits": [1, 2]})


@pytest.mark.parametrize("wrap", [lambda text: text, lambda text: [text], lambda text: {"k": text}])
def test_the_text_of_a_message_is_stored_as_text(wrap):
    app = holder(InMemorySaver(), lambda state: {"value": wrap(AIMessage("好").text)})
    for given_before in wrap("old"), None:
        app.invoke({"value": given_before}, "t")
        assert described(from_records(app)[0]["value"]) == described(wrap("好"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"deep": [threading.Lock()]}, "_thread.lock"),
        (lambda: Items([1]), "Items.*'source'"),
        (time.gmtime, "struct_time"),
        (lambda: collections.defaultdict(lambda: 1), "defaultdict"),
        (lambda: np.array([{}]), "ndarray"),
        (cycle, "cycle"),
        (lambda: nested(5000), "levels"),
    ],
)
def test_what_cannot_come_back_is_refused_by_name(make, cause):
    app = holder(InMemorySaver(), lambda state: {"value": make()} if state["value"] == 1 else None)
    with pytest.raises(UnstorableValueError, match=f"'value'.*{cause}"):
        app.invoke({"value": 1}, "t")
    assert app.get_state("t")[:2] == ({"value": 1}, ("node",))
    with pytest.raises(UnstorableValueError, match=cause):
        app.invoke({"value": make()}, "other")
    assert from_records(app, "other") == []
    app.update_state("t", {"value": 2})
    assert app.invoke(None, "t") == {"value": 2}


def test_a_record_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr("stepwell.journal.records.MAX_RECORD_BYTES", 10_000)
    app = holder(InMemorySaver(), lambda state: {"value": "x" * 20_000})
    with pytest.raises(UnstorableValueError, match=r"field 'value'.*limit is 10,000"):
        app.invoke({"value": 1}, "t")
    assert app.get_state("t")[:2] == ({"value": 1}, ("node",))


def test_a_value_whose_class_is_gone_is_kept_whole_and_nothing_is_imported(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import dataclasses\n@dataclasses.dataclass\nclass Order:\n    total: tuple\n"
    )
    start = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from tests.journal.test_values import holder, SqliteSaver
app = holder(SqliteSaver({str(tmp_path / "s.db")!r}), lambda s: {{"value": [s["value"]]}})
"""
    for then in (
        "import shop; app.invoke({'value': shop.Order((1,))}, 't')",
        "assert app.invoke({}, 't')['value'][0][0].total == (1,); assert 'shop' not in sys.modules",
        "import shop; assert app.get_state('t').values['value'] == [[shop.Order((1,))]]",
    ):
        subprocess.run([sys.executable, "-c", start + then], check=True)


class Throttled(ConnectionError):
    def __init__(self, *, seconds):
        super().__init__(f"wait {seconds} s")
        self.seconds = seconds


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        Throttled(seconds=[3]),
        OSError(2, "gone", "a.csv"),
        ImportError("no", name="module"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        json.JSONDecodeError("bad", "{", 1),
        ExceptionGroup("both", [ValueError(1), KeyError(2)]),
    ],
    ids=repr,
)
def test_an_exception_comes_back_with_its_class_and_what_it_says(error):
    app = holder(InMemorySaver())
    app.invoke({"value": error}, "t")
    found = from_records(app)[0]["value"]
    assert (type(found), repr(found), str(found)) == (type(error), repr(error), str(error))
    assert found.__reduce__()[2:] == error.__reduce__()[2:]


def test_a_member_that_an_enum_makes_on_demand_comes_back():
    class Code(enum.Enum):
        KNOWN = "a"

        @classmethod
        def _missing_(cls, value):
            member = object.__new__(cls)
            member._name_, member._value_ = value.upper(), value
            return member

    app = holder(InMemorySaver())
    app.invoke({"value": Code("zz")}, "t")
    found = from_records(app)[0]["value"]
    assert (type(found), found.name, found.value) == (Code, "ZZ", "zz")


def test_a_class_that_is_defined_again_is_used_by_the_next_graph(monkeypatch):
    saver = InMemorySaver()
    for version in 1, 2:
        cls = dataclasses.make_dataclass("Cell", ["n"], namespace={"version": version})
        cls.__module__ = "__main__"
        monkeypatch.setattr(sys.modules["__main__"], "Cell", cls, raising=False)
        app = holder(saver)
        if version == 1:
            app.invoke({"value": cls(1)}, "t")
        assert type(app.get_state("t").values["value"]) is cls


HEAVY = "x" * 100_000


@pytest.mark.parametrize(
    ("before", "after"),
    [
        [
            [{"text": HEAVY if n == 3 else "", "score": score} for n in range(20)]
            for score in (0, 1)
        ],
        [[HEAVY if n % 50 == 7 else n + more for n in range(200)] for more in (0, 1000)],
        [{"doc": HEAVY, **dict.fromkeys(map(str, range(100)), score)} for score in (0, 1)],
        (["old", HEAVY, "end"], ["new", HEAVY, *map(str, range(70))]),
    ],
    ids=range(4),
)
def test_a_heavy_item_among_many_that_change_is_not_written_again(before, after):
    saver = InMemorySaver()
    app = holder(saver, lambda state: {"value": after})
    app.invoke({"value": before}, "t")
    assert [stored.size for _, stored in saver.records("t")][-1] < 10_000
    assert from_records(app)[0]["value"] == after
