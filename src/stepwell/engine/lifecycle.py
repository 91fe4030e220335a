"""A run from its claim to its release."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from stepwell.checkpoint.address import Address
from stepwell.checkpoint.heads import Recent
from stepwell.checkpoint.session import Session
from stepwell.effects import Machine
from stepwell.engine import begin
from stepwell.engine.control import KEEPERS
from stepwell.engine.log import Log
from stepwell.engine.run import Run
from stepwell.engine.state import State, pick, with_finished
from stepwell.errors import (
    BudgetExceededError,
    ConcurrencyError,
    GraphDrained,
    GraphInterrupt,
    InterruptTimeoutError,
    NodeTimeoutError,
    ParentCommand,
    is_invalid_resume,
)
from stepwell.journal.changes import diff
from stepwell.journal.reader import Head
from stepwell.journal.tracker import Tracker

_TIMEOUTS = (InterruptTimeoutError, NodeTimeoutError)


def execute(run: Run, given: Any) -> Machine[Any]:
    """Run to the end or to a pause, and return the output. A subgraph raises its pause."""
    if run.mask is None and run.watchers is None:
        return _hold_and_run(run, given, run.wants_output)
    return _observed(run, given)


def _observed(run: Run, given: Any) -> Machine[Any]:
    span = None
    if run.mask is not None:
        run.mask.learn_from(given)
    try:
        if run.watchers is not None:
            span = yield from run.watchers.open(run, given)
        output = yield from _hold_and_run(run, given, run.wants_output or span is not None)
        if span is not None and run.events is not None:
            # Callbacks must hear of the last chunk before they hear of the end.
            yield from run.events.publish()
    except BaseException as raised:
        error = raised if run.mask is None else run.mask.error(raised)
        if span is not None:
            yield span.fail(error)
        if error is raised:
            raise
        raise error from None
    if span is not None:
        yield span.end(output)
    return output


def _hold_and_run(run: Run, given: Any, wants_output: bool) -> Machine[Any]:
    status, failure, run.is_running = None, None, True
    try:
        if run.settings.saver is None:
            begin.without_journal(run, given)
        else:
            yield from _begin(run, given)
        status = "failed"
        for control in run.controls:
            control.started(run)
        while True:
            try:
                yield from run.steps()
                break
            except Exception as error:
                if not _is_diverted(run, error):
                    raise
        for control in run.controls:
            control.done(run)
        status = run.done_as
    except GraphInterrupt as pause:
        status = "waiting"
        _paused(run, pause)
    except BaseException as error:
        status, failure = status and _status_after(run, error), error
        if status is None and run.log is not None and run.parent is None:
            run.log.discard()
        raise
    finally:
        try:
            if run.log is not None:
                yield from close(run, run.log, status)
        finally:
            _ended(run, status, failure)
    return _output(run) if wants_output else None


def _paused(run: Run, pause: GraphInterrupt) -> None:
    run.interrupts = pause.interrupts
    if run.events is not None:
        run.events.paused(pause.interrupts)
    if run.parent is not None:
        raise pause


def _ended(run: Run, status: str | None, failure: BaseException | None) -> None:
    run.is_running = False
    if status is not None:
        if run.events is not None:
            run.events.deliver()
        for control in run.controls:
            control.ended(run, status, failure)


def _is_diverted(run: Run, error: Exception) -> bool:
    run.failed_as = "timed out" if isinstance(error, _TIMEOUTS) else "failed"
    shown = error if run.mask is None else run.mask.error(error)
    assert isinstance(shown, Exception)
    if not any(control.recover(run, shown) for control in run.controls):
        return False
    run.is_cancelled = False
    return True


def _status_after(run: Run, error: BaseException) -> str:
    if isinstance(error, GraphDrained) or not isinstance(error, Exception):
        run.is_cancelled = True
        return "cancelled"
    if isinstance(error, ParentCommand) and run.parent is not None:
        return "completed"
    if is_invalid_resume(error) and run.failed_as == "failed":
        return "waiting"
    return "over budget" if isinstance(error, BudgetExceededError) else run.failed_as


def _begin(run: Run, given: Any) -> Machine[None]:
    if run.parent is not None:
        return (yield from begin.nested(run, given))
    at = Address.of(run.settings.config)
    if at.ns and (above := run.settings.config["configurable"].get("checkpoint_map")):
        run.pinned = {**above, at.ns: at.checkpoint_id} if at.checkpoint_id else dict(above)
    at = Address(at.thread_id, "", run.pinned.get("") if at.ns else at.checkpoint_id)
    yield from begin.top_level(run, given, at, (yield from claim(run, at)))
    assert run.log is not None
    run.log.session.is_tentative = False


def claim(run: Run, at: Address) -> Machine[Head | None]:
    """Take the thread, and load the checkpoint that `at` names into the run's state."""
    settings, saver = run.settings, run.settings.saver
    assert saver is not None
    session = Session(saver.desk, at.thread_id, run.plan.name)
    run.log = Log(run, session)
    yield from session.open(settings.waits)
    if settings.shape is not None and settings.shape.key not in saver.shapes.stored:
        yield saver.io(partial(saver.shapes.put, settings.shape))
    recent = saver.heads.get(session.thread)
    latest = recent.head if recent is not None and recent.seq == session.seq else None
    if latest is None and session.seq and (settings.expect_head or at == Address(at.thread_id)):
        latest = yield saver.io(partial(saver.load, Address(at.thread_id), session.thread))
    saver.heads.put(at.thread_id, None)
    found = latest and latest.checkpoint.id
    if settings.expect_head is not None and found != settings.expect_head:
        raise ConcurrencyError(
            f"Thread {at.thread_id!r} has moved: its head is {found}, not {settings.expect_head}. "
            "Read it again, and decide on what it holds now."
        )
    if at != Address(at.thread_id):
        head: Head | None = yield saver.io(partial(saver.load, at))
        if head is not None and not head.is_latest and not at.ns:
            for keeper in set(KEEPERS.values()):
                yield from keeper.branching(run, head)
        return head
    if recent is not None and recent.tracker is not None and recent.user is run.plan.fields:
        run.state, recent.tracker = State(run.plan, recent.tracker), None
    return latest


def close(run: Run, log: Log, status: str | None) -> Machine[None]:
    session, saver = log.session, run.settings.saver
    assert saver is not None
    try:
        if session.error is None:
            log.save_last()
    finally:
        if run.parent is not None:
            session.busy.discard(run.ns)
            if session.is_open and not run.is_its_node:
                yield from log.flush()
        elif session.holds_claim:
            closing = session.close(status, log.metadata, _earliest_deadline(run))
            yield from (
                log.reporting(closing, time.time_ns()) if status and run.controls else closing
            )
    head = log.head
    if status and not run.ns and session.error is None and head and head.end == session.sealed:
        tracker = _reusable(run, head) if status in ("completed", "waiting") else None
        # Chats aside, most threads have one run. If there is another, that makes the copy.
        is_likely_last = status == "completed" and not (session.thread.seq or run.plan.coerces)
        if tracker and run.wants_output and is_likely_last:
            tracker, run.gives_values = None, True
        recent = Recent(session.thread.epoch, session.seq, head, tracker, run.plan.fields)
        run.leaves = partial(saver.heads.put, session.thread_id, recent)
        if not run.wants_output:
            run.leaves()


def _earliest_deadline(run: Run) -> float | None:
    waiting = [q for task in run.frontier.tasks if not task.is_done for q in task.questions]
    due = [q.deadline.timestamp() for q in waiting if q.deadline and q.id not in run.answers]
    return min(due, default=None)


def _reusable(run: Run, head: Head) -> Tracker | None:
    tracker = run.state.tracker
    if tracker is None or run.plan.untracked or run.state.is_exposed:
        return None
    return None if diff(head.tree, tracker.tree) else tracker


def _output(run: Run) -> Any:
    """Once the head is left in the cache, the next run may take the live values. So copy first."""
    try:
        if not run.has_output and not run.interrupts:
            return None
        keys, state = run.output_keys, run.state
        if run.interrupts is not None and any(task.is_done for task in run.frontier.tasks):
            values = with_finished(run.plan, state.export(run.plan.fields), run.frontier.tasks)
        elif run.log and run.parent is None and not run.gives_values:
            values = state.export(keys)
        else:
            values = state.values
            if run.log and run.parent and not run.is_its_node:
                state.expose(run.plan.reducers)
        return pick(values, run.single_key or keys)
    finally:
        if run.leaves is not None:
            run.leaves()
