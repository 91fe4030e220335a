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
from itertools import chain, compress, count, islice, repeat
from operator import is_, is_not
from typing import Any

from msgspec import Struct

from stepwell.journal import bare
from stepwell.journal.codec import (
    ATOMS,
    MAX_DEPTH,
    Refused,
    Tree,
    bulk,
    freeze,
    is_plain,
    is_text,
    refusal,
    thaw,
    too_deep,
)
from stepwell.journal.copies import Copies
from stepwell.journal.identity import shared_end, shared_start, slid_by
from stepwell.journal.structure import clone
from stepwell.journal.watch import Watch, surface, throughout

_ABSENT: Any = object()
_FEW, _MANY = 8, 256
_EXPOSING = threading.Lock()
"""The routers of parallel tasks expose fields from their own threads."""


class _Part(Struct, eq=False):
    """One value in the state that is not an atom.

    At first it is watched whole, and frozen whole when it changes. A plain list or dict that
    changes bit by bit is opened, and from then on followed item by item.
    """

    parent: _Part | None
    live: Any
    tree: Tree
    is_watched: bool = False
    is_bare: bool = False
    edited: bool = False
    items: Any = None
    """If it is open, its content at the last sync."""
    parts: Any = None
    """If it is open, the parts of those items, in the same places."""


class Tracker:
    def __init__(
        self, tree: dict[str, Tree], fields: Iterable[str], untracked: Container[str] = ()
    ) -> None:
        """What `tree` has beside `fields` is left out of `values`, and kept as it is."""
        self.tree: dict[str, Tree] = {}
        self.values: dict[str, Any] = {}
        self.unwatched: dict[str, _Part] = {}
        """The fields that have not been exposed."""
        self._copies = Copies()
        self._untracked = untracked
        self._watch: Watch[_Part] = Watch()
        self._parts: dict[str, _Part] = {}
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
            self._parts[name] = self.unwatched[name] = _Part(None, value, tree)

    def expose(self, names: Iterable[str]) -> None:
        """Call this before code that may edit these fields gets hold of them."""
        if not self.unwatched.keys().isdisjoint(names):
            with _EXPOSING, bulk():
                for name in self.unwatched.keys() & names:
                    self._follow(self.unwatched[name])
                    del self.unwatched[name]

    def export(self, name: str) -> Any:
        """A field as of the last sync, for a caller to keep."""
        part = self._parts.get(name)
        is_bare = part is not None and part.is_bare
        return self._copies.of(name, self.tree[name], bare.copy if is_bare else thaw)

    def is_edited(self) -> bool:
        with _EXPOSING:
            return bool(self._watch.changed())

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

    def lend(self, name: str, value: Any) -> tuple[Any, Callable[[], bool]]:
        """A copy of a field's value, and a quick test that is true only if it is still unedited."""
        part = self._parts.get(name)
        is_synced = part is not None and part.live is value
        if part is not None and is_synced and part.is_bare:
            return (copy := bare.copy(part.tree)), partial(bare.is_same, copy, part.tree)
        copy = thaw(part.tree) if part is not None and is_synced else clone(value)
        return copy, throughout(copy).is_intact

    def _follow(self, part: _Part, opens: bool = False) -> None:
        """Start to watch a value that is just as its tree says."""
        part.is_watched, tree = True, part.tree
        if part.items is not None:
            for child in filter(None, _children(part)):
                self._follow(child)
            self._watch.add(part, surface(part.live), True)
        # Instances of classes, such as messages, cost little more to watch one by one.
        elif (opens and not _is_tagged(tree)) or (
            type(tree) is list and tree and _is_tagged(tree[0])
        ):
            self._open(part)
        else:
            self._watch.add(part, throughout(part.live))

    def _parts_of(self, live: list[Any], trees: list[Tree], parent: _Part) -> list[_Part | None]:
        parts: list[_Part | None] = []
        for index, value in enumerate(live):
            parts.append(
                part := None if type(value) in ATOMS else _Part(parent, value, trees[index])
            )
            if part is not None and parent.is_watched:
                self._follow(part)
        return parts

    def _open(self, part: _Part) -> None:
        live, tree = part.live, part.tree
        with bulk():
            if type(live) is list:
                part.parts = self._parts_of(live, tree, part)
            else:
                each = self._parts_of([*live.values()], [*tree.values()], part)
                part.parts = dict(compress(zip(live, each, strict=True), each))
        part.items, part.is_bare = live.copy(), False
        if part.is_watched:
            self._watch.remove(part)
            self._watch.add(part, surface(live), True)

    def sync(self, look_inside: bool = True) -> dict[str, Tree]:
        """Bring `tree` up to date. If no user code has run, there is no need to look inside."""
        values, items, parts = self.values, self._items, self._parts
        if parts and look_inside and (edited := self._watch.changed()):
            for part in edited:
                _mark(part)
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
                    tree[name] = self._place(values, name, self._own(name, value), parts, None, 0)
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
        self._release(self._parts.pop(name, None))

    def _place(
        self,
        live: dict[str, Any],
        key: str,
        value: Any,
        parts: dict[str, _Part],
        parent: _Part | None,
        depth: int,
    ) -> Tree:
        """Take `value` in as `live[key]`, and return its tree."""
        if type(value) in ATOMS:
            self._release(parts.pop(key, None))
            return freeze(value)
        parts[key] = part = self._adopt(value, parts.get(key), parent, depth)
        live[key] = part.live
        return part.tree

    def _adopt(self, value: Any, old: _Part | None, parent: _Part | None, depth: int) -> _Part:
        """Return the part for `value`, which now stands where `old` stood."""
        if old is not None and old.live is value and not old.edited:
            return old
        if depth > MAX_DEPTH:
            raise too_deep()
        if old is None or not _builds_on(value, old):
            with bulk():
                tree, live, is_bare = _taken_in(value, depth)
                self._release(old)
                part = _Part(parent, live, tree, False, is_bare)
                # What has been edited in place once will be again.
                opens = old is not None and old.edited and old.items is None
                if opens or (parent is not None and parent.is_watched):
                    self._follow(part, opens)
                return part
        if old.items is None:
            self._open(old)
        live = value if value is old.live else value.copy()
        if type(live) is dict:
            self._adopt_dict(live, old, depth + 1)
        elif len(live) > len(old.items) + _MANY:
            with bulk():
                self._adopt_list(live, old, depth + 1)
        else:
            self._adopt_list(live, old, depth + 1)
        old.live, old.items, old.edited = live, live.copy(), False
        if old.is_watched:
            self._watch.renew(old, surface(live))
        return old

    def _adopt_list(self, live: list[Any], part: _Part, depth: int) -> None:
        items, parts = part.items, part.parts
        own = live.copy() if live is part.live else live
        start, part.tree = shared_start(own, items), part.tree.copy()
        if cut := slid_by(items, own, start):
            for gone in parts[start : start + cut]:
                self._release(gone)
            for kept in items, parts, part.tree:
                del kept[start : start + cut]
            start = len(items)
        end = shared_end(live, items, start) if start < len(items) else 0
        if part.edited and (inside := _edited(parts)):
            start, end = min(start, inside[0]), min(end, len(items) - 1 - inside[-1])
        was, now = slice(start, len(items) - end), slice(start, len(live) - end)
        if was.start == was.stop:
            trees, fresh, _ = _taken_in(live[now], depth - 1)
            live[now], parts[was] = fresh, self._parts_of(fresh, trees, part)
        else:
            live[now], trees, parts[was] = self._rearranged(live[now], part, was, depth)
        part.tree[was] = trees

    def _rearranged(
        self, values: list[Any], parent: _Part, was: slice, depth: int
    ) -> tuple[list[Any], list[Tree], list[_Part | None]]:
        """An item keeps its part wherever it has moved.

        A new item takes over from the one that it replaces, since it is often a copy of that one
        with a small change.
        """
        before, old_trees = [*parent.parts[was], None], [*parent.tree[was], None]
        places = dict(zip(map(id, parent.items[was]), count()))
        sources = [*map(places.pop, map(id, values), repeat(-1))]
        parts, trees = [*map(before.__getitem__, sources)], [*map(old_trees.__getitem__, sources)]
        unused = set(before).difference(parts)
        new = compress(count(), map((-1).__eq__, sources))
        for index in [*new, *(_edited(parts) if parent.edited else ())]:
            if type(value := values[index]) in ATOMS:
                trees[index] = freeze(value)
                continue
            old = parts[index]
            if old is None and index < len(before) and before[index] in unused:
                unused.remove(old := before[index])
            parts[index] = part = self._adopt(value, old, parent, depth)
            values[index], trees[index] = part.live, part.tree
        for old in unused:
            self._release(old)
        return values, trees, parts

    def _adopt_dict(self, live: dict[str, Any], part: _Part, depth: int) -> None:
        items, parts, old_tree = part.items, part.parts, part.tree
        found: Iterable[Any]
        if shared_start([*live], [*items]) == len(items):
            tree, found = old_tree.copy(), chain(items.values(), repeat(_ABSENT))
        else:
            tree = dict(zip(live, map(old_tree.get, live), strict=True))
            found = map(items.get, live, repeat(_ABSENT))
            for key in parts.keys() - live.keys():
                self._release(parts.pop(key))
        changed = [*compress(live, map(is_not, live.values(), found))]
        if part.edited:
            changed += [k for k, old in parts.items() if old.edited and live[k] is old.live]
        for key in changed:
            tree[key] = self._place(live, key, live[key], parts, part, depth)
        part.tree = tree

    def _release(self, part: _Part | None) -> None:
        if part is not None and part.is_watched:
            self._watch.remove(part)
            for child in _children(part):
                self._release(child)


def _taken_in(value: Any, depth: int) -> tuple[Tree, Any, bool]:
    """Its tree, a copy of it, and whether it is bare."""
    if bare.is_bare(value, depth):
        return bare.copy(value), bare.copy(value), True
    tree = freeze(value, depth)
    return tree, thaw(tree), False


def _children(part: _Part) -> Iterable[_Part | None]:
    return part.parts.values() if type(part.parts) is dict else part.parts or ()


def _is_tagged(tree: Tree) -> bool:
    return type(tree) is dict and "$" in tree


def _has_grown(text: str, old: Tree) -> bool:
    """Then only its new end needs to be checked."""
    is_long = type(old) is str and len(old) > _MANY
    return is_long and text.startswith(old) and is_text(text[len(old) :])


def _builds_on(value: Any, old: _Part) -> bool:
    """Say whether `value` is better taken in as changes to `old` than afresh."""
    cls, before = type(value), old.live if old.items is None else old.items
    if cls is not type(before) or (old.edited and old.items is None):
        return False
    if cls is dict and "$" not in old.tree and is_plain(value):
        value, before = value.values(), before.values()
    elif cls is not list:
        return False
    return (
        len(value) <= _FEW
        or any(map(is_, repeat(next(iter(value))), islice(before, _FEW)))
        or any(map(is_, value, before))
        or not set(map(id, before)).isdisjoint(map(id, value))
    )


def _edited(parts: list[_Part | None]) -> list[int]:
    return [index for index, part in enumerate(parts) if part is not None and part.edited]


def _mark(part: _Part | None) -> None:
    while part is not None and not part.edited:
        part.edited = True
        part = part.parent
