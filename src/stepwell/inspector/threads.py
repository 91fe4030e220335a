"""One thread, as the documents that the page asks for."""

from __future__ import annotations

import threading
from collections import OrderedDict
from typing import Any

from msgspec.structs import replace

from stepwell.checkpoint import listing
from stepwell.checkpoint.backend import ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.shapes import with_edits
from stepwell.checkpoint.shown import Shown
from stepwell.checkpoint.steps import Difference, differences
from stepwell.inspector import chat, inbox
from stepwell.inspector.attempt import Failure
from stepwell.inspector.outline import Value
from stepwell.inspector.states import State, States
from stepwell.inspector.trail import Answer, Step, Trail
from stepwell.journal.codec import bulk
from stepwell.journal.records import BOOKS, EDITS, MASK

_KEPT = 16


class NotFoundError(LookupError):
    pass


def summary(thread: listing.ThreadInfo) -> dict[str, Any]:
    return {
        "id": thread.thread_id,
        "status": thread.status,
        "graph": thread.graph,
        "metadata": thread.metadata,
        "created": thread.created_at.timestamp(),
        "updated": thread.updated_at.timestamp(),
        "due": thread.due and thread.due.timestamp(),
    }


class Thread:
    def __init__(self, saver: BaseCheckpointSaver, row: ThreadRow) -> None:
        self.saver, self.row = saver, row
        self.trail, self._states = Trail(saver, row.thread_id), States(saver, row.thread_id)

    def advance(self, row: ThreadRow) -> None:
        with self.trail.lock, bulk():
            self._states.prepare(self.trail.advance(row))
            self.row = row

    def timeline(self, after: int) -> dict[str, Any]:
        """The steps after the record `after`, and all else that changes as the thread runs."""
        trail = self.trail
        with trail.lock:
            steps = [step for seq, step in trail.steps.items() if seq > after]
            asked = trail.latest.open_questions if trail.latest else ()
            return {
                **summary(listing.describe(self.saver.desk, self.row)),
                "epoch": self.row.epoch,
                "seq": trail.seq,
                "head": trail.head,
                "steps": list(map(self._masked, steps)),
                "unfinished": list(map(self._masked, trail.unfinished())),
                "questions": [inbox.brief(node, one, trail.show) for node, one in asked],
            }

    def _masked(self, step: Step) -> Step:
        if not step.failures and not step.reason:
            return step
        masked = self.trail.show.error
        failures = tuple(Failure(one.node, masked(one.error)) for one in step.failures)
        return replace(step, failures=failures, reason=masked(step.reason))

    def step(self, seq: int) -> Step:
        if (step := self.trail.steps.get(seq)) is None:
            raise NotFoundError(f"Thread {self.row.thread_id!r} has no step at record {seq}.")
        return step

    def _state(self, seq: int) -> State:
        step = self.step(seq)
        return self._states.at(step, self.trail.steps.get(step.parent))

    def shape_key(self, seq: int) -> str:
        """That of the run which wrote the record."""
        with self.trail.lock:
            shapes = reversed(self.trail.shapes.items())
            return next((key for since, key in shapes if since <= seq), "")

    def details(self, seq: int) -> dict[str, Any]:
        (record, tree), show = self._state(seq), self.trail.show
        hidden = record.marks.get("hidden", ()) if record.nodes or not record.secret else None
        answers = self.trail.answered.get(seq, {})
        return {
            "chats": chat.chat_fields(tree, show),
            "reasons": show(record.marks.get("why", [])) if record.nodes else [],
            "answers": [
                self._answer(one, hidden is None or key in hidden) for key, one in answers.items()
            ],
        }

    def _answer(self, answer: Answer, is_hidden: bool) -> dict[str, Any]:
        show = self.trail.show
        value = MASK if is_hidden else show(answer.value)
        return {"question": show(answer.question), "value": value, **_who(answer)}

    def shape(self, seq: int) -> dict[str, Any] | None:
        shape = self.saver.shapes.get(self.shape_key(seq))
        return shape and with_edits(shape, self._state(seq).tree.get(EDITS, ()))

    def values(self, seq: int) -> Value:
        tree = self._state(seq).tree
        return Value({k: v for k, v in tree.items() if k not in BOOKS}, self.trail.show)

    def changes(self, before: int, after: int) -> list[Difference]:
        new = self._state(after).tree
        old = self._state(before).tree if before in self.trail.steps else {}
        return _paired(differences(old, new, self.trail.show))

    def messages(self, seq: int, field: str, start: int | None) -> dict[str, Any]:
        tree, show = self._state(seq).tree, self.trail.show
        return chat.page(tree[field] if field in chat.chat_fields(tree, show) else [], show, start)

    def question(self, key: str) -> dict[str, Any]:
        """An open question with its form, or else what became of it."""
        trail = self.trail
        with trail.lock:
            if key not in trail.questions:
                raise NotFoundError(f"Thread {self.row.thread_id!r} has asked no such question.")
            found = {"value": trail.show(trail.questions[key]), "isOpen": False}
            for node, one in trail.latest.open_questions if trail.latest else ():
                if one.id == key:
                    brief = inbox.brief(node, one, trail.show)
                    return found | brief | {"isOpen": True, "schema": Shown()(one.schema)}
            return found | {"answered": (answer := trail.answers.get(key)) and _who(answer)}


def _paired(found: list[Difference]) -> list[Difference]:
    """An item that was removed, and the one that was added in its place, make one change."""
    paired: list[Difference] = []
    removed: dict[tuple[str | int, ...], int] = {}
    for one in found:
        if one.action == "added" and (index := removed.pop(one.path, None)) is not None:
            paired[index] = paired[index]._replace(action="changed", after=one.after)
            continue
        if one.action == "removed":
            removed[one.path] = len(paired)
        paired.append(one)
    return paired


def _who(answer: Answer) -> dict[str, Any]:
    return {"actor": answer.actor, "at": answer.at, "isLate": answer.is_late}


class Threads:
    """Keeps the threads that were last looked at, so that a look reads only what is new."""

    def __init__(self, saver: BaseCheckpointSaver) -> None:
        self._saver = saver
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[str, str], Thread] = OrderedDict()

    def open(self, thread_id: str) -> Thread:
        if (row := self._saver.backend.thread(thread_id)) is None:
            raise NotFoundError(f"There is no thread {thread_id!r}.")
        key = thread_id, row.epoch
        with self._lock:
            thread = self._kept.setdefault(key, Thread(self._saver, row))
            self._kept.move_to_end(key)
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        thread.advance(row)
        return thread
