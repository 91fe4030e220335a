"""Large values that are their own trees: dicts, lists and atoms, with nothing to tag.

These are checked level by level and copied in compiled code, twice as fast as item by item.
"""

from __future__ import annotations

from gc import get_referents
from math import isfinite
from typing import Any

from msgspec import to_builtins

from stepwell.journal.codec import ATOMS, MAX_DEPTH, Tree, is_plain, packed

copy = to_builtins

_KINDS = ATOMS | {dict, list}
_WIDE = 24
_MOST_ITEMS = 5_000_000
"""The levels of a value that contains itself grow without end."""


def is_bare(value: Any, depth: int) -> bool:
    """False also for a value that is too small to gain, or too large to be sure of quickly."""
    if type(value) is not list and type(value) is not dict:
        return False
    if len(value) < _WIDE and len(get_referents(*get_referents(value))) < _WIDE:
        return False
    level: list[Any] = [value]
    room = _MOST_ITEMS
    for _ in range(depth, MAX_DEPTH):
        if not (present := {*map(type, level)}) <= _KINDS:
            return False
        dicts, lists, floats = (_only(kind, level, present) for kind in (dict, list, float))
        room -= sum(map(len, dicts)) + sum(map(len, lists))
        if room < 0 or not isfinite(sum(floats)) or not is_plain(set().union(*dicts)):
            return False
        # These include the keys of any dict that has one of another type than `str`.
        if not (level := get_referents(*dicts, *lists)):
            return packed(value) is not None
    return False


def _only(kind: type, level: list[Any], present: set[type]) -> list[Any]:
    if kind not in present:
        return []
    return level if len(present) == 1 else [item for item in level if type(item) is kind]


def is_same(value: Any, tree: Tree) -> bool:
    """Say whether a copy of a bare tree is still exactly that tree."""
    if packed(value) != packed(tree):
        return False
    level = [value]
    while level and _KINDS.issuperset(map(type, level)):
        level = get_referents(*level)
    return not level
