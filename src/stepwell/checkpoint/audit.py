"""A thread's audit trail. It is read from the records alone, with none of the program's code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from stepwell.checkpoint.address import Address
from stepwell.checkpoint.steps import changes_in
from stepwell.journal.changes import Change
from stepwell.journal.codec import Tree, thaw
from stepwell.journal.reader import Head
from stepwell.journal.records import (
    BOOKS,
    EXPIRED,
    MASK,
    SPENT,
    Answered,
    Asked,
    Checkpoint,
    Failed,
    Note,
    Steered,
    Target,
)

if TYPE_CHECKING:
    from stepwell.checkpoint.base import BaseCheckpointSaver

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class FieldChange(NamedTuple):
    field: str
    action: str
    """One of set, del, append and splice."""
    path: tuple[Any, ...]
    """Where inside the field."""
    value: Any


class Answer(NamedTuple):
    question: Any
    answer: Any
    actor: str | None
    at: datetime
    timed_out: bool


@dataclass(frozen=True)
class AuditEntry:
    """One step: what happened between a checkpoint's parent and that checkpoint."""

    checkpoint_id: str
    namespace: str
    step: int
    source: str
    at: datetime
    actor: str | None
    nodes: tuple[str, ...]
    changes: tuple[FieldChange, ...]
    next: tuple[str, ...]
    why: tuple[dict[str, Any], ...]
    """Each has a `reason`, and whatever else was passed to `explain`."""
    answers: tuple[Answer, ...]
    errors: tuple[str, ...]
    """Of the attempts at this step that stopped the run, or went to an error handler."""
    tokens: int
    seconds: float


def audit(saver: BaseCheckpointSaver, thread_id: str) -> list[AuditEntry]:
    """Every step of a thread and its subgraphs, oldest first. Secret fields are masked."""
    spaces = saver.namespaces(thread_id)
    entries = [entry for ns in spaces for entry in _of_namespace(saver, thread_id, ns)]
    return sorted(entries, key=lambda entry: (entry.checkpoint_id, entry.step))


def _of_namespace(saver: BaseCheckpointSaver, thread_id: str, ns: str) -> Iterator[AuditEntry]:
    newer: Checkpoint | None = None
    changes: list[Change] = []
    spent: Tree = None
    for head in saver.reader(thread_id, ns).history():
        is_parent = newer is not None and newer.parent == head.checkpoint.id
        if newer is not None:
            yield _entry(ns, newer, changes, spent, head if is_parent else None)
        if not is_parent and any(isinstance(n, Answered | Failed | Steered) for n in head.notes):
            yield _entry(ns, _unfinished(head), [], None, head)
        newer, spent = head.checkpoint, _tokens_spent(head.tree)
        changes = _changes(saver, thread_id, ns, head)
    if newer is not None:
        yield _entry(ns, newer, changes, spent, None)


def _unfinished(head: Head) -> Checkpoint:
    """Stands for the checkpoint that the last step of a branch has not reached."""
    last = head.checkpoint
    at = max([last.at, *(note.at for note in head.notes if isinstance(note, Answered))])
    record = Checkpoint(last.v, last.step + 1, at, last.id, next=last.next, secret=last.secret)
    record.source = "unfinished"  # type: ignore[assignment]
    return record


def _changes(saver: BaseCheckpointSaver, thread_id: str, ns: str, head: Head) -> list[Change]:
    changes = changes_in(saver, Address(thread_id, ns), head.checkpoint, head)
    # Thawed now, since the reader edits these trees as it moves on.
    return [
        [c[0], c[1], thaw(c[-1]) if c[0] != "del" else None]
        for c in changes
        if c[1][0] not in BOOKS
    ]


def _tokens_spent(tree: dict[str, Tree]) -> int | None:
    return tree[SPENT].get("run", {}).get("tokens", 0) if SPENT in tree else None


def _entry(
    ns: str, record: Checkpoint, changes: list[Change], spent: int | None, parent: Head | None
) -> AuditEntry:
    notes = parent.notes if parent else []
    # Until its step is committed, nothing says whether an answer has become a secret field.
    is_judged = record.source == "loop" and bool(record.nodes)
    hidden = record.marks.get("hidden", []) if is_judged or not record.secret else None
    began = record.began or (parent.checkpoint.at if parent and record.source == "loop" else 0)
    if spent is not None and parent is not None:
        # The count starts again at each input.
        tokens = max(spent - (_tokens_spent(parent.tree) or 0), 0)
    else:
        tokens = sum(_tokens_in(change[-1]) for change in changes) if _ran_nodes(record) else 0
    return AuditEntry(
        record.id,
        ns,
        record.step,
        record.source,
        _moment(record.at),
        record.actor,
        tuple(record.nodes),
        tuple(
            FieldChange(path[0], verb, (), MASK)
            if path[0] in record.secret
            else FieldChange(path[0], verb, tuple(path[1:]), value)
            for verb, path, value in changes
        ),
        tuple(map(_node_of, record.next)),
        tuple(_why(record, notes)),
        tuple(_answers(notes, hidden)),
        tuple(note.error for note in notes if isinstance(note, Failed)),
        tokens,
        (record.at - began) / 1e6 if began else 0.0,
    )


def _ran_nodes(record: Checkpoint) -> bool:
    return record.source == "loop" and record.nodes != ["__start__"]


def _moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def _tokens_in(value: Any) -> int:
    """Without a budget nothing counts model calls, but the messages of a step tell their usage."""
    if isinstance(value, list):
        return sum(map(_tokens_in, value))
    usage = getattr(value, "usage_metadata", None)
    return int(usage.get("total_tokens", 0)) if isinstance(usage, dict) else 0


def _why(record: Checkpoint, notes: list[Note]) -> Iterator[dict[str, Any]]:
    given = thaw(record.marks.get("why", []))
    yield from given
    explained = {one.get("node") for one in given}
    for who, choices in ("router", record.routes), ("Command", _commanded(record)):
        for node, chosen in choices.items():
            if record.source == "loop" and node not in explained:
                yield {"node": node, "reason": f"its {who} chose {', '.join(chosen)}"}
    for edit in thaw(record.marks.get("edit", [])):
        yield {"reason": "the graph was edited", "edit": edit["changes"]}
    for note in notes:
        if isinstance(note, Steered):
            yield {"reason": "steered by a Command on resume", "actor": note.actor}


def _commanded(record: Checkpoint) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = {}
    for _, node, targets in record.marks.get("goto", ()):
        for name in (to if type(to) is str else _node_of(record.next[to]) for to in targets):
            if not name.startswith("undo "):
                found.setdefault(node, {})[name] = None
    return {node: list(names) for node, names in found.items()}


def _node_of(target: Target) -> str:
    return target if isinstance(target, str) else target.node


def _answers(notes: list[Note], hidden: list[str] | None) -> Iterator[Answer]:
    """`hidden` lists the questions whose answers hold a secret. None means that any may."""
    asked = {q.id: q.value for note in notes if isinstance(note, Asked) for q in note.questions}
    for note in notes:
        if isinstance(note, Answered) and not note.is_carried:
            for key, answer in note.answers.items():
                is_late = answer == EXPIRED
                question = thaw(asked.get(key))
                shown = (
                    None if is_late else MASK if hidden is None or key in hidden else thaw(answer)
                )
                yield Answer(question, shown, note.actor, _moment(note.at), is_late)
