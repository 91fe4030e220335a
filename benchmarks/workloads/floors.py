"""What a workload cannot do without, timed with no runtime: the disk, a server, or LangChain.

Each has the name of its workload, and times its parts under the same names.
"""

from contextlib import closing

from benchmarks.sample import floor
from benchmarks.workloads.observing import span_exporter
from benchmarks.workloads.stores import DIMS, calls, memory, vector

ROW = b"x" * 200


def sqlite(run):
    import sqlite3

    connection = sqlite3.connect(run.database("sqlite"), isolation_level=None)
    return run.enter_context(closing(connection))


def postgres(run):
    import psycopg

    url = run.database("postgres")
    return run.enter_context(psycopg.connect(url, autocommit=True, prepare_threshold=0))


def insert(run, connection, mark, count, part=""):
    """One committed row for each."""
    connection.execute("CREATE TABLE bare (key integer PRIMARY KEY, value bytea)")
    statement = f"INSERT INTO bare VALUES ({mark}, {mark})"
    calls(run, part, count, lambda i: connection.execute(statement, (i, ROW)))
    assert connection.execute("SELECT count(*) FROM bare").fetchone() == (count,)


@floor
def loop_sqlite(run, n):
    """One synced INSERT"""
    insert(run, sqlite(run), "?", n)


@floor
def loop_postgres(run, n):
    """One committed INSERT"""
    insert(run, postgres(run), "%s", n)


@floor
def store_sqlite(run, n):
    """One synced INSERT"""
    insert(run, sqlite(run), "?", 100, "put")


@floor
def store_postgres(run, n):
    """One committed INSERT, or one SELECT"""
    connection = postgres(run)
    insert(run, connection, "%s", 100, "put")
    select = "SELECT value FROM bare WHERE key = %s"
    assert calls(run, "get", 100, lambda i: connection.execute(select, (i,)).fetchone()) == (ROW,)


@floor
def store_memory(run, n):
    """Copying the values, by `marshal`"""
    import marshal

    packed, value = marshal.dumps(memory(1)), memory(1)
    calls(run, "put", 1000, lambda i: marshal.dumps(value))
    assert calls(run, "get", 1000, lambda i: marshal.loads(packed)) == value
    calls(run, "search", 100, lambda i: list(map(marshal.loads, [packed] * 10)))


@floor
def vectors_memory(run, n):
    """Packing the vector"""
    import struct

    pack, numbers = struct.Struct(f"{DIMS}d").pack, vector(1)
    assert len(calls(run, "put", 50, lambda i: pack(*numbers))) == 8 * DIMS


@floor
def cold_thread(run, n):
    """Starting Python, and importing LangChain's messages"""
    with run.timing(1, "process"):
        run.python("-c", "from langchain_core.messages import AIMessage, HumanMessage")


@floor
def cache_redis(run, n):
    """One command of redis-py"""
    import redis

    client, value = run.enter_context(redis.Redis.from_url(run.database("redis"))), b"x" * 1000
    calls(run, "set", n, lambda i: client.set(str(i), value, ex=60))
    assert calls(run, "get", n, lambda i: client.get(str(i))) == value


@floor
def tool_agent(run, n):
    """Making the message, and LangChain's `tool.invoke`"""
    from benchmarks.workloads.scripted import next_move

    use_tools(run, n, lambda messages: next_move(messages, n))


@floor
def react_agent(run, n):
    """LangChain's `model.invoke` and `tool.invoke`"""
    from benchmarks.workloads.scripted import ScriptedModel

    use_tools(run, n, ScriptedModel(length=n).invoke)


def use_tools(run, n, model):
    from langchain_core.messages import HumanMessage

    from benchmarks.workloads.scripted import stock

    messages = [HumanMessage("Check the stock.")]
    with run.timing(n, "tool call"):
        while asked := (move := model(messages)).tool_calls:
            messages += [move, stock.invoke(asked[0])]
    assert len(messages) == 2 * n + 1


@floor
def tokens(run, n):
    """LangChain's `model.invoke`, streaming to a handler that does nothing"""

    from langchain_core.callbacks import BaseCallbackHandler

    from benchmarks.workloads.scripted import ScriptedModel

    class Idle(BaseCallbackHandler):
        run_inline = True

    model, config = ScriptedModel(length=n), {"callbacks": [Idle()]}
    with run.timing(n, "token", "sync"):
        said = model.invoke("Speak.", config, stream=True)
    also = run.time_async(model.ainvoke("Speak.", config, stream=True), n, "token", "async")
    assert said.content == also.content == "字" * n


@floor
def opentelemetry(run, n):
    """One span of OpenTelemetry's SDK"""
    from opentelemetry import trace

    exporter = span_exporter()
    exporter.clear()
    tracer = trace.get_tracer(__name__)
    calls(run, "", n, lambda i: tracer.start_span("node work").end())
    assert len(exporter.get_finished_spans()) == n
