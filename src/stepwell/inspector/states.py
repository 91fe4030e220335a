"""The states that were last looked at. Each shares all that it can with its parent's."""

from __future__ import annotations

import threading
from typing import NamedTuple

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.errors import CorruptRecordError
from stepwell.inspector.trail import Step
from stepwell.journal.changes import changed
from stepwell.journal.codec import Tree
from stepwell.journal.records import Checkpoint, seq_of

_KEPT = 8


class State(NamedTuple):
    checkpoint: Checkpoint
    tree: dict[str, Tree]


class States:
    def __init__(self, saver: BaseCheckpointSaver, thread_id: str) -> None:
        self._saver, self._thread_id = saver, thread_id
        self._lock = threading.Lock()
        self._kept: dict[int, State] = {}

    def prepare(self, read: dict[int, Checkpoint]) -> None:
        """Fold the parent of the last of these, which saves reading them again for its state."""
        seq = first = seq_of(read[max(read)].parent) if read else 0
        line: list[Checkpoint] = []
        while record := read.get(seq):
            line.append(record)
            if record.base == seq:
                changes = [change for one in reversed(line) for change in one.changes]
                with self._lock:
                    self._keep(first, State(line[0], changed({}, changes)))
                return
            seq = parent if (parent := seq_of(record.parent)) < seq else 0

    def at(self, step: Step, parent: Step | None) -> State:
        with self._lock:
            return self._kept.get(step.seq) or self._keep(step.seq, self._derived(step, parent))

    def _keep(self, seq: int, state: State) -> State:
        self._kept[seq] = state
        if len(self._kept) > _KEPT:
            del self._kept[next(iter(self._kept))]
        return state

    def _derived(self, step: Step, parent: Step | None) -> State:
        """By way of the parent, whose state is wanted next, to tell what changed."""
        rows = self._saver.backend.read(self._thread_id, step.ns, step.seq, step.seq, 1, False)
        record = self._saver.codec.record(self._thread_id, rows[0]) if rows else None
        if parent is None or not isinstance(record, Checkpoint) or record.base == step.seq:
            return self._folded(step)
        if any(change[0] == "copy" for change in record.changes):
            return self._folded(step)
        before = self._kept.get(parent.seq) or self._keep(parent.seq, self._folded(parent))
        return State(record, changed(before.tree, record.changes))

    def _folded(self, step: Step) -> State:
        head = self._saver.reader(self._thread_id, step.ns).at(step.id)
        if head is None:
            raise CorruptRecordError(f"Checkpoint {step.id} is gone. It may have been pruned.")
        return State(head.checkpoint, head.tree)
