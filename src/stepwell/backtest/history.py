"""A stored thread's checkpoints, each with its own state, along the branch that it ended on."""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

from stepwell.checkpoint.backend import ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.errors import CorruptRecordError
from stepwell.journal.changes import Change, apply
from stepwell.journal.codec import Tree
from stepwell.journal.reader import Head
from stepwell.journal.records import Answered, Checkpoint, Record, Steered, seq_of
from stepwell.journal.writes import spelled_out, unpack

State = dict[str, Tree]


class History:
    """Unlike a reader's, these states all stand at once. They share what did not change."""

    def __init__(self, saver: BaseCheckpointSaver, thread: ThreadRow) -> None:
        self._heads: dict[str, Head] = {}
        self._latest: dict[str, Head] = {}
        self._calls: dict[str, list[Head]] = defaultdict(list)
        self.answers: dict[str, Tree] = {}
        for ns, stored in saver.records(thread.thread_id, thread.seq):
            self._take(ns, stored.record)
            self._latest[ns].end = stored.seq
        if (self._latest[""].end if "" in self._latest else 0) < max(thread.sealed, 1):
            raise CorruptRecordError(f"The newest record of {thread.thread_id!r} is missing.")

    def _take(self, ns: str, record: Record) -> None:
        if not isinstance(record, Checkpoint):
            self._latest[ns].notes.append(record)
            if isinstance(record, Answered):
                self.answers |= record.answers
            return
        tree = {} if record.base == seq_of(record.id) else self._state(record.parent)
        for change in record.changes:
            if change[0] == "copy":
                tree = tree | {name: self._state(change[3])[name] for name in change[1]}
            else:
                tree = _changed(tree, change)
        self._heads[record.id] = self._latest[ns] = head = Head(record, tree, [])
        self._calls[record.caller].append(head)

    def _state(self, checkpoint_id: str) -> State:
        if checkpoint_id not in self._heads:
            raise CorruptRecordError(f"Checkpoint {checkpoint_id} is missing from the store.")
        return self._heads[checkpoint_id].tree

    def line(self, caller: str = "") -> list[Head]:
        """Oldest first: of the top-level graph, or of one call of a subgraph."""
        line = self._calls.get(caller, [])[-1:]
        while line and (parent := self._heads.get(line[-1].checkpoint.parent)):
            if parent.checkpoint.caller != caller:
                break
            line.append(parent)
        return line[::-1]


def _changed(tree: State, change: Change) -> State:
    root = holder = tree.copy()
    path: list[Any] = change[1]
    for key in path if change[0] in ("append", "splice") else path[:-1]:
        holder[key] = copy.copy(holder[key])
        holder = holder[key]
    apply(root, change)
    return root


def after_steering(head: Head, upto: Steered | None = None) -> State:
    """The state with what `Command(update=...)` has set since the checkpoint."""
    tree = head.tree
    for note in head.notes:
        if isinstance(note, Steered):
            tree = tree | {w.field: unpack(w, head.tree) for w in map(spelled_out, note.edits)}
        if note is upto:
            break
    return tree
