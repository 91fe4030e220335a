"""Times the savers: python -m benchmarks.savers [steps | listing]

`steps` runs a counter, alone for 500 steps and as 100 threads of 10 steps on one event loop, with
every step synced. Each figure is the median of five rounds in which all contenders take turns.
`listing` fetches pages of 100 from 100,000 threads, and gives the median of seven.
"""

import asyncio
import importlib
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from functools import partial
from typing import TypedDict

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.backend import Append, Claim, Release
from tests.checkpoint.support import sql
from tests.services import PgBouncer, Postgres, Redis

STEPS, CROWD, THREADS = 500, 100, 100_000


class Counter(TypedDict):
    n: int


def counter(library, saver, steps, is_async=False):
    def tick(state):
        return {"n": state["n"] + 1}

    async def atick(state):
        return tick(state)

    builder = importlib.import_module(f"{library}.graph").StateGraph(Counter)
    builder.add_node("tick", atick if is_async else tick).add_edge("__start__", "tick")
    builder.add_conditional_edges("tick", lambda s: "tick" if s["n"] < steps else "__end__")
    return builder.compile(saver)


def arguments():
    config = {"configurable": {"thread_id": uuid.uuid4().hex}}
    return {"input": {"n": 0}, "config": config, "durability": "sync"}


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def alone(library, saver):
    app = counter(library, saver, STEPS)
    return seconds(lambda: app.invoke(**arguments())) / STEPS


def crowd(saver):
    async def main():
        await asyncio.gather(*(app.ainvoke(**arguments()) for _ in range(CROWD)))

    app = counter("stepwell", saver, 10, is_async=True)
    return seconds(lambda: asyncio.run(main())) / CROWD / 10


def time_steps(stack, urls):
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    peers = {"SQLite": SqliteSaver, "PostgreSQL": PostgresSaver}
    print("| Back end | LangGraph | Stepwell | Encrypted | 100 threads at once |")
    for name, url in urls.items():
        saver = stack.enter_context(open_saver(url))
        sealed = stack.enter_context(open_saver(url, encryption_key=bytes(32)))
        trials = [partial(alone, "stepwell", one) for one in (saver, sealed)]
        trials.append(partial(crowd, saver))
        if name in peers:
            peer_url = f"{url}.peer" if name == "SQLite" else url
            peer = stack.enter_context(peers[name].from_conn_string(peer_url))
            peer.setup()
            trials.insert(0, partial(alone, "langgraph", peer))
        rounds = [[trial() for trial in trials] for _ in range(5)]
        cells = [f"{statistics.median(times) * 1e6:,.0f} µs" for times in zip(*rounds, strict=True)]
        print("|", " | ".join([name, *[""] * (name not in peers), *cells]), "|", flush=True)


def fill(saver):
    for start in range(0, THREADS, 500):
        numbers = range(start, start + 500)
        claims = [Claim(f"loan-{n:06}", f"elsewhere/1/a/{n}") for n in numbers]
        saver.backend.claim(claims)
        releases = [
            Release(
                "failed" if n % 1000 == 0 else "waiting" if n % 10 == 0 else "completed",
                0,
                f"graph-{n % 7}",
                {"tenant": "总行", "branch": n % 50, "customer": n % 20_000},
                float(n) if n % 10 == 0 else None,
            )
            for n in numbers
        ]
        pairs = zip(claims, releases, strict=True)
        saver.backend.append([Append(c.thread_id, c.owner, [], release) for c, release in pairs])


def searches(saver):
    early = saver.threads(prefix="loan-005000")[0].updated_at
    return {
        "all": {},
        "a late page": {"after": saver.threads(older_than=early)[-1]},
        "common status": {"status": "completed"},
        "rare status": {"status": "failed"},
        "running": {"status": "running"},
        "crashed": {"status": "crashed"},
        "graph": {"graph": "graph-3"},
        "common metadata": {"metadata": {"tenant": "总行"}},
        "rare metadata": {"metadata": {"customer": 77}},
        "common and rare metadata": {"metadata": {"tenant": "总行", "customer": 77}},
        "prefix": {"prefix": "loan-07"},
        "a late page by id": {"prefix": "", "after": saver.threads(prefix="loan-099")[-1]},
        "age": {"older_than": early},
        "deadline": {"due_before": 50_000},
        "status, graph and age": {"status": "waiting", "graph": "graph-3", "older_than": early},
        "rare status and graph": {"status": "failed", "graph": "graph-3"},
        "rare status, common metadata": {"status": "failed", "metadata": {"tenant": "总行"}},
        "prefix and rare metadata": {"prefix": "loan-", "metadata": {"customer": 77}},
        "prefix and rare status": {"prefix": "loan-", "status": "failed"},
    }


def time_listing(stack, urls):
    table = {}
    del urls["PgBouncer"]
    for name, url in urls.items():
        saver = stack.enter_context(open_saver(url))
        fill(saver)
        if name == "PostgreSQL":
            # Autovacuum would within a minute.
            sql(url, "VACUUM ANALYZE")
        for search, conditions in searches(saver).items():
            times = [seconds(partial(saver.threads, **conditions)) for _ in range(7)]
            table.setdefault(search, []).append(f"{statistics.median(times) * 1e3:.1f} ms")
    print("| Search |", " | ".join(urls), "|")
    for search, cells in table.items():
        print("|", " | ".join([search, *cells]), "|")


def main(part="steps"):
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        urls = {
            "SQLite": f"{stack.enter_context(tempfile.TemporaryDirectory())}/threads.db",
            "PostgreSQL": postgres.url(),
            "PgBouncer": stack.enter_context(PgBouncer(postgres)).url(),
            "Redis": stack.enter_context(Redis()).url(),
        }
        {"steps": time_steps, "listing": time_listing}[part](stack, urls)


if __name__ == "__main__":
    main(*sys.argv[1:])
