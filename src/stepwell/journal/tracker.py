"""Keeping a tree in step with the live state, at a cost that follows the change.

After `sync()`:
- `tree` is the frozen form of `values`. It shares every unchanged part with the tree before it,
  and neither is ever edited, so comparing the two is quick.
- `values` is what `thaw(tree)` would give. Whatever was new has been replaced by a copy, so no
  container is in two places, or is still held by the code that made it. A run that goes on
  therefore sees just what a run resumed in another process would.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from stepwell.journal.changes import shared_start
from stepwell.journal.codec import (
    ATOMS,
    MAX_DEPTH,
    Refused,
    Tree,
    bulk,
    freeze,
    is_plain,
    refusal,
    thaw,
    too_deep,
)
from stepwell.journal.copies import Copies
from stepwell.journal.watch import Watch

_ABSENT: Any = object()
_MANY = 256


class _Part:
    """One value in the state that is not an atom.

    A plain list or dict is followed item by item: `items` is its content at the last sync, and
    `parts` has their parts in the same places. Any other value is frozen again when it changes.
    """

    __slots__ = ("edited", "items", "live", "parent", "parts", "tree", "watched")

    def __init__(self, parent: _Part | None) -> None:
        self.parent = parent
        self.edited = False
        self.live: Any = None
        self.tree: Tree = None
        self.items: Any = None
        self.parts: Any = None
        self.watched: list[int] = []


class Tracker:
    def __init__(
        self, tree: dict[str, Tree], fields: Iterable[str], untracked: Container[str] = ()
    ) -> None:
        """What `tree` has beside `fields` is left out of `values`, and kept as it is."""
        self.tree = tree
        self.values: dict[str, Any] = {}
        self.copies = Copies()
        self._untracked = untracked
        self._watch: Watch[_Part] = Watch()
        self._parts: dict[str, _Part] = {}
        with bulk():
            for name in filter(tree.__contains__, fields):
                self.values[name] = value = thaw(tree[name])
                if type(value) not in ATOMS:
                    self._parts[name] = self._index(value, tree[name], None)
        self._items = self.values.copy()

    def _index(self, live: Any, tree: Tree, parent: _Part | None) -> _Part:
        """Start to follow a value that has just been thawed from `tree`."""
        part = _Part(parent)
        part.live, part.tree = live, tree
        if type(tree) is list:
            pairs = zip(live, tree, strict=True)
            part.parts = [None if type(v) in ATOMS else self._index(v, t, part) for v, t in pairs]
        elif type(tree) is dict and "$" not in tree:
            part.parts = {
                k: self._index(v, tree[k], part) for k, v in live.items() if type(v) not in ATOMS
            }
        self._follow(part)
        return part

    def sync(self, look_inside: bool = True) -> None:
        """Bring `tree` up to date. If no user code has run, there is no need to look inside."""
        values, items, parts = self.values, self._items, self._parts
        if look_inside and self._watch.owners:
            for part in self._watch.changed():
                _mark(part)
        tree, added = self.tree.copy(), 0
        for name, value in values.items():
            if name not in items:
                added += 1
            elif value is items[name] and not (name in parts and parts[name].edited):
                continue
            if name in self._untracked:
                continue
            try:
                if type(value) in ATOMS and name not in parts:
                    tree[name] = freeze(value)
                else:
                    tree[name] = self._place(values, name, value, parts, None, 0)
            except Refused as error:
                raise refusal(f"the field {name!r}", error) from None
        if len(values) < len(items) + added:
            for name in items.keys() - values.keys():
                tree.pop(name, None)
                self._release(parts.pop(name, None))
        self.tree, self._items = tree, values.copy()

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
            if key in parts:
                self._release(parts.pop(key))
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
        cls = type(value)
        if old is None or cls is not type(old.items) or (cls is dict and not is_plain(value)):
            self._release(old)
            tree = freeze(value, depth)
            return self._index(thaw(tree), tree, parent)
        self._forget(old)
        live = value if value is old.live else value.copy()
        if cls is list and len(live) > len(old.items) + _MANY:
            with bulk():
                self._adopt_list(live, old, depth + 1)
        elif cls is list:
            self._adopt_list(live, old, depth + 1)
        else:
            self._adopt_dict(live, old, depth + 1)
        old.live, old.edited = live, False
        self._follow(old)
        return old

    def _adopt_list(self, live: list[Any], part: _Part, depth: int) -> None:
        items, parts = part.items, part.parts
        kept = shared_start(live, items)
        if part.edited:
            kept = next((i for i in range(kept) if parts[i] and parts[i].edited), kept)
        rest = parts[kept:]
        # An item keeps its part wherever it has moved. A new item takes over from the one that it
        # replaces, since it is often a copy of that one with a small change.
        unused = dict.fromkeys(filter(None, rest))
        moved = {id(old.live): old for old in unused}
        staying = set(map(id, live[kept:])) if unused else ()
        tree = part.tree[:kept]
        del parts[kept:]
        for offset, value in enumerate(live[kept:]):
            if type(value) in ATOMS:
                parts.append(None)
                tree.append(freeze(value))
                continue
            old = moved.pop(id(value), None)
            if old is None and offset < len(rest) and rest[offset] in unused:
                old = None if id(rest[offset].live) in staying else rest[offset]
            unused.pop(old, None)
            new = self._adopt(value, old, part, depth)
            live[kept + offset] = new.live
            parts.append(new)
            tree.append(new.tree)
        for old in unused:
            self._release(old)
        part.tree = tree

    def _adopt_dict(self, live: dict[str, Any], part: _Part, depth: int) -> None:
        items, parts, old_tree = part.items, part.parts, part.tree
        changed = [key for key, value in live.items() if value is not items.get(key, _ABSENT)]
        if part.edited:
            changed += [k for k, old in parts.items() if old.edited and live.get(k) is old.live]
        tree = dict(zip(live, map(old_tree.get, live), strict=True))
        for key in changed:
            tree[key] = self._place(live, key, live[key], parts, part, depth)
        for key in parts.keys() - live.keys():
            self._release(parts.pop(key))
        part.tree = tree

    def _follow(self, part: _Part) -> None:
        if part.parts is None:
            self._watch.add_deep(part.live, part, part.watched)
        else:
            part.items = part.live.copy()
            part.watched.append(id(part.live))
            self._watch.add(part.live, part.items, part)

    def _forget(self, part: _Part) -> None:
        while part.watched:
            self._watch.remove(part.watched.pop())

    def _release(self, part: _Part | None) -> None:
        if part is not None:
            self._forget(part)
            for child in part.parts.values() if type(part.parts) is dict else part.parts or ():
                self._release(child)


def _mark(part: _Part | None) -> None:
    while part is not None and not part.edited:
        part.edited = True
        part = part.parent
