"""Times the listing of threads on each back end: python -m benchmarks.listing

It fetches pages of 100 from 100,000 threads, and gives the median of seven.
"""

import statistics
import tempfile
import timeit
from contextlib import ExitStack
from functools import partial

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.backend import Append, Claim, Release
from tests.checkpoint.support import sql
from tests.services import Postgres, Redis

THREADS = 100_000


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
    for name, url in urls.items():
        saver = stack.enter_context(open_saver(url))
        fill(saver)
        if name == "PostgreSQL":
            # Autovacuum would within a minute.
            sql(url, "VACUUM ANALYZE")
        for search, conditions in searches(saver).items():
            times = timeit.repeat(partial(saver.threads, **conditions), number=1, repeat=7)
            table.setdefault(search, []).append(f"{statistics.median(times) * 1e3:.1f} ms")
    print("| Search |", " | ".join(urls), "|")
    for search, cells in table.items():
        print("|", " | ".join([search, *cells]), "|")


def main():
    with ExitStack() as stack:
        urls = {
            "SQLite": f"{stack.enter_context(tempfile.TemporaryDirectory())}/threads.db",
            "PostgreSQL": stack.enter_context(Postgres()).url(),
            "Redis": stack.enter_context(Redis()).url(),
        }
        time_listing(stack, urls)


if __name__ == "__main__":
    main()
