"""Folding records into states. This needs none of the user's code."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from stepwell.errors import CorruptRecordError
from stepwell.journal.changes import Change, apply, changed
from stepwell.journal.codec import MISFITS, Tree, bulk, misfit
from stepwell.journal.records import Checkpoint, Link, Note, Record, Result, seq_of
from stepwell.journal.writes import spelled_out, unpack

LAST = 2**32 - 1
RECORD_COST = 100
"""Reading one more record takes about as long as reading this many more bytes."""
_FIRST_PAGE, _LARGEST_PAGE = 4, 1024


class Stored(Struct, gc=False):
    seq: int
    record: Record
    size: int


class Line(Struct):
    """A checkpoint and its ancestors."""

    changes: list[tuple[int, list[Change]]]
    """Those of each with its seq, oldest first."""
    cost: int
    wanted: int
    """The record that the oldest builds on, or 0 if it holds the whole state."""
    parent: str
    """That of the oldest."""


class Source(Protocol):
    """The records of one thread."""

    def page(
        self, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Stored]: ...

    def line(self, ns: str, seq: int, low: int) -> Line:
        """Follow a checkpoint's parents down to `low`, decoding no more than folding needs."""


class Head(Struct):
    """A checkpoint with its state, and all that is known about the step after it."""

    checkpoint: Checkpoint
    tree: dict[str, Tree]
    notes: list[Note] = []
    results: Sequence[Result] = ()
    """What its child says that its tasks wrote."""
    cost: int = 0
    """The bytes that must be read to fold it."""
    cost_limit: int = 0
    """Below this cost it is known not to need a fresh start."""
    end: int = 0
    """Its last record."""
    is_latest: bool = True
    note_seqs: Sequence[int] = ()


class Reader:
    """Reads one namespace backwards, once.

    It holds one state, and moves it from checkpoint to checkpoint by applying and undoing
    changes. So a head's tree is good only until the next head is asked for.
    """

    def __init__(self, source: Source, ns: str) -> None:
        self._source, self._ns = source, ns
        self._high, self._page = LAST, _FIRST_PAGE
        self._wants_one = False
        self._known: Head | None = None
        self._ahead: deque[Stored] = deque()
        self._checkpoints: dict[int, Stored] = {}
        self._tree: dict[str, Tree] = {}
        self._applied: dict[int, tuple[list[Change], int]] = {}

    def head(self, before: int = LAST, known: Head | None = None) -> Head | None:
        """If it descends from a head that is `known`, only the records since that are read."""
        self._high, self._wants_one, self._known = before, True, known
        head = next(self.history(), None)
        if head is not None and before != LAST:
            head.is_latest = False
        return head

    def at(self, checkpoint_id: str) -> Head | None:
        self._wants_one = True
        return next(self.history(checkpoint_id, wanted=lambda c: c.id == checkpoint_id), None)

    def history(
        self, upto: str | None = None, wanted: Callable[[Checkpoint], bool] | None = None
    ) -> Iterator[Head]:
        """Every checkpoint that is `wanted`, newest first, from the one named `upto`."""
        if upto is not None and not self._start_after(upto):
            return
        notes: list[Stored] = []
        newer: Checkpoint | None = None
        while self._ahead or self._read_more(0):
            stored = self._ahead.popleft()
            record = stored.record
            if not isinstance(record, Checkpoint):
                notes.append(stored)
                continue
            if seq_of(record.id) != stored.seq:
                raise misfit(f"The id of record {stored.seq}")
            if (upto is None or stored.seq <= seq_of(upto)) and (not wanted or wanted(record)):
                yield self._head(record, notes, newer)
            if newer is not None:
                del self._checkpoints[seq_of(newer.id)]
            notes, newer = [], record

    def _start_after(self, checkpoint_id: str) -> bool:
        """Start at the checkpoint after the given one, which knows what its tasks wrote."""
        low, size, found = seq_of(checkpoint_id), _FIRST_PAGE, False
        while low and (page := self._source.page(self._ns, low, LAST, size, False)):
            for seq, record in ((stored.seq, stored.record) for stored in page):
                if not found and getattr(record, "id", None) != checkpoint_id:
                    return False
                if found and isinstance(record, Checkpoint):
                    self._high = seq
                    return True
                found = True
            low, size = page[-1].seq + 1, min(size * 8, _LARGEST_PAGE)
        return found

    def _head(self, record: Checkpoint, notes: list[Stored], newer: Checkpoint | None) -> Head:
        results = []
        if newer is not None and newer.parent == record.id and newer.results:
            self._move_to(newer)
            results = [self._spelled_out(result) for result in newer.results]
        cost = self._catch_up(record) or self._move_to(record)
        end = notes[0].seq if notes else seq_of(record.id)
        about: list[Note] = [note.record for note in reversed(notes)]  # type: ignore[misc]
        seqs = [note.seq for note in reversed(notes)]
        return Head(record, self._tree, about, results, cost, 0, end, newer is None, seqs)

    def _spelled_out(self, result: Result) -> Result:
        each = map(spelled_out, result.writes)
        writes = [replace(w, form="value", data=unpack(w, self._tree)) for w in each]
        return replace(result, writes=writes)

    def _read_more(self, low: int) -> bool:
        page = self._source.page(self._ns, low, self._high, self._page, True) if self._high else []
        if len(page) < self._page:
            self._high = min(self._high, max(low - 1, 0))
        else:
            self._high = page[-1].seq - 1
        self._page = min(self._page * 16, _LARGEST_PAGE)
        self._ahead.extend(page)
        self._checkpoints |= {s.seq: s for s in page if type(s.record) is Checkpoint}
        return bool(page)

    def _catch_up(self, target: Checkpoint) -> int:
        """As `_move_to` from the known head, which stays as it is. 0 if that is no way there."""
        known = self._known
        if known is None or (start := seq_of(known.checkpoint.id)) < target.base:
            return 0
        line = self._source.line(self._ns, seq_of(target.id), start + 1)
        if (line.wanted, line.parent or target.id) != (start, known.checkpoint.id):
            return 0
        try:
            self._tree = changed(known.tree, [one for _, each in line.changes for one in each])
        except MISFITS:
            # Folding it all names the record.
            return 0
        return known.cost + line.cost

    def _move_to(self, target: Checkpoint) -> int:
        """Make the tree that of `target`, and return what it costs to fold."""
        applied = self._applied
        if applied and next(reversed(applied)) == (seq := seq_of(target.id)):
            return applied[seq][1]
        with bulk():
            path, start = self._path_to(target)
            while applied and next(reversed(applied)) != start:
                for undo in reversed(applied.popitem()[1][0]):
                    apply(self._tree, undo)
            if start and not applied:
                applied[start] = self._fold(start, target)
            cost = applied[start][1] if start else 0
            for stored in reversed(path):
                cost += stored.size + RECORD_COST
                undos: list[Change] = []
                self._apply([(stored.seq, stored.record.changes)], undos)  # type: ignore[union-attr]
                applied[stored.seq] = undos, cost
        return cost

    def _path_to(self, target: Checkpoint) -> tuple[list[Stored], int]:
        """The checkpoints from `target` back to where its state is to be had, and that place.

        The place is a checkpoint that is applied or is to be folded in one go, or else 0.
        """
        seq, path, known, applied = seq_of(target.id), [], self._checkpoints, self._applied
        while seq not in applied and (seq in known or not self._wants_one):
            while seq not in known:
                if self._high < seq or not self._read_more(target.base):
                    raise _missing(seq, target)
            path.append(stored := known[seq])
            if not (seq := parent_of(seq, stored.record)):  # type: ignore[arg-type]
                break
        return path, seq

    def _fold(self, seq: int, target: Checkpoint) -> tuple[list[Change], int]:
        """Fill the empty tree, and keep no way back to the states in between."""
        line = self._source.line(self._ns, seq, target.base)
        if line.wanted:
            raise _missing(line.wanted, target)
        self._apply(line.changes, None)
        return [["del", [name]] for name in self._tree], line.cost

    def _apply(self, line: Iterable[tuple[int, list[Change]]], undos: list[Change] | None) -> None:
        tree = self._tree
        for seq, changes in line:
            try:
                for change in changes:
                    match change:
                        case ["append", [name], list() as items] if undos is None:
                            list.extend(tree[name], items)
                        case ["copy", *_]:
                            self._apply([(seq, self._copied(change))], undos)
                        case _:
                            undo = apply(tree, change)
                            if undos is not None:
                                undos.append(undo)
            except MISFITS as error:
                raise misfit(f"Record {seq}") from error

    def _copied(self, change: Change) -> list[Change]:
        """Spell out ["copy", fields, namespace, id], by which a subgraph takes over its input."""
        _, names, ns, checkpoint_id = change
        source = Reader(self._source, ns).head(before=seq_of(checkpoint_id))
        if source is None or source.checkpoint.id != checkpoint_id:
            raise CorruptRecordError(f"Checkpoint {checkpoint_id}, a subgraph's input, is missing.")
        return [["set", [name], source.tree[name]] for name in names]


def parent_of(seq: int, record: Checkpoint | Link) -> int:
    """The record whose state that of `record` builds on, or 0 if it holds the whole state."""
    if record.base == seq:
        return 0
    if not 0 < (parent := seq_of(record.parent)) < seq:
        raise CorruptRecordError(f"Record {seq} names no earlier record as its parent.")
    return parent


def _missing(seq: int, target: Checkpoint) -> CorruptRecordError:
    return CorruptRecordError(
        f"Record {seq}, which checkpoint {target.id} builds on, is missing. "
        "Restore the store from a backup, or go on from an earlier checkpoint."
    )
