"""The changes that turn one tree into another.

A change is a list. Its path is the keys and indexes that lead to the value:

    ["set", path, value]
    ["set", path, position, value]        of a new key that is not the last of its dict
    ["del", path]
    ["append", path, items]               to a list or a string
    ["splice", path, start, stop, items]  in a list or a string

Changes apply in order, each to the result of the one before.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import compress, filterfalse, takewhile
from operator import indexOf, is_not
from typing import Any, TypeAlias

from msgspec.json import encode

from stepwell.journal.align import hunks, item_bytes, sample
from stepwell.journal.codec import Tree
from stepwell.journal.identity import shared_end, shared_start, slid_by

Change: TypeAlias = list[Any]

SHORT_TEXT = 64
_MAX_PATH = 32
_MOST_INSERTS = 64
"""Each one rebuilds the dict when it is read."""
_FEW, _SMALL_BYTES = 8, 1000
_CHANGE_BYTES = 32
_VERBS = frozenset({"set", "del", "append", "splice"})
_ABSENT: Any = object()


def equal(a: Tree, b: Tree) -> bool:
    """`==` alone would miss 1 against true, 0.0 against -0.0, and the order of keys."""
    if type(a) is type(b) is list and len(a) > _FEW and (start := shared_start(a, b)):
        a, b = a[start:], b[start:]
    return a is b or (a == b and (type(a) is str or encode(a) == encode(b)))


def diff(old: dict[str, Tree], new: dict[str, Tree]) -> list[Change]:
    """The changes between two states, whose fields have no order."""
    changes: list[Change] = []
    size = len(old)
    for name, tree in new.items():
        if (before := old.get(name, _ABSENT)) is tree:
            continue
        if before is _ABSENT:
            size += 1
        if type(tree) is int and before != tree:
            changes.append(["set", [name], tree])
        else:
            diff_at([name], before, tree, changes)
    if size > len(new):
        for name in filterfalse(new.__contains__, old):
            changes.append(["del", [name]])
    return changes


def diff_at(path: list[Any], old: Tree, new: Tree, changes: list[Change]) -> None:
    kind = type(new)
    if kind in _DIFFS and kind is type(old) and old and new and len(path) < _MAX_PATH:
        if _DIFFS[kind](path, old, new, changes):
            return
    elif old == new and equal(old, new):
        return
    changes.append(["set", path, new])


def _diff_dict(path: list[Any], old: Any, new: Any, changes: list[Change]) -> bool:
    if old.get("$") != new.get("$"):
        return False
    keys = [*new]
    if keys[: len(old)] == [*old]:
        others = [*compress(keys, map(is_not, old.values(), new.values()))]
        if len(others) > 8 * _FEW and _is_rewritten(old, new, others):
            return False
        for key in others:
            # Many new objects are more likely a copy than that many changes.
            if len(others) <= _FEW or not equal(old[key], new[key]):
                diff_at([*path, key], old[key], new[key], changes)
        changes += [["set", [*path, key], new[key]] for key in keys[len(old) :]]
        return True
    if not (staying := _in_order(old, new)):
        return False
    last = next(index for index in reversed(range(len(keys))) if keys[index] in staying)
    if last - len(staying) >= _MOST_INSERTS:
        return False
    changes += [["del", [*path, key]] for key in old if key not in staying]
    for index, key in [
        (i, k) for i, k in enumerate(keys) if k not in staying or old[k] is not new[k]
    ]:
        if key in staying:
            diff_at([*path, key], old[key], new[key], changes)
        else:
            changes.append(["set", [*path, key], *([index] if index < last else ()), new[key]])
    return True


def _is_rewritten(old: Any, new: Any, keys: list[str]) -> bool:
    """Say whether naming all these keys would take more room than the whole dict does."""
    if 2 * len(keys) < len(new) or any(old[k] == new[k] or _is_large(new[k]) for k in sample(keys)):
        return False
    return len(encode(new)) < len(encode(keys)) + _CHANGE_BYTES * len(keys)


def _in_order(old: dict[str, Tree], new: dict[str, Tree]) -> set[str]:
    """Keys that can stay where they are, when others have moved to the end or to the front."""
    before, after = [*filter(new.__contains__, old)], [*filter(old.__contains__, new)]
    if before == after:
        return set(after)
    return max(_in_turn(before, after), _in_turn(before[::-1], after[::-1]), key=len)


def _in_turn(before: list[str], after: list[str]) -> set[str]:
    remaining = iter(before)
    return set(takewhile(lambda key: key in remaining, after))


def _diff_text(path: list[Any], old: str, new: str, changes: list[Change]) -> bool:
    if len(new) < SHORT_TEXT:
        return old == new
    if new.startswith(old):
        if len(new) > len(old):
            changes.append(["append", path, new[len(old) :]])
        return True
    shorter = min(len(old), len(new))
    start = _longest(shorter, lambda i, j: old[i:j] == new[i:j])
    end = _longest(shorter - start, lambda i, j: old[-j : -i or None] == new[-j : -i or None])
    if start + end >= SHORT_TEXT:
        changes.append(["splice", path, start, len(old) - end, new[start : len(new) - end]])
        return True
    # A window over a growing text: its start was cut off, and its end has grown.
    cut = old.find(new[:SHORT_TEXT])
    if cut > 0 and new.startswith(old[cut:]):
        changes += [["splice", path, 0, cut, ""], ["append", path, new[len(old) - cut :]]]
        return True
    return False


def _longest(most: int, matches: Callable[[int, int], bool]) -> int:
    """How far a match goes, at a cost that follows its length."""
    found, step, grows = 0, SHORT_TEXT, True
    while step:
        if found + step <= most and matches(found, found + step):
            found += step
        else:
            grows = False
        step = step * 2 if grows else step // 2
    return found


def equal_start(old: list[Tree], new: list[Tree]) -> int:
    """How many items at the start of two lists are equal."""
    start, shorter = shared_start(old, new), min(len(old), len(new))
    while start < shorter and equal(old[start], new[start]):
        start += 1
    return start


def _diff_list(path: list[Any], old: Any, new: Any, changes: list[Change]) -> bool:
    start = equal_start(old, new)
    if start == len(old):
        if start < len(new):
            changes.append(["append", path, new[start:]])
        return True
    if cut := slid_by(old, new, start):
        added = new[len(old) - cut :]
        changes.append(["splice", path, start, start + cut, []])
        changes += [["append", path, added]] if added else ()
        return True
    end = shared_end(old, new, start)
    middles = old[start : len(old) - end], new[start : len(new) - end]
    for old_start, old_stop, new_start, new_stop in hunks(*middles):
        gone = old[start + old_start : start + old_stop]
        items, at = new[start + new_start : start + new_stop], start + new_start
        if len(gone) == len(items) and _are_edits(path, gone, items):
            for offset, item in enumerate(items):
                diff_at([*path, at + offset], gone[offset], item, changes)
        elif len(gone) == len(old):
            return False
        else:
            changes.append(["splice", path, at, at + len(gone), items])
    return True


def _are_edits(path: list[Any], old: list[Tree], new: list[Tree]) -> bool:
    """Say whether items are better stored as changes to those whose places they take."""
    if not all(map(_is_large, new)):
        return False
    if len(new) <= _FEW or (size := item_bytes(new)) is None or size > _SMALL_BYTES:
        return True
    middle, trial = len(new) // 2, list[Change]()
    diff_at([*path, middle], old[middle], new[middle], trial)
    return 2 * len(encode(trial)) < len(encode(new[middle]))


def _is_large(tree: Tree) -> bool:
    return type(tree) in (dict, list) or (type(tree) is str and len(tree) >= SHORT_TEXT)


_DIFFS: dict[type, Any] = {dict: _diff_dict, list: _diff_list, str: _diff_text}


def apply(root: dict[str, Tree], change: Change) -> Change:
    """Make `change` in place, and return the change that undoes it."""
    verb, path = change[0], change[1]
    holder: Any = root
    if len(path) > 1:
        for key in path[:-1]:
            holder = holder[key]
    key = path[-1]
    if verb == "append" and type(target := holder[key]) is list:
        start = len(target)
        target += change[2]
        return ["splice", path, start, len(target), []]
    if verb not in _VERBS or type(path[0]) is not str:
        raise ValueError("no such change")
    if verb == "del":
        return ["set", path, indexOf(holder, key), holder.pop(key)]
    if verb == "set" and len(change) == 4:
        entries = [*holder.items()]
        entries.insert(change[2], (key, change[3]))
        holder.clear()
        holder.update(entries)
        return ["del", path]
    if verb == "set":
        is_new = type(holder) is dict and key not in holder
        undo: Change = ["del", path] if is_new else ["set", path, holder[key]]
        holder[key] = change[2]
        return undo
    target, items = holder[key], change[-1]
    start, stop = (len(target), len(target)) if verb == "append" else change[2:4]
    undo = ["splice", path, start, start + len(items), target[start:stop]]
    if type(target) is str:
        holder[key] = target[:start] + items + target[stop:]
    else:
        target[start:stop] = items
    return undo


def changed(tree: dict[str, Tree], changes: Iterable[Change]) -> dict[str, Tree]:
    """A new tree, which shares with `tree` all but the containers on the way to each change."""
    root, copies = tree.copy(), dict[int, Any]()
    for change in changes:
        holder: Any = root
        for key in change[1][: -1 if change[0] in ("set", "del") else None]:
            if type(inner := holder[key]) is not str and id(inner) not in copies:
                inner = holder[key] = inner.copy()
                copies[id(inner)] = inner
            holder = inner
        apply(root, change)
    return root
