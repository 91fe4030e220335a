"""A run's values, and how updates change them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from stepwell.engine.plan import Field, Plan
from stepwell.engine.task import NOTHING, Outcome, Task, in_write_order
from stepwell.errors import InvalidUpdateError, UnstorableValueError
from stepwell.journal.changes import diff
from stepwell.journal.codec import Tree, bulk
from stepwell.journal.records import BOOKS
from stepwell.journal.structure import Conflict, clone, merge
from stepwell.journal.tracker import Tracker
from stepwell.types import Overwrite

_OVERWRITE = "__overwrite__"
_WRAPPERS = frozenset({dict, Overwrite})


class State:
    """With a tracker, `sync` makes the values safe to store; without one they are never copied."""

    def __init__(self, plan: Plan, tracker: Tracker | None = None) -> None:
        self.plan, self.tracker = plan, tracker
        self.values: dict[str, Any] = {} if tracker is None else tracker.values
        self.is_exposed = False
        """User code has held the values since the last sync, and may have edited them."""
        self.books: dict[str, Tree] = {}
        """What controls keep beside the fields. A book is replaced, never edited."""
        self._ordered = 0

    @property
    def tree(self) -> dict[str, Tree] | None:
        return None if self.tracker is None else self.tracker.tree

    def expose(self, names: Iterable[str]) -> None:
        """Code that may edit these fields in place is about to get hold of them."""
        self.is_exposed = True
        if self.tracker is not None:
            self.tracker.expose(names)

    def look(self) -> None:
        """Look for edits now, and not in `sync`, if no more user code will run before that."""
        if self.is_exposed and self.tracker is not None:
            self.is_exposed = self.tracker.is_edited()

    def fill(self, defaults: bool) -> None:
        """Start each reducer field that has no value: at its default, or else empty."""
        for name, field in self.plan.reducers.items():
            start = (defaults and field.default) or (not field.default and field.empty)
            if start and name not in self.values:
                self.values[name] = start()
                self.order()

    def apply(self, outcomes: Sequence[Outcome], ends_step: bool = True) -> None:
        plan, values = self.plan, self.values
        if plan.ephemeral and ends_step:
            for name in plan.ephemeral:
                values.pop(name, None)
        if plan.edits_in_place and (names := impure_writes(plan, outcomes)):
            self.expose(names)
        apply(plan, values, outcomes, False, None if self.is_exposed else self.tracker)
        if len(values) != self._ordered or plan.ephemeral:
            self.order()
        if plan.state.check is not None:
            self.expose(plan.keys)
            plan.state.check(values)

    def apply_or_rewind(self, outcomes: Sequence[Outcome], ends_step: bool = True) -> None:
        values, tree = self.values.copy(), self.tree
        try:
            self.apply(outcomes, ends_step)
        except Exception:
            self.rewind(values, tree)
            raise

    def preview(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        """The values as `outcomes` would leave them. The state itself stays as it is."""
        values = self.values.copy()
        for name in self.plan.ephemeral:
            values.pop(name, None)
        for name in impure_writes(self.plan, outcomes) & values.keys():
            values[name] = clone(values[name])
        apply(self.plan, values, outcomes, keep=True)
        return values

    def order(self) -> None:
        """Put the keys in the order of the schema, as nodes see them."""
        values = self.values
        if [*values] != [*self.plan.fields]:
            for name in [*filter(values.__contains__, self.plan.fields)]:
                values[name] = values.pop(name)
        self._ordered = len(values)

    def set(self, values: dict[str, Any]) -> None:
        self.values.update(values)
        self.order()

    def copy(self) -> dict[str, Any]:
        untracked = self.plan.untracked
        with bulk():
            return {k: v if k in untracked else clone(v) for k, v in self.values.items()}

    def sync(self) -> dict[str, Tree]:
        tracker = self.tracker
        assert tracker is not None
        tree = tracker.sync(self.is_exposed)
        self.is_exposed = False
        if self.books:
            tree |= self.books
        return tree

    def rewind(
        self, values: dict[str, Any], tree: dict[str, Tree] | None, renews: bool = False
    ) -> dict[str, Tree]:
        """Go back to the start of a step, which had these `values` and this `tree`.

        Return the trees of the fields that had been edited in place since. `renews` says that
        code which holds the values may still be running.
        """
        self.values.clear()
        self.values.update(values)
        self._ordered = 0
        if tree is None:
            return {}
        try:
            edited = changed_fields(tree, self.sync())
            if not edited and not renews:
                return {}
        except UnstorableValueError:
            edited = {}
        self.tracker = Tracker(tree, self.plan.fields, self.plan.untracked)
        self.values = self.tracker.values
        self.set({name: values[name] for name in self.plan.untracked if name in values})
        return edited

    def trees_of(self, values: Mapping[str, Any]) -> dict[str, Tree]:
        """The trees of those that are, or start as, the state's own values of the same names."""
        tracker = self.tracker
        if tracker is None or (self.is_exposed and tracker.is_edited()):
            return {}
        found = {name: tracker.tree_of(name, value) for name, value in values.items()}
        return {name: tree for name, tree in found.items() if tree is not None}

    def export(self, names: Iterable[str]) -> dict[str, Any]:
        """Values for the caller, who may do with them as it likes."""
        values = self.values
        if self.tracker is None:
            return {name: values[name] for name in names if name in values}
        tree, copy = self.tracker.tree, self.tracker.export
        return {n: copy(n) if n in tree else values[n] for n in names if n in values}


def pick(values: dict[str, Any], keys: str | Iterable[str]) -> Any:
    if isinstance(keys, str):
        return values.get(keys)
    picked = {}
    for key in keys:
        if key in values:
            picked[key] = values[key]
    return picked


def with_finished(plan: Plan, values: dict[str, Any], tasks: list[Task]) -> dict[str, Any]:
    """`values` with the updates of those tasks that are done, if they can be applied."""
    outcomes = [t.outcome for t in in_write_order(tasks) if t.is_done and t.outcome is not None]
    if not outcomes:
        return values
    state = State(plan)
    state.values = values
    try:
        return state.preview(outcomes)
    except Exception:
        # The run reports this when it gets there. Until then the thread must stay readable.
        return values


def changed_fields(old: dict[str, Tree], new: dict[str, Tree]) -> dict[str, Tree]:
    changed = {change[1][0] for change in diff(old, new)} - BOOKS
    return {name: tree for name, tree in new.items() if name in changed}


def impure_writes(plan: Plan, outcomes: Sequence[Outcome]) -> set[str]:
    reducers = plan.reducers
    written = (name for outcome in outcomes for name, _ in outcome.writes)
    return {name for name in written if name in reducers and not reducers[name].is_pure}


def unwrap(value: Any) -> tuple[bool, Any]:
    """Say whether a write is an `Overwrite`, in any of its spellings, and give its value."""
    if type(value) is dict:
        if len(value) == 1 and _OVERWRITE in value:
            return True, value[_OVERWRITE]
        if len(value) == 2 and value.keys() == {"type", "value"} and value["type"] == _OVERWRITE:
            return True, value["value"]
    return (True, value.value) if isinstance(value, Overwrite) else (False, value)


def apply(
    plan: Plan,
    values: dict[str, Any],
    outcomes: Sequence[Outcome],
    keep: bool = False,
    tracker: Tracker | None = None,
) -> None:
    """Apply one step's outcomes in order.

    With `keep`, the outcomes will be applied again, so no reducer may get hold of their values.
    A `tracker` is given if it is that of `values`, and they are as it last saw them.
    """
    reducers = plan.reducers
    plain: dict[str, Any] = {}
    grouped: dict[str, list[Any]] = {}
    edits: dict[str, Any] = {}
    for outcome in outcomes:
        for name, value in outcome.writes:
            if name in reducers:
                grouped.setdefault(name, []).append(value)
            elif name in plain and plan.fields[name].is_guarded:
                raise _collision(name)
            else:
                plain[name] = unwrap(value)[1] if type(value) in _WRAPPERS else value
        if outcome.edits is not NOTHING:
            for name, value in outcome.edits.items():
                edits[name] = _merged(name, values, edits[name], value) if name in edits else value
    if edits:
        for name in edits.keys() & plain.keys():
            raise _collision(name)
        values.update(clone(edits) if keep else edits)
    values |= plain
    if grouped:
        for name, writes in grouped.items():
            field = reducers[name]
            if tracker and field.appends and field.appends(tracker.ids(name), writes):
                values[name] = [*values[name], *chain.from_iterable(writes)]
            else:
                _reduce(field, values, clone(writes) if keep and not field.is_pure else writes)


def _reduce(field: Field, values: dict[str, Any], writes: list[Any]) -> None:
    name, reducer = field.name, field.reducer
    assert reducer is not None
    if not _WRAPPERS.isdisjoint(map(type, writes)) and (overwrites := _overwrites(writes)):
        if len(overwrites) > 1:
            raise InvalidUpdateError(
                f"At key {name!r}: Can receive only one Overwrite value per super-step."
            )
        values[name] = overwrites[0]
        return
    if name in values:
        value = values[name]
    elif field.empty is not None:
        value = field.empty()
    else:
        value, writes = writes[0], writes[1:]
    if field.is_batch:
        value = reducer(value, writes)
    elif (
        len(writes) > 2 and reducer is operator.add and {type(value), *map(type, writes)} == {list}
    ):
        value = [*value, *chain.from_iterable(writes)]
    else:
        for write in writes:
            value = reducer(value, write)
    values[name] = value


def _overwrites(writes: list[Any]) -> list[Any]:
    return [value for is_overwrite, value in map(unwrap, writes) if is_overwrite]


def _merged(name: str, values: dict[str, Any], first: Any, second: Any) -> Any:
    base = values.get(name, type(first)() if type(first) in (list, dict, set) else None)
    try:
        return merge(base, first, second)
    except Conflict:
        raise _collision(name) from None


def _collision(name: str) -> InvalidUpdateError:
    return InvalidUpdateError(
        f"At key {name!r}: Can receive only one value per step. Give the field a reducer, as in "
        "Annotated[list, operator.add], and have each node return its part."
    )
