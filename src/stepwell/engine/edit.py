"""Editing a thread: `update_state` and `bulk_update_state`.

What an edit does to the pending tasks depends on the node that it is made as:
- one that is pending: the edit is that task's result, and its siblings stay;
- one that has just run: its routers decide again, and everything else stays;
- any other: the thread jumps there, and what was pending is abandoned.
With no node named, an edit to a step that has begun changes the values and nothing else.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.checkpoint.address import Address
from stepwell.constants import END, START
from stepwell.effects import Machine
from stepwell.engine import begin, handover, lifecycle, stored
from stepwell.engine.fan import DRIVERS_LOOP
from stepwell.engine.log import Log
from stepwell.engine.outcome import EDIT, coerce, read, read_input, suggest
from stepwell.engine.run import Run
from stepwell.engine.step import add_routes
from stepwell.engine.task import Outcome, Task, in_write_order
from stepwell.engine.work import perform
from stepwell.errors import InvalidUpdateError
from stepwell.journal.reader import Head
from stepwell.journal.records import ENDING, Checkpoint, seq_of
from stepwell.journal.structure import same
from stepwell.types import Send, StateUpdate

_INPUT, _COPY = "__input__", "__copy__"


def edit(run: Run, supersteps: Sequence[Sequence[StateUpdate]]) -> Machine[Any]:
    """Return the config of the new checkpoint. If any edit is refused, none is stored."""
    at, status = Address.of(run.settings.config), None
    run.ns, run.wants_output, run.loop = at.ns, False, (yield DRIVERS_LOOP)
    try:
        head = yield from lifecycle.claim(run, at)
        log = run.log
        assert log is not None
        if head is None and at.checkpoint_id:
            raise ValueError(f"Thread {at.thread_id!r} has no checkpoint {at.checkpoint_id}.")
        try:
            _load(run, head)
            begin.settle_in(run)
            for updates in supersteps:
                yield from _superstep(run, log, [StateUpdate(*update) for update in updates])
        except BaseException as error:
            log.discard()
            raise error if run.mask is None else run.mask.error(error) from error.__cause__
        if not at.ns:
            ending = run.state.books.get(ENDING) or {"status": "completed"}
            status = "waiting" if run.frontier.tasks else ending["status"]
            if run.frontier.tasks and log.session.thread.status == "undo failed":
                status = "undo failed"
        return at.config(run.checkpoint_id, run.parents)
    finally:
        if run.log is not None:
            yield from lifecycle.close(run, run.log, status)


def _load(run: Run, head: Head | None) -> None:
    begin.load(run, head, None if head is None or head.is_latest else seq_of(head.checkpoint.id))
    if head is None:
        run.state.fill(defaults=False)
        return
    pending = stored.pending(head, with_notes=head.is_latest)
    run.frontier.tasks, run.answers = pending.tasks, pending.answers
    run.parents, run.caller = head.checkpoint.parents, head.checkpoint.caller
    if not head.is_latest:
        for task in pending.tasks:
            task.id = ""


def _superstep(run: Run, log: Log, updates: list[StateUpdate]) -> Machine[None]:
    first, frontier = updates[0], run.frontier
    last = None if log.head is None else log.head.checkpoint
    if log.head is not None and log.head.is_latest:
        for task in frontier.tasks:
            task.id = run.task_id(task)
    if first.as_node in (_INPUT, _COPY) or (first.as_node == END and first.values is None):
        if len(updates) > 1:
            raise InvalidUpdateError(f"An update as {first.as_node} must be alone in its step.")
        return (yield from _special(run, log, first, last))
    run.step = max(run.step, 0)
    if len(updates) == 1 and first.as_node is None:
        updates = [first._replace(as_node=_inferred(run, last))]
    elif any(update.as_node is None for update in updates):
        raise InvalidUpdateError("as_node is required when applying multiple updates")
    edits = [_as_task(run, update, first.as_node is not None) for update in updates]
    names = {task.name for task in edits}
    pending = {task.name for task in frontier.tasks} & names
    if first.as_node is None and last is not None and names != {START} and last.nodes:
        pending = set()
    was_pending = list(frontier.tasks)
    ends_step = bool(pending) and _settle_siblings(run, updates)
    run.state.apply([task.outcome for task in edits if task.outcome], ends_step=False)
    run.state.fill(defaults=True)
    record = run.checkpoint("update", [task.name for task in edits if task.name != END])
    if log.head is not None and log.head.is_latest:
        record.results = [log.result(t) for t in edits if _takes_place_of(t, was_pending, pending)]
    for task in edits:
        if task.name != END:
            yield from perform(run, task, is_alone=True)
    if ends_step:
        record.routes = _end_step(run, edits)
    elif pending:
        _stand_in(run, updates, edits)
        record.nodes, record.routes = (last.nodes, last.routes) if last else ([], {})
    elif names == {END} or (last is not None and names <= set(last.nodes)):
        assert last is not None
        record.nodes, record.routes = last.nodes, _reroute(run, last, edits)
    else:
        frontier.advance(edits)
        record.routes = _routes_taken(edits)
    _let_edit_win(run, edits)
    _commit(run, log, record)


def _end_step(run: Run, edits: list[Task]) -> dict[str, list[str]]:
    for control in run.controls:
        control.step_finished(run, edits)
    done = [task for task in run.frontier.tasks if task.is_done]
    run.frontier.advance(in_write_order([*done, *edits]))
    return _routes_taken([*done, *edits])


def _routes_taken(tasks: Sequence[Task]) -> dict[str, list[str]]:
    routes: dict[str, list[str]] = {}
    for task in tasks:
        add_routes(routes, task)
    return routes


def _commit(run: Run, log: Log, record: Checkpoint) -> None:
    if not any(task.questions for task in run.frontier.tasks):
        run.answers.clear()
    log.commit(record, run.state.sync(), carries=True)


def _inferred(run: Run, last: Checkpoint | None) -> str:
    """The node that an edit is made as when it names none. END stands for no node at all."""
    plan, tasks = run.plan, run.frontier.tasks
    if last is None or (not last.nodes and last.source == "input" and plan.entry == START):
        return plan.entry
    if any(task.is_paused or task.outcome or task.calls for task in tasks):
        # A sent task does not read the state, so only its router can pass the edit on to it.
        sent = {task.name for task in tasks if task.send and not task.is_done}
        senders = [name for name, chosen in last.routes.items() if sent.intersection(chosen)]
        return senders[0] if len(senders) == 1 and senders[0] in plan.nodes else END
    if len(last.nodes) > 1:
        raise InvalidUpdateError(
            f"Ambiguous update, specify as_node: the last step ran {', '.join(last.nodes)}."
        )
    return last.nodes[0] if last.nodes and last.nodes[0] in plan.nodes else END


def _as_task(run: Run, update: StateUpdate, is_named: bool) -> Task:
    plan, name = run.plan, update.as_node or END
    if name not in plan.nodes and (name != END or is_named):
        raise InvalidUpdateError(
            f"Node {name} does not exist. "
            + suggest(name, plan.targets, "Name a node of the graph.")
        )
    task = Task(name, is_applied=True)
    if run.mask is not None:
        run.mask.learn_from(update.values)
    task.outcome = read(plan, update.values, EDIT)
    coerce(plan, task.outcome)
    return task


def _is_replaced(task: Task, updates: Sequence[StateUpdate]) -> bool:
    return any(u.as_node == task.name and u.task_id in (None, task.id) for u in updates)


def _takes_place_of(edit: Task, tasks: list[Task], pending: set[str]) -> bool:
    for task in tasks:
        if task.name == edit.name and task.name in pending:
            edit.index = task.index
            tasks.remove(task)
            return True
    return False


def _settle_siblings(run: Run, updates: Sequence[StateUpdate]) -> bool:
    """If the edit leaves no task of the step undone, apply the others' results and say so."""
    tasks = run.frontier.tasks
    if not all(task.is_done or _is_replaced(task, updates) for task in tasks):
        return False
    run.state.apply([t.outcome for t in in_write_order(tasks) if t.is_done and t.outcome])
    return True


def _stand_in(run: Run, updates: Sequence[StateUpdate], edits: Sequence[Task]) -> None:
    """Mark the replaced tasks done. What follows them still waits for their siblings."""
    for update, edit in zip(updates, edits, strict=True):
        assert edit.outcome is not None
        goto, routes = edit.outcome.goto, edit.outcome.routes
        for task in run.frontier.tasks:
            if _is_replaced(task, [update]):
                task.outcome = task.outcome if task.is_done and task.outcome else Outcome.of([])
                task.outcome.goto, task.outcome.routes = [*task.outcome.goto, *goto], routes
                task.error, task.questions, task.is_paused = None, (), False
                goto = routes = ()


def _reroute(run: Run, last: Checkpoint, edits: Sequence[Task]) -> dict[str, list[str]]:
    frontier, nodes = run.frontier, run.plan.nodes
    others = {n: to for n, to in last.routes.items() if all(n != edit.name for edit in edits)}
    routes = others | _routes_taken(list(edits))
    chosen = {to for edit in edits for to in last.routes.get(edit.name, ())}
    chosen -= {to for name in last.nodes if name in nodes for to in nodes[name].successors}
    chosen -= {to for targets in others.values() for to in targets}
    again = {to for targets in routes.values() for to in targets}
    targets = [
        to for e in edits if e.outcome for to in (*e.outcome.goto, *(e.outcome.routes or ()))
    ]
    kept = [t for t in frontier.tasks if t.name not in chosen or (t.name in again and not t.send)]
    if targets or chosen:
        dropped = [task for task in frontier.tasks if task.send and task not in kept]
        frontier.tasks = kept
        frontier.deferred = [name for name in frontier.deferred if name not in chosen]
        frontier.add(targets)
        _hand_over(frontier.tasks, [t for t in frontier.tasks if t.send and t not in kept], dropped)
    return routes


def _hand_over(tasks: list[Task], sent: list[Task], earlier: list[Task]) -> None:
    """A task that is sent again keeps its progress and its question, even with other input."""
    for is_exact in (True, False):
        for task in list(sent):
            assert task.send is not None
            old = next((one for one in earlier if _matches(one, task.send, is_exact)), None)
            if old is not None:
                sent.remove(task)
                earlier.remove(old)
                old.send, old.planned, old.index = task.send, None, task.index
                tasks[task.index] = old


def _matches(task: Task, send: Send, is_exact: bool) -> bool:
    return (
        task.send is not None
        and task.name == send.node
        and (not is_exact or same(task.send.arg, send.arg))
    )


def _let_edit_win(run: Run, edits: Sequence[Task]) -> None:
    """A finished task's write, which is applied later, must not undo the edit."""
    edited = {name for edit in edits if edit.outcome for name, _ in edit.outcome.writes}
    edited -= run.plan.reducers.keys()
    handover.note_edit(run, revises=True)
    for task in run.frontier.tasks:
        if (outcome := task.outcome) is not None:
            outcome.writes = [write for write in outcome.writes if write[0] not in edited]
            outcome.edits = {k: v for k, v in outcome.edits.items() if k not in edited}


def _special(run: Run, log: Log, update: StateUpdate, last: Checkpoint | None) -> Machine[None]:
    frontier = run.frontier
    if update.as_node == _INPUT:
        task = Task(run.plan.entry)
        task.outcome = read_input(run.plan, update.values, filters=False)
        frontier.tasks = [task]
        _commit(run, log, run.checkpoint("input", []))
    elif update.as_node == _COPY:
        if last is None:
            raise InvalidUpdateError("Cannot copy a non-existent checkpoint")
        record = run.checkpoint("fork", last.nodes)
        record.routes = last.routes
        _commit(run, log, record)
        if isinstance(update.values, list) and update.values:
            yield from _superstep(run, log, [StateUpdate(*one) for one in update.values])
    else:
        done = in_write_order([task for task in frontier.tasks if task.is_done])
        run.state.apply([task.outcome for task in done if task.outcome])
        frontier.advance(done)
        run.step = max(run.step, 0)
        _commit(run, log, run.checkpoint("update", []))
