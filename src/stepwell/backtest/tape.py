"""What one run of a graph recorded, handed out once to the tasks of its replay."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any

from msgspec.json import encode

from stepwell.backtest.history import State, after_steering
from stepwell.backtest.results import Step
from stepwell.constants import START
from stepwell.engine import stored
from stepwell.engine.run import Run
from stepwell.engine.state import changed_fields
from stepwell.engine.task import Destination, Task, Write
from stepwell.journal.codec import freeze
from stepwell.journal.reader import Head
from stepwell.journal.records import Asked, Question, Steered, task_id

Place = frozenset[tuple[str, int]]
"""A point in a run: the nodes that are next, and how often each has run before."""


@dataclass(eq=False)
class Recorded:
    step: Step
    task: Task
    id: str
    questions: dict[str, Question]
    is_used: bool = False


@dataclass(eq=False)
class Edit:
    """What a caller did to the thread, with `update_state` or `Command(update=..., goto=...)`."""

    place: Place
    before: State
    after: State
    goto: Sequence[Destination] = ()
    as_node: str | None = None
    routes: Sequence[str] = ()


class Tape:
    """`line` holds the checkpoints from one input up to the next."""

    def __init__(self, line: Sequence[Head], path: str = "") -> None:
        self.path = path
        self.records: list[Recorded] = []
        self.edits: list[Edit] = []
        self.given: dict[str, Recorded | None] = {}
        """By the id of the replay's task."""
        self._visits: Counter[str] = Counter()
        self._asked: dict[str, dict[str, Question]] = defaultdict(dict)
        self._unused: dict[Any, deque[Recorded]] = defaultdict(deque)
        for head, child in zip_longest(line, line[1:]):
            self._read(head, child)
        self._visits.clear()

    def _read(self, head: Head, child: Head | None) -> None:
        record = None if child is None else child.checkpoint
        if record is not None and record.skips != head.checkpoint.skips:
            # What the notes tell of happened on a branch that was left.
            head = Head(head.checkpoint, head.tree, [])
        tasks, tree = stored.pending(head).tasks, head.tree
        ids = [task.id or task_id(head.checkpoint.id, task.index) for task in tasks]
        count = len(head.checkpoint.next)
        for note in head.notes:
            if isinstance(note, Asked):
                self._asked[ids[note.task]] |= {one.id: one for one in note.questions}
            elif isinstance(note, Steered):
                goto = [stored.destination(to, head.tree) for to in note.goto]
                place, before = self.place(tasks[:count]), tree
                tree, count = after_steering(head, note), count + len(goto)
                self.edits.append(Edit(place, before, tree, goto))
        if child is None or child.checkpoint.source == "loop":
            step = Step(tree, tasks, child)
            for task, own_id in zip(tasks, ids, strict=True):
                self._add(Recorded(step, task, own_id, self._asked[own_id]))
        else:
            name = _edited_as(head, tasks, child)
            if name or changed_fields(tree, child.tree):
                routes = child.checkpoint.routes.get(name or "", ())
                self.edits.append(Edit(self.place(tasks), tree, child.tree, (), name, routes))

    def _add(self, recorded: Recorded) -> None:
        task = recorded.task
        self.records.append(recorded)
        self._visits[task.name] += 1
        self._unused[task.name, task.send and _key_of(task.send.arg)].append(recorded)
        if task.send is not None:
            self._unused[task.name].append(recorded)

    def place(self, tasks: Sequence[Task]) -> Place:
        return frozenset((task.name, self._visits[task.name]) for task in tasks)

    def edit_at(self, tasks: Sequence[Task]) -> Edit | None:
        place = self.place(tasks)
        edit = next((edit for edit in self.edits if edit.place == place), None)
        if edit is not None:
            self.edits.remove(edit)
        return edit

    @property
    def start(self) -> Recorded | None:
        return next((one for one in self.records if one.task.name == START), None)

    def input(self) -> list[Write] | None:
        if (first := self.start) is None:
            return None
        if first.task.outcome is not None:
            return first.task.outcome.writes
        end = first.step.end
        return None if end is None else stored.writes_of(first.step.written(first.task), end.tree)

    def deal(self, run: Run, tasks: Sequence[Task]) -> None:
        """A task gets its node's next record. One that was sent gets that of the same input."""
        strays: dict[str, list[str]] = defaultdict(list)
        for task in tasks:
            if (own_id := run.task_id(task)) not in self.given:
                self._visits[task.name] += 1
                key = task.name, None if task.send is None else _key_of(sent_to(run, task))
                found = self._give(own_id, next(self._left(key), None))
                if found is None and task.send is not None:
                    strays[task.name].append(own_id)
        for name, ids in strays.items():
            left = list(self._left(name))
            left = [one for one in left if one.step is left[0].step]
            # Only if as many were sent as before is there a reason to pair them by position.
            for own_id, recorded in zip(ids, left, strict=True) if len(ids) == len(left) else ():
                self._give(own_id, recorded)

    def _left(self, key: Any) -> Iterator[Recorded]:
        queue = self._unused[key]
        while queue and queue[0].is_used:
            queue.popleft()
        return (recorded for recorded in queue if not recorded.is_used)

    def _give(self, own_id: str, recorded: Recorded | None) -> Recorded | None:
        self.given[own_id] = recorded
        if recorded is not None:
            recorded.is_used = True
        return recorded

    def unused(self) -> list[str]:
        left = [one.task.name for one in self.records if not one.is_used]
        names = [self.path + name for name in left if name != START]
        return names + ["an edit of the state"] * len(self.edits)


def _key_of(argument: Any) -> bytes:
    return encode(freeze(argument))


def sent_to(run: Run, task: Task) -> Any:
    """A sent task's input as it is stored, which is without its untracked fields."""
    assert task.send is not None
    if task.planned is None or run.log is None:
        return task.send.arg
    return stored.argument(task.planned, run.log.planned_tree)


def _edited_as(head: Head, tasks: Sequence[Task], child: Head) -> str | None:
    """The node that `update_state` acted as, or None if it changed only values."""
    record = child.checkpoint
    if record.source != "update":
        return None
    if record.results:
        return tasks[record.results[0].task].name
    if record.nodes != head.checkpoint.nodes:
        return record.nodes[-1] if record.nodes else None
    has_begun = any(task.is_paused or task.outcome or task.calls for task in tasks)
    return record.nodes[0] if len(record.nodes) == 1 and not has_begun else None


def replayable(line: Sequence[Head]) -> tuple[list[Head], str | None]:
    """The start of `line` that a graph's own steps made, and why what follows is left out."""
    for index, (head, child) in enumerate(pairwise(line), 1):
        record, kept = child.checkpoint, list(line[:index])
        if record.step > max(head.checkpoint.step, -1) + 1:
            return kept, 'its later steps are not stored (pruned, or durability="exit")'
        if record.source == "migration":
            return kept, "it was then migrated to another version; start after that"
        if record.source == "loop" and not record.nodes:
            goes_on = any(one.checkpoint.source == "input" for one in line[index:])
            why = "it was then cancelled, undone or over budget; start at its next input"
            return kept, why if goes_on else None
    return list(line), None
