"""The parts of a step around its tasks: running several, a task that stops, and the commit."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepwell.constants import START
from stepwell.effects import Machine
from stepwell.engine import places, stored
from stepwell.engine.fan import Fan, Stop, Wait
from stepwell.engine.log import Log
from stepwell.engine.outcome import Updates
from stepwell.engine.state import State
from stepwell.engine.task import NOTHING, Outcome, Task, joined_marks
from stepwell.engine.work import perform
from stepwell.errors import GraphBubbleUp, GraphInterrupt, ParentCommand, UnstorableValueError
from stepwell.journal.codec import Tree
from stepwell.journal.tracker import Tracker
from stepwell.types import Command, Send

if TYPE_CHECKING:
    from stepwell.engine.run import Mask, Run


def in_parallel(run: Run, tasks: list[Task]) -> Machine[None]:
    """Do the tasks that are not done. Each is recorded as it finishes, by its own worker."""
    step, events, limit = _Parallel(run, tasks), run.events, run.settings.step_timeout
    fan, due = step.fan, None if limit is None else time.monotonic() + limit
    fan.add([step.do(task) for task in tasks if not task.is_done])
    try:
        while not fan.is_idle:
            yield Wait(fan, due=due)
            fan.news.clear()
            # News of the last task waits for the commit, or for the release after a pause.
            if events is not None and (ready := len(events.staged)) and step.running:
                yield from events.publish(ready)
    except BaseException as error:
        step.errors.append(error)
        run.is_cancelled = True
        yield Stop(fan, error)
        raise
    finally:
        if run.log is not None and step.errors:
            _save_finished(run.log, tasks)
    if step.errors:
        raise _most_telling(step.errors, tasks)


class _Parallel:
    def __init__(self, run: Run, tasks: list[Task]) -> None:
        self.run = run
        self.fan = Fan(run.settings.config.get("max_concurrency"), run.loop)
        self.left = {task for task in tasks if not task.is_done}
        self.running = self.left.copy()
        self.errors: list[BaseException] = []

    def do(self, task: Task) -> Machine[None]:
        run, log, left = self.run, self.run.log, self.left
        try:
            yield from perform(run, task, False)
            # The last one goes into the checkpoint, which is written next anyway.
            if log is not None and (len(left) > 1 or (task.outcome and task.outcome.whole)):
                _save(log, task)
                if log.flushes:
                    yield from log.flush()
            left.discard(task)
            self.running.discard(task)
            if run.events is not None and left:
                run.events.task_ended(task)
        except BaseException as error:
            yield from self._stopped(task, error)
        if run.events is not None:
            self.fan.tell(task)

    def _stopped(self, task: Task, error: BaseException) -> Machine[None]:
        self.running.discard(task)
        self.errors.append(error)
        if not isinstance(error, GraphBubbleUp):
            self.fan.halt(cancels=not any(c.awaits_siblings for c in self.run.controls))
        try:
            stopped(self.run, task, error)
            if self.run.log is not None:
                yield from self.run.log.flush()
        except BaseException as further:
            self.errors.append(further)


def _save(log: Log, task: Task) -> None:
    try:
        log.finished(task)
    except UnstorableValueError:
        task.outcome = None
        raise


def _save_finished(log: Log, tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.is_done and not task.is_saved and log.session.error is None:
            _save(log, task)


def _most_telling(errors: list[BaseException], tasks: list[Task]) -> BaseException:
    """The first real failure; else a drain; else one pause with every open question."""
    for error in errors:
        if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            return error
    for error in errors:
        if not isinstance(error, GraphInterrupt):
            return error
    return GraphInterrupt([q for task in tasks if not task.is_done for q in task.questions])


def stopped(run: Run, task: Task, error: BaseException) -> None:
    """Queue what there is to say about a task that did not get to its end."""
    log = run.log if run.log is not None and run.log.session.error is None else None
    is_failure = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
    if log is not None:
        places.save(log, task)
    if log is not None and task.outcome is not None and not task.is_saved:
        # If it cannot be kept the task will run again, and meet this error by itself.
        with suppress(UnstorableValueError):
            _save(log, task)
    if isinstance(error, GraphInterrupt):
        task.questions, task.is_paused = error.interrupts, True
        if not task.is_handling:
            task.error = None
        if log is not None:
            log.note(stored.asked(task))
    elif is_failure:
        note_failure(run, task, error)
    if run.events is not None and (is_failure or isinstance(error, GraphInterrupt)):
        run.events.task_stopped(task, error)


def note_failure(run: Run, task: Task, error: BaseException) -> None:
    thread = f" of thread {run.log.session.thread_id!r}" if run.log else ""
    error.add_note(
        f"During task with name '{task.name}' and id '{run.task_id(task)}', "
        f"in step {run.step}{thread}"
    )
    if run.log is not None and run.log.session.error is None:
        note = stored.failed(task, error if run.mask is None else run.mask.error(error))
        note.handling = False
        run.log.note(note)
    if not task.is_handling:
        task.error = error


def writes_any(outcome: Outcome, names: Sequence[str]) -> bool:
    for name, _ in outcome.shown:
        if name in names:
            return True
    return bool(outcome.edits) and not outcome.edits.keys().isdisjoint(names)


def apply_together(run: Run, tasks: list[Task]) -> None:
    """If that fails, a task whose update is bad even alone is made to run again on resume."""
    try:
        run.state.apply_or_rewind([task.outcome for task in tasks if task.outcome is not None])
    except Exception:
        if run.log is not None:
            for task in tasks:
                _reject_if_bad(run, task)
            _save_finished(run.log, tasks)
        raise


def _reject_if_bad(run: Run, task: Task) -> None:
    assert task.outcome is not None
    try:
        values = run.state.preview([task.outcome])
        if run.plan.state.check is not None:
            run.plan.state.check(values)
    except Exception as error:
        task.outcome = None
        note_failure(run, task, error)


def commit(run: Run, log: Log, tasks: list[Task]) -> None:
    """Queue the checkpoint of a step whose updates have been applied."""
    frontier, record = run.frontier, run.checkpoint("loop", [])
    before, has_goto = (frontier.tasks, frontier.joins, frontier.deferred), False
    try:
        for task in tasks:
            outcome = task.outcome
            assert outcome is not None
            if (name := task.ran_as or task.name) not in record.nodes:
                record.nodes.append(name)
            if outcome.goto:
                has_goto = True
            if outcome.routes:
                add_routes(record.routes, task)
            if outcome.marks is not NOTHING:
                record.marks = joined_marks(record.marks, outcome.marks)
            if not task.is_saved and not task.is_handling:
                early = log.input_result if task.is_applied else None
                record.results.append(log.result(task) if early is None else early)
        tree = run.state.sync()
        if run.mask is not None and (hidden := _secret_answers(run.mask, run.answers)):
            record.marks = joined_marks(record.marks, {"hidden": hidden})
        frontier.advance(tasks)
        if has_goto:
            record.marks = joined_marks(record.marks, {"goto": _gotos(tasks, frontier.tasks)})
        log.commit(record, tree)
    except BaseException:
        frontier.tasks, frontier.joins, frontier.deferred = before
        run.step -= 1
        raise
    if run.answers:
        run.answers.clear()


def _gotos(tasks: list[Task], upcoming: list[Task]) -> list[Tree]:
    """Each task's index and node, and where its command led. A `Send` is its place in `next`."""
    sent = {id(task.send): task.index for task in upcoming}
    return [
        [task.index, task.name, [sent.get(id(to), to) for to in task.outcome.goto]]
        for task in tasks
        if task.outcome is not None and task.outcome.goto
    ]


def _secret_answers(mask: Mask, answers: dict[str, Tree]) -> list[Tree]:
    """The audit trail is read without the program, so it is told which answers not to show."""
    return [question for question, answer in answers.items() if mask.value(answer) != answer]


def refuse(run: Run, tasks: list[Task], error: Exception) -> None:
    """Take back a step that was applied but cannot be committed. Its unrecorded tasks run again."""
    log = run.log
    if log is None or log.session.error is not None:
        return
    books = run.state.books
    run.state = State(run.plan, Tracker(log.planned_tree, run.plan.fields, run.plan.untracked))
    run.state.books = books
    for task in tasks:
        if not task.is_saved and task.name != START:
            task.outcome = None
            note_failure(run, task, error)


def add_routes(routes: dict[str, list[str]], task: Task) -> None:
    assert task.outcome is not None
    for target in task.outcome.routes or ():
        name = target if type(target) is str else target.node  # type: ignore[union-attr]
        if task.name not in routes:
            routes[task.name] = [name]
        elif name not in routes[task.name]:
            routes[task.name].append(name)


def to_parent(run: Run, tasks: list[Task]) -> BaseException:
    """One command with all that this step's tasks have told the parent graph."""
    commands = [one for task in tasks if task.outcome for one in task.outcome.parent]
    if run.log is not None and run.parent is not None:
        _save_finished(run.log, tasks)
    if run.contribution is not None:
        commands = [run.contribution.without_given(command) for command in commands]
    if len(commands) == 1:
        return ParentCommand(commands[0])
    goto: list[Any] = []
    for command in commands:
        goto += [command.goto] if isinstance(command.goto, str | Send) else command.goto
    return ParentCommand(Command(update=Updates([one.update for one in commands]), goto=goto))
