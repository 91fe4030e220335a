"""Times the stores and caches beside LangGraph's: python -m benchmarks.store [ITEMS]

Each figure is the median time of one call. Both libraries get the same items and the same
precomputed vectors, in databases of their own, and take turns call by call.
"""

import importlib
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack

import redis

from tests.services import Postgres, Redis

LIBRARIES = ("langgraph", "stepwell")
DIMS = 384
NS = ("users", "1")
_random = random.Random(0)
VECTORS = [[_random.gauss(0, 1) for _ in range(DIMS)] for _ in range(20_000)]


def embed(texts):
    return [VECTORS[int(text.split()[0]) % len(VECTORS)] for text in texts]


def value(n):
    return {"text": f"{n} 客户希望用邮件联系", "group": n % 100, "tags": ["loan", "vip"]}


def load(library, module, name):
    return getattr(importlib.import_module(f"{library}.{module}"), name)


def report(label, subjects, call):
    times = [[], []]
    deadline = time.perf_counter() + 0.5
    while len(times[0]) < 5 or (time.perf_counter() < deadline and len(times[0]) < 2000):
        for subject, samples in zip(subjects, times, strict=True):
            start = time.perf_counter()
            call(subject, len(samples))
            samples.append(time.perf_counter() - start)
    theirs, ours = (statistics.median(samples) * 1e6 for samples in times)
    print(f"| {label} | {theirs:,.1f} | {ours:,.1f} | {theirs / ours:.1f}x |", flush=True)


def open_stores(stack, kind, target, **options):
    if kind == "InMemory":
        return [load(library, "store.memory", "InMemoryStore")(**options) for library in LIBRARIES]
    classes = [load(library, f"store.{kind.lower()}", f"{kind}Store") for library in LIBRARIES]
    stores = [stack.enter_context(cls.from_conn_string(target(), **options)) for cls in classes]
    for store in stores:
        store.setup()
    return stores


def put_many(store, numbers):
    put = load(type(store).__module__.split(".")[0], "store.base", "PutOp")
    store.batch([put(NS, str(n), value(n)) for n in numbers])


def fill(stores, items):
    for store in stores:
        for start in range(0, items, 100):
            put_many(store, range(start, min(start + 100, items)))


def time_stores(stack, kind, target, items):
    stores = open_stores(stack, kind, target)
    fill(stores, items)
    calls = {
        "get": lambda store, n: store.get(NS, str(n % items)),
        "put": lambda store, n: store.put(NS, str(n % items), value(n)),
        "100 puts in a batch": lambda store, n: put_many(store, range(100)),
        "search": lambda store, n: store.search(NS),
        "search with a filter": lambda store, n: store.search(NS, filter={"group": 99}),
        "list_namespaces": lambda store, n: store.list_namespaces(),
    }
    for name, call in calls.items():
        report(f"{kind}Store {name}", stores, call)
    if kind == "Sqlite" and not hasattr(sqlite3.Connection, "enable_load_extension"):
        print("LangGraph's SqliteStore cannot search by meaning on this Python.", file=sys.stderr)
        return
    stores = open_stores(
        stack, kind, target, index={"dims": DIMS, "embed": embed, "fields": ["text"]}
    )
    fill(stores, items)
    report(f"{kind}Store search by meaning", stores, lambda s, n: s.search(NS, query=str(n)))
    report(f"{kind}Store put with a vector", stores, calls["put"])


def time_caches(name, caches):
    report(f"{name} set", caches, lambda cache, n: cache.set({(NS, str(n)): (b"x" * 1000, 60)}))
    report(f"{name} get", caches, lambda cache, n: cache.get([(NS, str(n % 5))]))


def main(items):
    print("| call | LangGraph, µs | Stepwell, µs | speed-up |\n|---|--:|--:|--:|")
    with Postgres() as postgres, Redis() as server, ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def new_file():
            return f"{tempfile.mkdtemp(dir=folder)}/data.db"

        time_stores(stack, "InMemory", None, items)
        time_stores(stack, "Sqlite", new_file, items)
        time_stores(stack, "Postgres", lambda: postgres.url(postgres.create_database()), items)
        for module, name, options in [
            ("memory", "InMemoryCache", dict),
            ("sqlite", "SqliteCache", lambda: {"path": new_file()}),
            ("redis", "RedisCache", lambda: {"redis": redis.Redis.from_url(server.url())}),
        ]:
            time_caches(
                name, [load(lib, f"cache.{module}", name)(**options()) for lib in LIBRARIES]
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
