"""A copy of a stored thread that can be run, while its store is only read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from stepwell.checkpoint import listing
from stepwell.checkpoint.backend import Backend, Row, ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.memory import MemoryBackend
from stepwell.checkpoint.session import Desk
from stepwell.controls.telemetry import Observer
from stepwell.engine.control import Control
from stepwell.engine.run import Run
from stepwell.errors import GraphBubbleUp
from stepwell.graph import launch
from stepwell.graph.compiled import AnyGraph


class Halt(GraphBubbleUp, Exception):
    """Ends a trial run. As control flow, it is not retried, handled or undone."""


class _Overlay(MemoryBackend):
    """Old records are read from the store as they are needed. New ones stay in memory."""

    def __init__(self, below: Backend, thread: ThreadRow, upto: int) -> None:
        super().__init__()
        self._below, self._upto = below, upto
        sealed = min(thread.sealed, upto)
        self._threads[thread.thread_id] = replace(thread, owner="", seq=upto, sealed=sealed)
        self._rows[thread.thread_id] = {}

    def read(
        self, thread_id: str, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Row]:
        new, top = super().read(thread_id, ns, low, high, limit, newest_first), self._upto
        old = self._below.read(thread_id, ns, low, min(high, top), limit, newest_first)
        return (new + old if newest_first else old + new)[:limit]


def sandboxed(
    graph: AnyGraph, saver: BaseCheckpointSaver, thread: ThreadRow, upto: int
) -> AnyGraph:
    """`graph` on a copy of the thread's records as far as `upto`."""
    copy = BaseCheckpointSaver(_Overlay(saver.backend, thread, upto))
    copy.codec, copy.desk = saver.codec, Desk(copy.backend, saver.codec)
    return graph.copy({"checkpointer": copy, "debug": False, "budget": None, "thread_budget": None})


def trial(
    graph: AnyGraph,
    given: Any,
    config: Mapping[str, Any],
    options: Mapping[str, Any],
    control: Control,
) -> Run:
    """A run that `control` hears of first, and that stays out of the program's telemetry."""
    run = launch.prepare(graph, given, config, options)
    run.controls = (control, *(one for one in run.controls if not isinstance(one, Observer)))
    run.wants_output = False
    return run


def threads_of(saver: BaseCheckpointSaver, name: str) -> Iterator[ThreadRow]:
    """A thread whose first run has not ended does not yet say which graph it belongs to."""
    return (row for row in listing.every(saver.backend) if row.seq and row.graph in (name, ""))
