"""Counting once what a subgraph adds to the fields that it shares with its parent."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from stepwell.engine import begin, handover, places
from stepwell.engine.control import Control
from stepwell.engine.outcome import adds_on
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.state import State, apply, unwrap
from stepwell.engine.task import Outcome, Task, Write
from stepwell.journal.changes import equal
from stepwell.journal.codec import ATOMS, Tree, freeze_at, thaw
from stepwell.journal.records import GIVEN, LEDGER
from stepwell.journal.structure import clone, extends, same
from stepwell.journal.tracker import Tracker
from stepwell.types import Command, Overwrite

_RENEWED = "renewed"


def _values_of(scope: Scope) -> dict[str, Any]:
    draft = scope.draft
    return scope.run.state.values if draft is None or draft.is_sent else draft.given


def passed_on(run: Run, scope: Scope, given: Any) -> dict[str, Any]:
    """The fields of the parent that a subgraph is given as they are."""
    values = _values_of(scope)
    return {
        name: values[name]
        for name in run.plan.input.names
        if name in values and name not in scope.run.plan.untracked
        if field_of(run, given, name) is values[name]
    }


class Contribution(Control):
    """What a subgraph adds to the reducer fields that it was handed by its parent.

    Its output holds all that it was given. Passed through the parent's reducer, that would count
    a second time, so the node's update is rewritten to just what is new. For a list that is the
    items past those it was given. For any other reducer it is the subgraph's own writes, which it
    keeps in a ledger beside its state.
    """

    def __init__(self, run: Run, scope: Scope, given: Any, passed: dict[str, Any]) -> None:
        self.run, self.scope, self.output, self.passed = run, scope, None, passed
        above, values = scope.run, _values_of(scope)
        self._earlier = next((c for c in scope.contributions if c.output is given), None)
        """The subgraph whose output is this one's input."""
        self._parents = {
            name: value[:] if type(value := values[name]) is list else value
            for name in above.plan.reducers
            if name in values and name in run.plan.input.names
        }
        self._shared: list[str] = [
            name
            for name, held in self._parents.items()
            if extends(passed := field_of(run, given, name), held)
            or same(passed, held)
            or (self._earlier and name in self._earlier._shared)
        ]

    def _is_mirrored(self, name: str) -> bool:
        field = self.scope.run.plan.fields[name]
        return field.novel is None and field.reduces_like(self.run.plan.fields[name])

    def _is_ledgered(self, name: str) -> bool:
        is_list = (
            self.run.plan.fields[name].reducer is operator.add and type(self._parents[name]) is list
        )
        return self._is_mirrored(name) and (self.run.settings.is_persistent or not is_list)

    def _mark(self, name: str, is_whole: bool = False) -> list[Any]:
        """Enough of the parent's value to tell, after a pause, whether it has been edited since."""
        held, tree = self._parents.get(name), self.scope.run.state.tree or {}
        return [
            len(held) if type(held) is list else None,
            places.digest(tree.get(name)),
            name in self._shared,
            len(handover.touched_ids(self.scope.task, name)),
            *([tree.get(name)] if is_whole else ()),
        ]

    def seed(self, state: State, given: Outcome) -> None:
        """What has been reduced once is taken as it is."""
        extra: list[Write] = []
        for index, (name, value) in enumerate(given.writes):
            if (
                name in self._shared
                and self._is_mirrored(name)
                and not self.run.settings.is_persistent
            ):
                copy = clone(value) if self._is_ledgered(name) else value[:]
                given.writes[index], given.whole = (name, Overwrite(copy)), [*given.whole, name]
                if self._earlier is not None:
                    extra += self._earlier._noted(name)
                elif extends(value, held := self._parents[name]) and len(value) > len(held):
                    extra.append((name, value[len(held) :]))
        if state.tracker is not None and (self._shared or self.passed or GIVEN in state.books):
            marks = {name: self._mark(name) for name in (*self._shared, *self.passed)}
            state.books |= {GIVEN: marks, LEDGER: {}}
        self._enter(state, extra)

    def started(self, run: Run) -> None:
        """What was edited in the parent while the subgraph waited is edited in the subgraph too."""
        if not run.is_resuming:
            return
        marks = run.state.books.get(GIVEN, {})
        self._shared = [name for name in self._parents if name in marks and marks[name][2]]
        moved = [n for n in self.passed if n in marks and marks[n][1] != self._mark(n)[1]]
        edited = {n: self._rebased(n, *marks[n]) for n in moved if self._takes_edits(n)}
        if edited:
            run.book(GIVEN, marks | {n: self._mark(n, _is_whole(marks[n])) for n in edited})
            begin.steer(run, Command(update=edited), places.revision(self.scope.task) > 0)

    def _takes_edits(self, name: str) -> bool:
        field = self.run.plan.fields[name]
        if field.reducer is None or field.novel is not None:
            return True
        is_mirrored = name in self._shared and self._is_mirrored(name)
        return is_mirrored and not self.run.settings.is_persistent

    def _rebased(self, name: str, size: int, was: str, _: bool, seen: int, *base: Tree) -> Any:
        """The parent's value as it is now, with what the subgraph has done to it so far."""
        field, theirs = self.run.plan.fields[name], self.passed[name]
        own = self.run.state.values.get(name, [])
        if field.reducer is None:
            return theirs
        if field.coerce is not None:
            touched = set(handover.touched_ids(self.scope.task, name)[seen:])
            return Overwrite(handover.merged_chat(own, field.coerce(theirs)[0], touched))
        if base:
            return Overwrite(handover.merged(thaw(base[0]), own, theirs))
        if self._is_ledgered(name):
            return Overwrite(self._replayed(self._noted(name), name))
        return Overwrite(handover.merged_list(own, theirs, size, was))

    def node_returned(self, scope: Scope, outcome: Outcome) -> None:
        """Without a reducer of its own, it may be given a value anew that equals the old one."""
        for name, value in outcome.writes:
            if self._is_reduced_above(name) and _is_renewed(scope, outcome, name, value):
                scope.mark(_RENEWED, name)

    def _is_reduced_above(self, name: str) -> bool:
        above = self.scope.run.contribution
        return name not in self.run.plan.reducers and (
            name in self._shared
            or (name in self.passed and above is not None and above._is_reduced_above(name))
        )

    def has_renewed(self, name: str) -> bool:
        return name in self.run.state.books.get(LEDGER, ())

    def step_finished(self, run: Run, tasks: Sequence[Task]) -> None:
        outcomes = [t.outcome for t in tasks if t.outcome and t.name != run.plan.entry]
        for name in [name for outcome in outcomes for name in outcome.marks.get(_RENEWED, ())]:
            run.state.books[LEDGER] = {**run.state.books.get(LEDGER, {}), name: []}
        self._enter(run.state, [write for outcome in outcomes for write in outcome.writes])
        if self._shared and (tracker := run.state.tracker) and not run.settings.is_persistent:
            self._keep_bases(tracker, outcomes)

    def _keep_bases(self, tracker: Tracker, outcomes: list[Outcome]) -> None:
        """Where the ledger no longer tells all, an edit is merged by the value that was given."""
        state, marks = self.run.state, self.run.state.books[GIVEN]
        names = [n for n in self._shared if self._is_ledgered(n) and not _is_whole(marks[n])]
        if not names:
            return
        is_suspect = any(one.edits or any(unwrap(v)[0] for _, v in one.writes) for one in outcomes)
        if is_suspect or (state.is_exposed and tracker.is_edited()):
            state.books[GIVEN] = marks | {
                name: self._mark(name, is_whole=True)
                for name in names
                if not self._explains(self._noted(name), name, state.values.get(name))
            }

    def _enter(self, state: State, writes: list[Write]) -> None:
        for name, value in writes:
            if name in self._shared and self._is_ledgered(name):
                kept = freeze_at(f"the field {name!r}", value) if state.tracker else clone(value)
                ledger = state.books.get(LEDGER, {})
                state.books[LEDGER] = {**ledger, name: [*ledger.get(name, ()), kept]}

    def _noted(self, name: str) -> list[Write]:
        state = self.run.state
        kept = state.books.get(LEDGER, {}).get(name, ())
        return [(name, thaw(one) if state.tracker else one) for one in kept]

    def is_output(self, returned: Any) -> bool:
        update = returned.update if isinstance(returned, Command) else returned
        return update is self.output is not None

    def without_given(self, command: Command[Any]) -> Command[Any]:
        """A command to the parent often carries the subgraph's whole list, or that and more."""
        if not isinstance(update := command.update, dict):
            return command
        own, trimmed = self.run.state.values, dict(update)
        for name in update.keys() & self._shared:
            value, held, field = update[name], self._parents[name], self.scope.run.plan.fields[name]
            is_whole = value is own.get(name) or (
                extends(value, own.get(name)) and len(value) > len(held)
            )
            if is_whole and not field.novel and extends(value, held):
                new = value[len(held) :]
                trimmed[name] = new if adds_on(field, held, new) else value
        return Command(update=trimmed, goto=command.goto)

    def replace_in(self, outcome: Outcome, returned: Any) -> None:
        final, writes = self.run.state.values, []
        is_output = self.is_output(returned)
        for name, value in outcome.writes:
            is_theirs = name in self._shared and value is final.get(name)
            if is_theirs and (is_output or type(value) not in ATOMS):
                outcome.whole = [*outcome.whole, name]
                writes += self._added(name, value, outcome)
                if self.run.is_its_node and not self.scope.is_alone:
                    outcome.trees = {**outcome.trees, **self.run.state.trees_of({name: value})}
            else:
                writes.append((name, value))
        outcome.writes = writes

    def _added(self, name: str, final: Any, outcome: Outcome) -> list[Write]:
        field, held = self.scope.run.plan.fields[name], self._parents[name]
        if field.novel is not None:
            return [(name, field.novel(*self._past_the_given(name, final)))]
        mark = self.run.state.books[GIVEN][name] if self.run.is_resuming else None
        has_moved = mark is not None and mark[1] != self._mark(name)[1]
        if self._is_ledgered(name):
            noted = self._noted(name)
            if has_moved or self.run.settings.is_persistent or self._explains(noted, name, final):
                return noted
        elif has_moved and mark and mark[0] is not None and type(final) is list:
            return [(name, final[mark[0] :])]
        elif same(final, held):
            return [(name, final)] if self.has_renewed(name) else []
        elif extends(final, held) and adds_on(field, held, final[len(held) :]):
            return [(name, final[len(held) :])]
        if not self._is_mirrored(name):
            return [(name, final)]
        # It was edited in place or overwritten. The siblings' writes then apply on top of that.
        outcome.edits = {**outcome.edits, name: final}
        return []

    def _past_the_given(self, name: str, final: Any) -> tuple[Any, Any]:
        """The parent's list and the subgraph's, less the first if the second begins with it.

        Stored forms are compared, since that is ten times as quick.
        """
        held, tracker = self._parents[name], self.run.state.tracker
        theirs = (self.scope.run.state.tree or {}).get(name)
        if tracker is None or not type(held) is type(theirs) is type(final) is list:
            return held, final
        mine = tracker.sync().get(name, [])
        is_kept = len(theirs) == len(held) and equal(theirs, mine[: len(theirs)])
        return ([], final[len(held) :]) if is_kept else (held, final)

    def _explains(self, writes: list[Write], name: str, final: Any) -> bool:
        if any(unwrap(value)[0] for _, value in writes):
            return False
        return same(self._replayed(writes, name), final)

    def _replayed(self, writes: list[Write], name: str) -> Any:
        values = {name: clone(self._parents[name]) if writes else self._parents[name]}
        apply(self.run.plan, values, [Outcome.of(writes)], keep=True)
        return values[name]


def _is_whole(mark: list[Any]) -> bool:
    return len(mark) > 4


def _is_renewed(scope: Scope, outcome: Outcome, name: str, value: Any) -> bool:
    """Say whether a write is a value of the node's own making, and not what it was given."""
    action, draft = scope.node.action, scope.draft
    if handed := [one for one in scope.contributions if name in one.passed]:
        return any(one.has_renewed(name) for one in handed)
    if draft is None or name not in action.reaches(scope.node.shape) or action.sets(name, value):
        return True
    has_all = len(draft.given) > 1 and draft.given.keys() <= dict(outcome.writes).keys()
    is_copy = has_all and not action.names(name)
    is_same_object = type(value) not in ATOMS and value is draft.given.get(name)
    return not (draft.is_returned or is_copy or is_same_object or action.reads(name))


def field_of(run: Run, given: Any, name: str) -> Any:
    if run.plan.input.is_root:
        return given
    return given.get(name) if isinstance(given, dict) else getattr(given, name, None)
