"""A graph called from a task of another."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.state import State, unwrap
from stepwell.engine.task import Outcome, Task, Write
from stepwell.journal.codec import ATOMS, freeze_at, thaw
from stepwell.journal.structure import clone, extends, same
from stepwell.types import Overwrite

LEDGER = "__added__"
"""A subgraph's own writes to shared fields. Stored with its state, they survive a pause."""


def attach(run: Run, scope: Scope, given: Any) -> None:
    """Make `run` a subgraph of the task that `scope` belongs to."""
    scope.check()
    number = scope.count("graph")
    suffix = f"{scope.slot}.{number}" if scope.slot is not None and number else scope.slot or number
    above, ns = scope.run, scope.ns
    if run.settings.is_persistent:
        ns = "|".join(part.partition(":")[0] for part in ns.split("|"))
    run.parent, run.gate = scope, above.gate
    run.ns = f"{ns}|{suffix}" if suffix else ns
    run.caller = f"{scope.id}/{number}"
    run.parents = {**above.parents, above.ns: above.checkpoint_id}
    if above.plan.reducers and scope.parent is None and given is not None:
        contribution = Contribution(run, scope, given)
        if contribution.held:
            run.contribution = contribution


class Contribution:
    """What a subgraph adds to the reducer fields that it was handed by its parent.

    Its output holds all that it was given. Passed through the parent's reducer, that would count
    a second time, so the node's update is rewritten to just what is new.
    """

    def __init__(self, run: Run, scope: Scope, given: Any) -> None:
        self.run, self.scope, self.output = run, scope, None
        above = scope.run
        values = above.state.values if scope.draft is None else scope.draft.given
        is_chained = scope.is_alone and any(given is c.output for c in scope.contributions)
        self.held: dict[str, Any] = {}
        """The parent's values of the shared fields."""
        self.mirrored: set[str] = set()
        """Those that the subgraph reduces in the same way."""
        for name, field in above.plan.reducers.items():
            if name not in values or name not in run.plan.input.names:
                continue
            passed = _field_of(run, given, name)
            if is_chained or extends(passed, values[name]) or same(passed, values[name]):
                self.held[name] = values[name][:] if type(values[name]) is list else values[name]
                if field.reduces_like(run.plan.fields[name]) and field.novel is None:
                    self.mirrored.add(name)
        self._ledger: list[Any] = []
        is_persistent = run.settings.is_persistent
        self.is_exact = scope.is_alone and not is_persistent
        self.ledgered = {
            name
            for name in self.mirrored
            if is_persistent or not (self.is_exact or self._is_plain_list(name))
        }

    def _is_plain_list(self, name: str) -> bool:
        return self.run.plan.fields[name].reducer is operator.add and type(self.held[name]) is list

    def seed(self, state: State, given: Outcome) -> None:
        """What has been reduced once is taken as it is."""
        extra = []
        for index, (name, value) in enumerate(given.writes):
            if name in self.mirrored and not self.run.settings.is_persistent:
                copy = value[:] if self._is_plain_list(name) else clone(value)
                given.writes[index], given.whole = (name, Overwrite(copy)), [*given.whole, name]
                if extends(value, held := self.held[name]) and len(value) > len(held):
                    extra.append((name, value[len(held) :]))
        self._enter(state, extra, anew=True)

    def note(self, state: State, tasks: Sequence[Task]) -> None:
        outcomes = [task.outcome for task in tasks if task.outcome and not task.is_applied]
        self._enter(state, [write for outcome in outcomes for write in outcome.writes])

    def _enter(self, state: State, writes: list[Write], anew: bool = False) -> None:
        entries = [[name, value] for name, value in writes if name in self.ledgered]
        if state.tracker is None:
            self._ledger += clone(entries)
        elif self.ledgered:
            tree = state.tracker.tree
            earlier = [] if anew else tree.get(LEDGER, [])
            state.tracker.tree = {**tree, LEDGER: earlier + freeze_at("an update", entries)}

    def replace_in(self, outcome: Outcome, returned: Any) -> None:
        final, writes = self.run.state.values, []
        is_output = returned is self.output or getattr(returned, "update", None) is self.output
        for name, value in outcome.writes:
            is_theirs = name in self.held and value is final.get(name)
            if is_theirs and (is_output or type(value) not in ATOMS):
                outcome.whole = [*outcome.whole, name]
                writes += self._added(name, value)
            else:
                writes.append((name, value))
        outcome.writes = writes

    def _added(self, name: str, final: Any) -> list[Write]:
        field, held = self.scope.run.plan.fields[name], self.held[name]
        if field.novel is not None:
            return [(name, field.novel(held, final))]
        if name in self.ledgered:
            tracker = self.run.state.tracker
            ledger = self._ledger if tracker is None else thaw(tracker.tree.get(LEDGER, []))
            noted = [(key, value) for key, value in ledger if key == name]
            return [(name, Overwrite(final))] if any(unwrap(v)[0] for _, v in noted) else noted
        if name in self.mirrored and self.is_exact:
            return [(name, Overwrite(final))]
        if same(final, held):
            return []
        if extends(final, held):
            return [(name, final[len(held) :])]
        return [(name, Overwrite(final) if name in self.mirrored else final)]


def _field_of(run: Run, given: Any, name: str) -> Any:
    if run.plan.input.is_root:
        return given
    return given.get(name) if isinstance(given, dict) else getattr(given, name, None)
