"""Finding the graph that a node is, or calls."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stepwell.engine.plan import Plan

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph

_DEPTH = 3


def subgraph_of(graph: AnyGraph, name: str) -> AnyGraph | None:
    found = graph.plan.subgraphs
    if name not in found:
        node = graph.plan.nodes.get(name)
        inner = None if node is None else next(_graphs_in(node.action.source, _DEPTH), None)
        is_own = inner is not None and (inner.checkpointer is False or inner.plan is graph.plan)
        found[name] = None if is_own else inner
    return found[name]  # type: ignore[no-any-return]


def walk(graph: AnyGraph, recurse: bool) -> Iterator[tuple[str, AnyGraph]]:
    for name in graph.plan.nodes:
        if (inner := subgraph_of(graph, name)) is not None:
            yield name, inner
            if recurse:
                yield from ((f"{name}|{path}", found) for path, found in walk(inner, True))


def _graphs_in(thing: Any, depth: int) -> Iterator[AnyGraph]:
    if isinstance(getattr(thing, "__dict__", {}).get("plan"), Plan):
        yield thing
    elif depth:
        for part in _parts(thing):
            yield from _graphs_in(part, depth - 1)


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
