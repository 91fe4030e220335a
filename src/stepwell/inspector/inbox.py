"""The open questions of many threads."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from json import dumps
from typing import Any

from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.listing import ThreadInfo
from stepwell.checkpoint.shown import Shown
from stepwell.inspector.attempt import Attempt
from stepwell.journal.reader import LAST
from stepwell.journal.records import BOOKS, Checkpoint, Question, Record

Lister = Callable[..., list[ThreadInfo]]
"""Takes the arguments of a saver's `threads`."""

_GROUPS = ("due", "waiting", "failed", "crashed", "cancelled", "timed out", "over budget")
"""A node may ask while its sibling stops the run, so any thread that is not over may hold one."""
_THREADS, _MOST_READ, _KEPT = 50, 400, 10_000
_SUMMARY = 200


class Inbox:
    """Every open page asks for it again and again, so a thread at rest is read only once."""

    def __init__(self, saver: BaseCheckpointSaver) -> None:
        self._saver = saver
        self._at_rest = lru_cache(_KEPT)(lambda thread_id, updated_at: self._read(thread_id))

    def page(self, threads: Lister, after: str) -> dict[str, Any]:
        """Those with a deadline come first, earliest first; then the latest."""
        found: list[dict[str, Any]] = []
        for count, (cursor, thread) in enumerate(_candidates(threads, after), 1):
            if thread.due is None or cursor.startswith("due:"):
                name, is_held = thread.thread_id, thread.status in ("running", "crashed")
                asked = self._read(name) if is_held else self._at_rest(name, thread.updated_at)
                found += [{"thread": name, "graph": thread.graph, **one} for one in asked]
            if len(found) >= _THREADS or count == _MOST_READ:
                return {"questions": found, "next": cursor}
        return {"questions": found, "next": None}

    def _read(self, thread_id: str) -> list[dict[str, Any]]:
        if (attempt := _latest(self._saver, thread_id)) is None:
            return []
        show = Shown(set(attempt.after.secret) - BOOKS)
        return [brief(node, question, show) for node, question in attempt.open_questions]


def brief(node: str, question: Question, show: Shown) -> dict[str, Any]:
    value = show(question.value)
    summary = (next(_texts(value), "") or (dumps(value, ensure_ascii=False) if value else ""))[
        :_SUMMARY
    ]
    return {"id": question.id, "node": node, "due": question.due, "summary": summary}


def _texts(value: Any) -> Iterator[str]:
    if type(value) is dict:
        titles = [value[key] for key in ("question", "message", "description") if key in value]
        value = [*titles, *value.values()]
    if type(value) is list:
        for item in value:
            yield from _texts(item)
    elif type(value) is str and value:
        yield value


def _candidates(threads: Lister, after: str) -> Iterator[tuple[str, ThreadInfo]]:
    first, _, cursor = (after or "due:").partition(":")
    if first not in _GROUPS:
        raise ValueError("`after` takes the `next` of the page before.")
    for group in _GROUPS[_GROUPS.index(first) :]:
        wanted = {"due_before": sys.maxsize} if group == "due" else {"status": group}
        while found := threads(**wanted, limit=_THREADS, after=cursor or None):
            yield from ((f"{group}:{thread.cursor}", thread) for thread in found)
            cursor = found[-1].cursor
        cursor = ""


def _latest(saver: BaseCheckpointSaver, thread_id: str) -> Attempt | None:
    """Reads back to the last checkpoint, and folds no state."""
    notes: list[Record] = []
    high, size = LAST, 2
    while rows := saver.backend.read(thread_id, "", 0, high, size, True):
        for row in rows:
            record = saver.codec.record(thread_id, row)
            if isinstance(record, Checkpoint):
                attempt = Attempt(record)
                for note in reversed(notes):
                    attempt.take(note)  # type: ignore[arg-type]
                return attempt
            notes.append(record)
        high, size = rows[-1].seq - 1, size * 4
    return None
