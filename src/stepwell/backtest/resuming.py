"""Whether a graph could resume a stored thread.

The engine itself loads a copy of the thread, and is halted before the first step.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import to_builtins

from stepwell import effects
from stepwell.backtest.sandbox import Halt, sandboxed, trial
from stepwell.checkpoint.address import Address
from stepwell.checkpoint.backend import ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.constants import START
from stepwell.controls.undo import Cancel
from stepwell.engine.control import Control
from stepwell.engine.discovery import graphs_in
from stepwell.engine.draft import new_draft
from stepwell.engine.lifecycle import execute
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.task import in_write_order
from stepwell.errors import CorruptRecordError, FormatVersionError, StorageError
from stepwell.graph import launch
from stepwell.graph.compiled import AnyGraph
from stepwell.journal.codec import MissingClass, Tree, thaw
from stepwell.journal.reader import Head
from stepwell.journal.records import UNDO


@dataclass
class Verdict:
    problem: str | None = None
    doubts: list[str] = field(default_factory=list)
    """What could not be checked without running a node."""


def check_thread(graph: AnyGraph, saver: BaseCheckpointSaver, thread: ThreadRow) -> Verdict:
    probe = _Probe(saver, thread)
    config = {"configurable": {"thread_id": thread.thread_id}}

    def load(options: dict[str, Any], control: Control) -> None:
        copy = sandboxed(graph, saver, thread, thread.seq)
        _load(trial(copy, None, config, options, control))

    try:
        load({}, probe)
        if probe.may_undo:
            load({"cancel": Cancel(undoes=True)}, _Halting())
    except Exception as error:
        is_its_own = isinstance(error, CorruptRecordError | FormatVersionError)
        if isinstance(error, StorageError) and not is_its_own:
            raise
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        return Verdict(f"{type(error).__name__}: {error}{notes}")
    return Verdict(None, probe.doubts)


def _load(run: Run) -> None:
    with suppress(Halt):
        effects.run(execute(run, None))


class _Halting(Control):
    def started(self, run: Run) -> None:
        raise Halt


class _Probe(Control):
    is_inherited = True

    def __init__(self, saver: BaseCheckpointSaver, thread: ThreadRow) -> None:
        self.saver, self.thread_id = saver, thread.thread_id
        self.may_undo = False
        self.doubts: list[str] = []
        self._spaces: list[str] | None = None

    def started(self, run: Run) -> None:
        _check_classes(run)
        _check_values(run)
        tasks = run.frontier.tasks
        if lost := run.frontier.joins.keys() - run.plan.joins.keys() if tasks else ():
            raise LookupError(
                f"The thread is part of the way through {min(lost)!r}, which this graph does not "
                "have, so the branches that have finished would be forgotten."
            )
        self.may_undo |= bool(tasks and run.state.books.get(UNDO))
        for task in tasks:
            if task.outcome is None:
                scope = Scope(run, task, run.plan.nodes[task.name])
                for ns, head in self._subgraphs(scope):
                    self._check_subgraph(scope, ns, head)
        raise Halt

    def _subgraphs(self, scope: Scope) -> Iterator[tuple[str, Head]]:
        """Those that this task has begun, and not those that they have called in turn."""
        if self._spaces is None:
            self._spaces = self.saver.backend.namespaces(self.thread_id)
        lasting = "|".join(part.partition(":")[0] for part in scope.ns.split("|"))
        for ns in self._spaces:
            is_own = f"{ns}|".startswith(f"{scope.ns}|")
            if is_own or f"{ns}|".startswith(f"{lasting}|"):
                head = self.saver.load(Address(self.thread_id, ns))
                if head is None or len(head.checkpoint.parents) != len(scope.run.parents) + 1:
                    continue
                has_lost_input = head.checkpoint.next == [START] and not head.notes
                if (is_own or head.checkpoint.caller.startswith(scope.id)) and not has_lost_input:
                    yield ns, head

    def _check_subgraph(self, scope: Scope, ns: str, head: Head) -> None:
        """A node may refer to several graphs. One of them must be able to go on."""
        errors = []
        for graph in graphs_in(scope.node.action.source):
            run = launch.prepare(graph, None, None, {}, (), scope)
            if run.settings.saver is None:
                continue
            run.ns, run.caller, run.wants_output = ns, head.checkpoint.caller, False
            try:
                return _load(run)
            except Exception as error:
                error.add_note(f"This is in the subgraph of {scope.task.name!r}.")
                errors.append(error)
        if errors:
            raise errors[0]
        if head.checkpoint.next:
            self.doubts.append(
                f"It stopped inside a subgraph of {scope.task.name!r}, and that node names no "
                "graph. If it no longer calls one, it starts over."
            )
        return None


def _check_values(run: Run) -> None:
    plan, state, tasks = run.plan, run.state, run.frontier.tasks
    for task in tasks:
        if task.outcome is None and task.send is None:
            new_draft(plan, plan.nodes[task.name].shape, state.values, 1)
    if plan.state.check is not None:
        done = [t.outcome for t in in_write_order(tasks) if t.outcome and not t.is_applied]
        plan.state.check(state.preview(done))


def _check_classes(run: Run) -> None:
    """Such a value loads, but a node would be given a stand-in without the class's methods."""
    assert run.log is not None and run.log.head is not None
    head, tree = run.log.head, run.state.sync()
    tagged: dict[str, Tree] = {}
    _collect([tree[name] for name in run.plan.fields if name in tree], tagged)
    if run.frontier.tasks:
        _collect([to_builtins([head.checkpoint.next, head.notes]), tree.get(UNDO)], tagged)
    for tag, example in tagged.items():
        if ":" in tag and isinstance(thaw(example), MissingClass):
            raise LookupError(
                f"The thread holds a value of the class {tag}, which this program does not load. "
                "Keep the class under that name, or have a migration convert the value."
            )


def _collect(tree: Tree, tagged: dict[str, Tree]) -> None:
    if type(tree) is dict and "$" in tree:
        tagged.setdefault(tree["$"], tree)
    for item in tree.values() if type(tree) is dict else tree if type(tree) is list else ():
        _collect(item, tagged)
