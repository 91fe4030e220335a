"""Comparing sequences by the identity of their items, which also tells 1 from True."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from ctypes import c_char, c_void_p, sizeof
from itertools import compress, count, repeat
from operator import is_, is_not
from typing import Any

_WORD = sizeof(c_void_p)
_SHIFT = _WORD.bit_length() - 1
_ITEMS = list.__basicsize__ - 2 * _WORD
"""A list ends in two words: where its items' addresses are, and how many there is room for."""
_memory = (c_char * (sys.maxsize // _WORD * _WORD)).from_address(0)
_words = memoryview(_memory).cast("B").cast("P")
_FEW = 16


def addresses(items: list[Any]) -> bytes:
    """Where each item is in memory. That stands for the items only as long as they are alive.

    Comparing these is five times as quick as `is` on each. No other thread may edit the list.
    """
    start = _words[(id(items) + _ITEMS) >> _SHIFT]
    return _memory[start : start + _WORD * len(items)]  # type: ignore[return-value]


def shared_start(a: list[Any], b: list[Any]) -> int:
    """How many items at the start of two lists are the very same objects. See `addresses`."""
    if len(a) > len(b):
        a, b = b, a
    if len(a) > _FEW and addresses(b).startswith(addresses(a)):
        return len(a)
    return next(compress(count(), map(is_not, a, b)), len(a))


def shared_end(a: Sequence[Any], b: Sequence[Any], start: int) -> int:
    """The same for their ends, without counting the first `start` items of either."""
    most = min(len(a), len(b)) - start
    return min(next(compress(count(), map(is_not, reversed(a), reversed(b))), most), most)


def slid_by(old: list[Any], new: list[Any], start: int) -> int:
    """How many items a long list lost at `start`, if it has kept all after those. Otherwise 0."""
    if min(len(old), len(new)) - start < 4 * _FEW:
        return 0
    cut = next(compress(count(), map(is_, old[start:], repeat(new[start]))), 0)
    kept = old[start + cut :]
    return cut if len(kept) > cut and shared_start(kept, new[start:]) == len(kept) else 0
