"""A stored thread's checkpoints, each with its own state, along the branch that it ended on."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from stepwell.checkpoint.backend import ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.errors import CorruptRecordError
from stepwell.journal.changes import changed
from stepwell.journal.codec import Tree
from stepwell.journal.reader import Head
from stepwell.journal.records import Answered, Checkpoint, Steered, seq_of
from stepwell.journal.writes import spelled_out, unpack

State = dict[str, Tree]


class History:
    """Unlike a reader's, the states of a line all stand at once. They share what did not change."""

    def __init__(self, saver: BaseCheckpointSaver, thread: ThreadRow) -> None:
        self._heads: dict[str, Head] = {}
        self._last_of_call: dict[str, Head] = {}
        self._states: dict[str, State] = {}
        self.answers: dict[str, Tree] = {}
        latest: dict[str, Head] = {}
        for ns, stored in saver.records(thread.thread_id, thread.seq):
            if isinstance(record := stored.record, Checkpoint):
                head = Head(record, {}, [])
                latest[ns] = self._heads[record.id] = self._last_of_call[record.caller] = head
            else:
                latest[ns].notes.append(record)
                self.answers |= record.answers if isinstance(record, Answered) else {}
            latest[ns].end = stored.seq
        if (latest[""].end if "" in latest else 0) < max(thread.sealed, 1):
            raise CorruptRecordError(f"The newest record of {thread.thread_id!r} is missing.")

    def line(self, caller: str = "") -> list[Head]:
        """Oldest first, without states: of the top-level graph, or of one call of a subgraph."""
        line, head = [], self._last_of_call.get(caller)
        while head is not None and head.checkpoint.caller == caller:
            line.append(head)
            head = self._heads.get(head.checkpoint.parent)
        return line[::-1]

    def with_states(self, line: Sequence[Head]) -> list[Head]:
        return [replace(head, tree=self._state(head.checkpoint.id)) for head in line]

    def move_on(self, to: Head) -> None:
        """Forget all other states, each of which has its own copy of every list that grew."""
        self._states = {to.checkpoint.id: self._state(to.checkpoint.id)}

    def _state(self, checkpoint_id: str) -> State:
        path, at = [], checkpoint_id
        while at and at not in self._states:
            if at not in self._heads:
                raise CorruptRecordError(f"Checkpoint {at} is missing from the store.")
            path.append(record := self._heads[at].checkpoint)
            at = "" if record.base == seq_of(at) else record.parent
        tree = self._states.get(at, {})
        for change in (change for record in reversed(path) for change in record.changes):
            if change[0] == "copy":
                tree = tree | {name: self._state(change[3])[name] for name in change[1]}
            else:
                tree = changed(tree, [change])
        self._states[checkpoint_id] = tree
        return tree


def after_steering(head: Head, upto: Steered | None = None) -> State:
    """The state with what `Command(update=...)` has set since the checkpoint."""
    tree = head.tree
    for note in head.notes:
        if isinstance(note, Steered):
            tree = tree | {w.field: unpack(w, head.tree) for w in map(spelled_out, note.edits)}
        if note is upto:
            break
    return tree
