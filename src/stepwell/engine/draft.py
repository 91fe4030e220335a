"""The state as one function is given it, and what the function did to it."""

from __future__ import annotations

from collections.abc import Mapping
from operator import is_
from typing import Any

from msgspec import Struct

from stepwell.engine.plan import ROOT, Plan, Shape
from stepwell.engine.task import NOTHING
from stepwell.journal.codec import ATOMS, bulk
from stepwell.journal.structure import attributes, clone, same
from stepwell.journal.watch import Seen, throughout


def new_draft(
    plan: Plan,
    shape: Shape,
    values: dict[str, Any],
    remaining: int,
    private: bool,
    is_stored: bool = False,
) -> Draft:
    """With `private` it has copies of the values. Those of a state that `is_stored` are trees."""
    if shape.is_everything and not private:
        made = Draft(shape, values, values.copy())
    else:
        made = Draft(shape, values)
        made.select(plan, remaining, private, is_stored)
    if plan.reducers:
        made.sizes = sizes = {}
        for name in plan.reducers:
            if type(value := made.given.get(name)) is list:
                sizes[name] = len(value)
    return made


def sent_draft(plan: Plan, shape: Shape, values: dict[str, Any], arg: dict[str, Any]) -> Draft:
    """For a task that was sent reducer fields of the state, and may hand them back."""
    shared = [n for n in plan.reducers if n in arg and n in values and same(arg[n], values[n])]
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
    seen: Mapping[str, Seen] = NOTHING
    """Tells that a copy has not been edited, far sooner than comparing does."""

    def select(self, plan: Plan, remaining: int, private: bool, is_stored: bool) -> None:
        shape, values = self.shape, self.given
        given = {name: values[name] for name in shape.names if name in values}
        if shape.hidden and shape.build is None:
            given = without(given, shape.hidden)
        if private:
            self.originals = {
                name: value
                for name, value in given.items()
                if type(value) not in ATOMS
                and name not in plan.untracked
                and name not in shape.hidden
            }
            with bulk():
                given.update({name: clone(value) for name, value in self.originals.items()})
                if is_stored and shape.build is None:
                    self.seen = {name: throughout(given[name]) for name in self.originals}
        for name, compute in shape.managed.items():
            given[name] = compute(remaining)
        self.given = given
        if shape.build is not None:
            self._build()
        else:
            self.view = given.get(ROOT) if shape.is_root else given.copy()

    def _build(self) -> None:
        assert self.shape.build is not None
        raw = self.given
        self.view = self.shape.build(raw)
        for name in self.shape.hidden & attributes(self.view).keys():
            object.__delattr__(self.view, name)
        held, copies = attributes(self.view), {}
        for name in self.shape.names:
            value = held.get(name)
            if type(value) in ATOMS or value is raw.get(name):
                continue
            if _is_bare_copy(value, raw.get(name)):
                held[name] = raw[name]
            else:
                copies[name] = clone(value)
        self.given = held.copy()
        self.originals = {**self.originals, **copies}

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
        return _rebound(given, view)

    def edited(self) -> dict[str, Any]:
        """The copies that were edited inside."""
        given, seen = self.given, self.seen
        return {
            name: given[name]
            for name, old in self.originals.items()
            if not ((name in seen and seen[name].is_intact()) or same(given[name], old))
        }


def without(values: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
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
