"""Graphs, child processes and raw access to a store, for the savers' tests."""

import operator
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from typing import Annotated, Any, TypedDict

from stepwell.checkpoint import backend, open_saver, session
from stepwell.graph import END, START, StateGraph
from stepwell.types import interrupt
from tests.services import CHECKOUT


class Count(TypedDict, total=False):
    n: int
    stop: int
    seen: Annotated[list, operator.add]
    note: Any


def counter(saver, each=lambda n: None):
    def tick(state):
        each(state["n"])
        return {"n": state["n"] + 1, "seen": [state["n"]]}

    builder = StateGraph(Count).add_node(tick).add_edge(START, "tick")
    builder.add_conditional_edges("tick", lambda s: "tick" if s["n"] < s["stop"] else END)
    return builder.compile(saver, name="counter")


def asker(saver):
    """Pauses inside a subgraph."""
    inner = StateGraph(Count).add_node("ask", lambda state: {"note": interrupt("批准吗？")})
    outer = StateGraph(Count).add_node("review", inner.add_edge(START, "ask").compile())
    return outer.add_edge(START, "review").compile(saver, name="asker")


def upto(stop):
    return {"n": 0, "stop": stop}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def child(*arguments):
    """Run this file in another process, and wait until it says that it has got there."""
    command = [sys.executable, "-m", "tests.checkpoint.support", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=CHECKOUT, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "here\n"
            yield process
        finally:
            process.kill()


def sql(url, statement, *values):
    """Run a statement as an operator would, with no code of Stepwell's."""
    if url.startswith("postgres"):
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(url, isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def change_record(url, seq, change):
    """Replace a body in a store of one thread, or delete its record if `change` gives None."""
    if not url.startswith("redis"):
        where = "seq = ?" if url.startswith("postgres") else "key & 0xFFFFFFFF = ?"
        body = change(sql(url, f"SELECT body FROM stepwell_records WHERE {where}", seq)[0][0])
        if body is None:
            return sql(url, f"DELETE FROM stepwell_records WHERE {where}", seq)
        return sql(url, f"UPDATE stepwell_records SET body = ? WHERE {where}", body, seq)
    import redis

    with redis.Redis.from_url(url) as client:
        (key,) = client.keys("*:records:*")
        member = client.zrange(key, seq - 1, seq - 1)[0]
        client.zrem(key, member)
        body = change(member[10:])
        return body is None or client.zadd(key, {member[:10] + body: 0})


def shorten_leases(seconds):
    """So that a test need not wait ten seconds for one. Call it before opening a saver."""
    backend.LEASE_SECONDS = session.LEASE_SECONDS = seconds


def main(action, url, number, lease=backend.LEASE_SECONDS):
    def wait():
        print("here", flush=True)
        sys.stdin.readline()

    shorten_leases(float(lease))
    saver = open_saver(url)
    if action == "stall":
        try:
            counter(saver, lambda n: n == int(number) and wait()).invoke(upto(5), "t")
        except Exception as error:
            print(type(error).__name__)
    else:
        app = counter(saver)
        wait()
        for _ in range(int(number)):
            app.invoke(upto(3), "t", on_busy="wait")


if __name__ == "__main__":
    main(*sys.argv[1:])
