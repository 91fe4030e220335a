"""From the options of a call to the sinks that take its chunks, each in the shape asked for."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from stepwell.constants import INTERRUPT
from stepwell.engine.plan import Shape
from stepwell.engine.sink import Printer, Sink
from stepwell.types import StreamMode

if TYPE_CHECKING:
    from stepwell.engine.run import Run
    from stepwell.graph.compiled import AnyGraph

_MODES = frozenset(get_args(StreamMode))
_LIVE_MODES = frozenset({"custom", "messages", "tools"})


def one_of(name: str, value: str, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def _modes(given: Any) -> frozenset[str]:
    modes = frozenset([given] if isinstance(given, str) else given)
    for mode in modes - _MODES:
        one_of("stream_mode", mode, sorted(_MODES))
    return modes


def open_sink(graph: AnyGraph, options: Mapping[str, Any]) -> Sink:
    asked = options.get("stream_mode") or graph.stream_mode
    modes, subgraphs = _modes(asked), bool(options.get("subgraphs"))
    shape: Callable[[str, tuple[str, ...], Any], Any]
    if options.get("version") == "v2":
        shape = partial(_part, graph.plan.state)
    elif not isinstance(asked, list):
        shape = (lambda _, ns, data: (ns, data)) if subgraphs else (lambda _, __, data: data)
    else:
        shape = (
            (lambda mode, ns, data: (ns, mode, data))
            if subgraphs
            else (lambda mode, _, data: (mode, data))
        )
    is_live = subgraphs or not modes.isdisjoint(_LIVE_MODES) or graph.plan.split is not None
    return Sink(modes, shape, options.get("output_keys"), subgraphs, is_live)


def closing_with(iterator: object, runs: list[weakref.ref[Run]]) -> None:
    """After a `break`, asyncio closes an iterator a little later. The next run must wait for it."""
    weakref.finalize(iterator, _mark_closing, runs).atexit = False


def _mark_closing(runs: list[weakref.ref[Run]]) -> None:
    for reference in runs:
        if (run := reference()) is not None and run.log is not None:
            run.log.session.is_closing = True


def _part(shape: Shape, mode: str, ns: tuple[str, ...], data: Any) -> dict[str, Any]:
    part = {"type": mode, "ns": ns, "data": data}
    if mode == "values":
        part["interrupts"] = data.pop(INTERRUPT, ()) if isinstance(data, dict) else ()
        part["data"] = data if ns else typed(shape, data)
    elif mode == "checkpoints" and not ns:
        data["values"] = typed(shape, data["values"])
    return part


def typed(shape: Shape, values: Any) -> Any:
    """`values` as an instance of the schema, if it is a class and they are enough to make one."""
    if shape.build is None or not isinstance(values, dict):
        return values
    try:
        return shape.build({name: values[name] for name in shape.names if name in values})
    except (TypeError, ValueError):
        return values


def printer(options: Mapping[str, Any]) -> Printer:
    def line(mode: str, ns: tuple[str, ...], data: Any) -> str:
        return (
            f"\x1b[1m[{mode}]\x1b[0m" + (f"\x1b[1m[graph={ns}]\x1b[0m" if ns else "") + f" {data}"
        )

    modes = _modes(options.get("print_mode") or ("values", "updates"))
    return Printer(modes, line, options.get("output_keys"), bool(options.get("subgraphs")))
