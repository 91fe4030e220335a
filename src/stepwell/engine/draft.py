"""The state as one function is given it, and what the function did to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from operator import is_
from typing import Any

from msgspec import Struct

from stepwell.engine.plan import ROOT, Plan, Shape
from stepwell.engine.task import NOTHING
from stepwell.journal.codec import ATOMS, bulk
from stepwell.journal.structure import attributes, clone, derived, same
from stepwell.journal.tracker import Tracker


def new_draft(
    plan: Plan,
    shape: Shape,
    values: dict[str, Any],
    remaining: int,
    private: Collection[str] | None = None,
    tracker: Tracker | None = None,
) -> Draft:
    """It has copies of the `private` fields, which the state's tracker can make more quickly."""
    if shape.is_everything and private is None:
        made = Draft(shape, values, values.copy())
    else:
        made = Draft(shape, values)
        made.select(plan, remaining, private, tracker)
    if plan.reducers:
        made.sizes = sizes = {}
        for name in plan.reducers:
            if type(value := made.given.get(name)) is list:
                sizes[name] = len(value)
    return made


def sent_draft(
    plan: Plan, shape: Shape, values: dict[str, Any], arg: dict[str, Any], known: Collection[str]
) -> Draft:
    """For a task that was sent reducer fields of the state, and may hand them back.

    Those that are `known` to be the state's need not be compared.
    """
    sent = [name for name in plan.reducers if name in arg and name in values]
    shared = [name for name in sent if name in known or same(arg[name], values[name])]
    view = arg | {name: arg[name].copy() for name in shared if type(arg[name]) is list}
    given = {name: view[name] for name in shared}
    sizes = {name: len(value) for name, value in given.items() if type(value) is list}
    return Draft(shape, given, view, NOTHING, sizes, is_sent=True)


class Draft(Struct, eq=False):
    """`view` is what the function gets, and `given` what that held at first.

    Its values are the state's own wherever that is safe, and edits inside them are the tracker's
    to find. Where they are copies, `originals` holds what to compare them with.
    """

    shape: Shape
    given: dict[str, Any]
    view: Any = None
    originals: Mapping[str, Any] = NOTHING
    sizes: Mapping[str, int] = NOTHING
    """The lengths of the lists that have reducers."""
    is_sent: bool = False
    """The view is a `Send`'s own input, so edits to it are not the state's."""
    is_intact: Mapping[str, Callable[[], bool]] = NOTHING
    """Tells that a copy has not been edited, far sooner than comparing does."""
    is_returned: bool = False
    remade: frozenset[str] = frozenset()
    """The fields of which the state's class has made values of its own."""

    def select(
        self, plan: Plan, remaining: int, private: Collection[str] | None, tracker: Tracker | None
    ) -> None:
        shape, values = self.shape, self.given
        given = self.given = {name: values[name] for name in shape.names if name in values}
        if shape.hidden and shape.build is None:
            given = self.given = without(given, shape.hidden)
        if private is not None:
            self.take_copies(plan, private, tracker)
        for name, compute in shape.managed.items():
            given[name] = compute(remaining)
        if shape.build is not None:
            self._build()
        else:
            self.view = given.get(ROOT) if shape.is_root else given.copy()

    def take_copies(self, plan: Plan, names: Collection[str], tracker: Tracker | None) -> None:
        shape, given = self.shape, self.given
        originals, tests = {**self.originals}, {**self.is_intact}
        with bulk():
            for name in names:
                value = given.get(name)
                is_left = name in originals or name in plan.untracked or name in shape.hidden
                if is_left or type(value) in ATOMS:
                    continue
                originals[name] = value
                if tracker is None or shape.build is not None:
                    given[name] = clone(value)
                else:
                    given[name], tests[name] = tracker.lend(name, value)
                if self.view is not None and self.view.get(name) is value:
                    self.view[name] = given[name]
        self.originals, self.is_intact = originals, tests

    def _build(self) -> None:
        assert self.shape.build is not None
        raw = self.given
        self.view = self.shape.build(raw)
        for name in self.shape.hidden & attributes(self.view).keys():
            object.__delattr__(self.view, name)
        held, remade = attributes(self.view), []
        for name in self.shape.names:
            value = held.get(name)
            if type(value) in ATOMS or value is raw.get(name):
                continue
            if _is_bare_copy(value, raw.get(name)):
                held[name] = raw[name]
            else:
                remade.append(name)
        self.given, self.remade = held.copy(), frozenset(remade)
        self.originals = without(self.originals, self.remade)

    def keep_remade(self, names: Collection[str]) -> None:
        """Call this before code that may edit these fields gets the view."""
        with bulk():
            copies = {name: clone(self.given[name]) for name in self.remade if name in names}
        self.originals = {**copies, **self.originals}

    def assigned(self) -> Mapping[str, Any]:
        """The keys or attributes of the view that were bound to something else."""
        given, view = self.given, self.view
        if self.is_sent:
            return NOTHING
        if not self.shape.is_everything:
            if self.shape.is_root:
                return NOTHING
            view = attributes(view) if self.shape.build else view
        try:
            for key in view:
                if given[key] is not view[key]:
                    break
            else:
                return NOTHING
        except KeyError:
            pass
        cls: type = type(self.view)
        return without(_rebound(given, view), derived(cls)) or NOTHING

    def edited(self) -> dict[str, Any]:
        """The copies that were edited inside."""
        given, tests = self.given, self.is_intact
        return {
            name: given[name]
            for name, old in self.originals.items()
            if not ((name in tests and tests[name]()) or same(given[name], old))
        }


def without(values: Mapping[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _rebound(given: dict[str, Any], view: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in view.items() if k not in given or given[k] is not v}


def _is_bare_copy(copy: Any, original: Any) -> bool:
    """Validation copies a container even when it leaves every item as it is."""
    if type(copy) is not type(original) or type(copy) not in (list, dict):
        return False
    if len(copy) != len(original) or not all(map(is_, copy, original)):
        return False
    return type(copy) is list or all(map(is_, copy.values(), original.values()))
