"""Finding the graphs that a node is, or that its code refers to."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator
from typing import Any

from stepwell.engine.plan import Plan

_DEPTH = 3


def graphs_in(thing: Any, depth: int = _DEPTH) -> Iterator[Any]:
    if isinstance(getattr(thing, "__dict__", {}).get("plan"), Plan):
        yield thing
    elif depth:
        for part in _parts(thing):
            yield from graphs_in(part, depth - 1)


def family_of(plan: Plan) -> list[Plan]:
    """`plan`, and the plan of every graph that its nodes are or refer to, at any depth."""
    if not plan.family:
        found = [plan]
        for one in found:
            for node in one.nodes.values():
                found += {graph.plan for graph in graphs_in(node.action.source)}.difference(found)
        plan.family = found
    return plan.family


def _parts(thing: Any) -> list[Any]:
    """What a function's code refers to, or what a runnable is made of."""
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, types.MethodType):
        own = getattr(thing.__self__, "__dict__", {})
        return [*(own[n] for n in _names(thing.__func__) if n in own), *_parts(thing.__func__)]
    if isinstance(thing, types.FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != types.CellType()]
        named = [thing.__globals__[name] for name in _names(thing) if name in thing.__globals__]
        return [*cells, *named, *(thing.__defaults__ or ())]
    if type(thing).__module__.startswith(("langchain_core.runnables", "stepwell.graph")):
        own = vars(thing) if not isinstance(thing, type) else {}
        inside = [own.get(name) for name in ("first", "last", "bound", "func", "afunc", "graph")]
        return [*inside, *own.get("middle", ())]
    is_instance = callable(thing) and not isinstance(thing, type)
    return _parts(thing.__call__) if is_instance and hasattr(thing, "__dict__") else []


def _names(function: Any) -> list[str]:
    def of(code: types.CodeType) -> list[str]:
        inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
        return [*code.co_names, *(name for one in inner for name in of(one))]

    return of(function.__code__) if hasattr(function, "__code__") else []
