"""Connections, set-up and faults of the stores on SQLite and PostgreSQL."""

import asyncio
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import aiosqlite
import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepwell.store.base import PutOp
from stepwell.store.postgres import AsyncPostgresStore, PostgresStore
from stepwell.store.sqlite import AsyncSqliteStore, SqliteStore
from tests.services import Postgres
from tests.store.support import INDEX, keys

NS = ("users", "1")


def run_python(code, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


def sql(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def test_importing_the_interface_is_light():
    code = "import sys, stepwell.store.base, stepwell.cache.base; print(*sys.modules)"
    loaded = set(run_python(code).communicate()[0].decode().split())
    assert "stepwell.store.base" in loaded
    assert not loaded & {"asyncio", "langchain_core", "pydantic", "numpy", "sqlite3", "psycopg"}


@pytest.mark.parametrize("kind", ["Sqlite", "Postgres"])
def test_processes_that_start_together_all_set_up_and_write(kind, request, tmp_path):
    target = request.getfixturevalue("pgbouncer_url") if kind == "Postgres" else str(tmp_path / "s")
    code = f"""if True:
        import sys
        from stepwell.store.{kind.lower()} import {kind}Store as Store
        print(flush=True); sys.stdin.read()
        store = Store(sys.argv[1], index={{"embed": lambda texts: [[1.0]] * len(texts)}})
        store.put(("a",), sys.argv[2], {{}})
    """
    processes = [run_python(code, target, str(n)) for n in range(5)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 5
    with (PostgresStore if kind == "Postgres" else SqliteStore)(target) as store:
        assert sorted(keys(store.search(("a",)))) == list("01234")


def test_a_newer_format_is_refused(tmp_path, postgres_url):
    newer = "UPDATE stepwell_store_format SET version = 7"
    SqliteStore(tmp_path / "s.db").close()
    with closing(sqlite3.connect(tmp_path / "s.db")) as connection, connection:
        connection.execute(newer)
    PostgresStore(postgres_url).setup()
    sql(postgres_url, newer)
    for cls, target in [(SqliteStore, tmp_path / "s.db"), (PostgresStore, postgres_url)]:
        with pytest.raises(RuntimeError, match="format 7"):
            cls(target).get(NS, "k")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("in_memory", [False, True])
def test_any_sqlite_connection_serves_other_threads(in_memory, shared, tmp_path):
    target = ":memory:" if in_memory else tmp_path / "s.db"
    with closing(sqlite3.connect(target, check_same_thread=not shared)) as connection:
        connection.row_factory = lambda cursor, row: {"row": row}
        with SqliteStore(connection, index=INDEX) as store:
            asyncio.run(store.aput(NS, "k", {"text": "a"}))
            assert keys(store.search(NS, query="a")) == ["k"]
        assert not connection.in_transaction
    if not in_memory:
        assert keys(SqliteStore(target).search(NS)) == ["k"]


def test_sqlite_names_what_it_cannot_use(tmp_path):
    with pytest.raises(sqlite3.OperationalError, match="folder exists"):
        SqliteStore(tmp_path / "missing" / "s.db")
    with pytest.raises(ValueError, match="NUL"):
        SqliteStore(":memory:").put(NS, "a\0b", {})


def test_listing_namespaces_does_not_read_their_items():
    steps = []
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        store = SqliteStore(connection)
        store.batch([PutOp((name,), str(n), {}) for name in "abc" for n in range(1000)])
        connection.set_progress_handler(lambda: steps.append(1), 1)
        assert store.list_namespaces() == [("a",), ("b",), ("c",)]
    assert 0 < len(steps) < 300


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.list_namespaces(),
        lambda store: store.search(("users",)),
        lambda store: store.search(NS, filter={"even": True}),
    ],
    ids=["namespaces", "first label", "filter"],
)
def test_a_first_page_reads_few_rows_of_a_table_without_statistics(call, postgres_url):
    count = """SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
        FROM pg_stat_user_tables WHERE relname = 'stepwell_store'"""

    def rows_read():
        with pool.connection() as connection:
            connection.execute("SELECT pg_stat_force_next_flush()")
            connection.commit()
            return connection.execute(count).fetchone()[0]

    with ConnectionPool(postgres_url, min_size=1, open=True) as pool:
        store = PostgresStore(pool)
        store.batch([PutOp(NS, str(n), {"even": n % 2 == 0}) for n in range(5000)])
        before = rows_read()
        assert call(store)
        assert 0 < rows_read() - before < 300


def test_a_refused_batch_does_not_break_the_prepared_put(postgres_url):
    too_long = "".join(map(chr, range(0x4E00, 0x6E00)))
    with PostgresStore(postgres_url) as store:
        for _ in range(4):
            store.put(NS, "k", {})
            store.get(NS, "k")
        with pytest.raises(ValueError, match="cannot store"):
            store.batch([PutOp(NS, too_long, {}), PutOp(NS, "k", None)])
        for _ in range(2):
            store.put(NS, "k", {})
        prepared = store._backend.query("SELECT name, statement FROM pg_prepared_statements", ())
    assert [name[:8] for name, text in prepared if text.startswith("INSERT")] == ["stepwell"]


def test_async_stores_await_their_upkeep(tmp_path, postgres_url):
    async def use(opened):
        async with opened as store:
            await store.setup()
            await store.aput(NS, "k", {}, ttl=-1)
            assert await store.sweep_ttl() == 1
            running = await store.start_ttl_sweeper()
            assert await store.stop_ttl_sweeper() is True
            await running
            store.put(NS, "k", {"from": "the loop's thread"})

    async def main():
        async with aiosqlite.connect(tmp_path / "s.db") as connection:
            await use(AsyncSqliteStore(connection))
        await use(AsyncPostgresStore.from_conn_string(postgres_url, pool_config={"max_size": 1}))
        async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
            await use(AsyncPostgresStore(connection))

    asyncio.run(main())
    assert keys(SqliteStore(tmp_path / "s.db").search(NS)) == ["k"]


def test_the_callers_transaction_is_left_alone(postgres_url):
    sql(postgres_url, "CREATE TABLE orders (id int)")
    with psycopg.connect(postgres_url, row_factory=dict_row) as connection:
        connection.execute("INSERT INTO orders VALUES (1)")
        with PostgresStore(connection) as store:
            store.put(NS, "k", {})
        assert sql(postgres_url, "SELECT * FROM orders") == []
        assert connection.execute("SELECT * FROM orders").fetchall() == [{"id": 1}]
        connection.rollback()
    assert sql(postgres_url, "SELECT key FROM stepwell_store") == [("k",)]


def test_the_callers_search_path_is_kept(postgres_url):
    sql(postgres_url, 'CREATE SCHEMA "租户"')
    choose_schema = 'SET search_path = "租户", public'
    PostgresStore(postgres_url).put(NS, "public", {})
    with psycopg.connect(postgres_url) as connection:
        connection.execute(choose_schema)
        PostgresStore(connection).put(NS, "connection", {})

    async def configure(connection):
        await connection.execute(choose_schema)
        await connection.commit()

    async def main():
        async with AsyncConnectionPool(postgres_url, configure=configure, min_size=1) as pool:
            await AsyncPostgresStore(pool).aput(NS, "pool", {})

    asyncio.run(main())
    found = sql(postgres_url, 'SELECT key FROM "租户".stepwell_store ORDER BY key')
    assert found == [("connection",), ("pool",)]


def test_a_pool_behind_pgbouncer_is_returned_as_it_was(pgbouncer_url):
    options = {"row_factory": dict_row, "prepare_threshold": 0}
    pool = ConnectionPool(pgbouncer_url, kwargs=options, min_size=3, open=False)
    store = PostgresStore(pool)
    with pool, ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda n: store.put(NS, str(n), {}), range(60)))
        assert len(store.search(NS, limit=99)) == 60
        store.close()
        with pool.connection() as connection:
            assert (connection.autocommit, connection.row_factory) == (False, dict_row)


def test_a_wrong_url_fails_at_once_with_its_cause(postgres_server):
    with pytest.raises(psycopg.OperationalError, match='"absent" does not exist'):
        PostgresStore(postgres_server.url("absent")).setup()


def test_calls_wait_for_a_crashed_server_to_return():
    with Postgres() as server, ConnectionPool(server.url(), min_size=1, open=True) as pool:
        stores = [PostgresStore(server.url()), PostgresStore(pool)]
        for n, store in enumerate(stores):
            store.put(NS, f"before {n}", {})
        server.kill()
        starter = threading.Timer(0.2, server.start)
        starter.start()
        for n, store in enumerate(stores):
            store.put(NS, f"after {n}", {})
        starter.join()
        assert keys(stores[0].search(NS)) == ["after 1", "after 0", "before 1", "before 0"]


@pytest.mark.parametrize(
    ("distance", "scores"),
    [("cosine", [1, 0]), ("l2", [-1, -(2**0.5)]), ("inner_product", [2, 0])],
)
def test_pgvector_can_be_installed_later(distance, scores, unprivileged_url, postgres_url):
    def search():
        with PostgresStore(unprivileged_url, index={**INDEX, "distance_type": distance}) as store:
            return [item.score for item in store.search(NS, query="a")]

    with PostgresStore(unprivileged_url, index=INDEX) as store:
        store.batch([PutOp(NS, text, {"text": text}) for text in ("aa", "b")])
    assert sql(postgres_url, "SELECT 1 FROM pg_extension WHERE extname = 'vector'") == []
    assert search() == pytest.approx(scores)
    sql(postgres_url, "CREATE SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC")
    sql(postgres_url, "CREATE EXTENSION vector SCHEMA ext")
    assert search() == pytest.approx(scores)


def test_a_running_store_goes_on_when_another_adopts_pgvector(unprivileged_url, postgres_url):
    with PostgresStore(unprivileged_url, index=INDEX) as early:
        for _ in range(4):
            assert early.search(NS, query="a") == []
        with PostgresStore(postgres_url, index=INDEX) as late:
            late.put(NS, "a", {"text": "a"})
            early.put(NS, "b", {"text": "b"})
            for store in (early, late):
                assert keys(store.search(NS, query="b")) == ["b", "a"]
    types = sql(postgres_url, "SELECT pg_typeof(embedding)::text FROM stepwell_store_vectors")
    assert types == [("vector",)] * 2


@pytest.mark.parametrize(
    "ann", [{"kind": "hnsw", "m": 8}, {"kind": "ivfflat", "nlist": 2, "vector_type": "halfvec"}]
)
def test_an_approximate_index_never_shortens_a_page(ann, postgres_url):
    with PostgresStore(postgres_url, index={**INDEX, "ann_index_config": ann}) as store:
        store.batch([PutOp(("many",), str(n), {"text": "a" * n + "b"}) for n in range(1, 300)])
        store.put(NS, "far", {"text": "c"})
        assert keys(store.search((), query="ab", limit=2)) == ["1", "2"]
        assert keys(store.search(NS, query="a")) == ["far"]
    assert sql(postgres_url, f"SELECT 1 FROM pg_indexes WHERE indexdef ~ 'USING {ann['kind']}'")


@pytest.mark.parametrize(("label", "key"), [("a\1b", "k"), ("a\0", "k"), ("a", "\ud800")])
def test_what_an_index_cannot_hold_is_refused(label, key):
    with pytest.raises(ValueError, match="cannot index"):
        SqliteStore(":memory:").put((label,), key, {})


def test_a_subclass_that_wraps_batch_sees_every_call():
    class Audited(SqliteStore):
        def batch(self, ops):
            seen.extend(type(op).__name__ for op in ops)
            return super().batch(ops)

    seen, store = [], Audited(":memory:")
    store.put(("a",), "k", {"n": 1})
    assert store.search(("a",)) == [store.get(("a",), "k")]
    assert store.list_namespaces() == [("a",)]
    assert seen == ["PutOp", "SearchOp", "GetOp", "ListNamespacesOp"]


def test_a_long_name_is_stored_or_refused_with_the_limit(postgres_url):
    label = random.Random(0).randbytes(1500).hex()
    with PostgresStore(postgres_url) as store:
        for size in 39, 40, 41, 2300:
            store.put((label[:size],), "k", {"size": size})
        for size in 39, 40, 41, 2300:
            assert [item.value for item in store.search((label[:size],))] == [{"size": size}]
        with pytest.raises(ValueError, match="under 2,400 bytes"):
            store.put((label,), "k", {})


def test_a_search_that_waits_for_a_lock_ends_on_an_interrupt(postgres_url):
    code = """if True:
        import signal, sys
        from stepwell.store.postgres import PostgresStore
        store = PostgresStore(sys.argv[1])
        print(store.search(("a",)), flush=True)
        input()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            store.search(("a",))
        except KeyboardInterrupt:
            print("interrupted")
    """
    with run_python(code, postgres_url) as child, psycopg.connect(postgres_url) as holder:
        child.stdout.readline()
        holder.execute("LOCK stepwell_store")
        child.stdin.write(b"\n")
        child.stdin.flush()
        waiting = (
            "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'stepwell_store'::regclass"
        )
        while not holder.execute(waiting).fetchall():
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == b"interrupted\n"


def test_the_empty_namespace_is_listed(tmp_path):
    with SqliteStore(tmp_path / "s.db") as store:
        store.batch([PutOp((), "k", {})])
        assert store.list_namespaces() == [()]
