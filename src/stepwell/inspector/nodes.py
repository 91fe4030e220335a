"""How long each node takes, how often it fails and what it spends, across threads."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.listing import ThreadInfo
from stepwell.inspector.trail import Trail, Visit, path_of

MOST_RECORDS = 100_000
"""No further thread is read once so many records have been."""


def figures(saver: BaseCheckpointSaver, threads: Iterable[ThreadInfo]) -> dict[str, Any]:
    visits: defaultdict[tuple[str, ...], list[Visit]] = defaultdict(list)
    failures: Counter[tuple[str, ...]] = Counter()
    path, records, count = cache(path_of), 0, 0
    for thread in threads:
        if records >= MOST_RECORDS:
            break
        if (row := saver.backend.thread(thread.thread_id)) is None:
            continue
        trail = Trail(saver, thread.thread_id)
        trail.advance(row)
        records, count = records + len(trail.steps), count + 1
        for visit in trail.visits:
            visits[thread.graph, *path(visit.ns), visit.node].append(visit)
        failures.update((thread.graph, *path(ns), node) for ns, node in trail.failed)
    nodes = [_row(key, visits[key], failures[key]) for key in sorted({*visits, *failures})]
    return {"threads": count, "nodes": nodes}


def _row(key: tuple[str, ...], visits: list[Visit], failures: int) -> dict[str, Any]:
    seconds = sorted(visit.seconds for visit in visits) or [0.0]
    return {
        "graph": key[0],
        "node": " / ".join(key[1:]),
        "runs": len(visits),
        "median": seconds[math.ceil(len(seconds) * 0.5) - 1],
        "p95": seconds[math.ceil(len(seconds) * 0.95) - 1],
        "failures": failures,
        "retries": sum(visit.retries for visit in visits),
        "tokens": round(sum(visit.tokens for visit in visits)),
        "cost": round(sum(visit.cost for visit in visits), 9),
    }
