"""Finding which stretches of two lists differ.

`difflib` finds the fewest edits but can take quadratic time. This finds what programs do to a
list (edit, insert, remove, move, slide a window) in linear time, and is never wrong, only
sometimes longer than needed.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import count
from typing import Any

from msgspec.json import encode

_RUN = 8
"""How many small items must match before a match is taken to be more than chance."""
_HEAVY_BYTES = 32
_SEARCHES = 256
_STRIDE = 16
_SAMPLE, _GOLDEN = 8, 0.6180339887
_NESTED = (dict, list)


def hunks(old: list[Any], new: list[Any]) -> Iterator[tuple[int, int, int, int]]:
    """Yield (old start, old stop, new start, new stop) for each stretch that differs.

    The lists' first items are known to differ.
    """
    is_hopeless = not 2 < len(old) + len(new) <= sys.maxunicode or _are_strangers(old, new)
    if is_hopeless or set((keys := _keys(old, new))[0]).isdisjoint(keys[1]):
        yield from [(0, len(old), 0, len(new))] if old or new else ()
        return
    a, b, heavy = _spell(*keys)
    in_a, in_b = set(a), set(b)
    i = j = from_i = from_j = 0
    searches = _SEARCHES
    while i < len(a) and j < len(b):
        if a[i] == b[j] and ((i, j) == (from_i, from_j) or _is_anchor(a, i, b, j, heavy)):
            if (i, j) != (from_i, from_j):
                yield from_i, i, from_j, j
            ahead = b[j : j + _STRIDE]
            run = len(ahead) if a.startswith(ahead, i) else 1
            from_i, from_j = i, j = i + run, j + run
            continue
        removed = inserted = -1
        if searches and not _is_anchor(a, i + 1, b, j + 1, heavy):
            searches -= b[j] in in_a or a[i] in in_b
            removed = _distance(a, i, b, j, heavy) if b[j] in in_a else -1
            inserted = _distance(b, j, a, i, heavy) if a[i] in in_b else -1
        if removed > 0 and not 0 < inserted < removed:
            i += removed
        elif inserted > 0:
            j += inserted
        else:
            i, j = i + 1, j + 1
    if from_i < len(a) or from_j < len(b):
        yield from_i, len(a), from_j, len(b)


def _are_strangers(old: list[Any], new: list[Any]) -> bool:
    """Say whether a sample of a long list finds nothing of the old one, so that little is there."""
    is_long = len(new) > 8 * _SAMPLE
    return is_long and not any(map(old.__contains__, sample(new))) and item_bytes(new) is not None


def item_bytes(items: list[Any]) -> int | None:
    """The size of an item, or None if a few heavy ones make up so much that no sample will do."""
    mean = len(encode(items)) // len(items)
    return mean if mean <= 2 * min(map(len, map(encode, sample(items)))) else None


def sample(items: list[Any]) -> list[Any]:
    """At uneven distances, so that no regular pattern of changes can hit them all."""
    return [items[int(n * _GOLDEN % 1 * len(items))] for n in range(1, _SAMPLE + 1)]


def _keys(old: list[Any], new: list[Any]) -> list[list[Any]]:
    """Something to hash for each item. One that both lists hold need not be encoded."""
    if not (shared := set(map(id, old)).intersection(map(id, new))):
        return [[*map(encode, old)], [*map(encode, new)]]
    return [
        [id(one) if id(one) in shared and type(one) in _NESTED else encode(one) for one in items]
        for items in (old, new)
    ]


def _spell(old: list[Any], new: list[Any]) -> tuple[str, str, set[str]]:
    """Write each list as a string with a letter for each distinct key, to search at C speed."""
    letters = dict(zip({*old, *new}, map(chr, count()), strict=False))
    a, b = ("".join(map(letters.__getitem__, keys)) for keys in (old, new))
    return a, b, {v for k, v in letters.items() if isinstance(k, int) or len(k) > _HEAVY_BYTES}


def _needle(text: str, start: int, heavy: set[str]) -> str:
    return text[start] if text[start] in heavy else text[start : start + _RUN]


def _is_anchor(a: str, i: int, b: str, j: int, heavy: set[str]) -> bool:
    return j < len(b) and a.startswith(_needle(b, j, heavy), i)


def _distance(haystack: str, start: int, text: str, at: int, heavy: set[str]) -> int:
    """How far past `start` the stretch of `text` that begins at `at` is, or a negative number."""
    return haystack.find(_needle(text, at, heavy), start) - start
