"""The server under load, on loopback. Run it from the checkout:

python -m benchmarks.server [throughput] [streams] [takeover] [--langgraph PATH_OF_ITS_CLI]
"""

import argparse
import asyncio
import json
import os
import signal
import socket
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import psutil

from tests.server.support import Processes, until
from tests.services import Postgres, Temporal, free_port

PROGRAM = """
import asyncio, operator
from typing import Annotated, TypedDict
from {package}.graph import StateGraph

class State(TypedDict):
    log: Annotated[list, operator.add]

def chain(seconds):
    builder = StateGraph(State)
    def step(name):
        async def node(state):
            if seconds:
                await asyncio.sleep(seconds)
            return dict(log=[name])
        return name, node
    return builder.add_sequence([step(name) for name in "abc"]).set_entry_point("a").compile()

quick, steady, slow = chain(0), chain(0.3), chain(10)
"""
STEPS = ["a", "b", "c"]
CLIENTS = 32


def request(path, body):
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


async def read_body(reader):
    """A client this bare leaves the processor to the server."""
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    assert head.startswith(b"http/1.1 200"), head
    if b"content-length:" in head:
        return await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
    body = b""
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return body


async def wait_once(connection):
    reader, writer = connection
    writer.write(request("/runs/wait", {"assistant_id": "quick", "input": {"log": []}}))
    assert json.loads(await read_body(reader)) == {"log": STEPS}


async def flat_out(port, seconds):
    """Runs completed a second, by clients that each send the next when the last is answered."""

    async def client():
        connection, count = await asyncio.open_connection("127.0.0.1", port), 0
        with closing(connection[1]):
            while time.monotonic() < began + seconds:
                await wait_once(connection)
                count += 1
        return count

    began = time.monotonic()
    return sum(await asyncio.gather(*(client() for _ in range(CLIENTS)))) / (
        time.monotonic() - began
    )


async def paced(port, seconds, rate=50):
    """Latencies, each counted from when its request was due."""

    async def one(due):
        await asyncio.sleep(due - time.monotonic())
        connection = await asyncio.open_connection("127.0.0.1", port)
        with closing(connection[1]):
            await wait_once(connection)
        return time.monotonic() - due

    began = time.monotonic() + 0.1
    return await asyncio.gather(*(one(began + n / rate) for n in range(int(seconds * rate))))


def port_of(server):
    return int(server.url.rpartition(":")[2])


def throughput(processes, options):
    server = processes.serve("program.py:quick", "--db", "throughput.db")
    port, process = port_of(server), psutil.Process(server.process.pid)
    asyncio.run(flat_out(port, 1))
    before = sum(process.cpu_times()[:2])
    rate = asyncio.run(flat_out(port, options.seconds))
    cost = (sum(process.cpu_times()[:2]) - before) / rate / options.seconds
    print(f"stepwell serve: {rate:.0f} runs/s, {cost * 1000:.2f} ms of processor time each")
    cuts = statistics.quantiles(asyncio.run(paced(port, options.seconds)), n=100)
    print(f"at 50 runs/s: p50 {cuts[49] * 1000:.1f} ms, p99 {cuts[98] * 1000:.1f} ms")
    server.kill()
    # Once runs without a thread begin to expire, deleting them competes with new ones.
    server = processes.serve("program.py:quick", "--db", "expiring.db", "--keep-seconds", 1)
    asyncio.run(flat_out(port_of(server), 2))
    expiring = asyncio.run(flat_out(port_of(server), options.seconds))
    server.kill()
    with closing(sqlite3.connect(processes.folder / "expiring.db")) as database:
        ((left,),) = database.execute("SELECT count(*) FROM stepwell_threads")
    print(f"while old runs are being deleted: {expiring:.0f} runs/s, and {left} not yet deleted")
    if options.langgraph:
        theirs = langgraph_dev(processes.folder / "theirs", options)
        print(f"langgraph dev: {theirs:.1f} runs/s, so {rate / theirs:.0f}x")


def langgraph_dev(folder, options):
    folder.mkdir()
    (folder / "program.py").write_text(PROGRAM.format(package="langgraph"))
    project = {"dependencies": ["."], "graphs": {"quick": "./program.py:quick"}}
    (folder / "langgraph.json").write_text(json.dumps(project))
    port = free_port()
    flags = f"--no-browser --no-reload --host 127.0.0.1 --port {port} --n-jobs-per-worker {CLIENTS}"
    quiet = {
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    server = subprocess.Popen(
        [options.langgraph, "dev", *flags.split(), "--server-log-level", "ERROR"],
        cwd=folder,
        env=os.environ | quiet,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    try:
        until(listens)
        asyncio.run(flat_out(port, 1))
        return asyncio.run(flat_out(port, options.seconds))
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def streams(processes, _, count=1000):
    server = processes.serve("program.py:slow", "--db", "streams.db")
    port, process = port_of(server), psutil.Process(server.process.pid)
    begun, ended = [], []

    async def listen():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(request("/runs/stream", {"assistant_id": "slow", "input": {"log": []}}))
            await reader.readuntil(b"event: values")
            begun.append(time.monotonic())
            await reader.readuntil(b'{"log":["a","b","c"]}')
            ended.append(time.monotonic())

    async def watch():
        listeners, peak = asyncio.gather(*(listen() for _ in range(count))), 0
        while not listeners.done():
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.2)
        await listeners
        return peak

    peak = asyncio.run(watch())
    assert max(begun) < min(ended), "They were never all open at once."
    print(f"{len(ended)} streams open at once: peak {peak / 1e6:.0f} MB")
    server.kill()


def takeover(processes, _):
    with Postgres() as postgres, Temporal() as temporal, Processes(processes.folder) as own:
        options = "program.py:steady", "--db", postgres.url(), "--temporal", temporal.address
        client = own.serve(*options).client()
        workers = [own.start("worker", *options) for _ in range(3)]
        for victim, fault in enumerate((signal.SIGKILL, signal.SIGSTOP)):
            for worker in workers:
                worker.ready()
            under_fault(client, workers[victim], fault)
            workers[victim].kill()
            workers[victim] = own.start("worker", *options)


def under_fault(client, victim, fault, threads=30, each=5):
    ids = [client.threads.create()["thread_id"] for _ in range(threads)]
    batch = [
        {"thread_id": thread, "assistant_id": "steady", "input": {"log": [n]}}
        for thread in ids
        for n in range(each)
    ]
    runs = client.runs.create_batch(batch)
    victim.process.send_signal(fault)
    for run in runs[each - 1 :: each]:
        client.runs.join(run["thread_id"], run["run_id"])
    if fault == signal.SIGSTOP:
        # Woken, it still believes that it has runs to finish.
        victim.process.send_signal(signal.SIGCONT)
        time.sleep(3)
    stalls = []
    for thread in ids:
        expected = [item for n in range(each) for item in (n, *STEPS)]
        assert client.threads.get(thread)["values"]["log"] == expected
        assert len(client.runs.list(thread, status="success")) == each
        past = client.threads.get_history(thread, limit=100, metadata={"source": "loop"})
        assert len(past) == len(expected), "A step was committed twice."
        times = [datetime.fromisoformat(state["created_at"]).timestamp() for state in past]
        stalls.append(max(newer - older for newer, older in pairwise(times)))
    hit = sum(stall > 5 for stall in stalls)
    assert hit, "The worker had no run when it was hit."
    print(
        f"{fault.name}: {len(runs)} runs whole and in order; {hit} threads taken over, "
        f"the longest wait between two steps {max(stalls):.1f} s"
    )


def main():
    parts = {part.__name__: part for part in (throughput, streams, takeover)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--langgraph", help="the `langgraph` program of langgraph-cli[inmem]")
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
            Path(folder, "program.py").write_text(PROGRAM.format(package="stepwell"))
            print(f"{name}, at a load average of {os.getloadavg()[0]:.1f}")
            parts[name](processes, options)


if __name__ == "__main__":
    main()
