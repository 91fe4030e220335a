"""Taking each thread through its recorded inputs, answers and edits."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict, Unpack

from stepwell import effects
from stepwell.backtest.history import History, after_steering
from stepwell.backtest.replay import Changes, Replay
from stepwell.backtest.report import Backtest, FieldDifference, field_differences
from stepwell.backtest.results import rebased
from stepwell.backtest.sandbox import Halt, sandboxed, threads_of, trial
from stepwell.backtest.tape import Edit, Tape, replayable
from stepwell.checkpoint.address import Address, checked_thread_id
from stepwell.checkpoint.backend import ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.controls.secrets import Mask
from stepwell.effects import Machine
from stepwell.engine.control import engage
from stepwell.engine.edit import edit as edit_thread
from stepwell.engine.fan import DRIVERS_LOOP
from stepwell.engine.lifecycle import execute
from stepwell.engine.outcome import suggest
from stepwell.engine.plan import ROOT, Node, Plan
from stepwell.engine.settings import merge_configs
from stepwell.engine.state import changed_fields
from stepwell.errors import CorruptRecordError, FormatVersionError
from stepwell.graph import launch
from stepwell.graph.actions import name_of, to_action
from stepwell.graph.compiled import AnyGraph, CompiledStateGraph
from stepwell.graph.threads import saver_of
from stepwell.journal.codec import thaw
from stepwell.journal.reader import Head
from stepwell.journal.records import BOOKS, MASK, seq_of
from stepwell.store.base import BaseStore
from stepwell.transfer.importing import Export
from stepwell.types import Command, Overwrite, StateUpdate


class BacktestOptions(TypedDict, total=False):
    nodes: Mapping[str, Any]
    """Functions to run in place of these nodes. A node in a subgraph is "outer/inner"."""
    live: Iterable[str]
    """Nodes to run as the graph has them."""
    routers: Mapping[str, Any]
    """Routers, such as `Rules`, in place of those after these nodes."""
    start: str | None
    """A checkpoint's id, or a node to start at the first visit to. By default, the beginning."""
    saver: BaseCheckpointSaver
    """Where the threads are, if not in the graph's checkpointer. It is only read."""
    store: BaseStore | None
    """For the nodes that run. They are never given the graph's own."""
    context: Any


def backtest(
    graph: AnyGraph, threads: Iterable[object] | None = None, **options: Unpack[BacktestOptions]
) -> list[Backtest]:
    """Replay stored threads, by default all of this graph's, and compare each with its record.

    Routers run. Of the nodes, only those in `nodes` and `live` do: the others give their recorded
    results, and the replay stops at one that has none.
    """
    return effects.run(_every(graph, threads, options))


async def abacktest(
    graph: AnyGraph, threads: Iterable[object] | None = None, **options: Unpack[BacktestOptions]
) -> list[Backtest]:
    return await effects.arun(_every(graph, threads, options))


def load_export(path: str | os.PathLike[str]) -> InMemorySaver:
    """The threads in a file that `stepwell export` or `stepwell case` wrote."""
    saver = InMemorySaver()
    with open(path, "rb") as file:
        for moved in Export(file).import_to(saver):
            if moved.result == "failed":
                raise ValueError(f"{os.fspath(path)} is damaged: {moved.reason}.")
    return saver


def _every(
    graph: AnyGraph, threads: Iterable[object] | None, options: BacktestOptions
) -> Machine[list[Backtest]]:
    saver, changes = options.get("saver") or saver_of(graph), _changes(graph.plan, options)
    results, loop = [], (yield DRIVERS_LOOP)
    for row in (yield saver.io(partial(_rows, saver, graph.name, threads))):
        results.append(result := Backtest(row.thread_id))
        try:
            history = yield saver.io(partial(History, saver, row))
            line = _from(history.line(), start := options.get("start"))
            if len(line) < 2 and not any(head.notes for head in line):
                result.stopped = f"no step of it is stored{f' from {start!r} on' if start else ''}"
                continue
            copy = sandboxed(graph, saver, row, seq_of(line[0].checkpoint.id))
            yield from _Trial(copy, Replay(changes, history, result), options, loop).play(line)
        except (CorruptRecordError, FormatVersionError) as error:
            result.stopped = str(error)
    return results


def _rows(
    saver: BaseCheckpointSaver, name: str, threads: Iterable[object] | None
) -> list[ThreadRow]:
    if threads is None:
        return list(threads_of(saver, name))
    rows = []
    for thread_id in map(checked_thread_id, [threads] if isinstance(threads, str) else threads):
        if (row := saver.backend.thread(thread_id)) is None or not row.seq:
            raise ValueError(f"The store has no thread {thread_id!r}.")
        rows.append(row)
    return rows


def _from(line: list[Head], start: str | None) -> list[Head]:
    for index, head in enumerate(line):
        upcoming = [getattr(target, "node", target) for target in head.checkpoint.next]
        if start in (None, head.checkpoint.id, *upcoming):
            return line[index:]
    return []


def _changes(plan: Plan, options: BacktestOptions) -> Changes:
    if plan.split is not None:
        raise ValueError("Only a StateGraph can be backtested, not an entrypoint.")
    replaced, routers = options.get("nodes", {}), options.get("routers", {})
    live = options.get("live", ())
    nodes = dict.fromkeys([live] if isinstance(live, str) else live)
    nodes |= {path: to_action(function, path) for path, function in replaced.items()}
    for path in (*nodes, *routers):
        if not _node_at(plan, path).routers and path in routers:
            raise ValueError(f"The node {path!r} has no router to replace.")
    actions = {path: to_action(router, name_of(router)) for path, router in routers.items()}
    return Changes(nodes, actions, options.get("store"))


def _node_at(plan: Plan, path: str) -> Node:
    if path in plan.nodes:
        return plan.nodes[path]
    name, _, rest = path.partition("/")
    if name not in plan.nodes:
        known = sorted(plan.targets)
        raise ValueError(f"The graph has no node {name!r}. " + suggest(name, known, f"{known}"))
    inner = plan.nodes[name].action.source
    if not isinstance(inner, CompiledStateGraph) or inner.plan.split is not None:
        raise ValueError(f"{name!r} is not itself a StateGraph. Replace the whole of it.")
    return _node_at(inner.plan, rest)


class _Trial:
    """One thread's replay."""

    def __init__(self, graph: AnyGraph, replay: Replay, options: BacktestOptions, loop: Any):
        self.graph, self.replay, self.result, self.loop = graph, replay, replay.result, loop
        self.options = {"context": options.get("context")}
        self.config: dict[str, Any] = {}
        self.mask = Mask()

    def play(self, whole: list[Head]) -> Machine[None]:
        line, left_out = replayable(whole)
        history = self.replay.history
        self.replay.reached = history.with_states(line[:1])[0].tree
        starts = [n for n, head in enumerate(line) if not n or head.checkpoint.source == "input"]
        for first, stop in zip(starts, [*starts[1:], len(line)], strict=True):
            history.move_on(line[first])
            self._learn(turn := history.with_states(line[first:stop]))
            try:
                yield from self._turn(turn)
            except Exception as error:
                notes = "".join(f". {note}" for note in getattr(error, "__notes__", ()))
                self.result.stopped = f"{type(error).__name__}: {error}{notes}"
            if self.result.stopped:
                break
        recorded = self.replay.reached if self.result.stopped else after_steering(turn[-1])
        self.result.stopped = self.result.stopped or left_out
        head = self._head()
        self.result.fields = field_differences(recorded, after_steering(head))
        self._learn([line[-1], head])
        self._hide()

    def _head(self) -> Head:
        head = saver_of(self.graph).load(Address(self.result.thread_id))
        assert head is not None
        return head

    def _turn(self, line: Sequence[Head]) -> Machine[None]:
        replay, first = self.replay, line[0].checkpoint
        replay.tape, replay.inner = Tape(line), {}
        given = {**thaw(first.metadata), "thread_id": self.result.thread_id}
        self.config = merge_configs(self.graph.config, {"configurable": given})
        writes = replay.tape.input()
        if writes is None and first.source == "input":
            raise ValueError("its input was not stored")
        goes_on = yield from self._run(None if writes is None else self._update(dict(writes)))
        while not self.result.stopped:
            replay.edit = replay.edit or (None if goes_on else replay.tape.edit_at(()))
            if replay.edit is not None:
                goes_on = yield from self._edit(replay.edit)
            elif replay.answers:
                goes_on = yield from self._run(None)
            else:
                self.result.stopped = replay.unanswered
                break
        if not self.result.stopped:
            tapes = replay.tape, *replay.inner.values()
            self.result.skipped += dict.fromkeys(name for tape in tapes for name in tape.unused())

    def _update(self, values: dict[str, Any]) -> Any:
        return values.get(ROOT) if self.graph.plan.only_field else values

    def _run(self, given: Any) -> Machine[bool]:
        """Say whether tasks are left."""
        run = trial(self.graph, given, self.config, self.options, self.replay)
        run.loop = self.loop
        try:
            yield from execute(run, given)
        except Halt:
            return True
        return run.interrupts is not None

    def _edit(self, edit: Edit) -> Machine[bool]:
        now, changed = after_steering(self._head()), changed_fields(edit.before, edit.after)
        held = {name: thaw(now[name]) for name in changed if name in now}
        values = {n: Overwrite(rebased(edit.before, held, n, thaw(t))) for n, t in changed.items()}
        update, given = self._update(values) if values else None, None
        if edit.as_node is not None:
            graph = self.graph
            run = launch.prepare_edit(graph, graph.plan, saver_of(graph), self.config, self.options)
            run.loop = self.loop
            engage(run, self.replay)
            yield from edit_thread(run, [[StateUpdate(update, edit.as_node)]])
        elif values or edit.goto:
            given = Command[Any](update=update, goto=edit.goto)
        self.replay.edit, self.replay.reached = None, edit.after
        return (yield from self._run(given))

    def _learn(self, heads: Sequence[Head]) -> None:
        mask = self.mask
        for head in heads:
            mask.names |= set(head.checkpoint.secret) - BOOKS
            mask.learn((name, thaw(head.tree[name])) for name in mask.names & head.tree.keys())

    def _hide(self) -> None:
        mask, result = self.mask, self.result
        if mask.names:
            result.stopped = mask.value(result.stopped)
            result.fields = [
                FieldDifference(
                    name, *(MASK if name in mask.names else mask.value(v) for v in both)
                )
                for name, *both in result.fields
            ]
