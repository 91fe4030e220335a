"""Whole processes: starting cold, serving HTTP, and the command line."""

import http.client
import json
import socket
import subprocess
import sys
import time

from benchmarks.sample import peak_mb, workload

CHAIN = """
from typing import TypedDict
from {package}.graph import StateGraph

class Count(TypedDict):
    n: int

nodes = [(f"node{{i}}", lambda state: dict(n=state["n"] + 1)) for i in range({nodes})]
builder = StateGraph(Count).add_sequence(nodes).set_entry_point("node0")
graph = builder.compile()
"""

CHAT = """
from {package}.checkpoint.sqlite import SqliteSaver
from {package}.graph import MessagesState, StateGraph

builder = StateGraph(MessagesState).add_node("reply", lambda state: dict(messages=[("ai", "好")]))
with SqliteSaver.from_conn_string({url!r}) as saver:
    app = builder.set_entry_point("reply").compile(saver)
    said = [("user", f"{{i}} " + "the order 订单 " * 30) for i in range({messages})]
    config = dict(configurable=dict(thread_id="main"))
    print(len(app.invoke(dict(messages=said), config, durability="sync")["messages"]))
"""

# The least that puts a LangGraph program behind HTTP with every step synced. Unlike
# `stepwell serve`, it keeps no record of runs and has no queue.
BARE_SERVER = """
import contextlib, fastapi, uvicorn
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

@contextlib.asynccontextmanager
async def lifespan(api):
    async with AsyncSqliteSaver.from_conn_string({url!r}) as saver:
        yield dict(app=builder.compile(saver))

api = fastapi.FastAPI(lifespan=lifespan)

@api.post("/threads/{{name}}/runs/wait")
async def wait(name: str, body: dict, request: fastapi.Request):
    config = dict(configurable=dict(thread_id=name))
    return await request.state.app.ainvoke(body["input"], config, durability="sync")

uvicorn.run(api, port={port}, log_level="error")
"""

FILL = """
from stepwell.checkpoint import open_saver
app = builder.compile(open_saver({url!r}))
for i in range({threads}):
    app.invoke(dict(n=0), str(i), durability="exit")
"""


@workload(10, "nodes", waits=True, once=True)
def cold_start(run, n):
    """A process that imports, builds a chain, runs it and ends."""
    program = CHAIN.format(package=run.package, nodes=n)
    with run.timing(1, "process"):
        printed = run.python("-c", f"{program}print(graph.invoke(dict(n=0))['n'])")
    assert int(printed) == n


@workload(1000, "messages", waits=True, once=True)
def cold_thread(run, n):
    """A process that adds one turn to a long conversation on SQLite, and ends."""
    where = {"package": run.package, "url": run.database("sqlite")}
    run.python("-c", CHAT.format(**where, messages=n))
    with run.timing(1, "process"):
        printed = run.python("-c", CHAT.format(**where, messages=1))
    assert int(printed) == n + 3


def serve(run):
    from tests.services import free_port

    port, url = free_port(), run.database("sqlite")
    program = CHAIN.format(package=run.package, nodes=3)
    if run.package == "stepwell":
        path = run.folder / "program.py"
        path.write_text(program)
        arguments = ["-m", "stepwell.cli", "serve", f"{path}:graph", "--db", url, f"--port={port}"]
    else:
        arguments = ["-c", program + BARE_SERVER.format(url=url, port=port)]
    server = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    run.enter_context(server)
    run.callback(server.kill)
    while True:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return server, port
        assert server.poll() is None, "The server did not start."
        time.sleep(0.02)


@workload(20, "runs", waits=True, once=True)
def http_runs(run, n):
    """One client waits for runs of three steps on SQLite. LangGraph is behind a bare route."""
    server, port = serve(run)
    connection = http.client.HTTPConnection("127.0.0.1", port)
    run.callback(connection.close)
    body = json.dumps({"assistant_id": "graph", "input": {"n": 0}, "if_not_exists": "create"})

    def wait(number):
        path = f"/threads/00000000-0000-4000-8000-{number:012}/runs/wait"
        connection.request("POST", path, body.encode(), {"Content-Type": "application/json"})
        return json.load(connection.getresponse())

    wait(n)
    with run.timing(n, "run"):
        results = [wait(number) for number in range(n)]
    assert results == [{"n": 3}] * n
    run.peak = peak_mb(server.pid)


@workload(100, "threads", peers=(), waits=True, once=True)
def cli(run, n):
    """`stepwell export`, `import` and `check` on threads of three steps."""
    source, target = run.database("sqlite"), run.database("sqlite")
    program, export = run.folder / "program.py", run.folder / "threads.jsonl"
    program.write_text(CHAIN.format(package="stepwell", nodes=3))
    run.python("-c", program.read_text() + FILL.format(url=source, threads=n))
    for command, *arguments in (
        ("export", source, "--output", export),
        ("import", export, "--to", target),
        ("check", f"{program}:graph", "--db", target),
    ):
        with run.timing(1, "command", command):
            run.python("-m", "stepwell.cli", command, *arguments)
    assert len(run.saver("sqlite", target).threads(limit=n + 1)) == n
