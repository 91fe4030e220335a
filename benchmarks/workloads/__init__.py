"""The programs, a module for each group. Each is written once, for both packages.

A module imports nothing heavy at its top, since that would count in its samples' memory.
"""

import importlib

from benchmarks.sample import WORKLOADS

GROUPS = (
    "loops",
    "structure",
    "state",
    "messages",
    "observing",
    "threads",
    "outside",
    "stores",
)


def every_workload():
    for group in (*GROUPS, "floors"):
        importlib.import_module(f"{__name__}.{group}")
    return sorted(WORKLOADS.values(), key=lambda load: GROUPS.index(load.group))
