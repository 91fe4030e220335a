"""Following the values of a state piece by piece, so that only what changes is frozen again."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, compress, count, islice, repeat
from operator import is_, is_not
from typing import Any

from msgspec import Struct

from stepwell.journal import bare
from stepwell.journal.bare import MAX_DEPTH, is_plain
from stepwell.journal.codec import (
    ATOMS,
    Tree,
    bulk,
    freeze,
    thaw,
    too_deep,
)
from stepwell.journal.identity import shared_end, shared_start, slid_by
from stepwell.journal.watch import Watch, surface, throughout

_ABSENT: Any = object()
_FEW, _MANY = 8, 256


class Part(Struct, eq=False):
    """One value in the state that is not an atom.

    At first it is watched whole, and frozen whole when it changes. A plain list or dict that
    changes bit by bit is opened, and from then on followed item by item.
    """

    parent: Part | None
    live: Any
    tree: Tree
    is_watched: bool = False
    is_bare: bool = False
    edited: bool = False
    items: Any = None
    """If it is open, its content at the last sync."""
    parts: Any = None
    """If it is open, the parts of those items, in the same places."""
    ids: set[Any] | None = None
    """Once asked for, the ids of a list's items, and some that it has had."""


class Follower:
    def __init__(self) -> None:
        self.watch: Watch[Part] = Watch()

    def follow(self, part: Part, opens: bool = False) -> None:
        """Start to watch a value that is just as its tree says."""
        part.is_watched, tree = True, part.tree
        if part.items is not None:
            for child in filter(None, _children(part)):
                self.follow(child)
            self.watch.add(part, surface(part.live, part.items), True)
        # Instances of classes, such as messages, cost little more to watch one by one.
        elif (opens and not _is_tagged(tree)) or (
            type(tree) is list and tree and _is_tagged(tree[0])
        ):
            self._open(part)
        else:
            self.watch.add(part, throughout(part.live))

    def _parts_of(self, live: list[Any], trees: list[Tree], parent: Part) -> list[Part | None]:
        parts: list[Part | None] = []
        for index, value in enumerate(live):
            parts.append(
                part := None if type(value) in ATOMS else Part(parent, value, trees[index])
            )
            if part is not None and parent.is_watched:
                self.follow(part)
        return parts

    def _open(self, part: Part) -> None:
        live, tree = part.live, part.tree
        with bulk():
            if type(live) is list:
                part.parts = self._parts_of(live, tree, part)
            else:
                each = self._parts_of([*live.values()], [*tree.values()], part)
                part.parts = dict(compress(zip(live, each, strict=True), each))
        part.items, part.is_bare = live.copy(), False
        if part.is_watched:
            self.watch.remove(part)
            self.watch.add(part, surface(live, part.items), True)

    def place(
        self,
        live: dict[str, Any],
        key: str,
        value: Any,
        parts: dict[str, Part],
        parent: Part | None,
        depth: int,
    ) -> Tree:
        """Take `value` in as `live[key]`, and return its tree."""
        if type(value) in ATOMS:
            self.release(parts.pop(key, None))
            return freeze(value)
        parts[key] = part = self._adopt(value, parts.get(key), parent, depth)
        live[key] = part.live
        return part.tree

    def _adopt(self, value: Any, old: Part | None, parent: Part | None, depth: int) -> Part:
        """Return the part for `value`, which now stands where `old` stood."""
        if old is not None and old.live is value and not old.edited:
            return old
        if depth > MAX_DEPTH:
            raise too_deep()
        if old is None or not _builds_on(value, old):
            with bulk():
                tree, live, is_bare = _taken_in(value, depth)
                self.release(old)
                part = Part(parent, live, tree, False, is_bare)
                # What has been edited in place once will be again.
                opens = old is not None and old.edited and old.items is None
                if opens or (parent is not None and parent.is_watched):
                    self.follow(part, opens)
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
            self.watch.renew(old, surface(live, old.items))
        return old

    def _adopt_list(self, live: list[Any], part: Part, depth: int) -> None:
        items, parts = part.items, part.parts
        own = live.copy() if live is part.live else live
        start, part.tree = shared_start(own, items), part.tree.copy()
        if start == len(items) and not part.edited:
            self._insert(live, part, start, len(live), depth)
            return
        if cut := slid_by(items, own, start):
            for gone in parts[start : start + cut]:
                self.release(gone)
            for kept in items, parts, part.tree:
                del kept[start : start + cut]
            start = len(items)
        end = shared_end(live, items, start) if start < len(items) else 0
        if part.edited and (inside := _edited(parts)):
            start, end = min(start, inside[0]), min(end, len(items) - 1 - inside[-1])
        was, now = slice(start, len(items) - end), slice(start, len(live) - end)
        if was.start == was.stop:
            self._insert(live, part, start, now.stop, depth)
        else:
            live[now], part.tree[was], parts[was] = self._rearranged(live[now], part, was, depth)
            _note_ids(part, live[now])

    def _insert(self, live: list[Any], part: Part, start: int, stop: int, depth: int) -> None:
        trees, fresh, _ = _taken_in(live[start:stop], depth - 1)
        live[start:stop], part.tree[start:start] = fresh, trees
        part.parts[start:start] = self._parts_of(fresh, trees, part)
        _note_ids(part, fresh)

    def _rearranged(
        self, values: list[Any], parent: Part, was: slice, depth: int
    ) -> tuple[list[Any], list[Tree], list[Part | None]]:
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
            self.release(old)
        return values, trees, parts

    def _adopt_dict(self, live: dict[str, Any], part: Part, depth: int) -> None:
        items, parts, old_tree = part.items, part.parts, part.tree
        found: Iterable[Any]
        if shared_start([*live], [*items]) == len(items):
            tree, found = old_tree.copy(), chain(items.values(), repeat(_ABSENT))
        else:
            tree = dict(zip(live, map(old_tree.get, live), strict=True))
            found = map(items.get, live, repeat(_ABSENT))
            for key in parts.keys() - live.keys():
                self.release(parts.pop(key))
        changed = [*compress(live, map(is_not, live.values(), found))]
        if part.edited:
            changed += [k for k, old in parts.items() if old.edited and live[k] is old.live]
        for key in changed:
            tree[key] = self.place(live, key, live[key], parts, part, depth)
        part.tree = tree

    def release(self, part: Part | None) -> None:
        if part is not None and part.is_watched:
            self.watch.remove(part)
            for child in _children(part):
                self.release(child)


def _taken_in(value: Any, depth: int) -> tuple[Tree, Any, bool]:
    """Its tree, a copy of it, and whether it is bare."""
    if bare.is_bare(value, depth):
        return bare.copy(value), bare.copy(value), True
    tree = freeze(value, depth)
    return tree, thaw(tree), False


def _note_ids(part: Part, new: list[Any]) -> None:
    if part.ids is not None:
        part.ids.update(ids_of(new))
        if len(part.ids) > 2 * len(part.tree):
            part.ids = None


def ids_of(items: list[Any]) -> Iterable[Any]:
    return map(getattr, items, repeat("id"), repeat(None))


def _children(part: Part) -> Iterable[Part | None]:
    return part.parts.values() if type(part.parts) is dict else part.parts or ()


def _is_tagged(tree: Tree) -> bool:
    return type(tree) is dict and "$" in tree


def _builds_on(value: Any, old: Part) -> bool:
    """Say whether `value` is better taken in as changes to `old` than afresh."""
    cls, before = type(value), old.live if old.items is None else old.items
    if cls is not type(before) or (old.edited and old.items is None):
        return False
    if cls is list and value and before and value[0] is before[0]:
        return True
    if cls is dict and "$" not in old.tree and is_plain(value):
        value, before = value.values(), before.values()
    elif cls is not list:
        return False
    return (
        (len(value) <= _FEW and len(before) <= _MANY)
        or any(map(is_, repeat(next(iter(value), _ABSENT)), islice(before, _FEW)))
        or any(map(is_, value, before))
        or not set(map(id, before)).isdisjoint(map(id, value))
    )


def _edited(parts: list[Part | None]) -> list[int]:
    return [index for index, part in enumerate(parts) if part is not None and part.edited]


def mark_edited(part: Part | None) -> None:
    while part is not None and not part.edited:
        part.edited = True
        part = part.parent
