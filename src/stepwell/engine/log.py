"""A run's writing to its namespace of the journal."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from operator import is_
from typing import TYPE_CHECKING, Any

from msgspec.json import encode
from msgspec.structs import replace

from stepwell.checkpoint.session import Session
from stepwell.effects import Effect, Machine
from stepwell.engine import stored
from stepwell.engine.settings import stored_metadata
from stepwell.engine.state import unwrap
from stepwell.engine.task import Task
from stepwell.journal.changes import Change, diff
from stepwell.journal.codec import Tree, freeze_at
from stepwell.journal.reader import RECORD_COST, Head
from stepwell.journal.records import (
    FORMAT,
    GIVEN,
    LEDGER,
    MAX_RECORD_BYTES,
    UNDO,
    Answered,
    Checkpoint,
    Finished,
    Note,
    Planned,
    Result,
    Target,
    Written,
    seq_of,
    shortened,
)
from stepwell.journal.writes import pack

if TYPE_CHECKING:
    from stepwell.engine.run import Run

_LEAST_SLACK, _MOST_SLACK = 4_000, 32_000
"""Bytes that are replayed too quickly to be worth a fresh copy of a tiny state, and of any."""
_WORTH_BORROWING = 256
_NO_STATE: dict[str, Tree] = {}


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
        self.input_result: Result | None = None
        """That of the input, which is applied before its checkpoint is made."""
        self.skips: Sequence[int] = ()
        self.began = 0
        """When the run took up its step again, if it has."""
        self._shape = run.settings.shape
        self._above: Sequence[tuple[str, str]] = ()
        self._has_literals = False
        self._nonce = new_nonce()
        self.metadata = stored_metadata(run.settings.config)
        self._is_stamped = bool(run.ns or self.metadata or run.settings.actor or run.mask)
        self._durability = run.settings.durability
        self.flushes = self._durability != "exit" and session.desk.backend.blocking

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
        self._is_stamped |= bool(self.skips)

    def flush(self) -> Iterable[Effect]:
        if not self.flushes:
            return ()
        began = time.time_ns() if self.run.controls else 0
        effects = self.session.flush(self._durability == "sync")
        return self.reporting(effects, began) if began else effects

    def reporting(self, effects: Iterable[Effect], began_ns: int) -> Machine[None]:
        yield from effects
        for control in self.run.controls:
            control.stored(self.run, began_ns)

    def discard(self) -> None:
        self.unsaved = None
        self.session.discard()

    def note(self, note: Note) -> None:
        if self.unsaved is None and self.head is not None:
            if (seq := self.session.add(self.run.ns, note).seq) > self.head.end:
                self.head.end = seq
            self.head.notes.append(note)

    def finished(self, task: Task) -> None:
        assert task.outcome is not None
        result = stored.result(self.run.plan, task.index, task.outcome, self.tree)
        self.note(Finished(FORMAT, result, time.time_ns() // 1000))
        task.is_saved = True

    def result(self, task: Task) -> Result:
        """What history shows as a task's result. Call it once that is applied, and before a sync.

        Until then the values are the very objects that were written, which is quick to see.
        """
        outcome, values = task.outcome, self.run.state.values
        assert outcome is not None
        shown: list[Written | str] = [*outcome.whole]
        for name, value in outcome.writes:
            if name in self.run.plan.untracked or name in outcome.whole:
                continue
            now = values.get(name)
            shown.append(name if now is value else self._written(name, value, now))
        return Result(task.index, shown)

    def _written(self, name: str, value: Any, now: Any) -> Written:
        if _is_tail(value, now):
            return Written(name, "tail", len(value))
        is_overwrite, value = unwrap(value)
        if value is now:
            return Written(name, "state", None, is_overwrite)
        tree = freeze_at(f"an update of the field {name!r}", value)
        self._has_literals |= type(tree) in (list, dict, str)
        return Written(name, "value", tree, is_overwrite)

    def commit(self, record: Checkpoint, tree: dict[str, Tree], carries: bool = False) -> None:
        """Queue a checkpoint of `tree` and the frontier. `carries` keeps its tasks' progress."""
        frontier = self.run.frontier
        tasks = frontier.tasks
        if len(tasks) == 1 and tasks[0].send is None and not tasks[0].id:
            record.next.append(tasks[0].name)
        elif tasks:
            record.next = self._planned(tasks, tree)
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
            self._save(record, self.planned_tree | self.run.state.books, carries=True)

    def _planned(self, tasks: list[Task], tree: dict[str, Tree]) -> list[Target]:
        planner, targets = stored.Planner(self.run.plan, tree, self.run.state), []
        for task in tasks:
            target = planner.target(task.send or task.name)
            if isinstance(target, Planned):
                task.planned, target.id, target.first_name = target, task.id, task.first_name
            elif task.id:
                target = Planned(target, id=task.id, first_name=task.first_name)
            targets.append(target)
        return targets

    def _save(self, record: Checkpoint, tree: dict[str, Tree], carries: bool) -> None:
        run, head = self.run, self.head
        cost, limit, old = 0, _LEAST_SLACK, _NO_STATE
        if head is not None:
            parent, limit = head.checkpoint, head.cost_limit
            record.parent = parent.id
            if head.cost <= limit or head.cost <= (limit := _cost_limit(tree, head.cost)):
                record.base, cost, old = parent.base, head.cost, head.tree
                if not parent.changes:
                    record.follows = parent.follows or seq_of(parent.parent)
        record.changes = self._borrowing(old, tree) if run.ns else diff(old, tree)
        if self._is_stamped or self.began or self._shape:
            self._stamp(record, tree)
        if self._has_literals and record.results:
            self._has_literals = False
            _shorten(record.results, tree)
        notes = self._carried(tree) if carries else []
        row = self.session.add(run.ns, record, self._nonce, notes)
        cost += len(row.body) + RECORD_COST
        self.head = Head(record, tree, notes, (), cost, limit, row.seq + len(notes))

    def _stamp(self, record: Checkpoint, tree: dict[str, Tree]) -> None:
        """Fill in what most runs leave empty."""
        run = self.run
        self._above = self._above or (shortened(run.parents) if run.parents else ())
        record.above, record.caller = self._above, run.caller
        record.metadata, record.actor, record.skips = self.metadata, run.settings.actor, self.skips
        record.began, self.began = self.began, 0
        if self._shape is not None:
            record.shape, self._shape = self._shape.key, None
        if run.mask is not None:
            record.secret = [
                *sorted(run.mask.names),
                *sorted({GIVEN, LEDGER, UNDO}.intersection(tree)),
            ]

    def _carried(self, tree: dict[str, Tree]) -> list[Note]:
        run = self.run
        notes = [n for task in run.frontier.tasks for n in stored.notes_about(run.plan, task, tree)]
        if run.answers and run.parent is None:
            notes.insert(
                0, Answered(FORMAT, dict(run.answers), time.time_ns() // 1000, is_carried=True)
            )
        return notes

    def _borrowing(self, old: dict[str, Tree], tree: dict[str, Tree]) -> list[Change]:
        """A subgraph's input is mostly its parent's state, which is stored already."""
        above = self.run.parent and self.run.parent.run.log
        if not above or above.head is None or above.session is not self.session:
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


def _shorten(results: list[Result], tree: dict[str, Tree]) -> None:
    """A reducer may have been handed the whole of a large value with a small change."""
    for result in results:
        for index, one in enumerate(result.writes):
            if isinstance(one, Written) and one.form == "value":
                result.writes[index] = pack(one.field, one.data, tree, one.overwrite)


def _cost_limit(tree: dict[str, Tree], cost: int) -> int:
    """Past this cost of replaying, the whole state is written again."""
    if cost <= _LEAST_SLACK:
        return _LEAST_SLACK
    size = sum(len(encode(branch)) for branch in tree.values())
    slack = min(_LEAST_SLACK + 8 * size, _MOST_SLACK)
    limit = 2 * (size if size < MAX_RECORD_BYTES // 2 else cost) + slack
    # Measuring takes time too, so it is not done again at once.
    return limit if cost > limit else max(limit, cost + cost // 4)


def _is_large(tree: Tree) -> bool:
    return len(tree) > _WORTH_BORROWING or len(encode(tree)) > _WORTH_BORROWING


def _is_tail(items: Any, whole: Any) -> bool:
    if type(items) is not list or type(whole) is not list or not 0 < len(items) <= len(whole):
        return False
    return all(map(is_, items, whole[-len(items) :]))
