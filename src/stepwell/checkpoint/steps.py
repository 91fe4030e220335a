"""A thread's checkpoints and the differences between them, read with no program's code."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from stepwell.checkpoint.address import Address
from stepwell.checkpoint.shown import Shown
from stepwell.journal.changes import Change, apply, diff, equal, equal_start
from stepwell.journal.codec import Tree
from stepwell.journal.reader import LAST, Head
from stepwell.journal.records import BOOKS, MASK, Checkpoint, seq_of

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver

SHORT_ID = 8
"""So many characters of a checkpoint's id tell it from all others of its thread."""


class Difference(NamedTuple):
    path: tuple[str | int, ...]
    """The field, and the keys and indexes inside it. In a text, the last is an offset."""
    action: Literal["added", "removed", "changed"]
    before: Any
    after: Any


def locate(saver: BaseCheckpointSaver, thread_id: str, start: str) -> Address | None:
    """The checkpoint whose id has this start, in whichever namespace it is."""
    if len(start) < SHORT_ID or not 0 < (seq := seq_of(start)) <= LAST:
        return None
    for ns in sorted(saver.namespaces(thread_id)):
        for row in saver.backend.read(thread_id, ns, seq, seq, 1, False):
            found = getattr(saver.codec.record(thread_id, row), "id", "")
            return Address(thread_id, ns, found) if found.startswith(start) else None
    return None


def changes_in(
    saver: BaseCheckpointSaver, at: Address, record: Checkpoint, head: Head | None = None
) -> list[Change]:
    """A record that holds the whole state, or borrows it, does not itself say what changed.

    A caller that has the record's `head` spares a second reading of it.
    """
    is_whole = record.base == seq_of(record.id) or any(c[0] == "copy" for c in record.changes)
    if not (record.parent and is_whole):
        return record.changes
    parent = saver.reader(at.thread_id, at.ns).at(record.parent)
    head = head or saver.reader(at.thread_id, at.ns).at(record.id)
    return diff(parent.tree if parent else {}, head.tree if head else {})


def changed_fields(saver: BaseCheckpointSaver, at: Address, record: Checkpoint) -> list[str]:
    changes = changes_in(saver, at, record)
    return list(dict.fromkeys(one[1][0] for one in changes if one[1][0] not in BOOKS))


def differences(old: dict[str, Tree], new: dict[str, Tree], show: Shown) -> list[Difference]:
    """Masked states are compared, since a change inside a text could show a part of a secret."""
    names = [
        name
        for name in {**old, **new}
        if name not in old or name not in new or not equal(old[name], new[name])
    ]
    skipped = {name: _same_start(old.get(name), new.get(name)) for name in names}
    before, after = (
        show.state(
            {n: one[n][skip:] if skip else one[n] for n, skip in skipped.items() if n in one}
        )
        for one in (old, new)
    )
    found = [one for change in diff(before, after) for one in _told(change, apply(before, change))]
    for index, one in enumerate(found):
        if len(path := one.path) > 1 and (skip := skipped.get(str(path[0]))):
            found[index] = one._replace(path=(path[0], int(path[1]) + skip, *path[2:]))
    told = {one.path[0] for one in found}
    hidden = [name for name in names if name in show.names and name not in told]
    return found + [Difference((name,), "changed", MASK, MASK) for name in hidden]


def _same_start(old: Tree, new: Tree) -> int:
    """How many items of two lists need not be masked. One that they share is left to compare."""
    if type(old) is not list or type(new) is not list:
        return 0
    return max(equal_start(old, new) - 1, 0)


def _told(change: Change, undo: Change) -> Iterator[Difference]:
    verb, path = change[0], tuple(change[1])
    if verb == "del":
        yield Difference(path, "removed", undo[-1], None)
    elif undo[0] == "del":
        yield Difference(path, "added", None, change[-1])
    elif verb == "set" and not (undo[2] == [] and type(change[2]) is list):
        yield Difference(path, "changed", undo[2], change[2])
    else:
        start, gone = (0, []) if verb == "set" else (undo[2], undo[4])
        for action, part in ("removed", gone), ("added", change[-1]):
            for index, item in enumerate([part] if part and type(part) is str else part, start):
                if action == "added":
                    yield Difference((*path, index), "added", None, item)
                else:
                    yield Difference((*path, index), "removed", item, None)
