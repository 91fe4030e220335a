"""Tasks and outcomes as records, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET

from stepwell.engine.plan import Plan
from stepwell.engine.state import State as Live
from stepwell.engine.state import unwrap
from stepwell.engine.task import Destination, Outcome, Task, Write
from stepwell.journal import lookup, records
from stepwell.journal.changes import SHORT_TEXT, equal
from stepwell.journal.codec import (
    ATOMS,
    MISFITS,
    Refused,
    Tree,
    freeze,
    freeze_at,
    misfit,
    refusal,
    thaw,
)
from stepwell.journal.reader import Head
from stepwell.journal.records import FORMAT, Note, Planned, Question, Result, Target, Written
from stepwell.journal.writes import pack, spelled_out, unpack
from stepwell.types import Interrupt, Overwrite, Send

State = dict[str, Tree]


class Planner:
    """Stores sends. Many often carry the same large field of the state, which is not repeated."""

    def __init__(self, plan: Plan, state: State, live: Live | None = None) -> None:
        self._untracked, self._state, self._live = plan.untracked, state, live
        self._names = plan.keys
        self._trees: dict[tuple[str, int], Tree] = {}

    def target(self, target: Destination) -> Target:
        if isinstance(target, str):
            return target
        arg = target.arg
        shared: Sequence[str] = ()
        if type(arg) is dict and not self._names.isdisjoint(arg):
            arg, shared = self._without_shared(arg)
        try:
            return Planned(
                target.node, freeze(arg), shared, target.timeout and freeze(target.timeout)
            )
        except Refused as error:
            raise refusal(f"the input sent to {target.node!r}", error) from None

    def _without_shared(self, arg: dict[Any, Any]) -> tuple[dict[Any, Any], list[str]]:
        shared = [key for key, value in arg.items() if self._is_shared(key, value)]
        kept = {k: None if k in shared else v for k, v in arg.items() if k not in self._untracked}
        return kept, shared

    def _is_shared(self, key: Any, value: Any) -> bool:
        is_small = type(value) in ATOMS and not (type(value) is str and len(value) > SHORT_TEXT)
        if is_small or key not in self._state:
            return False
        if (key, id(value)) not in self._trees:
            known = {} if self._live is None else self._live.trees_of({key: value})
            tree = known.get(key) or freeze_at(f"the key {key!r} of a Send", value)
            self._trees[key, id(value)] = equal(tree, self._state[key])
        return bool(self._trees[key, id(value)])


def argument(planned: Planned, state: State) -> Any:
    arg = thaw(planned.arg)
    for key in planned.shared:
        arg[key] = thaw(state[key])
    return arg


def destination(target: Target, state: State) -> Destination:
    if isinstance(target, str) or target.arg is UNSET:
        return target if isinstance(target, str) else target.node
    return Send(target.node, argument(target, state), timeout=thaw(target.timeout))


def written(plan: Plan, writes: Sequence[Write], state: State) -> list[Written | str]:
    packed: list[Written | str] = []
    for name, value in writes:
        if name not in plan.untracked:
            is_overwrite, bare = (False, value) if type(value) is list else unwrap(value)
            try:
                packed.append(pack(name, freeze(bare), state, is_overwrite))
            except Refused as error:
                raise refusal(f"the field {name!r}", error) from None
    return packed


def writes_of(stored: Sequence[Written | str], state: State) -> list[Write]:
    values = ((one, thaw(unpack(one, state))) for one in map(spelled_out, stored))
    return [(one.field, Overwrite(value) if one.overwrite else value) for one, value in values]


def result(plan: Plan, index: int, outcome: Outcome, state: State) -> Result:
    stored = Result(index, written(plan, outcome.writes, state))
    if outcome.whole:
        whole = [write for write in _returned_whole(outcome) if write[0] not in outcome.trees]
        known = [pack(name, tree, state) for name, tree in outcome.trees.items()]
        stored.whole = [*written(plan, whole, state), *known]
    if outcome.edits:
        stored.edits = written(plan, list(outcome.edits.items()), state)
    if outcome.goto or outcome.routes != ():
        target = Planner(plan, state).target
        stored.goto = list(map(target, outcome.goto))
        stored.routes = None if outcome.routes is None else list(map(target, outcome.routes))
    if outcome.parent:
        stored.parent = [freeze_at("a Command to the parent", one) for one in outcome.parent]
    if outcome.is_handled or outcome.pauses:
        stored.handled, stored.pauses = outcome.is_handled, outcome.pauses
    if outcome.marks:
        stored.marks = dict(outcome.marks)
    return stored


def _returned_whole(outcome: Outcome) -> list[Write]:
    return [write for write in outcome.shown if write[0] in outcome.whole]


def outcome_of(stored: Result, state: State) -> Outcome:
    outcome = Outcome.of(writes_of(stored.writes, state))
    if whole := writes_of(stored.whole, state):
        outcome.whole = [name for name, _ in whole]
        outcome.shown = whole + [write for write in outcome.writes if write[0] not in outcome.whole]
    outcome.edits = dict(writes_of(stored.edits, state))
    outcome.goto = [destination(target, state) for target in stored.goto]
    if stored.routes is not None:
        outcome.routes = [destination(target, state) for target in stored.routes]
    outcome.parent = [thaw(command) for command in stored.parent]
    outcome.is_handled, outcome.pauses, outcome.marks = stored.handled, stored.pauses, stored.marks
    return outcome


def failed(task: Task, error: BaseException) -> records.Failed:
    try:
        args = freeze(list(error.args))
    except Refused:
        args = [freeze(str(error))]
    text = repr(error).encode(errors="replace").decode()
    keeps = task.outcome is not None
    return records.Failed(
        FORMAT, task.index, text, lookup.tag(type(error)), args, task.is_handling, keeps
    )


def error_of(note: records.Failed) -> BaseException:
    """An error that was raised in another process. No code of its class is called."""
    cls = lookup.find(note.cls)
    try:
        if cls is not None and issubclass(cls, Exception):
            error = Exception.__new__(cls) if not issubclass(cls, OSError) else OSError.__new__(cls)
            error.args = tuple(thaw(note.args))
            return error
    except TypeError:
        pass
    return Exception(note.error)


def asked(task: Task) -> records.Asked:
    def stored(question: Interrupt) -> Question:
        value, schema = freeze_at("a question", [question.value, question.response_schema])
        due = None if question.deadline is None else question.deadline.timestamp()
        return Question(question.id, value, schema, due)

    return records.Asked(FORMAT, task.index, list(map(stored, task.questions)))


def _interrupt(question: Question) -> Interrupt:
    due = None if question.due is None else datetime.fromtimestamp(question.due, UTC)
    schema = thaw(question.schema)
    return Interrupt(thaw(question.value), question.id, response_schema=schema, deadline=due)


def notes_about(plan: Plan, task: Task, state: State) -> Iterator[Note]:
    """All that must be said again when a task is carried over to a new checkpoint."""
    for key, value in (task.calls or {}).items():
        yield records.Called(FORMAT, task.index, key, value)
    if task.error is not None:
        yield failed(task, task.error)
    if task.questions or task.is_paused:
        yield asked(task)
    if task.outcome is not None:
        yield records.Finished(FORMAT, result(plan, task.index, task.outcome, state))


@dataclass
class Pending:
    """The step after a checkpoint, as far as it has come."""

    tasks: list[Task]
    answers: dict[str, Tree] = field(default_factory=dict)
    edits: dict[str, Any] = field(default_factory=dict)

    @property
    def open_questions(self) -> list[Interrupt]:
        waiting = (task for task in self.tasks if not task.is_done)
        return [q for task in waiting for q in task.questions if q.id not in self.answers]


def books(head: Head, with_notes: bool = True) -> dict[str, Tree]:
    found = {key: head.tree[key] for key in records.BOOKS.intersection(head.tree)}
    for note in head.notes if with_notes else ():
        if isinstance(note, records.Booked):
            found[note.book] = (
                [*found.get(note.book, ()), *note.value] if note.appends else note.value
            )
    return found


def steered(head: Head) -> dict[str, Any]:
    """The values that `Command(update=...)` has set since the checkpoint."""
    notes = [note for note in head.notes if isinstance(note, records.Steered)]
    return {name: value for note in notes for name, value in writes_of(note.edits, head.tree)}


def pending(head: Head, with_notes: bool = True) -> Pending:
    try:
        return _pending(head, with_notes)
    except MISFITS as error:
        raise misfit(f"The step after checkpoint {head.checkpoint.id}") from error


def _pending(head: Head, with_notes: bool) -> Pending:
    found = Pending([], {}, steered(head) if with_notes else {})
    add_tasks(found.tasks, head, head.checkpoint.next)
    for note in head.notes if with_notes else ():
        if isinstance(note, records.Answered):
            found.answers.update(note.answers)
        elif isinstance(note, records.Reopened):
            found.answers.pop(note.question, None)
        elif isinstance(note, records.Steered):
            add_tasks(found.tasks, head, note.goto)
        elif isinstance(note, records.Finished):
            task = found.tasks[note.result.task]
            task.outcome, task.is_saved = outcome_of(note.result, head.tree), True
            if task.is_done and not task.outcome.is_handled:
                task.error = task.stored_error = None
        elif not isinstance(note, records.Booked):
            _take_note(found.tasks[note.task], note)
    return found


def add_tasks(tasks: list[Task], head: Head, targets: Sequence[Target]) -> None:
    for target in targets:
        task = Task(target if isinstance(target, str) else target.node, len(tasks))
        task.is_new = False
        if not isinstance(target, str):
            task.id, task.first_name = target.id, target.first_name
            if isinstance(send := destination(target, head.tree), Send):
                task.send, task.planned = send, target
        tasks.append(task)


def _take_note(task: Task, note: records.Failed | records.Asked | records.Called) -> None:
    if isinstance(note, records.Called):
        task.calls = task.calls or {}
        task.calls[note.key] = note.value
    elif isinstance(note, records.Asked):
        task.is_paused = True
        task.questions = list(map(_interrupt, note.questions))
        if not task.is_handling:
            task.error = task.stored_error = None
    else:
        task.stored_error = note.error
        if not task.is_handling or note.handling:
            task.error, task.is_handling = error_of(note), note.handling
        if not note.keeps_result:
            task.outcome, task.is_saved = None, False
