"""Undoing finished nodes when a run fails for good or is cancelled.

When a node that has an undo function returns, at any depth, that is entered in the books of the
top-level run. Undoing is then ordinary steps of that run, one for each entry, newest first. So it
is retried, recorded and resumed as any other work is.

The books belong to one branch of a thread, but an undo acts on the world. So no new branch may
start from a checkpoint with an entry that some branch has begun to undo.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from msgspec import convert, structs, to_builtins

from stepwell.controls.undo_entries import enter, name_of, next_undo, place_of, undo_at
from stepwell.effects import Machine
from stepwell.engine import stored
from stepwell.engine.control import KEEPERS, Control, divert, engage
from stepwell.engine.discovery import family_of
from stepwell.engine.plan import Node
from stepwell.engine.questions import derived_id
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.task import Outcome, Task
from stepwell.errors import (
    ConcurrencyError,
    GraphBubbleUp,
    GraphRecursionError,
    RulesError,
    StorageError,
    UndoneError,
    VersionError,
    is_invalid_resume,
)
from stepwell.journal.reader import Head
from stepwell.journal.records import ENDING, UNDO, Failed
from stepwell.types import RetryPolicy

DEFAULT_RETRIES = (RetryPolicy(max_attempts=5, initial_interval=0.1, retry_on=Exception),)

_id = itemgetter("id")
_NOT_FOR_GOOD = (
    GraphBubbleUp,
    GraphRecursionError,
    StorageError,
    ConcurrencyError,
    RulesError,
    VersionError,
)
"""After these the run is meant to be resumed."""
_UNFINISHED = (
    "This thread has not finished undoing its last run. Resume it with invoke(None, config), or "
    "give up the rest with cancel(config, undo=False)."
)


class _Undo(Control):
    awaits_siblings = True

    def attempt_started(self, scope: Scope) -> None:
        run, task = scope.run, scope.task
        if task.is_applied and _is_undoing(books := run.state.books) and run.log and run.log.head:
            # It is an edit. Made as any other node, it would jump away from what is left to undo.
            allowed = name_of(books[UNDO][-1]), *run.log.head.checkpoint.nodes
            if task.name not in allowed:
                raise ConcurrencyError(_UNFINISHED)
        # An undo that a later process could not find must be known before the node has any effect.
        if scope.node.undo is not None and (root := scope.run.root).log is not None:
            undo_at(root.plan, place_of(scope))

    def node_returned(self, scope: Scope, outcome: Outcome) -> None:
        if (undo := scope.node.undo) is not None:
            enter(scope, undo, outcome)

    def attempt_ended(self, scope: Scope, error: BaseException | None) -> None:
        """A node whose update is refused has had its effect all the same."""
        if error is not None and scope.has_returned and (undo := scope.node.undo) is not None:
            enter(scope, undo, Outcome.of([]))

    def loaded(self, run: Run) -> None:
        if _is_undoing(run.state.books):
            _add_nodes(run)
        elif run.frontier.tasks and run.state.books.get(ENDING):
            # It was undone, and a person has since given it more to do.
            run.book(ENDING, [])

    def branching(self, run: Run, head: Head) -> Machine[None]:
        entries = stored.books(head).get(UNDO, [])
        if entries or any(self in plan.controls for plan in family_of(run.plan)):
            saver, log = run.settings.saver, run.log
            assert saver is not None and log is not None
            newest_first = saver.reader(log.session.thread_id).history()
            undone = yield saver.io(partial(_undone_since, head, newest_first))
            engage(run, _Branch([entry for entry in entries if entry["id"] in undone]))

    def started(self, run: Run) -> None:
        """A `Command(goto=...)` may have changed the tasks since they were loaded."""
        self.loaded(run)
        books, planned = run.state.books, [task.name for task in run.frontier.tasks]
        if _is_undoing(books) and planned != [name_of(books[UNDO][-1])]:
            divert(run, partial(next_undo, run), "undoing goes on")

    def step_starting(self, run: Run, tasks: Sequence[Task]) -> None:
        if _is_undoing(books := run.state.books):
            # An undo's key follows the work that it undoes, into a copy of the thread too.
            tasks[0].id = derived_id(f"undo {books[UNDO][-1]['id']}")

    def new_input(self, run: Run, given: Any) -> None:
        books, head = run.state.books, run.log and run.log.head
        if _is_undoing(books):
            raise ConcurrencyError(_UNFINISHED)
        if run.parent is None and (books.get(ENDING) or not (head and head.checkpoint.next)):
            books.update({key: [] for key in (UNDO, ENDING) if key in books})

    def recover(self, run: Run, error: Exception) -> bool:
        books = run.state.books
        if run.parent is not None or isinstance(error, _NOT_FOR_GOOD) or is_invalid_resume(error):
            return False
        if books.get(ENDING):
            return self._give_up(run, error)
        if not books.get(UNDO):
            return False
        run.failure = error
        note = to_builtins(stored.failed(Task(""), error))
        _begin(run, {"status": run.failed_as, "error": note}, f"undoing after {note['error']}")
        return True

    def _give_up(self, run: Run, error: Exception) -> bool:
        if not run.state.books.get(UNDO):
            return False
        run.failed_as = "undo failed"
        if (original := _original(run)) is None:
            return False
        original.add_note(
            f"Undoing it has stopped at {run.frontier.tasks[0].name}: {error!r}. When the cause is "
            "mended, go on with invoke(None, config)."
        )
        raise original from original.__cause__

    def step_finished(self, run: Run, tasks: Sequence[Task]) -> None:
        books = run.state.books
        if _is_undoing(books) and (outcome := tasks[0].outcome):
            books[UNDO] = books[UNDO][:-1]
            outcome.goto = next_undo(run)

    def done(self, run: Run) -> None:
        if ending := run.state.books.get(ENDING):
            run.failed_as = run.done_as = ending["status"]
            if (original := _original(run)) is not None:
                raise original


UNDOING = KEEPERS[UNDO] = KEEPERS[ENDING] = _Undo()


def _is_undoing(books: Mapping[str, Any]) -> bool:
    return bool(books.get(ENDING) and books.get(UNDO))


def _undone_since(start: Head, newest_first: Iterator[Head]) -> set[str]:
    """The ids of the entries that any branch has begun to undo."""
    undone: set[str] = set()
    for head in newest_first:
        books = stored.books(head)
        if head.is_latest and _is_undoing(books):
            raise ConcurrencyError(_UNFINISHED)
        undone.update(books[ENDING]["undoes"] if books.get(ENDING) else ())
        if head.checkpoint.id == start.checkpoint.id:
            break
    return undone


class _Branch(Control):
    """Refuses a branch that would keep undone work, or repeat it under the same key."""

    rank = -4

    def __init__(self, undone: list[dict[str, Any]]) -> None:
        self.undone = undone
        """Of the entries made by the end of the step that the branch starts in."""

    def loaded(self, run: Run) -> None:
        held = set(map(_id, run.state.books.get(UNDO, ())))
        keeps_keys = not run.pinned and any(task.id for task in run.frontier.tasks)
        for entry in self.undone:
            if keeps_keys or entry["id"] in held:
                name = "/".join(entry["path"])
                raise UndoneError(
                    f"The work of {name!r} has been undone, so nothing can go on from this "
                    f"checkpoint. Replay one from before {name!r} ran with invoke(None, config), "
                    "or give the thread new input."
                )


class Cancel(Control):
    """Ends a thread that is not finished."""

    rank = 1

    def __init__(self, undoes: bool) -> None:
        self.undoes = undoes

    def loaded(self, run: Run) -> None:
        books = run.state.books
        if not run.frontier.tasks and not _is_undoing(books):
            # It has ended already, and stays as it ended.
            run.done_as = (books.get(ENDING) or {"status": "completed"})["status"]
            run.controls = tuple(control for control in run.controls if control is not UNDOING)
            return
        if books.get(ENDING) and self.undoes:
            return
        engage(run, UNDOING)
        if not self.undoes:
            books[UNDO] = []
        _begin(run, {"status": "cancelled"}, "cancelled")


def _begin(run: Run, ending: dict[str, Any], why: str) -> None:
    books = run.state.books
    books[ENDING] = {**ending, "undoes": [*map(_id, books.get(UNDO, ()))]}
    _add_nodes(run)
    divert(run, partial(next_undo, run), why)


def _original(run: Run) -> BaseException | None:
    note = run.state.books[ENDING].get("error")
    return run.failure or (note and stored.error_of(convert(note, Failed)))


def _add_nodes(run: Run) -> None:
    entries, nodes = run.state.books.get(UNDO, []), {}
    for entry in entries:
        undo: Node = entry.get("node") or undo_at(run.plan, entry)
        action = structs.replace(undo.action, is_graph=len(entry["path"]) > 1)
        nodes[name_of(entry)] = structs.replace(undo, name=name_of(entry), action=action)
    run.replan(replace(run.plan, nodes=run.plan.nodes | nodes))
    run.stop = max(run.stop, run.step + len(entries) + 2)
    run.settings.pause_before = run.settings.pause_after = ()
