"""Comparing sequences by the identity of their items, which also tells 1 from True."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from ctypes import string_at
from itertools import compress, count, repeat
from operator import is_, is_not
from typing import Any

_HEADER, _WORD = tuple.__basicsize__, tuple.__itemsize__
_FEW = 64


def addresses(items: Iterable[Any]) -> bytes:
    """Where each item is in memory. That stands for the items only as long as they are alive.

    A tuple ends in its items' addresses. Comparing those is five times as quick as `is` on each.
    """
    held = tuple(items)
    return string_at(id(held) + _HEADER, _WORD * len(held))


def shared_start(a: Sequence[Any], b: Sequence[Any]) -> int:
    """How many items at the start of two lists are the very same objects."""
    shorter, longer = (a, b) if len(a) < len(b) else (b, a)
    if len(shorter) > _FEW and addresses(longer).startswith(addresses(shorter)):
        return len(shorter)
    return next(compress(count(), map(is_not, a, b)), len(shorter))


def shared_end(a: Sequence[Any], b: Sequence[Any], start: int) -> int:
    """The same for their ends, without counting the first `start` items of either."""
    most = min(len(a), len(b)) - start
    return min(next(compress(count(), map(is_not, reversed(a), reversed(b))), most), most)


def slid_by(old: Sequence[Any], new: Sequence[Any], start: int) -> int:
    """How many items a long list lost at `start`, if it has kept all after those. Otherwise 0."""
    if min(len(old), len(new)) - start < _FEW:
        return 0
    cut = next(compress(count(), map(is_, old[start:], repeat(new[start]))), 0)
    kept = old[start + cut :]
    return cut if len(kept) > cut and shared_start(kept, new[start:]) == len(kept) else 0
