"""The bare cost of a step and of a call, on each back end."""

from benchmarks.sample import workload
from benchmarks.workloads import peers
from benchmarks.workloads.shapes import counter, thread


def count_to(run, steps, saver=None, **options):
    app = counter(run, steps).compile(saver)
    with run.timing(steps, "step"):
        result = app.invoke({"n": 0}, thread(), **options)
    assert result == {"n": steps}
    if saver:
        assert app.get_state(thread()).metadata["step"] == steps


def count_on(run, steps, backend=None):
    if run.package in peers.LOOPS:
        peers.LOOPS[run.package](run, steps, backend)
    elif backend:
        count_to(run, steps, run.saver(backend), durability="sync")
    else:
        count_to(run, steps)


@workload(300, "steps", peers=("langgraph", "burr", "pydantic_graph"))
def loop_plain(run, n):
    """One node and a router, with no saver."""
    count_on(run, n)


@workload(200, "steps")
def loop_async(run, n):
    """The same with async functions."""

    app = counter(run, n, is_async=True).compile()
    result = run.time_async(app.ainvoke({"n": 0}, thread()), n, "step")
    assert result == {"n": n}


@workload(200, "steps")
def loop_memory(run, n):
    """The loop on InMemorySaver."""
    count_to(run, n, run.saver())


@workload(100, "steps", peers=("langgraph", "burr", "dbos"), waits=True)
def loop_sqlite(run, n):
    """Every step is synced to disk before the next."""
    count_on(run, n, "sqlite")


@workload(100, "steps", peers=("langgraph", "dbos"), needs=("postgres",), waits=True)
def loop_postgres(run, n):
    """Every step is committed before the next."""
    count_on(run, n, "postgres")


@workload(100, "steps", peers=(), needs=("postgres", "pgbouncer"), waits=True)
def loop_pgbouncer(run, n):
    """The same through PgBouncer in transaction mode."""
    count_on(run, n, "pgbouncer")


@workload(100, "steps", peers=(), needs=("redis",), waits=True)
def loop_redis(run, n):
    """On Redis with `appendfsync always`."""
    count_on(run, n, "redis")


@workload(100, "steps", peers=(), waits=True)
def loop_encrypted(run, n):
    """On SQLite with an encryption key."""
    saver = run.use("checkpoint").open_saver(run.database("sqlite"), encryption_key=bytes(32))
    run.enter_context(saver).setup()
    count_to(run, n, saver)


@workload(40, "calls")
def short_calls(run, n):
    """Calls of three steps: with no saver, and each on a new thread in memory."""
    for part, saver in {"no saver": None, "memory": run.saver()}.items():
        app = counter(run, 3).compile(saver)
        with run.timing(n, "call", part):
            results = [app.invoke({"n": 0}, thread(str(i))) for i in range(n)]
        assert results == [{"n": 3}] * n


def crowd(run, n, open_saver):
    import asyncio

    async def main():
        async with open_saver() as saver:
            await saver.setup()
            app = counter(run, 5, is_async=True).compile(saver)
            calls = [app.ainvoke({"n": 0}, thread(str(i)), durability="sync") for i in range(n)]
            with run.timing(5 * n, "step"):
                results = await asyncio.gather(*calls)
        assert results == [{"n": 5}] * n

    asyncio.run(main())


@workload(20, "threads", waits=True)
def crowd_sqlite(run, n):
    """Threads of five synced steps, all at once on one event loop."""
    saver = run.use("checkpoint.sqlite.aio").AsyncSqliteSaver
    crowd(run, n, lambda: saver.from_conn_string(run.database("sqlite")))


@workload(20, "threads", needs=("postgres",), waits=True)
def crowd_postgres(run, n):
    """The same on a pool of ten connections."""
    from contextlib import asynccontextmanager

    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    @asynccontextmanager
    async def pooled():
        settings = {"autocommit": True, "row_factory": dict_row, "prepare_threshold": 0}
        url = run.database("postgres")
        async with AsyncConnectionPool(url, min_size=10, kwargs=settings, open=False) as pool:
            await pool.wait()
            yield run.use("checkpoint.postgres.aio").AsyncPostgresSaver(pool)

    crowd(run, n, pooled)
