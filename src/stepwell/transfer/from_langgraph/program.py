"""The user's code, for what LangGraph's database does not say."""

from __future__ import annotations

import gc
from collections.abc import Collection, Sequence
from functools import cached_property
from types import ModuleType

from stepwell.engine.plan import Plan
from stepwell.func import Task
from stepwell.graph import subgraphs
from stepwell.graph.compiled import AnyGraph
from stepwell.journal import lookup
from stepwell.transfer.arrival import Unmovable


def needs_graph(why: str) -> Unmovable:
    return Unmovable(f"{why}. Pass the graph that it runs on, with --graph FILE.py:name")


class Program:
    """`modules` are the files of the graphs, which may have run as `__main__` under LangGraph."""

    def __init__(self, graphs: Sequence[AnyGraph] = (), modules: Sequence[ModuleType] = ()) -> None:
        self._modules = modules
        self._plans = [("", graph.plan) for graph in graphs]
        self._plans += [
            (at, sub.plan) for graph in graphs for at, sub in subgraphs.walk(graph, True)
        ]

    def plans(self, path: str, nodes: Collection[str]) -> list[Plan]:
        """Those that best fit a namespace, given as its node names, in which `nodes` have run."""
        scores = {
            plan: (len(plan.targets.intersection(nodes)), at == path)
            for at, plan in sorted(self._plans, key=lambda found: found[0] == path)
            if bool(at) == bool(path) and not (nodes and plan.targets.isdisjoint(nodes))
        }
        return [plan for plan, score in scores.items() if score == max(scores.values())]

    @cached_property
    def task_names(self) -> list[str]:
        """Of every `@task` that is loaded. A graph has no list of those that its nodes call."""
        loaded = gc.get_objects() if self._plans else ()
        return sorted({thing.node.name for thing in loaded if type(thing) is Task})

    def find_class(self, module: str, name: str) -> type | None:
        """Only among the classes that are loaded already."""
        homes = [one.__name__ for one in self._modules] if module == "__main__" else []
        return next(
            filter(None, (lookup.find(f"{home}:{name}") for home in [*homes, module])), None
        )
