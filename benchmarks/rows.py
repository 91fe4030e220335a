"""Turns raw samples into rows: one for each timed part of a workload."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.sample import Workload
from benchmarks.workloads import every_workload

# How much longer than its job's growth a larger size may take. This allows for the processor's
# caches and for noise, and is still a fifth of the next power.
LEEWAY = 2


@dataclass(frozen=True)
class Cost:
    contender: str
    total: float
    each: float
    peak_mb: float


@dataclass
class Row:
    """`costs` is by size, and then by package."""

    load: Workload
    name: str
    unit: str
    power: int
    costs: dict = field(default_factory=lambda: defaultdict(dict))

    def cost(self, size, package="stepwell"):
        return self.costs[size].get(package)

    def ratio(self, size, peer="langgraph"):
        theirs, ours = self.cost(size, peer), self.cost(size)
        return theirs.each / ours.each if theirs and ours else None

    def growth(self):
        """Stepwell's time of one unit at ten times the size, over that at the usual size."""
        usual, large = self.cost("usual"), self.cost("large")
        return large.each / usual.each if usual and large else None

    def outgrows_job(self):
        usual, large = self.cost("usual"), self.cost("large")
        return bool(usual and large) and large.total > usual.total * 10**self.power * LEEWAY


def rows_of(samples, clock="wall"):
    """Take the median of repeated samples, and the best of a package's configurations."""
    rows, taken = {}, defaultdict(list)
    for load in every_workload():
        for one in (one for one in samples if one["workload"] == load.name):
            for part, figure in one.get("figures", {}).items():
                name = f"{load.name}: {part}" if part else load.name
                if one["contender"] != "floor":
                    power = figure.get("power", load.power)
                    rows.setdefault(name, Row(load, name, figure["unit"], power))
                seconds = figure["wall" if load.waits else clock]
                key = name, one["size"], one["contender"]
                taken[key].append((seconds, seconds / figure["count"], one["peak_mb"]))
    for (name, size, contender), repeats in taken.items():
        cost = Cost(contender, *map(statistics.median, zip(*repeats, strict=True)))
        package, costs = contender.partition("+")[0], rows[name].costs[size] if name in rows else {}
        if package not in costs or cost.each < costs[package].each:
            costs[package] = cost
    return list(rows.values())
