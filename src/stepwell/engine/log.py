"""A run's writing to its namespace of the journal."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import is_
from typing import TYPE_CHECKING, Any

from msgspec.json import encode

from stepwell.checkpoint.session import Session
from stepwell.effects import Effect
from stepwell.engine import stored
from stepwell.engine.settings import stored_metadata
from stepwell.engine.state import unwrap
from stepwell.engine.task import Outcome, Task
from stepwell.journal.changes import Change, diff
from stepwell.journal.codec import Tree, freeze, freeze_at
from stepwell.journal.reader import RECORD_COST, Head
from stepwell.journal.records import (
    FORMAT,
    MAX_RECORD_BYTES,
    Answered,
    Checkpoint,
    Finished,
    Note,
    Planned,
    Record,
    Result,
    Target,
    Written,
    seq_of,
)
from stepwell.journal.writes import pack

if TYPE_CHECKING:
    from stepwell.engine.run import Run

_SLACK_BYTES = 32_000
"""Replaying this much is too quick to be worth a fresh copy of even the smallest state."""
_WORTH_BORROWING = 256


def new_nonce() -> str:
    digits = os.urandom(8).hex()
    return f"{digits[:4]}-{digits[4:]}"


class Log:
    def __init__(self, run: Run, session: Session) -> None:
        self.run, self.session = run, session
        self.head: Head | None = None
        self.unsaved: Checkpoint | None = None
        """With durability "exit", the checkpoint that is stored if the run ends now."""
        self.planned_tree: dict[str, Tree] = {}
        """The state that the stored inputs of the current tasks refer to."""
        self.early_results: list[Result] | None = None
        """Those of the input, which was applied before its checkpoint was made."""
        self.skips: list[int] = []
        self._nonce = new_nonce()
        self._metadata = stored_metadata(run.settings.config)
        self._durability = run.settings.durability

    @property
    def tree(self) -> dict[str, Tree]:
        return {} if self.head is None else self.head.tree

    def start_from(self, head: Head, horizon: int | None = None) -> None:
        """With a `horizon`, a new branch begins, to which the records after that do not belong."""
        self.head = replace(head, notes=head.notes.copy(), results=[], is_latest=horizon is None)
        self.skips, self.planned_tree = head.checkpoint.skips, head.tree
        if horizon is not None:
            self.head.cost += (self.session.seq - head.end) * RECORD_COST
            self.skips = [horizon, self.session.seq + 1]

    def flush(self) -> Iterable[Effect]:
        return () if self._durability == "exit" else self.session.flush(self._durability == "sync")

    def note(self, note: Note) -> None:
        if self.unsaved is None and self.head is not None:
            self.session.add(self.run.ns, (note,))
            self.head.notes.append(note)
            self.head.end = self.session.seq

    def finished(self, task: Task) -> None:
        assert task.outcome is not None
        result = stored.result(self.run.plan, task.index, task.outcome, self.tree)
        self.note(Finished(FORMAT, result))
        task.is_saved = True

    def results(self, tasks: Sequence[Task]) -> list[Result]:
        """What history shows as these tasks' results. Call it once they are applied, before a sync.

        Until then the values are the very objects that were written, which is quick to see.
        """
        if self.early_results is not None:
            results, self.early_results = self.early_results, None
            return results
        return [
            Result(task.index, self._shown(task.outcome))
            for task in tasks
            if task.outcome is not None and not task.is_saved and not task.is_handling
        ]

    def _shown(self, outcome: Outcome) -> list[Written]:
        values, untracked = self.run.state.values, self.run.plan.untracked
        shown = [Written(name, "state") for name in outcome.whole] if outcome.whole else []
        for name, value in outcome.writes:
            if type(value) is int and not outcome.whole and name not in untracked:
                shown.append(Written(name, "value", freeze(value)))
            elif name not in untracked and name not in outcome.whole:
                is_overwrite, value = unwrap(value)
                now = values.get(name)
                if now is value:
                    shown.append(Written(name, "state", None, is_overwrite))
                elif _is_tail(value, now):
                    shown.append(Written(name, "tail", len(value), is_overwrite))
                else:
                    tree = freeze_at(f"an update of the field {name!r}", value)
                    shown.append(Written(name, "value", tree, is_overwrite))
        return shown

    def commit(self, record: Checkpoint, tree: dict[str, Tree], carries: bool = False) -> None:
        """Queue a checkpoint of `tree` and the frontier. `carries` keeps its tasks' progress."""
        frontier = self.run.frontier
        record.next = self._planned(frontier.tasks, tree)
        self.planned_tree = tree
        if frontier.joins or frontier.deferred:
            record.joins, record.deferred = frontier.joins, frontier.deferred
        if self._durability == "exit":
            self.unsaved = record
        else:
            self._save(record, tree, carries)

    def save_last(self) -> None:
        record, tasks = self.unsaved, self.run.frontier.tasks
        if record is not None:
            for task in tasks:
                task.id, task.planned = self.run.task_id(task), None
            record.next, record.results = self._planned(tasks, self.planned_tree), []
            self.unsaved = None
            self._save(record, self.planned_tree, carries=True)

    def _planned(self, tasks: list[Task], tree: dict[str, Tree]) -> list[Target]:
        if len(tasks) == 1 and tasks[0].send is None and not tasks[0].id:
            return [tasks[0].name]
        planner, targets = stored.Planner(self.run.plan, tree), []
        for task in tasks:
            target = planner.target(task.send or task.name)
            if isinstance(target, Planned):
                task.planned, target.id = target, task.id
            elif task.id:
                target = Planned(target, id=task.id)
            targets.append(target)
        return targets

    def _save(self, record: Checkpoint, tree: dict[str, Tree], carries: bool) -> None:
        run, head = self.run, self.head
        cost = limit = 0
        old: dict[str, Tree] = {}
        if head is not None:
            record.parent, cost, limit = head.checkpoint.id, head.cost, head.cost_limit
            if cost > limit and cost > _SLACK_BYTES:
                size = sum(len(encode(branch)) for branch in tree.values())
                limit = 2 * size + _SLACK_BYTES
                cost = 0 if cost > limit and size < MAX_RECORD_BYTES // 2 else cost
            if cost:
                record.base, old = head.checkpoint.base, head.tree
        record.changes = diff(old, tree) if run.parent is None else self._borrowing(old, tree)
        record.metadata, record.actor, record.skips = self._metadata, run.settings.actor, self.skips
        record.parents, record.caller = run.parents, run.caller
        for result in record.results:
            for index, one in enumerate(result.writes):
                if one.form == "value" and type(one.data) in (list, dict, str):
                    result.writes[index] = pack(one.field, one.data, tree, one.overwrite)
        notes = self._carried(tree) if carries else []
        batch: list[Record] = [record, *notes]
        cost += self.session.add(run.ns, batch, self._nonce) + RECORD_COST
        self.head = Head(record, tree, notes, [], cost, limit, seq_of(record.id) + len(notes))

    def _carried(self, tree: dict[str, Tree]) -> list[Note]:
        run = self.run
        notes = [n for task in run.frontier.tasks for n in stored.notes_about(run.plan, task, tree)]
        if run.answers and run.parent is None:
            notes.insert(0, Answered(FORMAT, dict(run.answers), time.time_ns() // 1000))
        return notes

    def _borrowing(self, old: dict[str, Tree], tree: dict[str, Tree]) -> list[Change]:
        """A subgraph's input is mostly its parent's state, which is stored already."""
        assert self.run.parent is not None
        above = self.run.parent.run.log
        if above is None or above.head is None or above.session is not self.session:
            return diff(old, tree)
        theirs = above.head.tree
        names = [
            name
            for name, branch in tree.items()
            if not old.get(name) and branch and type(theirs.get(name)) is type(branch)
            if type(branch) in (list, dict, str) and _is_large(theirs[name])
        ]
        if not names:
            return diff(old, tree)
        copy = ["copy", names, above.run.ns, above.head.checkpoint.id]
        return [copy, *diff(old | {name: theirs[name] for name in names}, tree)]


def _is_large(tree: Tree) -> bool:
    return len(tree) > _WORTH_BORROWING or len(encode(tree)) > _WORTH_BORROWING


def _is_tail(items: Any, whole: Any) -> bool:
    if type(items) is not list or type(whole) is not list or not 0 < len(items) <= len(whole):
        return False
    return all(map(is_, items, whole[-len(items) :]))
