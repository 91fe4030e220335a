"""What each task of a recorded step did.

A task that finished before its siblings has a full record. For the last one, a checkpoint holds
what it wrote and where it went. Its edits in place are whatever else that checkpoint changed.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepwell.backtest.history import State
from stepwell.controls.edits import edited
from stepwell.engine import stored
from stepwell.engine.plan import Field, Plan
from stepwell.engine.state import apply, changed_fields
from stepwell.engine.task import Destination, Outcome, Task, in_write_order
from stepwell.journal.changes import equal
from stepwell.journal.codec import Tree, freeze, thaw
from stepwell.journal.reader import Head
from stepwell.journal.records import EDITS, Written
from stepwell.journal.structure import Conflict, clone, merge
from stepwell.journal.writes import spelled_out


class Inseparable(Exception):
    """Names a field of which one task's share cannot be told from its siblings'."""


@dataclass
class Whole:
    """Stands in an outcome for a field's recorded value, of which most need never be thawed."""

    tree: Tree


@dataclass(eq=False)
class Step:
    before: State
    tasks: list[Task]
    end: Head | None
    """The checkpoint that it led to, if it was finished."""

    def outcome(self, plan: Plan, task: Task) -> Outcome | None:
        """None if the task did not finish. The caller must not change it."""
        if task.outcome is not None or self.end is None:
            return task.outcome
        return _Derivation(plan, self, task, self.end).outcome()

    def goto(self, task: Task) -> list[Destination]:
        if task.outcome is not None or (end := self.end) is None:
            return list(task.outcome.goto if task.outcome else ())
        record = end.checkpoint
        return [
            to if type(to) is str else stored.destination(record.next[to], end.tree)
            for index, _, targets in record.marks.get("goto", ())
            if index == task.index
            for to in targets
        ]

    def written(self, task: Task) -> list[Written]:
        results = self.end.checkpoint.results if self.end else ()
        return [spelled_out(w) for one in results if one.task == task.index for w in one.writes]

    def routes(self, task: Task) -> tuple[set[str], set[str]] | None:
        """The nodes that a task's routers surely chose, and all that they may have chosen."""
        if task.outcome is not None and task.outcome.routes is not None:
            return (names_of(task.outcome.routes),) * 2
        if self.end is None:
            return None
        chosen = set(self.end.checkpoint.routes.get(task.name, ()))
        twins = [t.outcome for t in self.tasks if t.name == task.name and t.outcome]
        return chosen - names_of([to for twin in twins for to in twin.routes or ()]), chosen


def names_of(targets: Any) -> set[str]:
    return {getattr(target, "node", target) for target in targets}


def appended(old: Tree, new: Tree) -> list[Tree] | None:
    """The items at the end of a list, if they are all that it has gained."""
    grew = type(old) is type(new) is list and new[: len(old)] == old
    return new[len(old) :] if grew else None


def rebased(base: State, now: dict[str, Any], name: str, value: Any) -> Any:
    """Make to the field as it now is the edit that once turned it from `base` into `value`."""
    if name not in base or name not in now:
        return value
    try:
        return merge(thaw(base[name]), clone(now[name]), value)
    except Conflict:
        return value


class _Derivation:
    def __init__(self, plan: Plan, step: Step, task: Task, end: Head) -> None:
        self.plan = edited(plan, end.tree[EDITS]) if end.tree.get(EDITS) else plan
        self.step, self.task, self.end = step, task, end
        self.siblings = {t: t.outcome for t in step.tasks if t.outcome is not None}

    def outcome(self) -> Outcome:
        written, after = self.step.written(self.task), self.end.tree
        outcome = Outcome.of([])
        edits: dict[str, Any] = {}
        if len(self.end.checkpoint.results) > 1:
            # An imported step tells the writes of all its tasks, and has no edits in place.
            outcome.writes += stored.writes_of(written, after)
        elif self.task.name != self.plan.entry:
            changed = changed_fields(self.step.before, after)
            for name in dict.fromkeys([*(one.field for one in written), *changed]):
                share = self._share(name, [one for one in written if one.field == name])
                outcome.writes += share.writes
                edits |= share.edits
        outcome.edits, outcome.is_handled = edits, self.task.is_handling
        outcome.goto = self.step.goto(self.task)
        theirs = [entry for one in self.siblings.values() for entry in one.marks.get("edit", ())]
        made = self.end.checkpoint.marks.get("edit", ())
        outcome.marks = {"edit": [entry for entry in made if entry not in theirs]}
        return outcome

    def _share(self, name: str, written: list[Written]) -> Outcome:
        field, after = self.plan.fields.get(name), self.end.tree.get(name)
        forms = [None if one.overwrite else one.form for one in written]
        is_shared = any(name in o.edits or name in dict(o.writes) for o in self.siblings.values())
        if field is None or (written and field.reducer is None):
            return Outcome.of([(name, Whole(after))])
        if not written and not is_shared:
            return Outcome([], [], {name: Whole(after)})
        new = None if is_shared or None in forms else appended(self.step.before.get(name), after)
        only_appends = field.novel is not None or field.reducer is operator.add
        if new is not None and (only_appends or (forms, written[0].data) == (["tail"], len(new))):
            return Outcome.of([(name, thaw(new))])
        for guess in self._guesses(field, written, is_shared):
            if equal(self._applied(name, guess), after):
                return guess
        raise Inseparable(name)

    def _guesses(self, field: Field, written: list[Written], is_shared: bool) -> Iterator[Outcome]:
        name, writes = field.name, stored.writes_of(written, self.end.tree)
        old, new = (thaw(tree.get(name)) for tree in (self.step.before, self.end.tree))
        forms = [one.form for one in written if not one.overwrite]
        if forms == ["state"] and old:
            # It returned the whole field, of which only the new part went through the reducer.
            if field.novel is not None:
                yield Outcome.of([(name, field.novel(old, new))])
            if type(old) is type(new) is list:
                yield Outcome.of([(name, new[len(old) :])])
        yield Outcome.of(writes)
        if is_shared:
            try:
                own = merge(thaw(self._applied(name, Outcome.of(writes))), old, new)
            except Conflict:
                return
            yield Outcome(writes, writes, {name: own})
        else:
            if forms == ["tail"]:
                yield Outcome(writes, writes, {name: new[: -written[0].data]})
            yield Outcome([], [], {name: new})

    def _applied(self, name: str, guess: Outcome) -> Tree:
        """The field as the step leaves it, if this is what the task did to it."""
        before, parts = self.step.before, []
        for task in in_write_order(self.step.tasks):
            if whole := guess if task is self.task else task.outcome:
                writes = clone([write for write in whole.writes if write[0] == name])
                edits = {name: clone(whole.edits[name])} if name in whole.edits else {}
                parts.append(Outcome(writes, writes, edits))
        values = {name: thaw(before[name])} if name in before else {}
        try:
            apply(self.plan, values, parts)
            return freeze(values.get(name))
        except Exception as error:
            # A wrong guess can hand the program's reducer something that it never expected.
            return repr(error)
