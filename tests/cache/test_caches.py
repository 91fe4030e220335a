import asyncio
import sqlite3
import time
import weakref
from contextlib import closing

import pytest
import redis
import redis.asyncio
from langgraph.cache.memory import InMemoryCache as LangGraphCache

from stepwell.cache.memory import InMemoryCache
from stepwell.cache.redis import RedisCache
from stepwell.cache.sqlite import SqliteCache
from tests.services import Redis

KEY = (("节点",), "键")
CLIENTS = {
    "redis": redis.Redis.from_url,
    "redis-url": str,
    "redis-async": redis.asyncio.Redis.from_url,
    "redis-text": lambda url: redis.Redis.from_url(url, decode_responses=True),
}


@pytest.fixture(params=["memory", "sqlite", *CLIENTS])
def cache(request, tmp_path):
    if request.param == "memory":
        cache = InMemoryCache()
    elif request.param == "sqlite":
        cache = SqliteCache(path=tmp_path / "cache.db")
    else:
        cache = RedisCache(CLIENTS[request.param](request.getfixturevalue("redis_url")))
    with cache:
        yield cache


def test_answers_as_langgraph_does(cache):
    keys = [(("a",), "k"), (("a", "b"), "k"), (("c",), "k"), (("c",), "gone"), ((), "k")]

    def program(cache):
        cache.set({})
        cache.set({key: (b"\xff\0" * n, 0 if "gone" in key else 60) for n, key in enumerate(keys)})
        yield cache.get([]), cache.get([KEY, *keys])
        for namespaces in ([], [("a",)], [(), ("c",)], None):
            cache.clear(namespaces)
            yield cache.get(keys)

    assert list(program(cache)) == list(program(LangGraphCache()))


def test_namespaces_that_look_alike_stay_apart(cache):
    namespaces = [("*",), ("a", "b"), ("a:b",), ("a,b",), ('a","b',), ("[a]",), ("a",), ("\\",)]
    entries = {(namespace, "k"): repr(namespace).encode() for namespace in namespaces}
    cache.set({key: (value, None) for key, value in entries.items()})
    for namespace in namespaces:
        cache.clear([namespace])
        del entries[namespace, "k"]
        assert cache.get([(namespace, "k") for namespace in namespaces]) == entries


def test_an_entry_lasts_as_long_as_its_latest_write_says(cache):
    brief = (("a",), "brief")
    cache.set({KEY: (b"old", 0.02), brief: (b"", 0.02)})
    cache.set({KEY: (b"new", None)})
    time.sleep(0.04)
    assert cache.get([KEY, brief]) == {KEY: b"new"}
    cache.set({})
    assert cache.get([KEY]) == {KEY: b"new"}


def test_async_calls(cache):
    async def main():
        await cache.aset({KEY: (b"1", None)})
        assert await cache.aget([KEY]) == {KEY: b"1"}
        await cache.aclear()
        assert await cache.aget([KEY]) == {}

    asyncio.run(main())


def test_expired_entries_leave_memory_unread():
    cache, value = InMemoryCache(), {"a set can be referred to weakly"}
    held = weakref.ref(value)
    cache.set({(("a",), "old"): (value, 0.05)})
    del value
    for _ in range(200):
        cache.set({KEY: (b"", 60)})
    time.sleep(0.06)
    cache.set({KEY: (b"", 60)})
    assert held() is None


def test_a_file_keeps_live_entries_and_drops_expired_ones(tmp_path):
    path = tmp_path / "cache.db"
    with SqliteCache(path=path) as cache:
        cache.set({(("a",), str(n)): (b"", 0.01) for n in range(50)})
        time.sleep(0.02)
        cache.set({KEY: (b"1", 60)})
        with pytest.raises(TypeError, match="bytes, not str"):
            cache.set({KEY: ("text", None)})
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT count(*) FROM stepwell_cache").fetchone() == (1,)
    assert SqliteCache(path=path).get([KEY]) == {KEY: b"1"}


def test_clearing_redis_spares_other_keys(redis_url):
    client = redis.Redis.from_url(redis_url)
    mine, other = RedisCache(client, prefix="app*"), RedisCache(client, prefix="app2")
    client.set("app*data", "kept")
    other.set({KEY: (b"other", None)})
    mine.set({(("a",), str(n)): (b"", None) for n in range(2500)})
    mine.clear()
    assert (client.dbsize(), other.get([KEY])) == (2, {KEY: b"other"})


def test_a_redis_outage_is_a_miss(caplog):
    with Redis() as server, RedisCache(server.url()) as cache:
        cache.set({KEY: (b"1", None)})
        server.kill()
        cache.set({KEY: (b"2", None)})
        assert cache.get([KEY]) == {}
        assert caplog.text.count("without the Redis cache") == 2
        server.start()
        assert cache.get([KEY]) == {KEY: b"1"}
