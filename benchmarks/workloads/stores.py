"""Long-term stores and node caches, call by call."""

import functools
import random

from benchmarks.sample import workload

DIMS = 384
NAMESPACE = ("users", "1")


@functools.cache
def vector(number):
    generator = random.Random(number)
    return [generator.random() - 0.5 for _ in range(DIMS)]


def embed(texts):
    """Looks vectors up, so that no time is the embedding model's."""
    return [vector(int(text.split()[0])) for text in texts]


def memory(number):
    return {"text": f"{number} 客户希望用邮件联系", "group": number % 100, "tags": ["loan", "vip"]}


def open_store(run, kind, **options):
    if kind == "memory":
        return run.use("store.memory").InMemoryStore(**options)
    cls = getattr(run.use(f"store.{kind}"), f"{kind.title()}Store")
    store = run.enter_context(cls.from_conn_string(run.database(kind), **options))
    store.setup()
    return store


def batches(run, n):
    ops = [run.use("store.base").PutOp(NAMESPACE, str(i), memory(i)) for i in range(n)]
    return [ops[start : start + 100] for start in range(0, n, 100)]


def fill(store, batches):
    for batch in batches:
        store.batch(batch)


def calls(run, part, count, call, power=1):
    with run.timing(count, "call", part, power):
        for number in range(count):
            result = call(number)
    return result


def put(run, store, n, count):
    items = [(str(i % n), memory(i % n)) for i in range(count)]
    calls(run, "put", count, lambda i: store.put(NAMESPACE, *items[i]), power=0)


def exercise(run, n, kind, count):
    store, ops = open_store(run, kind), batches(run, n)
    with run.timing(n, "item", "batch"):
        fill(store, ops)
    put(run, store, n, count)
    keys = [str(i % n) for i in range(count)]
    item = calls(run, "get", count, lambda i: store.get(NAMESPACE, keys[i]), power=0)
    assert item.value == memory((count - 1) % n)
    few = count // 2
    assert len(calls(run, "search", few, lambda i: store.search(NAMESPACE), 0)) == min(n, 10)
    found = calls(run, "filter", 30, lambda i: store.search(NAMESPACE, filter={"group": 2}))
    assert {item.value["group"] for item in found} == {2}
    assert calls(run, "namespaces", few, lambda i: store.list_namespaces()) == [NAMESPACE]


@workload(1000, "items")
def store_memory(run, n):
    """InMemoryStore, with all items in one namespace."""
    exercise(run, n, "memory", 1000)


@workload(1000, "items", waits=True)
def store_sqlite(run, n):
    """SqliteStore."""
    exercise(run, n, "sqlite", 100)


@workload(1000, "items", needs=("postgres",), waits=True)
def store_postgres(run, n):
    """PostgresStore."""
    exercise(run, n, "postgres", 100)


def serve_users(run, n, kind):
    store, put = open_store(run, kind), run.use("store.base").PutOp
    users = [("users", f"user-{i:06}") for i in range(n)]
    for start in range(0, n, 100):
        store.batch([put(u, str(i), memory(i)) for u in users[start : start + 100] for i in (1, 2)])
    assert len(calls(run, "search one", 100, lambda i: store.search(users[i % n]), power=0)) == 2
    assert len(calls(run, "search all", 50, lambda i: store.search(("users",)))) == min(2 * n, 10)
    assert calls(run, "namespaces", 50, lambda i: store.list_namespaces()) == users[:100]


@workload(500, "users")
def users_memory(run, n):
    """InMemoryStore, with a namespace of two items for each user."""
    serve_users(run, n, "memory")


@workload(500, "users", waits=True)
def users_sqlite(run, n):
    """The same on SQLite."""
    serve_users(run, n, "sqlite")


@workload(500, "users", needs=("postgres",), waits=True)
def users_postgres(run, n):
    """The same on PostgreSQL."""
    serve_users(run, n, "postgres")


def search_by_meaning(run, n, kind):
    index = {"dims": DIMS, "embed": embed, "fields": ["text"]}
    if run.contender.endswith("+flat"):
        index["ann_index_config"] = {"kind": "flat"}
    store = open_store(run, kind, index=index)
    fill(store, batches(run, n))
    put(run, store, n, 50)
    found = calls(run, "search", 5, lambda i: store.search(NAMESPACE, query=str(i % n)))
    assert found[0].key == str(4 % n)


@workload(200, "items")
def vectors_memory(run, n):
    """InMemoryStore with vectors of 384 dimensions."""
    search_by_meaning(run, n, "memory")


@workload(200, "items", peers=(), waits=True)
def vectors_sqlite(run, n):
    """The same on SQLite, where LangGraph needs a Python that can load extensions."""
    search_by_meaning(run, n, "sqlite")


@workload(200, "items", peers=("langgraph", "langgraph+flat"), needs=("postgres",), waits=True)
def vectors_postgres(run, n):
    """The same with pgvector. LangGraph runs with its approximate index and without."""
    search_by_meaning(run, n, "postgres")


def set_and_get(run, n, cache):
    value = b"x" * 1000
    calls(run, "set", n, lambda i: cache.set({(NAMESPACE, str(i)): (value, 60)}))
    found = calls(run, "get", n, lambda i: cache.get([(NAMESPACE, str(i))]))
    assert found == {(NAMESPACE, str(n - 1)): value}


@workload(500, "entries")
def cache_memory(run, n):
    """InMemoryCache, with entries of 1 KB."""
    set_and_get(run, n, run.use("cache.memory").InMemoryCache())


@workload(100, "entries", waits=True)
def cache_sqlite(run, n):
    """SqliteCache."""
    set_and_get(run, n, run.use("cache.sqlite").SqliteCache(path=run.database("sqlite")))


@workload(100, "entries", needs=("redis",), waits=True)
def cache_redis(run, n):
    """RedisCache."""
    import redis

    client = run.enter_context(redis.Redis.from_url(run.database("redis")))
    set_and_get(run, n, run.use("cache.redis").RedisCache(client))
