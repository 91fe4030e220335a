"""The same calls on our stores and on LangGraph's."""

import importlib
import inspect
import random
import time
from contextlib import contextmanager

import pytest

from tests.store.support import keys

LIBRARIES = ("langgraph", "stepwell")
CLASSES = {"memory": "InMemoryStore", "sqlite": "SqliteStore", "postgres": "PostgresStore"}


def load(library, module, name):
    return getattr(importlib.import_module(f"{library}.store.{module}"), name)


@contextmanager
def opened(library, kind, request, **options):
    cls = load(library, kind, CLASSES[kind])
    if kind == "memory":
        yield cls(**options)
        return
    # Both libraries share the database, which shows that their tables do not collide.
    target = request.getfixturevalue("postgres_url") if kind == "postgres" else ":memory:"
    with cls.from_conn_string(target, **options) as store:
        store.setup()
        yield store


def assert_same(program, kind, request, **options):
    results = []
    for library in LIBRARIES:
        with opened(library, kind, request, **options) as store:
            results.append(list(program(store)))
    assert results[1] == results[0]
    assert any(results[0])


def random_path(choose, labels, shortest=0):
    return tuple(choose.choices(labels, k=choose.randint(shortest, 3)))


@pytest.mark.parametrize("kind", CLASSES)
def test_random_programs(kind, request):
    def program(store):
        choose = random.Random(1)
        labels = ["a", "ab", "文"]
        for _ in range(150):
            namespace, key = random_path(choose, labels, 1), choose.choice("xyz")
            value = {"n": choose.randint(0, 5), "s": choose.choice(["是", "no"])}
            if choose.random() < 0.3:
                value["extra"] = choose.choice("pq")
            store.put(namespace, key, value)
            # Not any namespace: LangGraph's store in memory lists one that was only read.
            item = store.get(namespace, choose.choice("xyz"))
            yield item and (item.namespace, item.key, item.value)
            order = choose.choice(["$gt", "$gte", "$lt", "$lte", "$ne", "$eq"])
            filter = choose.choice([None, {"s": "是"}, {"n": {order: 3}}, {"extra": {"$ne": "p"}}])
            found = store.search(random_path(choose, labels), filter=filter, limit=200)
            rows = [(item.namespace, item.key, item.value, item.score) for item in found]
            yield sorted(rows) if kind == "sqlite" else rows
            yield store.list_namespaces(
                prefix=random_path(choose, [*labels, "*"])[:2],
                suffix=random_path(choose, [*labels, "*"])[:1],
                max_depth=choose.choice([None, 1, 2]),
                limit=choose.randint(1, 9),
                offset=choose.randint(0, 2),
            )

    assert_same(program, kind, request)


def test_sqlite_lists_the_latest_second_first(request):
    def program(store):
        for names in ("mc", "zb"):
            time.sleep(1.01 - time.time() % 1)
            for name in names:
                store.put(("a",), name, {})
        yield keys(store.search(("a",)))

    assert_same(program, "sqlite", request)


def seeded_vectors(texts):
    return [[random.Random(f"{text}{n}").gauss(0, 1) for n in range(8)] for text in texts]


@pytest.mark.parametrize(
    ("kind", "distance"),
    [("memory", "cosine"), *(("postgres", name) for name in ("cosine", "l2", "inner_product"))],
)
def test_search_by_meaning(kind, distance, request):
    def program(store):
        for n in range(24):
            value = {
                "title": f"标题{n}",
                "parts": [{"text": f"p{n}"}, {"text": f"q{n}"}],
                "n": n % 2,
                "id": n,
            }
            store.put(
                ("docs",), str(n), value, [None, False, ["parts[*].text"], ["{title,id}"]][n % 4]
            )
        for options in ({}, {"filter": {"n": 0}}, {"offset": 3, "limit": 4}, {"limit": 50}):
            found = store.search(("docs",), query="问题", **options)
            yield [(item.key, item.score and round(item.score, 3)) for item in found]

    index = {"dims": 8, "embed": seeded_vectors, "fields": ["title"], "distance_type": distance}
    assert_same(program, kind, request, index=index)


@pytest.mark.parametrize("omit", [False, True])
def test_expired_items_before_a_sweep(omit, request):
    def program(store):
        store.put(("a",), "k", {}, ttl=0.0001)
        time.sleep(0.05)
        yield keys(store.search(("a",), refresh_ttl=False)), store.list_namespaces()
        yield store.sweep_ttl(), store.get(("a",), "k")

    assert_same(program, "postgres", request, ttl={"omit_expired": omit})


def test_field_paths():
    value = {"b": 1, "a": "中", "c": [1, {"x": 2}], "d": True, "e": None, "f": {"z": 1, "y": "q"}}
    paths = "$ a b c d e f * c[*] c[-1] c[5] c[*].x {a,f.y} f.* c.* f.{y,z} no *.y {f,e} a[0]"
    for path in paths.split():
        theirs, ours = (load(lib, "base", "get_text_at_path")(value, path) for lib in LIBRARIES)
        assert ours == theirs, path


def test_a_subclass_is_given_the_same_operations():
    def record(library):
        class Recorder(load(library, "base", "BaseStore")):
            supports_ttl = True
            ttl_config = {"default_ttl": 3, "refresh_on_read": False}

            def batch(self, ops):
                seen.extend(map(repr, ops))
                return [None]

            async def abatch(self, ops):
                return self.batch(ops)

        seen, store = [], Recorder()
        store.put(("a",), 1, {"x": 1}, ["x"])
        store.put(("a",), "k", {}, ttl=None)
        store.get(("a",), "k")
        store.search(("a",), query="q", filter={"x": 1}, offset=2, refresh_ttl=True)
        store.delete(("a",), "k")
        store.list_namespaces()
        store.list_namespaces(prefix=("a", "*"), suffix=("z",), max_depth=2)
        return seen

    assert record("stepwell") == record("langgraph")


def test_items_look_the_same():
    fields = {"namespace": ["a"], "key": "k", "value": {"x": 1}}
    fields |= {"created_at": "2030-01-01T00:00:00+00:00", "updated_at": "2030-01-02T00:00:00+00:00"}
    for name in ("Item", "SearchItem"):
        theirs, ours = (load(library, "base", name)(**fields) for library in LIBRARIES)
        assert (repr(ours), ours.dict(), hash(ours)) == (repr(theirs), theirs.dict(), hash(theirs))


def test_the_store_in_memory_takes_no_ttl_by_default():
    for library in LIBRARIES:
        with pytest.raises(NotImplementedError, match="TTL is not supported"):
            load(library, "memory", "InMemoryStore")().put(("a",), "k", {}, ttl=1)


@pytest.mark.parametrize(
    "path",
    [
        "memory:InMemoryStore",
        "sqlite:SqliteStore",
        "sqlite.aio:AsyncSqliteStore",
        "postgres:PostgresStore",
        "postgres.aio:AsyncPostgresStore",
    ],
)
def test_every_method_and_parameter_is_there(path):
    theirs, ours = (load(library, *path.split(":")) for library in LIBRARIES)
    for name, method in inspect.getmembers(theirs, inspect.isroutine):
        if name == "__init__" or not name.startswith("_"):
            mine = getattr(ours, name)
            assert inspect.iscoroutinefunction(mine) == inspect.iscoroutinefunction(method), name
            assert set(inspect.signature(method).parameters) <= set(
                inspect.signature(mine).parameters
            )
