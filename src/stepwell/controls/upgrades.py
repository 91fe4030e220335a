"""Bringing a thread that an earlier version of its graph left up to this one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from stepwell.engine.control import KEEPERS, Control
from stepwell.engine.outcome import coerce, suggest
from stepwell.engine.run import Run
from stepwell.engine.state import apply
from stepwell.engine.task import Destination, Outcome, Task, in_write_order
from stepwell.errors import VersionError
from stepwell.journal.codec import Tree, freeze, thaw
from stepwell.journal.records import BOOKS, UNDO, VERSION
from stepwell.journal.structure import clone, same
from stepwell.types import Overwrite, Send

Migration = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(eq=False)
class Upgrade(Control):
    rank = -1

    version: int = 1
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)

    def new_input(self, run: Run, given: Any) -> None:
        if self.version != 1:
            run.state.books[VERSION] = self.version

    def loaded(self, run: Run) -> None:
        log = run.log
        if log is None or log.head is None:
            return self.new_input(run, None)
        found = run.state.books.get(VERSION, 1)
        self._check(found)
        renames = self._rename(run)
        if found < self.version:
            self._migrate(run, found)
        if renames or found < self.version:
            last = log.head.checkpoint
            for task in run.frontier.tasks:
                task.id = run.task_id(task)
            record = run.checkpoint("migration", [self.renamed.get(n, n) for n in last.nodes])
            record.routes = {
                self._name(run, n): [self._name(run, to) for to in chosen]
                for n, chosen in last.routes.items()
            }
            record.marks = {"why": [{"reason": f"version {found} to {self.version}"}]}
            log.commit(record, run.state.sync(), carries=True)
            run.stop += 1
        return None

    def _check(self, found: int) -> None:
        if found > self.version:
            raise VersionError(
                f"This thread was last run by version {found} of its graph, and this is version "
                f"{self.version}. Run it with version {found} or later."
            )
        if missing := [n for n in range(found, self.version) if n not in self.migrations]:
            raise VersionError(
                f"This thread is at version {found} of its graph, which is now at {self.version}, "
                f"and there is no migration from {missing[0]}. Add it: compile(migrations="
                f"{{{missing[0]}: function}})."
            )

    def _name(self, run: Run, name: str) -> str:
        if name.startswith("undo ") and name not in run.plan.nodes:
            top, slash, rest = name.removeprefix("undo ").partition("/")
            return f"undo {self.renamed.get(top, top)}{slash}{rest}"
        return name if name in run.plan.nodes else self.renamed.get(name, name)

    def _target(self, run: Run, to: Destination) -> Destination:
        if isinstance(to, str):
            return self._name(run, to)
        return Send(self._name(run, to.node), to.arg, timeout=to.timeout)

    def _rename(self, run: Run) -> bool:
        if not self.renamed:
            return False
        frontier, books, before = run.frontier, run.state.books, _names_in_use(run)
        for task in frontier.tasks:
            if (name := self._name(run, task.name)) != task.name:
                task.first_name, task.name = task.first_name or task.name, name
                task.send = task.send and Send(name, task.send.arg, timeout=task.send.timeout)
            if (outcome := task.outcome) is not None:
                outcome.goto = [self._target(run, to) for to in outcome.goto]
                outcome.routes = outcome.routes and [self._target(run, to) for to in outcome.routes]
        frontier.deferred = [self._name(run, name) for name in frontier.deferred]
        frontier.joins = {
            self._join(run, join): [self._name(run, name) for name in seen]
            for join, seen in frontier.joins.items()
        }
        for entry in books.get(UNDO, ()):
            if (name := self._name(run, entry["path"][0])) != entry["path"][0]:
                moved = {**entry, "path": [name, *entry["path"][1:]]}
                books[UNDO] = [moved if one is entry else one for one in books[UNDO]]
        return _names_in_use(run) != before

    def _join(self, run: Run, join: str) -> str:
        _, sources, target = join.split(":")
        renamed = "+".join(self._name(run, source) for source in sources.split("+"))
        return f"join:{renamed}:{self._name(run, target)}"

    def _migrate(self, run: Run, found: int) -> None:
        plan, state = run.plan, run.state
        assert state.tracker is not None and run.log is not None
        stored = run.log.tree | {name: tree for name, tree in state.sync().items() if tree}
        values = {name: thaw(tree) for name, tree in stored.items() if name not in BOOKS}
        for task in in_write_order(run.frontier.tasks):
            _fold_in(run, task, values)
        if entries := state.books.get(UNDO):
            state.books[UNDO] = [self._entry(run, entry, values, found) for entry in entries]
        values = self._migrated(values, found)
        for name in values.keys() - plan.fields.keys():
            raise VersionError(
                f"After migration the state has {name!r}, which version {self.version} does not "
                "declare. " + suggest(name, plan.fields, "Have the migration move it or drop it.")
            )
        state.values.clear()
        state.tracker.tree = {k: v for k, v in state.sync().items() if k in BOOKS}
        outcome = Outcome.of([(name, Overwrite(value)) for name, value in values.items()])
        coerce(plan, outcome)
        state.apply([outcome], ends_step=False)
        state.fill(defaults=True)
        state.books[VERSION] = self.version

    def _migrated(self, values: dict[str, Any], found: int) -> dict[str, Any]:
        for version in range(found, self.version):
            try:
                migrated = self.migrations[version](values)
            except Exception as error:
                raise VersionError(f"The migration from {version} failed: {error!r}") from error
            if not isinstance(migrated, Mapping):
                raise VersionError(f"The migration from {version} must return the new values.")
            values = dict(migrated)
        return values

    def _entry(self, run: Run, entry: Tree, values: dict[str, Any], found: int) -> Tree:
        """What a node wrote is laid over the state for its undo, so it is migrated as a state."""
        if not (wrote := thaw(entry.get("wrote"))):
            return entry
        now, then = (self._migrated(clone(one), found) for one in (values, values | wrote))
        # A field that has gone may live on under any of the new names.
        names = wrote.keys() | (
            then.keys() - values.keys() if wrote.keys() - then.keys() else set()
        )
        kept = {n: v for n, v in then.items() if n in names or not same(v, now.get(n))}
        return {**entry, "wrote": freeze({n: kept[n] for n in kept if n not in run.plan.reducers})}


def _fold_in(run: Run, task: Task, values: dict[str, Any]) -> None:
    """What a finished task wrote is in the old version's terms, so it is migrated with the rest."""
    outcome = task.outcome
    if outcome is None:
        return
    values.update(outcome.edits)
    for name, value in outcome.writes:
        if name in run.plan.reducers:
            apply(run.plan, values, [Outcome.of([(name, value)])])
        elif name in run.plan.fields or not isinstance(values.get(name), list):
            values[name] = value.value if isinstance(value, Overwrite) else value
        else:
            raise VersionError(
                f"The finished task {task.name!r} wrote to the list {name!r}, which this version "
                "lacks, so how to apply that is unknown. Finish this step with the old version."
            )
    outcome.writes, outcome.shown, outcome.edits, outcome.whole = [], [], {}, ()


def _names_in_use(run: Run) -> str:
    frontier = run.frontier
    outcomes = [task.outcome for task in frontier.tasks if task.outcome is not None]
    targets = [getattr(to, "node", to) for o in outcomes for to in (*o.goto, *(o.routes or ()))]
    paths = [entry["path"] for entry in run.state.books.get(UNDO, ())]
    return repr(
        ([t.name for t in frontier.tasks], targets, frontier.deferred, frontier.joins, paths)
    )


class _Unversioned(Control):
    """A graph that names no version is version 1, and must not run a later one's thread."""

    rank = -1

    def loaded(self, run: Run) -> None:
        if not any(isinstance(control, Upgrade) for control in run.controls):
            Upgrade().loaded(run)


KEEPERS[VERSION] = _Unversioned()
