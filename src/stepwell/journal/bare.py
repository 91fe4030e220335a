"""Values that are their own trees: dicts, lists and atoms, with nothing to tag.

Large ones are checked level by level and copied in compiled code, twice as fast as item by item.
"""

from __future__ import annotations

from collections.abc import Collection
from gc import get_referents
from math import isfinite
from typing import Any

from msgspec import msgpack, to_builtins

MAX_DEPTH = 240
"""Levels of nesting in one value. Deeper ones would overflow Python's stack."""

ATOMS = frozenset({str, int, float, bool, type(None)})
copy = to_builtins

_KINDS = ATOMS | {dict, list}
_WIDE = 24
_MOST_ITEMS = 5_000_000
"""The levels of a value that contains itself grow without end."""


def is_text(text: str) -> bool:
    """Say whether UTF-8 can hold `text`, which it cannot if there is a lone surrogate."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def is_plain(mapping: Collection[Any]) -> bool:
    """Say whether JSON can hold the keys of `mapping` without one looking like a tag."""
    if len(mapping) > _WIDE:
        is_all_text = {*map(type, mapping)} == {str} and is_text("".join(mapping))
        return is_all_text and "$" not in mapping
    for key in mapping:
        if type(key) is not str or not (key.isascii() or is_text(key)):
            return False
    return "$" not in mapping


def packed(value: Any) -> bytes | None:
    """None if it has a lone surrogate or an integer of over 64 bits, among other things."""
    try:
        return msgpack.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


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


def is_same(value: Any, tree: Any) -> bool:
    """Say whether a copy of a bare tree is still exactly that tree."""
    if packed(value) != packed(tree):
        return False
    level = [value]
    while level and _KINDS.issuperset(map(type, level)):
        level = get_referents(*level)
    return not level
