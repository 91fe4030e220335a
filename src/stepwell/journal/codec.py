"""Values to trees and back.

A tree is JSON data. Whatever JSON has no exact form for is a dict whose "$" key names its type.
`thaw(freeze(value))` is equal to `value`, has the same types throughout, and shares nothing
mutable with it. A value for which that cannot be done is refused.
"""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import dataclass
from gc import is_tracked
from typing import Any, TypeAlias

from stepwell.errors import CorruptRecordError, UnstorableValueError
from stepwell.journal import bare
from stepwell.journal.bare import ATOMS as ATOMS
from stepwell.journal.bare import MAX_DEPTH, is_plain, is_text

Tree: TypeAlias = Any
Freezer: TypeAlias = Callable[[Any, int], Tree]
Thawer: TypeAlias = Callable[[dict[str, Any]], Any]

_LEAST_INT, _INT_LIMIT = -(2**63), 2**64
_BULK = 64
_OTHER_WAYS = (
    "Use plain data, a dataclass or a pydantic model; keep clients and other live objects in the "
    "run's context, or mark the field UntrackedValue."
)


class Refused(Exception):
    """Says what is wrong with a value. `refusal` adds where the value was."""


def refusal(where: str, error: Exception) -> UnstorableValueError:
    return UnstorableValueError(f"Cannot store {where}: {error}")


MISFITS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
"""What comes of taking stored data for something that it is not."""


def misfit(what: str) -> CorruptRecordError:
    return CorruptRecordError(
        f"{what} does not fit: it is not as Stepwell writes it. Restore the store from a backup, "
        "or go on from an earlier checkpoint."
    )


@dataclass(frozen=True, eq=False)
class MissingClass:
    """A stored value whose class this program has not loaded. It is stored again unchanged.

    The stored fields can be read as attributes or by key.
    """

    tree: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return thaw(self.tree[name])

    def __getattr__(self, name: str) -> Any:
        tree = vars(self).get("tree", {})
        if name not in tree:
            raise AttributeError(
                f"This value's class, {tree.get('$')}, is not loaded and its stored form has no "
                f"{name!r}. Import the class before reading the thread."
            )
        return self[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MissingClass) and self.tree == other.tree

    def __hash__(self) -> int:
        return hash(self.tree["$"])


def too_deep() -> Refused:
    return Refused(
        f"it contains itself (a cycle) or is nested more than {MAX_DEPTH} levels deep. "
        "Flatten it, or refer to its parts by id."
    )


def freeze(value: Any, depth: int = 0) -> Tree:
    kind = type(value)
    if kind is str:
        if value.isascii() or is_text(value):
            return value
    elif kind is int:
        if _LEAST_INT <= value < _INT_LIMIT:
            return value
    elif kind is bool or value is None or (kind is float and value - value == 0):
        return value
    elif depth > MAX_DEPTH:
        raise too_deep()
    elif kind is list:
        if len(value) >= _BULK and bare.is_bare(value, depth):
            return bare.copy(value)
        items = []
        for item in value:
            cls = type(item)
            is_kept = (
                item.isascii() if cls is str else cls is int and _LEAST_INT <= item < _INT_LIMIT
            )
            items.append(item if is_kept else freeze(item, depth + 1))
        return items
    elif kind is dict and is_plain(value):
        if len(value) >= _BULK and bare.is_bare(value, depth):
            return bare.copy(value)
        tree = value.copy()
        for key, item in value.items():
            cls = type(item)
            if not (
                item.isascii() if cls is str else cls is int and _LEAST_INT <= item < _INT_LIMIT
            ):
                tree[key] = freeze(item, depth + 1)
        return tree
    return (FREEZERS.get(kind) or _find_freezer(kind))(value, depth + 1)


def freeze_at(where: str, value: Any) -> Tree:
    """Freeze `value`, or raise an error that says `where` it was."""
    try:
        return freeze(value)
    except Refused as error:
        raise refusal(where, error) from None


def thaw(tree: Tree) -> Any:
    kind = type(tree)
    if kind is dict:
        if "$" in tree:
            try:
                return (THAWERS.get(tree["$"]) or _find_thawer(tree))(tree)
            except MISFITS as error:
                raise misfit(f"A stored value of type {tree['$']!r:.200}") from error
        value = tree.copy()
        # The collector leaves out a dict that holds only atoms.
        if is_tracked(tree):
            for key, item in tree.items():
                if type(item) not in ATOMS:
                    value[key] = thaw(item)
        return value
    if kind is not list:
        return tree
    if len(tree) >= _BULK:
        return _thaw_many(tree)
    items = []
    for item in tree:
        items.append(item if type(item) in ATOMS else thaw(item))
    return items


def _thaw_many(trees: list[Tree]) -> list[Any]:
    if ATOMS.issuperset(map(type, trees)):
        return trees.copy()
    with bulk():
        find = THAWERS.get
        try:
            return [(find(t.get("$", ""), thaw) if type(t) is dict else thaw)(t) for t in trees]
        except MISFITS as error:
            raise misfit("An item of a stored list") from error


class bulk:
    """Make many objects. None of them is garbage, yet collecting took two thirds of the time."""

    __slots__ = ("_was_enabled",)

    def __enter__(self) -> None:
        self._was_enabled = gc.isenabled()
        if self._was_enabled:
            gc.disable()

    def __exit__(self, *_: object) -> None:
        if self._was_enabled:
            gc.enable()


FREEZERS: dict[type, Freezer] = {MissingClass: lambda value, _: value.tree}
THAWERS: dict[str, Thawer] = {}


def forget_classes() -> None:
    """Have a notebook's classes looked up again, since a cell may have defined them anew."""
    for tag in [*THAWERS]:
        if tag.startswith("__main__:") and "#" not in tag:
            THAWERS.pop(tag, None)


def _find_freezer(kind: type) -> Freezer:
    from stepwell.journal import classes

    if (freezer := classes.freezer(kind)) is None:
        from stepwell.journal import stdlib

        freezer = stdlib.freezer(kind)
    if freezer is None:
        fix = "Store str(error)." if issubclass(kind, BaseException) else _OTHER_WAYS
        raise Refused(
            f"a value of type {kind.__module__}.{kind.__qualname__} would not come back as it is. "
            + fix
        )
    FREEZERS[kind] = freezer
    return freezer


def _find_thawer(tree: dict[str, Any]) -> Thawer:
    if ":" in tree["$"]:
        from stepwell.journal import classes

        return classes.thawer(tree) or MissingClass
    from stepwell.journal import stdlib

    return stdlib.thawer(tree["$"]) or MissingClass
