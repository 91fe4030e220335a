"""Copies of the state for callers, at a cost that follows the change.

Copying a long chat after every turn would take longer than all the rest of the turn. So the items
of a long list that were handed out last time are handed out again, in a new list, if neither the
thread nor the caller has changed them. They are never the thread's own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from stepwell.journal.codec import ATOMS, Tree, bulk, thaw
from stepwell.journal.identity import shared_start
from stepwell.journal.watch import Watch, throughout

LONG = 64


class _Item:
    __slots__ = ("tree", "value")

    def __init__(self, tree: Tree, watch: Watch[_Item]) -> None:
        self.tree, self.value = tree, thaw(tree)
        watch.add(self, throughout(self.value))


class _List:
    def __init__(self) -> None:
        self._watch: Watch[_Item] = Watch()
        self._trees: list[Tree] = []
        self._items: list[_Item] = []
        self.values: list[Any] = []

    def intact(self, trees: list[Tree]) -> tuple[int, set[_Item]]:
        """How many items at the start are unedited copies of these trees, and all edited ones."""
        edited, kept = set(self._watch.changed()), shared_start(trees, self._trees)
        if edited:
            kept = next((index for index in range(kept) if self._items[index] in edited), kept)
        return kept, edited

    def copy(self, trees: list[Tree]) -> list[Any]:
        (kept, edited), items = self.intact(trees), self._items
        rest = set(items[kept:])
        spare: dict[int, Any] = {id(item.tree): item for item in rest - edited}
        with bulk():
            new = [spare.pop(id(tree), None) or _Item(tree, self._watch) for tree in trees[kept:]]
        for item in rest.difference(new):
            self._watch.remove(item)
        items[kept:], self.values[kept:] = new, [item.value for item in new]
        self._trees = trees
        return self.values.copy()


class Copies:
    def __init__(self) -> None:
        self._lists: dict[str, _List | None] = {}
        self._lock = threading.Lock()

    def of(self, field: str, tree: Tree, copy: Callable[[Tree], Any]) -> Any:
        if type(tree) is not list or len(tree) < LONG or type(tree[0]) in ATOMS:
            self._lists.pop(field, None)
            return copy(tree)
        if field not in self._lists:
            # Watching costs more than copying once, and many threads are only read once.
            self._lists[field] = None
            return copy(tree)
        with self._lock:
            handed_out = self._lists[field] = self._lists.get(field) or _List()
            return handed_out.copy(tree)

    def among(self, field: str, value: Any, tree: Tree) -> int:
        """How many items at the start of `value` are unedited copies of those of `tree`."""
        handed_out = self._lists.get(field)
        if handed_out is None or not type(value) is type(tree) is list or not value:
            return 0
        with self._lock:
            if value[0] is not handed_out.values[0]:
                return 0
            return min(shared_start(value[:], handed_out.values), handed_out.intact(tree)[0])
