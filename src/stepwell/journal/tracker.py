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
from itertools import chain, compress, repeat
from operator import is_not
from typing import Any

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
from stepwell.journal.identity import shared_end, shared_start
from stepwell.journal.watch import Watch

_ABSENT: Any = object()
_MANY = 256


class _Part:
    """One value in the state that is not an atom.

    A plain list or dict is followed item by item: `items` is its content at the last sync, and
    `parts` has their parts in the same places. Any other value is frozen again when it changes.
    """

    __slots__ = ("edited", "items", "live", "parent", "parts", "tree")

    def __init__(self, parent: _Part | None, live: Any, tree: Tree) -> None:
        self.parent, self.live, self.tree = parent, live, tree
        self.edited = False
        self.items: Any = None
        self.parts: Any = None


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
        if tree:
            with bulk():
                for name in filter(tree.__contains__, fields):
                    self.values[name] = value = thaw(tree[name])
                    if type(value) not in ATOMS:
                        self._parts[name] = self._index(value, tree[name], None)
        self._items = self.values.copy()

    def _index(self, live: Any, tree: Tree, parent: _Part | None) -> _Part:
        """Start to follow a value that has just been thawed from `tree`."""
        part = _Part(parent, live, tree)
        if type(tree) is list:
            part.parts = self._index_each(live, tree, part)
        elif "$" not in tree:
            part.parts = {
                k: self._index(v, tree[k], part) for k, v in live.items() if type(v) not in ATOMS
            }
        else:
            self._watch.add_deep(part, live)
            return part
        part.items = live.copy()
        self._watch.add(part, live)
        return part

    def _index_each(self, live: list[Any], trees: list[Tree], parent: _Part) -> list[_Part | None]:
        pairs = zip(live, trees)  # noqa: B905 - the keyword would double the cost
        return [None if type(v) in ATOMS else self._index(v, t, parent) for v, t in pairs]

    def sync(self, look_inside: bool = True) -> dict[str, Tree]:
        """Bring `tree` up to date. If no user code has run, there is no need to look inside."""
        values, items, parts = self.values, self._items, self._parts
        if parts and look_inside and (edited := self._watch.changed()):
            for part in edited:
                _mark(part)
            items |= {name: _ABSENT for name, part in parts.items() if part.edited}
        tree = self.tree = self.tree.copy()
        for name, value in values.items():
            if value is items.get(name, _ABSENT) or name in self._untracked:
                continue
            try:
                if type(value) in ATOMS and name not in parts:
                    tree[name], items[name] = freeze(value), value
                else:
                    tree[name] = self._place(values, name, value, parts, None, 0)
                    items[name] = values[name]
            except Refused as error:
                # Its part may be half way to the new value. The next sync starts it afresh.
                items[name] = _ABSENT
                self._release(parts.pop(name, None))
                raise refusal(f"the field {name!r}", error) from None
        if len(items) != len(values) or self._untracked:
            for name in items.keys() - values.keys():
                del items[name]
                tree.pop(name, None)
                self._release(parts.pop(name, None))
        return tree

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
        cls = type(value)
        if old is None or cls is not type(old.items) or (cls is dict and not is_plain(value)):
            tree = freeze(value, depth)
            self._release(old)
            return self._index(thaw(tree), tree, parent)
        live = value if value is old.live else value.copy()
        if cls is dict:
            self._adopt_dict(live, old, depth + 1)
        elif len(live) > len(old.items) + _MANY:
            with bulk():
                self._adopt_list(live, old, depth + 1)
        else:
            self._adopt_list(live, old, depth + 1)
        old.live, old.items, old.edited = live, live.copy(), False
        self._watch.remove(old)
        self._watch.add(old, live, True)
        return old

    def _adopt_list(self, live: list[Any], part: _Part, depth: int) -> None:
        items, parts = part.items, part.parts
        start = shared_start(live, items)
        end = shared_end(live, items, start) if start < len(items) else 0
        if part.edited and (inside := [i for i, one in enumerate(parts) if one and one.edited]):
            start, end = min(start, inside[0]), min(end, len(items) - 1 - inside[-1])
        was, now = slice(start, len(items) - end), slice(start, len(live) - end)
        if was.start == was.stop:
            trees = freeze(live[now], depth - 1)
            live[now] = fresh = thaw(trees)
            parts[was] = self._index_each(fresh, trees, part)
        else:
            live[now], trees, parts[was] = self._rearranged(live[now], parts[was], part, depth)
        part.tree = part.tree.copy()
        part.tree[was] = trees

    def _rearranged(
        self, values: list[Any], before: list[_Part | None], parent: _Part, depth: int
    ) -> tuple[list[Any], list[Tree], list[_Part | None]]:
        """An item keeps its part wherever it has moved.

        A new item takes over from the one that it replaces, since it is often a copy of that one
        with a small change.
        """
        unused = dict.fromkeys(filter(None, before))
        moved = {id(old.live): old for old in unused}
        staying = set(map(id, values)) if unused else ()
        trees: list[Tree] = []
        parts: list[_Part | None] = []
        for index, value in enumerate(values):
            if type(value) in ATOMS:
                parts.append(None)
                trees.append(freeze(value))
                continue
            old = moved.pop(id(value), None)
            if old is None and index < len(before) and (there := before[index]) in unused:
                old = None if id(there.live) in staying else there
            if old is not None:
                del unused[old]
            new = self._adopt(value, old, parent, depth)
            values[index] = new.live
            parts.append(new)
            trees.append(new.tree)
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
        if part is not None:
            self._watch.remove(part)
            for child in part.parts.values() if type(part.parts) is dict else part.parts or ():
                self._release(child)


def _mark(part: _Part | None) -> None:
    while part is not None and not part.edited:
        part.edited = True
        part = part.parent
