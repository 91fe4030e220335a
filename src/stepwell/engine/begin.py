"""How a run starts: with new input, where its thread stopped, or from an earlier checkpoint."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from msgspec.structs import replace

from stepwell.checkpoint.address import Address
from stepwell.constants import START
from stepwell.effects import Machine
from stepwell.engine import handover, places, questions, stored
from stepwell.engine.control import KEEPERS, engage
from stepwell.engine.draft import without
from stepwell.engine.log import Log
from stepwell.engine.outcome import INPUT, coerce, read, read_input, suggest
from stepwell.engine.run import Run
from stepwell.engine.state import State, changed_fields
from stepwell.engine.task import Outcome, Task
from stepwell.errors import (
    ConcurrencyError,
    EmptyInputError,
    InvalidRouteError,
    InvalidUpdateError,
    UnknownInterruptError,
)
from stepwell.journal.codec import THAWERS
from stepwell.journal.reader import Head
from stepwell.journal.records import (
    FORMAT,
    Answered,
    Asked,
    Booked,
    Finished,
    Steered,
    seq_of,
    task_id,
)
from stepwell.journal.tracker import Tracker
from stepwell.journal.writes import pack
from stepwell.types import Command, Send


def without_journal(run: Run, given: Any) -> None:
    if isinstance(given, Command) and given.resumes and given.resume is not None:
        raise RuntimeError(
            "Cannot use Command(resume=...) without checkpointer. Compile the graph with one."
        )
    run.step = -1
    run.limit_steps()
    take_input(run, given)


def top_level(run: Run, given: Any, at: Address, head: Head | None) -> Machine[None]:
    command = given if isinstance(given, Command) else None
    if head is None and command is not None and command.resumes and command.resume is not None:
        questions.match(command.resume, ())
        raise UnknownInterruptError(
            f"Thread {at.thread_id!r} has no checkpoint, so no question to answer. Check the "
            "thread id, and that this is the saver that the run paused with."
        )
    if head is None and at.checkpoint_id and given is not None:
        raise ValueError(f"Thread {at.thread_id!r} has no checkpoint {at.checkpoint_id}.")
    if head is None or (given is not None and command is None):
        load(run, head, None if head is None or head.is_latest else seq_of(head.checkpoint.id))
        return take_input(run, given)
    answers = command is not None and command.resumes
    goes_on = (
        answers or bool(run.pinned) or head.checkpoint.source in ("update", "fork", "migration")
    )
    if at.checkpoint_id is None or (head.is_latest and goes_on):
        resume(run, head, command)
    elif head.is_latest:
        # The step that the thread is in goes on, with its keys and deadlines, even on a fork.
        resume(run, head, command, forks=True)
    elif answers:
        resume(run, _as_it_waited(head, given.resume), command, forks=True)
    else:
        resume(run, _as_it_began(run, head), command, forks=True, keeps_ids=False)
    assert run.log is not None
    if answers and len(run.frontier.tasks) > 1:
        yield from run.log.flush()


def nested(run: Run, given: Any) -> Machine[None]:
    """A subgraph goes on where it stopped if its parent's task has called it before."""
    assert run.parent is not None and run.settings.saver is not None
    scope, saver = run.parent, run.settings.saver
    assert scope.run.log is not None
    session = scope.run.log.session
    if run.ns in session.busy:
        raise ConcurrencyError(
            f"The subgraph at {run.ns!r} has checkpointer=True, so it has one state, and cannot "
            "run twice at once. Call it in turns, or compile it without a checkpointer."
        )
    session.busy.add(run.ns)
    run.log = Log(run, session)
    head, pinned = None, run.root.pinned.pop(run.ns, None)
    if pinned or run.settings.is_persistent or not scope.task.is_new or scope.attempt > 1:
        yield from session.flush()
        head = yield saver.io(partial(_head_on_branch, run, session.thread_id, pinned))
    if head is None or not (pinned or _is_resumable(run, head)):
        keeps_state = head is not None and run.settings.is_persistent
        horizon = seq_of(head.checkpoint.id) if head and not head.is_latest else None
        load(run, head if keeps_state else None, horizon)
        take_input(run, given)
    elif pinned and not head.is_latest:
        resume(run, _as_it_began(run, head), None, forks=True, keeps_ids=False)
    else:
        resume(run, head, None, forks=not head.is_latest)
        if run.revised is not None and run.revised.built:
            steer(run, Command(update=run.revised.built), revises=True)


def _is_resumable(run: Run, head: Head) -> bool:
    has_lost_input = head.checkpoint.next == [START] and not head.notes
    is_outdated = run.revised is not None and run.revised.outdates(head, run.plan.reducers)
    return head.checkpoint.caller == run.caller and not (has_lost_input or is_outdated)


def _head_on_branch(run: Run, thread_id: str, pinned: str | None) -> Head | None:
    saver = run.settings.saver
    assert saver is not None
    head = saver.load(Address(thread_id, run.ns, pinned))
    scope = None if pinned else run.parent
    while scope is not None and head is not None:
        skips = scope.run.log.skips if scope.run.log else ()
        if skips and skips[0] < head.end < skips[1]:
            head = saver.reader(thread_id, run.ns).head(before=skips[0])
        scope = scope.run.parent
    return head


def _as_it_waited(head: Head, resume: Any) -> Head:
    """An old checkpoint just before the question that is now answered anew was first answered."""
    named, cut = set(questions.named_ids(resume)), len(head.notes)
    for index, note in enumerate(head.notes):
        if isinstance(note, Asked) and not named:
            cut = len(head.notes)
        elif isinstance(note, Answered) and (not named or named & note.answers.keys()):
            cut = min(cut, index)
    end = head.note_seqs[cut - 1] if cut else seq_of(head.checkpoint.id)
    return replace(head, notes=head.notes[:cut], end=end)


def _as_it_began(run: Run, head: Head) -> Head:
    """A checkpoint before any of its tasks ran. The input, which no node can make again, stays."""
    notes: list[Any] = []
    if head.checkpoint.next[:1] == [START]:
        results = [note.result for note in head.notes if isinstance(note, Finished)]
        results += head.results
        notes = [Finished(FORMAT, replace(result, routes=None)) for result in results[:1]]
    # What a subgraph entered in the books before the checkpoint that it is replayed from stands.
    pin = max(map(seq_of, run.pinned.values()), default=0)
    earlier = (note for note, seq in zip(head.notes, head.note_seqs, strict=False) if seq < pin)
    notes += [note for note in earlier if isinstance(note, Booked)]
    return replace(head, notes=notes, end=seq_of(head.checkpoint.id))


def load(run: Run, head: Head | None, horizon: int | None = None) -> None:
    """With a `horizon`, the run leaves `head` on a new branch."""
    assert run.log is not None
    plan, frontier = run.plan, run.frontier
    THAWERS.update(plan.thawers)
    if run.state.tracker is None:
        run.state = State(plan, Tracker(head.tree if head else {}, plan.fields, plan.untracked))
    elif head is not None and head.tree is not run.state.tree:
        run.state.tracker.move_to(head.tree, plan.fields)
        run.state.order()
    if head is not None:
        run.log.start_from(head, horizon)
        run.step = head.checkpoint.step + 1
        frontier.joins, frontier.deferred = {**head.checkpoint.joins}, [*head.checkpoint.deferred]
        run.state.books = stored.books(head, head.is_latest or horizon == head.end)
        run.state.fill(defaults=head.checkpoint.source != "input")
        if head.notes and head.is_latest:
            run.state.set(stored.steered(head))
    run.limit_steps()


def settle_in(run: Run) -> None:
    """Let the controls see what was loaded. They may change the plan, and commit."""
    marks = [kind for task in run.frontier.tasks if task.outcome for kind in task.outcome.marks]
    for key in sorted({*run.state.books, *marks} & KEEPERS.keys()):
        engage(run, KEEPERS[key])
    for control in sorted(run.controls, key=lambda control: control.rank):
        control.loaded(run)


def take_input(run: Run, given: Any) -> None:
    if given is None:
        raise EmptyInputError(
            "Received no input for __start__, and there is no checkpoint to go on from."
        )
    if run.controls or run.state.books:
        settle_in(run)
        for control in run.controls:
            control.new_input(run, given)
    plan, state, log = run.plan, run.state, run.log
    if run.frontier.deferred:
        run.frontier.deferred = [name for name in run.frontier.deferred if name in plan.nodes]
    task = Task(plan.entry)
    run.frontier.tasks = [task]
    if plan.reducers:
        state.fill(defaults=False)
    before = None if log is None else state.sync()
    if plan.entry == START:
        task.outcome = read_input(plan, given, filters=run.parent is not None)
        if run.contribution is not None:
            run.contribution.seed(state, task.outcome)
        # Applied now, so that input which is refused leaves nothing behind, not even a checkpoint.
        _apply_input(state, task)
    else:
        task.send = Send(plan.entry, given)
    if log is None or before is None:
        run.step += 1
        return
    if task.outcome is not None:
        log.input_result = log.result(task)
        if run.parent is not None and state.tracker is not None:
            tracked = without(state.values, plan.untracked)
            state.tracker.take(run.parent.run.state.trees_of(tracked))
        state.sync()
    log.commit(run.checkpoint("input", []), before)
    if run.events is not None:
        run.events.checkpoint()


def _apply_input(state: State, task: Task) -> None:
    assert task.outcome is not None
    state.apply((task.outcome,))
    task.is_applied = True
    if not state.plan.nodes[START].routers:
        task.outcome.routes = ()
    if state.plan.reducers:
        state.fill(defaults=True)


def resume(
    run: Run, head: Head, command: Command[Any] | None, forks: bool = False, keeps_ids: bool = True
) -> None:
    """If this raises, the caller drops what it has queued, so the thread stays as it was."""
    log = run.log
    assert log is not None
    load(run, head, head.end if forks else None)
    pending = stored.pending(head)
    run.state.set(pending.edits)
    run.frontier.tasks, run.answers = pending.tasks, pending.answers
    run.is_resuming = run.has_output = True
    tree = run.state.sync()
    if forks:
        for task in pending.tasks:
            if keeps_ids or _leads_to_pin(run, task, head):
                task.id = task.id or task_id(head.checkpoint.id, task.index)
            else:
                task.id, task.is_new = "", True
        log.commit(run.checkpoint("fork", head.checkpoint.nodes), tree, carries=True)
    settle_in(run)
    check_still_fits(run)
    if run.parent is None:
        _answer(run, pending, command)
    if command is not None:
        steer(run, command)
    log.began = time.time_ns() // 1000
    if run.events is not None:
        run.events.resumed()
    if (tasks := run.frontier.tasks) and tasks[0].name == START:
        _apply_input(run.state, tasks[0])


def _answer(run: Run, pending: stored.Pending, command: Command[Any] | None) -> None:
    tasks = run.frontier.tasks
    waiting = pending.open_questions if tasks is pending.tasks else []
    ids, late = [question.id for question in waiting], questions.overdue(waiting)
    answers = {}
    if command and command.resumes:
        answers = questions.match(questions.under_present_ids(command.resume, run.state.books), ids)
    questions.refuse_late(answers, late, ids)
    if questions.NEXT_ASKED not in answers:
        if answers or late:
            questions.record_answers(run, answers | late)
    elif len(tasks) == 1 and not tasks[0].questions and not run.answers:
        # At a breakpoint before a node that asks, one resume both lets it run and answers it.
        run.answers.update(answers if command and command.resume is not None else {})


def _leads_to_pin(run: Run, task: Task, head: Head) -> bool:
    own_id = task.id or task_id(head.checkpoint.id, task.index)
    parts = {part for ns in run.root.pinned for part in ns.split("|")}
    return task.name in parts or f"{task.name}:{own_id}" in parts


def steer(run: Run, command: Command[Any], revises: bool = False) -> None:
    """Apply a command's update and goto to a step that is about to be taken up again."""
    assert run.log is not None
    if (outcome := _steering(run, command)) is not None:
        if outcome.writes:
            handover.note_edit(run, revises)
            for task in run.frontier.tasks:
                places.save(run.log, task)
        _steer(run, run.log, outcome)


def _steering(run: Run, command: Command[Any]) -> Outcome | None:
    if command.graph is not None:
        raise InvalidUpdateError("There is no parent graph")
    if command.update is None and not command.goto:
        if not command.resumes:
            raise EmptyInputError("Received empty Command input. Give it update, goto or resume.")
        return None
    outcome = read(run.plan, command, INPUT)
    coerce(run.plan, outcome)
    run.state.apply((outcome,), ends_step=False)
    run.state.sync()
    return outcome


def _steer(run: Run, log: Log, outcome: Outcome) -> None:
    tasks, planner = run.frontier.tasks, stored.Planner(run.plan, log.tree)
    waiting = {task.name for task in tasks if task.send is None}
    goto = [to for to in outcome.goto if not isinstance(to, str)]
    goto += sorted({to for to in outcome.goto if isinstance(to, str)} - waiting)  # type: ignore[arg-type]
    changed = changed_fields(log.tree, run.state.sync())
    edits: list[Any] = [pack(name, tree, log.tree) for name, tree in changed.items()]
    note = Steered(FORMAT, edits, [planner.target(to) for to in goto], run.settings.actor)
    assert log.head is not None
    stored.add_tasks(tasks, log.head, note.goto)
    log.note(note)


def check_still_fits(run: Run) -> None:
    plan, names, fields = run.plan, list(run.frontier.deferred), set()
    for task in run.frontier.tasks:
        names.append(task.name)
        if outcome := task.outcome:
            names += [getattr(to, "node", to) for to in (*outcome.goto, *(outcome.routes or ()))]
            fields |= {name for name, _ in outcome.writes}
        elif task.name == START:
            raise EmptyInputError("This run stopped before its input was stored. Pass it again.")
    for name in names:
        if name not in plan.nodes:
            raise InvalidRouteError(
                f"The thread is waiting at the node {name!r}, which this graph does not have. "
                + suggest(name, plan.targets, "")
                + " If it was renamed, say so: compile(renamed={old: new}). Or move the thread on "
                "with update_state(as_node=...)."
            )
    if unknown := fields - plan.fields.keys():
        raise InvalidUpdateError(
            f"A finished task of this thread wrote {sorted(unknown)}, which this graph's state "
            "does not declare. Resume it with a graph that does."
        )
