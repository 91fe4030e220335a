"""Savers on PostgreSQL and Redis: what they can be given, and networks that fail."""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import redis
import redis.asyncio
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.postgres.aio import AsyncPostgresSaver
from stepwell.checkpoint.redis import RedisSaver
from stepwell.checkpoint.redis.aio import AsyncRedisSaver
from stepwell.errors import CorruptRecordError, StorageError
from tests.checkpoint.proxy import Proxy
from tests.checkpoint.support import counter, sql, until, upto

on_servers = pytest.mark.parametrize("url", ["postgres", "redis"], indirect=True)


@on_servers
@pytest.mark.parametrize("fate", ["request", "reply"])
def test_whichever_message_is_lost_each_step_counts_once(url, saver, fate):
    with Proxy(url) as proxy, open_saver(proxy.url) as flaky:
        flaky.setup()
        for doomed in itertools.count():
            ran, numbers, lost = [], itertools.count(), proxy.lost
            proxy.lose = lambda _: fate if next(numbers) == doomed else None  # noqa: B023
            counter(flaky, ran.append).invoke(upto(3), "t")
            flaky.copy_thread("t", "u")
            flaky.delete_thread("t")
            assert ran == counter(saver).get_state("u").values["seen"] == [0, 1, 2]
            assert len(list(saver.list("u"))) == 5
            assert [info[:2] for info in saver.threads()] == [("u", "completed")]
            saver.delete_thread("u")
            if proxy.lost == lost:
                break
    assert doomed > 10


@on_servers
def test_a_lost_reply_is_no_error_though_another_run_came_between(url, saver):
    with Proxy(url) as proxy, open_saver(proxy.url) as flaky:
        proxy.lose = lambda sent: "reply" if b"completed" in sent and not proxy.lost else None
        proxy.on_lost_reply = lambda: counter(saver).invoke(upto(2), "t", on_busy="wait")
        assert counter(flaky).invoke(upto(1), "t")["seen"] == [0]
        assert proxy.lost == 1
    assert counter(saver).get_state("t").values["seen"] == [0, 0, 1]


@pytest.mark.parametrize("url", ["postgres", "pgbouncer", "redis"], indirect=True)
def test_a_step_is_one_round_trip(url):
    with Proxy(url) as proxy, open_saver(proxy.url) as saver:
        counts = []
        counter(saver, lambda n: counts.append(proxy.requests)).invoke(upto(100), "t")
    # Now and then the pool opens a connection, or the lease is renewed.
    assert min(counts[n + 20] - counts[n] for n in range(80)) == 20


@on_servers
def test_a_run_outlasts_a_crash_of_the_server(request, url, saver):
    server = request.getfixturevalue("redis_server" if "redis" in url else "postgres_server")
    with ThreadPoolExecutor() as pool:

        def crash(n):
            if n == 2:
                server.kill()
                pool.submit(server.start)

        assert counter(saver, crash).invoke(upto(5), "t")["seen"] == [0, 1, 2, 3, 4]
    assert len(list(saver.list("t"))) == 7


@on_servers
def test_a_server_that_was_never_reached_is_an_error_at_once(url):
    with Proxy(url) as proxy, open_saver(proxy.url) as saver:
        proxy.lose = lambda _: "request"
        with pytest.raises(StorageError):
            counter(saver).invoke(upto(1), "t")
        assert proxy.lost < 10


@on_servers
def test_a_server_that_has_forgotten_a_step_is_not_written_past_it(url, saver, connect):
    """As after a failover to a replica that was behind."""

    def forget(n):
        if n == 2 and url.startswith("postgres"):
            sql(
                url, "UPDATE stepwell_threads SET seq = 3; DELETE FROM stepwell_records WHERE seq>3"
            )
        elif n == 1 and url.startswith("redis"):
            dumps.update({key: client.dump(key) for key in client.scan_iter()})
        elif n == 2:
            for key, value in dumps.items():
                client.restore(key, 0, value, replace=True)

    dumps, client = {}, url.startswith("redis") and redis.Redis.from_url(url)
    with pytest.raises(RuntimeError, match="not stored"):
        counter(saver, forget).invoke(upto(5), "t")
    assert counter(connect()).get_state("t").values["seen"] == [0]


def test_a_plain_connection_commits_and_keeps_its_own_transaction(postgres_url):
    sql(postgres_url, "CREATE TABLE mine (n int)")
    with psycopg.connect(postgres_url) as connection, PostgresSaver(connection) as saver:
        connection.execute("INSERT INTO mine VALUES (1)")
        counter(saver).invoke(upto(2), "t")
        assert sql(postgres_url, "SELECT count(*) FROM stepwell_checkpoints") == [(4,)]
        assert sql(postgres_url, "SELECT * FROM mine") == []
    assert sql(postgres_url, "SELECT * FROM mine") == [(1,)]


def test_no_connection_is_held_while_a_node_runs(postgres_url):
    def borrow(n):
        with pool.connection(timeout=30) as connection:
            assert connection.execute("SELECT 1 AS n").fetchone() == {"n": 1}

    with ConnectionPool(postgres_url, min_size=1, kwargs={"row_factory": dict_row}) as pool:
        assert counter(PostgresSaver(pool), borrow).invoke(upto(3), "t")["n"] == 3


def test_async_pools_and_clients(postgres_url, redis_url):
    async def main():
        async with (
            AsyncConnectionPool(postgres_url, min_size=1, open=False) as pool,
            redis.asyncio.Redis.from_url(redis_url, decode_responses=True) as client,
            AsyncPostgresSaver(pool) as first,
            AsyncRedisSaver(redis_client=client) as second,
        ):
            await second.asetup()
            return [(await counter(s).ainvoke(upto(2), "t"))["seen"] for s in (first, second)]

    assert asyncio.run(main()) == [[0, 1], [0, 1]]


def test_valkeys_scheme_names_the_same_store(redis_url):
    with open_saver(redis_url.replace("redis:", "valkey:")) as saver:
        counter(saver).invoke(upto(1), "t")
    with open_saver(redis_url) as saver:
        assert counter(saver).get_state("t").values["seen"] == [0]


def test_tables_live_beside_langgraphs(postgres_url):
    from langgraph.checkpoint.postgres import PostgresSaver as Theirs

    with Theirs.from_conn_string(postgres_url) as theirs, PostgresSaver(postgres_url) as ours:
        theirs.setup()
        counter(ours).invoke(upto(1), "t")
        assert list(theirs.list(None)) == []


@pytest.mark.parametrize("key", ["records:t", "threads"])
def test_an_evicted_key_is_an_error_even_if_the_head_is_cached(redis_url, key):
    with RedisSaver(redis_url) as saver, redis.Redis.from_url(redis_url) as client:
        app = counter(saver)
        app.invoke(upto(2), "t")
        client.delete(f"stepwell:journal:{key}")
        for attempt in (
            lambda: app.get_state("t"),
            lambda: app.invoke(upto(1), "t"),
            lambda: list(saver.list("t")),
        ):
            with pytest.raises(CorruptRecordError, match="evicted"):
                attempt()
        saver.delete_thread("t")
        app.invoke(upto(1), "t")
        assert [info.thread_id for info in saver.threads(status="completed")] == ["t"]


def test_eviction_during_a_run_stops_it(redis_url):
    with RedisSaver(redis_url) as saver, redis.Redis.from_url(redis_url) as client:
        app = counter(saver, lambda n: client.delete("stepwell:journal:records:t"))
        with pytest.raises(CorruptRecordError):
            app.invoke(upto(3), "t")


def test_a_thread_expires_whole_but_not_while_it_runs(redis_url):
    with (
        RedisSaver(redis_url, ttl={"default_ttl": 1.5 / 60}) as saver,
        redis.Redis.from_url(redis_url) as client,
    ):
        assert counter(saver, lambda n: time.sleep(1.6)).invoke(upto(1), "t")["seen"] == [0]
        assert client.pttl("stepwell:journal:records:t") > 0
        until(lambda: not saver.threads())
        kept = [b"stepwell:journal:format", b"stepwell:journal:shapes"]
        until(lambda: sorted(client.keys()) == kept)
        assert counter(saver).invoke(upto(1), "t")["seen"] == [0]


@pytest.mark.parametrize("refresh", [False, True])
def test_reading_extends_the_ttl_if_asked(redis_url, refresh):
    with (
        RedisSaver(redis_url, ttl={"default_ttl": 5, "refresh_on_read": refresh}) as saver,
        redis.Redis.from_url(redis_url) as client,
    ):
        counter(saver).invoke(upto(1), "t")
        before = client.zscore("stepwell:journal:ends", "t")
        time.sleep(0.01)
        counter(saver).get_state("t")
        assert (client.zscore("stepwell:journal:ends", "t") > before) == refresh


def test_a_server_that_may_evict_is_warned_of(redis_url, caplog):
    with RedisSaver(redis_url) as saver, redis.Redis.from_url(redis_url) as client:
        client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        try:
            saver.setup()
        finally:
            client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    assert "noeviction" in caplog.text


def test_an_operator_needs_rights_on_the_view_alone(postgres_url, postgres_database):
    with PostgresSaver(postgres_url) as saver:
        counter(saver).invoke(upto(1), "t")
    role = f"operator_{postgres_database}"
    sql(postgres_url, f"CREATE ROLE {role} LOGIN; GRANT SELECT ON stepwell_checkpoints TO {role}")
    theirs = postgres_url.replace("postgres@", f"{role}@")
    assert sql(theirs, "SELECT state->'seen' FROM stepwell_checkpoints WHERE step = 1") == [([0],)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(theirs, "SELECT * FROM stepwell_records")
