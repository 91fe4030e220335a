"""A checkpoint as `get_state` and `get_state_history` show it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwell.checkpoint import address
from stepwell.checkpoint.address import Address
from stepwell.engine import stored
from stepwell.engine.events import results
from stepwell.engine.plan import Plan
from stepwell.engine.state import pick, with_finished
from stepwell.engine.task import Task
from stepwell.journal.codec import THAWERS, thaw
from stepwell.journal.reader import Head
from stepwell.journal.records import EDITS, task_id
from stepwell.types import PregelTask, StateSnapshot


def snapshot(
    plan: Plan, at: Address, head: Head, is_current: bool, state_of: Callable[[Task, str], Any]
) -> StateSnapshot:
    """A current snapshot includes what the step after the checkpoint has done so far.

    `state_of` is given a task and its id, and returns the state of its subgraph, if any.
    """
    THAWERS.update(plan.thawers)
    record, pending = head.checkpoint, stored.pending(head)
    if not is_current:
        del pending.tasks[len(record.next) :]
    values = {name: thaw(head.tree[name]) for name in plan.fields if name in head.tree}
    tasks = waiting = pending.tasks
    if len(tasks) > 1:
        tasks = waiting = sorted(tasks, key=lambda task: _position(plan, task))
    if is_current:
        values |= {name: value for name, value in pending.edits.items() if name in plan.fields}
        values = with_finished(plan, values, tasks)
        # Tasks that are all done, in a step that was not committed, must not look like the end.
        waiting = [task for task in tasks if not task.is_done] or tasks
    written = {result.task: stored.writes_of(result.writes, head.tree) for result in head.results}
    shown = []
    for task in tasks:
        own_id = task.id or task_id(record.id, task.index)
        writes = written.get(task.index, task.outcome.shown if task.outcome else None)
        is_open = not is_current or not task.is_done
        asked = [
            q for q in task.questions if is_open and not (is_current and q.id in pending.answers)
        ]
        shown.append(
            PregelTask(
                own_id,
                task.name,
                ("__pregel_pull", task.name) if task.name == plan.entry else task.path,
                None if task.index in written and not task.is_handling else task.stored_error,
                tuple(asked),
                state_of(task, own_id),
                None if writes is None else results(writes, plan.only_field or plan.fields),
            )
        )
    return StateSnapshot(
        pick(values, plan.only_field or plan.fields),
        tuple(task.name for task in waiting),
        at.config(record.id, record.parents),
        address.metadata(record)
        | ({"graph_edits": thaw(edits)} if (edits := head.tree.get(EDITS)) else {}),
        address.timestamp(record.at),
        at.parent_config(record),
        tuple(shown),
        tuple(question for task in shown for question in task.interrupts),
    )


def _position(plan: Plan, task: Task) -> tuple[bool, int]:
    node = plan.nodes.get(task.name)
    is_pulled = task.send is None
    return is_pulled, node.position if is_pulled and node else task.index
