"""A thread's steps, summed up in one pass over its records, and kept up as more arrive."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from stepwell.checkpoint.backend import ThreadRow
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.shown import Shown, written
from stepwell.constants import START
from stepwell.inspector.attempt import Attempt, Failure, node_of
from stepwell.inspector.usage import Spent, Tally, spent_after
from stepwell.journal.codec import Tree, bulk
from stepwell.journal.records import (
    BOOKS,
    EXPIRED,
    Answered,
    Asked,
    Checkpoint,
    Failed,
    Finished,
    Note,
    Record,
    Reopened,
    Written,
    seq_of,
)

_PAGE = 1024


class Step(Struct, omit_defaults=True, gc=False):
    """A checkpoint, with the work that led to it. Steps go by the numbers of their records."""

    seq: int
    id: str
    step: int
    at: float
    parent: int = 0
    source: str = "loop"
    """A checkpoint's source, or "unfinished" for the work after the checkpoint `parent`."""
    ns: str = ""
    under: int = 0
    """In a subgraph, the checkpoint of the graph above from which it was called."""
    nodes: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()
    """In an unfinished step, the nodes that are done."""
    next: tuple[str, ...] = ()
    routes: dict[str, list[str]] | None = None
    reason: str = ""
    """For a step that ran no node, why the run left its plan."""
    fields: tuple[str, ...] = ()
    seconds: float = 0.0
    tokens: int = 0
    """Those of its subgraphs too."""
    cost: float = 0.0
    retries: int = 0
    failures: tuple[Failure, ...] = ()
    answerers: tuple[str, ...] = ()
    actor: str | None = None


class Answer(NamedTuple):
    question: Tree
    value: Tree
    actor: str | None
    at: float

    @property
    def is_late(self) -> bool:
        return bool(self.value == EXPIRED)


class Visit(NamedTuple):
    """One node's part in a step."""

    ns: str
    node: str
    seconds: float
    tokens: float
    cost: float
    retries: int


class _Work(Attempt):
    def __init__(self, after: Checkpoint) -> None:
        super().__init__(after)
        self.began = after.at
        self.ended: dict[int, tuple[int, int, int]] = {}
        """For a parallel task: when it began, when it ended, and its tokens."""
        self.fields: list[str] = []
        self.inner: dict[str, int] = {}
        """The tokens of the subgraphs that each node has called."""
        self.carried: list[Failure] = []
        """An edit writes the failures of the step before it again."""


class Trail:
    """Hold `lock` while calling `advance` and while reading."""

    def __init__(self, saver: BaseCheckpointSaver, thread_id: str) -> None:
        self.saver, self.thread_id = saver, thread_id
        self.lock = threading.Lock()
        self.seq = self.head = 0
        self.steps: dict[int, Step] = {}
        self.shapes: dict[int, str] = {}
        self.visits: list[Visit] = []
        self.failed: list[tuple[str, str]] = []
        """The namespace and node of each failure."""
        self.questions: dict[str, Tree] = {}
        self.answers: dict[str, Answer] = {}
        self.answered: dict[int, dict[str, Answer]] = {}
        """By the step that they led to."""
        self.show = Shown()
        self._work: dict[str, _Work] = {}
        self._abandoned: list[Step] = []
        self._spent: dict[int, Spent | None] = {}
        self._tally = Tally()

    @property
    def latest(self) -> Attempt | None:
        return self._work.get("")

    def unfinished(self) -> list[Step]:
        """The work that is under way, and that which failed and was then left behind."""
        current = (_unfinished(ns, work) for ns, work in self._work.items() if work.tasks)
        return [*self._abandoned, *current]

    def advance(self, thread: ThreadRow) -> dict[int, Checkpoint]:
        """Return the new top-level checkpoints."""
        new: dict[int, Checkpoint] = {}
        names, has_new_secret = set(self.show.names), False
        with bulk():
            for seq, ns, record in self._read(thread.seq):
                if isinstance(record, Checkpoint):
                    names.update(record.secret)
                    self._checkpoint(seq, ns, record)
                    if not ns:
                        new[seq] = record
                elif (work := self._work.get(ns)) is not None:
                    self._note(ns, work, record)
                if names and not has_new_secret:
                    has_new_secret = any(name in names - BOOKS for name, _ in written(record))
        if has_new_secret or names - BOOKS - self.show.names:
            self.show = Shown.of(self.saver, self.thread_id)
        self.seq = max(self.seq, thread.seq)
        return new

    def _read(self, upto: int) -> list[tuple[int, str, Record]]:
        found: list[tuple[int, str, Record]] = []
        backend, thread_id = self.saver.backend, self.thread_id
        for ns in self._namespaces() if upto > self.seq else ():
            low = self.seq + 1
            while rows := backend.read(thread_id, ns, low, upto, _PAGE, False):
                found += [(r.seq, ns, self.saver.codec.record(thread_id, r)) for r in rows]
                if len(rows) < _PAGE:
                    break
                low = rows[-1].seq + 1
            if len(found) == upto - self.seq:
                break
        return sorted(found)

    def _namespaces(self) -> Iterator[str]:
        """Those that are likely to have new records come first, so the rest need not be asked."""
        busy = ["", *(ns for ns, work in self._work.items() if ns and work.tasks)]
        yield from busy
        rest = set(self.saver.namespaces(self.thread_id)).difference(busy)
        yield from sorted(rest, key=self._work.__contains__)

    def _note(self, ns: str, work: _Work, note: Note) -> None:
        work.take(note)
        if isinstance(note, Finished):
            writes = [Written(w, "state") if isinstance(w, str) else w for w in note.result.writes]
            tokens = sum(self._tally.new_tokens(one.data, False) for one in writes)
            work.fields += [one.field for one in writes]
            work.ended[note.result.task] = work.began, note.at, tokens
        elif isinstance(note, Failed):
            if (failure := work.failures[-1]) in work.carried:
                work.carried.remove(failure)
            else:
                self.failed.append((ns, failure.node))
        elif isinstance(note, Asked):
            self.questions |= {one.id: one.value for one in note.questions}
        elif isinstance(note, Answered) and not note.is_carried:
            work.began = note.at
            for key, value in note.answers.items():
                self.answers[key] = Answer(
                    self.questions.get(key), value, note.actor, note.at / 1e6
                )
        elif isinstance(note, Reopened):
            self.answers.pop(note.question, None)

    def _checkpoint(self, seq: int, ns: str, record: Checkpoint) -> None:
        before, self._work[ns] = self._work.get(ns), _Work(record)
        step = self.steps[seq] = _step(seq, ns, record)
        if not ns:
            self.head = seq
        if record.shape and not ns:
            self.shapes[seq] = record.shape
        work = None
        if before is not None and record.source == "loop" and before.after.id == record.parent:
            work = before
            step.failures = tuple(work.failures)
            if given := {key: self.answers[key] for key in work.answers if key in self.answers}:
                self.answered[seq] = given
                step.answerers = tuple({one.actor or "": 0 for one in given.values()})
        elif before is not None and before.failures:
            self._abandoned.append(_unfinished(ns, before))
            if record.source in ("update", "fork") and before.after.id == record.parent:
                self._work[ns].carried = before.failures.copy()
        step.fields = _fields(seq, record, work)
        own = self._count(step, record, work)
        if work is not None and record.nodes and START not in record.nodes:
            step.seconds = max(record.at - (record.began or work.after.at), 0) / 1e6
            self.visits += _visits(step, record, work, own)

    def _count(self, step: Step, record: Checkpoint, work: _Work | None) -> int:
        """Set what the step spent. Return the tokens that no note puts down to a node."""
        is_whole, own = record.base == step.seq, 0
        for change in record.changes:
            if change[0] != "copy" and change[1][0] not in BOOKS:
                own += self._tally.new_tokens(change[-1], not is_whole)
        if record.source != "loop" or START in record.nodes:
            own = 0
        step.tokens = own
        if work is not None and (work.ended or work.inner):
            step.tokens += sum(one[2] for one in work.ended.values()) + sum(work.inner.values())
        before = self._spent.get(step.parent)
        if now := spent_after(before, record.changes):
            self._spent[step.seq] = now
            if step.parent:
                step.tokens = max(now.tokens - (before.tokens if before else 0), 0)
                step.cost = max(round(now.cost - (before.cost if before else 0), 9), 0)
        if step.tokens and record.parents:
            above_ns = max(record.parents, key=len)
            if (above := self._work.get(above_ns)) is not None:
                node = path_of(step.ns)[len(path_of(above_ns)) :][:1] or [""]
                above.inner[node[0]] = above.inner.get(node[0], 0) + step.tokens
        return own


def path_of(ns: str) -> list[str]:
    """The nodes that lead to a subgraph. A number in a namespace tells one call from another."""
    names = (part.partition(":")[0] for part in ns.split("|") if part)
    return [name for name in names if not name.replace(".", "").isdigit()]


def _under(record: Checkpoint) -> int:
    return seq_of(record.parents[max(record.parents, key=len)]) if record.parents else 0


def _step(seq: int, ns: str, record: Checkpoint) -> Step:
    return Step(
        seq,
        record.id,
        record.step,
        record.at / 1e6,
        parent=seq_of(record.parent) if record.parent else 0,
        source=record.source,
        ns=ns,
        under=_under(record),
        nodes=tuple(record.nodes),
        next=tuple(dict.fromkeys(map(node_of, record.next))),
        routes=record.routes or None,
        reason="" if record.nodes else record.marks.get("why", [{}])[0].get("reason", ""),
        retries=sum(count for _, count in record.marks.get("retries", ())),
        actor=record.actor,
    )


def _unfinished(ns: str, work: Attempt) -> Step:
    last = work.after
    step = Step(0, "", last.step + 1, last.at / 1e6, seq_of(last.id), "unfinished", ns)
    step.under, step.nodes, step.failures = _under(last), (*work.unfinished,), (*work.failures,)
    step.finished = tuple(name for name in dict.fromkeys(work.tasks) if name not in step.nodes)
    return step


def _fields(seq: int, record: Checkpoint, work: _Work | None) -> tuple[str, ...]:
    """A record that holds the whole state does not say what changed, but its results do."""
    if record.base == seq and record.parent:
        writes = (one for result in record.results for one in result.writes)
        names = [one if isinstance(one, str) else one.field for one in writes]
        names += work.fields if work else ()
    else:
        names = [one[1][0] for one in record.changes if one[0] != "copy"]
    return tuple(name for name in dict.fromkeys(names) if name not in BOOKS)


def _visits(step: Step, record: Checkpoint, work: _Work, own: int) -> list[Visit]:
    if len(work.tasks) <= 1:
        node = record.nodes[0]
        return [Visit(step.ns, node, step.seconds, step.tokens, step.cost, step.retries)]
    last = len(work.tasks) - len(work.ended)
    retries: dict[str, int] = {}
    for node, count in record.marks.get("retries", ()):
        retries[node] = retries.get(node, 0) + count
    parts, inner = [], work.inner.copy()
    for task, node in enumerate(work.tasks):
        began, ended, tokens = work.ended.get(task) or (0, 0, own / last)
        began = record.began if 0 < record.began <= ended else began
        seconds = max(ended - began, 0) / 1e6 if ended else step.seconds
        parts.append((node, seconds, tokens + inner.pop(node, 0)))
    # A budget counts for the whole step. Its nodes share that as their messages suggest.
    total = sum(tokens for _, _, tokens in parts)
    shares = (tokens / total if total else 1 / len(parts) for _, _, tokens in parts)
    return [
        Visit(step.ns, node, seconds, step.tokens * share, step.cost * share, retries.pop(node, 0))
        for (node, seconds, _), share in zip(parts, shares, strict=True)
    ]
