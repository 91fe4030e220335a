"""What holds for every store."""

import asyncio
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum

import pytest
from langchain_core.embeddings import Embeddings

from stepwell.store.base import GetOp, InvalidNamespaceError, Item, ListNamespacesOp, PutOp
from tests.store.support import INDEX, keys, letters

NS = ("users", "张三")
SECOND = 1 / 60


@dataclass
class Loan:
    amount: Decimal


def test_an_item_is_written_replaced_and_deleted(store):
    before = datetime.now(UTC)
    store.put(NS, "k", {"n": 1})
    first = store.get(NS, "k")
    store.put(NS, "k", {"m": 2})
    second = store.get(NS, "k")
    assert (second.namespace, second.key, second.value) == (NS, "k", {"m": 2})
    assert before <= first.created_at == second.created_at < second.updated_at
    assert store.search(NS) == [second] == [Item(**second.dict())]
    store.delete(NS, "k")
    assert (store.get(NS, "k"), store.search(()), store.list_namespaces()) == (None, [], [])


def test_values_come_back_exactly(store):
    value = {
        "z": [1, 1.0, True, 2**80, -0.0, math.nan, None, (1, {2})],
        "text": "中文\0\ud800",
        "$": {1: b"\xff"},
        "loan": Loan(Decimal("1.10")),
        "at": datetime(2030, 1, 2, tzinfo=UTC),
    }
    store.put(NS, "k", value)
    store.put(NS, "empty", {})
    store.put(NS, "found", found := {"items": store.search(NS, filter={"z": None})})
    assert repr(store.get(NS, "found").value) == repr(found)
    assert repr(store.get(NS, "k").value) == repr(value)
    assert store.get(NS, "empty").value == {}


def test_edits_by_the_caller_never_reach_the_store(store):
    def make():
        return {"tags": [{"n": 1}], "flat": [1], "empty": {}, "pair": ([], Loan(Decimal(1)))}

    store.put(NS, "k", value := make())
    batched = store.batch([GetOp(NS, "k")])[0]
    for held in (value, store.get(NS, "k").value, store.search(NS)[0].value, batched.value):
        held["tags"][0]["n"] = held["empty"]["n"] = held["pair"][1].amount = held["more"] = 2
        held["flat"].append(2)
        held["pair"][0].append(2)
    assert store.get(NS, "k").value == make()


def test_a_batch_with_a_refused_value_writes_nothing(store):
    cycle = {}
    cycle["self"] = cycle
    for bad in ({"lock": threading.Lock()}, cycle):
        with pytest.raises(TypeError, match="'bad'"):
            store.batch([PutOp(NS, "good", {}), PutOp(NS, "bad", bad)])
    assert store.search(()) == []


def test_a_batch_reads_the_state_before_it_and_its_last_write_wins(store):
    store.put(NS, "old", {})
    writes = [PutOp(NS, "k", {"n": 1}), PutOp(NS, "k", {"n": 2}), PutOp(NS, "old", None)]
    assert store.batch(iter([*writes, GetOp(NS, "k"), ListNamespacesOp()])) == [None] * 4 + [[NS]]
    assert [item.value for item in store.search(NS)] == [{"n": 2}]


def test_bad_input_is_refused(store):
    for namespace in [(), ("a.b",), ("",), (1,), ("langgraph",)]:
        with pytest.raises(InvalidNamespaceError):
            store.put(namespace, "k", {})
    with pytest.raises(InvalidNamespaceError):
        store.batch([GetOp(("a.b",), "k")])
    with pytest.raises(ValueError, match="must be a dict"):
        store.put(NS, "k", "text")
    with pytest.raises(ValueError, match=r"Unsupported operator: \$in"):
        store.search(NS, filter={"n": {"$in": [1]}})
    with pytest.raises(ValueError, match="negative"):
        store.search(NS, limit=-1)


def test_a_prefix_matches_whole_labels_as_plain_text(store):
    labels = ["u1", "u10", "u1-", "u1/", "U1", "u_", "%", "*", "?", "o'; --", "张"]
    for label in labels:
        store.put((label, "notes"), label, {label: label})
    for label in labels:
        assert keys(store.search((label,))) == [label]
        assert keys(store.search((), filter={label: label})) == [label]
    assert store.list_namespaces(prefix=("u1",)) == [("u1", "notes")]
    assert store.list_namespaces(max_depth=1) == sorted((label,) for label in labels)


def test_a_label_may_be_an_enum_of_text(store):
    kind = StrEnum("Kind", {"USERS": "users"}).USERS
    store.put((kind, "1"), "k", {})
    assert keys(store.search((kind,))) == keys(store.search(("users", "1"))) == ["k"]


def test_namespaces_are_listed_page_by_page(store):
    users = [f"u{n}{mark}" for n in range(6) for mark in ("", "-", " 张")]
    spaces = [("users", user, *rest) for user in users for rest in [(), ("a",), ("b",), ("b", "c")]]
    store.batch([PutOp(space, key, {}) for space in [*spaces, ("z",)] for key in "xy"])
    for depth in (None, 0, 1, 2, 3):
        for suffix in ((), ("b",)):
            matching = [s for s in [*spaces, ("z",)] if not suffix or s[-1:] == suffix]
            expected = sorted({space[:depth] for space in matching})
            for offset in (0, 1, 17):
                page = store.list_namespaces(suffix=suffix, max_depth=depth, limit=3, offset=offset)
                assert page == expected[offset : offset + 3]
    store.list_namespaces().clear()
    store.put(("a",), "k", {})
    assert store.list_namespaces(max_depth=1) == [("a",), ("users",), ("z",)]
    store.delete(("a",), "k")
    assert store.list_namespaces(max_depth=1) == [("users",), ("z",)]


def test_namespaces_of_very_different_sizes_are_all_listed(open_store):
    store = open_store(ttl={"omit_expired": True})
    sizes = {("a", f"{n:03}"): 120 if n % 40 == 0 else 1 for n in range(130)}
    sizes |= {("a",): 50, ("a-",): 1, ("b", "x"): 49}
    store.batch([PutOp(space, str(n), {}) for space, size in sizes.items() for n in range(size)])
    store.batch([PutOp(("a", "050", "gone"), str(n), {}, ttl=-1) for n in range(60)])
    store.batch([PutOp(("a", "040"), key, {}, ttl=-1) for key in ("!", "~")])
    assert store.list_namespaces(limit=500) == sorted(sizes)
    assert store.list_namespaces(prefix=("a",), limit=500) == sorted(sizes)[:-2]
    assert store.list_namespaces(prefix=("a", "050")) == [("a", "050")]
    assert store.list_namespaces(prefix=("c",)) == []


def test_pages_span_a_namespace_and_those_under_it(store):
    for n in range(12):
        store.put([NS, (*NS, "notes"), ("users", "张三丰")][n % 3], str(n), {})
    whole = keys(store.search(NS, limit=20))
    assert sorted(map(int, whole)) == [n for n in range(12) if n % 3 < 2]
    assert [k for at in (0, 3, 6) for k in keys(store.search(NS, limit=3, offset=at))] == whole


FILTERS = [
    ({"n": 1}, "a"),
    ({"n": 1.0, "s": "已批准"}, "a"),
    ({"n": {"$gt": 1}}, "bcd"),
    ({"n": {"$gte": 2.5, "$lt": 11}}, "bc"),
    ({"n": {"$lte": "9"}}, "ab"),
    ({"n": {"$ne": 1, "$lt": 100}}, "bc"),
    ({"n": 2**70}, "d"),
    ({"n": None}, "e"),
    ({"day": {"$gt": "2030-01-09"}}, "b"),
    ({"o": {"x": {"$gt": 0}}}, "a"),
    ({"o.y": [1, 2]}, "a"),
    ({"s": "长" * 500}, "e"),
    ({'q"\\': True}, "e"),
]


def test_filters(store):
    values = {
        "a": {"n": 1, "s": "已批准", "day": "2030-01-09", "o": {"x": 1, "y": [1, 2]}},
        "b": {"n": 2.5, "s": "x\0", "day": "2030-01-10", "o": 3},
        "c": {"n": "10", "day": 7},
        "d": {"n": 2**70},
        "e": {"s": "长" * 500, 'q"\\': True},
    }
    store.batch([PutOp(NS, key, value) for key, value in values.items()])
    for filter, expected in FILTERS:
        assert "".join(sorted(keys(store.search(NS, filter=filter)))) == expected, filter


def test_equality_is_pythons_however_a_name_or_a_value_is_spelled(store):
    names = ["n", "", "a-b", "名", 'x"n', ":", ",", ":1,", "n\\"]
    fields = [0, -0.0, False, True, 1.0, 2, 20, 2.5, 1e15, 10**15, Decimal(2), "2", ":", 'a"n":1,']
    values = {
        f"{i} {j}": {"first": ",", name: field, ":b": 1}
        for i, name in enumerate(names)
        for j, field in enumerate(fields)
    }
    values["hidden"] = {'x"n': 1, "a": ":", "n": Decimal(2), ":": Decimal(2), ",": Decimal(2)}
    store.batch([PutOp(NS, key, value) for key, value in values.items()])
    for name in names:
        for wanted in fields:
            expected = {key for key, value in values.items() if value.get(name) == wanted}
            assert set(keys(store.search(NS, filter={name: wanted}, limit=99))) == expected


def test_pages_cover_every_match_once(open_store):
    store = open_store(index=INDEX)
    store.batch([PutOp(NS, str(n), {"text": "ab", "o": {"n": n % 20}}) for n in range(200)])
    for query in (None, "a"):
        for filter, count in [(None, 200), ({"o": {"n": 19}}, 10)]:
            size = count // 3
            found = [
                key
                for offset in range(0, count + size, size)
                for key in keys(
                    store.search(NS, query=query, filter=filter, limit=size, offset=offset)
                )
            ]
            assert len(found) == len(set(found)) == count


def test_search_by_meaning_scores_an_item_by_its_best_text(open_store):
    store = open_store(index=INDEX)
    store.put(NS, "near", {"text": "aab"})
    store.put(NS, "zero", {"text": "-"})
    store.put(NS, "many", {"parts": ["b", *("a" * n for n in range(1, 30))]}, index=["parts[*]"])
    store.put(("other",), "elsewhere", {"text": "a"})
    found = store.search(NS, query="a", limit=3)
    assert keys(found) == ["many", "near", "zero"]
    assert [item.score for item in found] == pytest.approx([1, 2 / math.sqrt(5), 0], abs=1e-6)


def test_equal_vectors_tie_and_keep_their_order(open_store):
    vector = [math.sin(n) for n in range(387)]
    store = open_store(index={"embed": lambda texts: [vector] * len(texts)})
    names = [f"{n:03}" for n in range(300)]
    store.batch([PutOp(NS, name, {}) for name in names])
    found = store.search(NS, query="any", limit=300)
    assert keys(found) == names
    assert len({item.score for item in found}) == 1


def test_replacing_an_item_replaces_its_vectors(open_store):
    store = open_store(index=INDEX)
    store.put(NS, "k", {"text": "a"})
    store.put(NS, "k", {"text": "b"})
    assert store.search(NS, query="a")[0].score == 0
    store.put(NS, "k", {"text": "b"}, index=False)
    assert [item for item in store.search(NS, query="b") if item.score is not None] == []
    for text in "ba":
        store.put(NS, "k", {"text": text})
    assert store.search(NS, query="b")[0].score == 0


async def async_letters(texts):
    await asyncio.sleep(0)
    return letters(texts)


class Asymmetric(Embeddings):
    def embed_documents(self, texts):
        return letters(texts)

    def embed_query(self, text):
        return letters([text.lower()])[0]


def test_every_kind_of_embedder_serves_sync_and_async_calls(open_store):
    async def use(store, query):
        store.put(NS, "a", {"text": "a"})
        await store.aput(NS, "b", {"text": "b"})
        assert keys(store.search(NS, query=query)) == ["b", "a"]
        assert keys(await store.asearch(NS, query=query)) == ["b", "a"]
        assert await store.alist_namespaces() == [NS]
        await store.adelete(NS, "b")
        assert await store.aget(NS, "b") is None

    for embed, query in [(letters, "b"), (async_letters, "b"), (Asymmetric(), "B")]:
        asyncio.run(use(open_store(index={**INDEX, "embed": embed}), query))


def test_a_faulty_embedder_changes_nothing(open_store):
    answers = [[[1, 0]], [], [[math.nan, 0]], [[0, -math.inf]], [["1", 0]], [[]], [[1, 0, 0]]]
    store = open_store(index={**INDEX, "embed": lambda texts: answers.pop(0)})
    store.put(NS, "k", {"text": "old"})
    for problem in ("0 vectors for 1 texts", "NaN", "infinity", "no number", "empty"):
        with pytest.raises(ValueError, match=problem):
            store.put(NS, "k", {"text": "new"})
    assert store.get(NS, "k").value == {"text": "old"}
    with pytest.raises(Exception, match="dimensions"):
        store.search(NS, query="a")


def test_reading_keeps_an_item_alive(open_store, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr("stepwell.store.core.time", lambda: now[0])
    store = open_store(ttl={"default_ttl": 10, "omit_expired": True}, index=INDEX)
    for key in ("got", "found", "peeked"):
        store.put((key,), key, {"text": "a"})
    store.put(("kept",), "kept", {"text": "a"}, ttl=None)
    now[0] += 9 * 60
    store.get(("got",), "got")
    store.search(("found",))
    store.get(("peeked",), "peeked", refresh_ttl=False)
    now[0] += 9 * 60
    assert store.get(("peeked",), "peeked") is None
    assert store.search(("peeked",)) == store.search(("peeked",), query="a") == []
    assert store.list_namespaces() == [("found",), ("got",), ("kept",)]
    assert store.sweep_ttl() == 1
    now[0] += 2 * 60
    assert store.sweep_ttl() == 2
    assert keys(store.search(())) == ["kept"]


def test_the_sweeper_deletes_until_it_is_stopped(open_store):
    store = open_store(ttl={"refresh_on_read": False, "sweep_interval_minutes": 0.01 * SECOND})
    store.put(NS, "k", {}, ttl=0.02 * SECOND)
    running = store.start_ttl_sweeper()
    assert store.start_ttl_sweeper() is running
    while store.get(NS, "k"):
        time.sleep(0.01)
    assert store.stop_ttl_sweeper() is True
    assert running.result(0) is None


def test_racing_writers_leave_a_value_with_its_own_vector(open_store):
    store = open_store(index=INDEX)

    def write(seed):
        choose = random.Random(seed)
        for _ in range(10):
            store.batch(
                [PutOp(NS, k, {"text": choose.choice("ab")}) for k in choose.sample("xy", 2)]
            )
            store.search(NS, query="a")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    found = store.search(NS, query="a")
    assert sorted(keys(found)) == ["x", "y"]
    assert [item.score for item in found] == [item.value["text"] == "a" for item in found]
