"""Keeping a tree in step with the live state, at a cost that follows the change.

After `sync()`:
- `tree` is the frozen form of `values`. It shares every unchanged part with the tree before it,
  and neither is ever edited, so comparing the two is quick.
- `values` is what `thaw(tree)` would give. Whatever was new has been replaced by a copy, so no
  container is in two places, or is still held by the code that made it. A run that goes on
  therefore sees just what a run resumed in another process would.

So nothing can edit a value until it has been exposed, and only from then on is it watched.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from stepwell.journal import bare
from stepwell.journal.codec import (
    ATOMS,
    Refused,
    Tree,
    bulk,
    freeze,
    refusal,
    thaw,
)
from stepwell.journal.copies import Copies
from stepwell.journal.identity import shared_start
from stepwell.journal.parts import Follower, Part, ids_of, mark_edited
from stepwell.journal.structure import clone
from stepwell.journal.watch import throughout

_ABSENT: Any = object()
_LONG_TEXT = 256
_EXPOSING = threading.Lock()
"""Parallel tasks expose fields, and ask about edits, from their own threads."""


class Tracker:
    def __init__(
        self, tree: dict[str, Tree], fields: Iterable[str], untracked: Container[str] = ()
    ) -> None:
        """What `tree` has beside `fields` is left out of `values`, and kept as it is."""
        self.tree: dict[str, Tree] = {}
        self.values: dict[str, Any] = {}
        self.unwatched: dict[str, Part] = {}
        """The fields that have not been exposed."""
        self._copies = Copies()
        self._untracked = untracked
        self._follower = Follower()
        self._parts: dict[str, Part] = {}
        self._items: dict[str, Any] = {}
        if tree:
            self.move_to(tree, fields)

    def move_to(self, tree: dict[str, Tree], fields: Iterable[str]) -> None:
        """Take on another state. What that shares with the present one is not made again."""
        old, values, self.tree = self.tree, self.values, tree
        with bulk():
            for name in fields:
                was, now = old.get(name, _ABSENT), tree.get(name, _ABSENT)
                if now is was:
                    continue
                if type(was) is type(now) is list and 0 < len(was) == shared_start(was, now):
                    values[name] = values[name] + thaw(now[len(was) :])
                elif now is _ABSENT:
                    del values[name]
                else:
                    self._take(name, now)
        if old:
            self.sync(look_inside=False)

    def take(self, trees: dict[str, Tree]) -> None:
        """Give these fields the values that the trees stand for."""
        self.tree = self.tree | trees
        with bulk():
            for name, tree in trees.items():
                self._take(name, tree)

    def _take(self, name: str, tree: Tree) -> None:
        self._drop(name)
        self.values[name] = self._items[name] = value = thaw(tree)
        if type(value) not in ATOMS:
            self._parts[name] = self.unwatched[name] = Part(None, value, tree)

    def expose(self, names: Iterable[str]) -> None:
        """Call this before code that may edit these fields gets hold of them."""
        if not self.unwatched.keys().isdisjoint(names):
            with _EXPOSING, bulk():
                for name in self.unwatched.keys() & names:
                    self._follower.follow(self.unwatched[name])
                    del self.unwatched[name]

    def export(self, name: str) -> Any:
        """A field as of the last sync, for a caller to keep."""
        part = self._parts.get(name)
        is_bare = part is not None and part.is_bare
        return self._copies.of(name, self.tree[name], bare.copy if is_bare else thaw)

    def is_edited(self) -> bool:
        with _EXPOSING:
            return bool(self._follower.watch.changed())

    def tree_of(self, name: str, value: Any) -> Tree | None:
        """The tree of a field's value, or of a list that starts as it does. None for any other.

        Nothing may have been edited since the last sync.
        """
        if (part := self._parts.get(name)) is None or value is part.live:
            return part and part.tree
        if type(value) is type(part.live) is list and (start := shared_start(value[:], part.live)):
            with suppress(Refused):
                return part.tree[:start] + freeze(value[start:])
        return None

    def ids(self, name: str) -> set[Any] | None:
        """At least those of a list's items. Nothing may have been edited since the last sync."""
        part = self._parts.get(name)
        if part is None or type(part.items) is not list:
            return None
        if self.values.get(name, _ABSENT) is not part.live:
            return None
        if part.ids is None:
            part.ids = {*ids_of(part.live)}
        return part.ids

    def lend(self, name: str, value: Any) -> tuple[Any, Callable[[], bool]]:
        """A copy of a field's value, and a quick test that is true only if it is still unedited."""
        part = self._parts.get(name)
        if part is None or part.live is not value:
            copy = clone(value)
        elif part.is_bare:
            return (copy := bare.copy(part.tree)), partial(bare.is_same, copy, part.tree)
        else:
            copy = thaw(part.tree)
        return copy, throughout(copy).is_intact

    def sync(self, look_inside: bool = True) -> dict[str, Tree]:
        """Bring `tree` up to date. If no user code has run, there is no need to look inside."""
        values, items, parts = self.values, self._items, self._parts
        if parts and look_inside and (edited := self._follower.watch.changed()):
            for part in edited:
                mark_edited(part)
            for name, part in parts.items():
                if part.edited:
                    items[name] = _ABSENT
        tree = self.tree = self.tree.copy()
        for name, value in values.items():
            if value is items.get(name, _ABSENT) or name in self._untracked:
                continue
            try:
                if type(value) in ATOMS and name not in parts:
                    is_longer = type(value) is str and _has_grown(value, tree.get(name))
                    tree[name], items[name] = value if is_longer else freeze(value), value
                else:
                    tree[name] = self._follower.place(
                        values, name, self._own(name, value), parts, None, 0
                    )
                    items[name] = values[name]
                    if name in parts and not parts[name].is_watched:
                        self.unwatched[name] = parts[name]
                    else:
                        self.unwatched.pop(name, None)
            except Refused as error:
                # Its part may be half way to the new value. The next sync starts it afresh.
                items[name] = _ABSENT
                self._drop(name)
                raise refusal(f"the field {name!r}", error) from None
        if len(items) != len(values) or self._untracked:
            for name in items.keys() - values.keys():
                del items[name]
                tree.pop(name, None)
                self._drop(name)
        return tree

    def _own(self, name: str, value: Any) -> Any:
        """A caller often hands a list back with more. Its unedited copies need not be taken in."""
        part = self._parts.get(name)
        if part is None or part.edited or not (kept := self._copies.among(name, value, part.tree)):
            return value
        return part.live[:kept] + value[kept:]

    def _drop(self, name: str) -> None:
        self.unwatched.pop(name, None)
        self._follower.release(self._parts.pop(name, None))


def _has_grown(text: str, old: Tree) -> bool:
    """Then only its new end needs to be checked."""
    is_long = type(old) is str and len(old) > _LONG_TEXT
    return is_long and text.startswith(old) and bare.is_text(text[len(old) :])
