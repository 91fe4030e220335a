"""The step loop.

Invariants:
- A step's tasks all see the state of the checkpoint before it. Their updates apply together.
- Nothing of a step is queued in the journal as a checkpoint until all of it has been checked.
- What is queued is stored before the next step's tasks start, and before a stream reports it.
- However a run ends, it stores what has finished and gives up its claim.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from stepwell.constants import START
from stepwell.effects import Machine
from stepwell.engine import step as steps
from stepwell.engine.call import Cancelled
from stepwell.engine.frontier import Frontier
from stepwell.engine.log import Log, new_nonce
from stepwell.engine.plan import Plan
from stepwell.engine.questions import derived_id
from stepwell.engine.scope import FIRST_USE, Scope
from stepwell.engine.settings import DEFAULT_RECURSION_LIMIT, Settings
from stepwell.engine.state import State
from stepwell.engine.task import NOTHING, Task, in_write_order
from stepwell.engine.work import perform
from stepwell.errors import GraphDrained, GraphInterrupt, GraphRecursionError
from stepwell.journal import records
from stepwell.journal.codec import Tree
from stepwell.journal.records import FORMAT, Checkpoint
from stepwell.types import Interrupt

if TYPE_CHECKING:
    import asyncio

    from stepwell.engine.contribution import Contribution
    from stepwell.engine.control import Control
    from stepwell.engine.events import Events
    from stepwell.engine.handover import Revised
    from stepwell.engine.sink import Sink
    from stepwell.engine.tracing import Watchers


class Mask(Protocol):
    """Takes secrets out of what leaves a run."""

    names: frozenset[str]

    def learn_from(self, given: Any) -> None: ...

    def value(self, value: Any) -> Any: ...

    def error(self, error: BaseException) -> BaseException: ...


class Run(Struct, eq=False, weakref=True):
    """One call of one graph."""

    plan: Plan
    settings: Settings
    state: State
    frontier: Frontier
    context: Context
    output_keys: Sequence[str]
    single_key: str | None
    """Set if the output is this field's value in place of a dict."""
    controls: tuple[Control, ...]
    answers: dict[str, Tree] = {}
    step: int = -1
    """The number of the next checkpoint."""
    stop: int = 0
    log: Log | None = None
    events: Events | None = None
    watchers: Watchers | None = None
    gate: Sink | None = None
    loop: asyncio.AbstractEventLoop | None = None
    """Set under the async driver."""
    interrupts: Sequence[Interrupt] | None = None
    """Set if the run has paused."""
    pinned: dict[str, str] = {}
    """The checkpoints that the caller asked subgraphs to start from, by namespace."""
    is_running: bool = False
    is_cancelled: bool = False
    is_resuming: bool = False
    has_output: bool = False
    wants_output: bool = True
    gives_values: bool = False
    """Its output is the live values themselves, for which it has no more use."""
    mask: Mask | None = None
    failure: Exception | None = None
    """What is being undone."""
    done_as: str = "completed"
    failed_as: str = "failed"
    leaves: Callable[[], None] | None = None

    # These are set in a subgraph.
    parent: Scope | None = None
    ns: str = ""
    parents: Mapping[str, str] = NOTHING
    caller: str = ""
    contribution: Contribution | None = None
    revised: Revised | None = None
    is_its_node: bool = False
    """It is all that its parent's task does, so nothing happens between its end and that task's."""

    _nonce: str = ""

    @classmethod
    def of(cls, plan: Plan, settings: Settings) -> Run:
        state, frontier = State(plan), Frontier(plan)
        return cls(
            plan,
            settings,
            state,
            frontier,
            copy_context(),
            plan.output.names,
            plan.only_field,
            plan.controls,
        )

    @property
    def root(self) -> Run:
        return self if self.parent is None else self.parent.run.root

    def replan(self, plan: Plan) -> None:
        """Go on with other nodes and edges over the same fields."""
        self.plan = self.frontier.plan = plan
        self.controls += tuple(control for control in plan.controls if control not in self.controls)

    def book(self, key: str, value: Tree, appends: bool = False) -> None:
        """Change a book in the middle of a step, and queue a note of the change."""
        with FIRST_USE:
            books = self.state.books
            books[key] = [*books.get(key, ()), *value] if appends else value
            # Before a branch's first checkpoint, a note would fall to the branch that is left.
            if self.log is not None and self.log.head is not None and self.log.head.is_latest:
                self.log.note(records.Booked(FORMAT, key, value, appends))

    def limit_steps(self) -> None:
        limit = self.settings.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        if limit < 1:
            raise ValueError("recursion_limit must be at least 1")
        self.stop = self.step + limit + 1

    def steps(self) -> Machine[None]:
        """Run until no task is left. A pause is raised as `GraphInterrupt`."""
        frontier, settings, log, events = self.frontier, self.settings, self.log, self.events
        may_pause = not self.is_resuming
        while True:
            tasks = frontier.tasks
            if self.step > self.stop:
                raise self._too_many_steps()
            if not tasks:
                return
            if not (first := tasks[0]).is_applied:
                if settings.pause_before and may_pause:
                    _pause_at(settings.pause_before, tasks)
                if settings.control.drain_reason is not None or self.controls:
                    self._before_step(tasks)
                if log is not None and log.flushes:
                    yield from log.flush()
                if events is not None:
                    yield from events.step_started(tasks)
                if self.is_cancelled or self.parent is not None:
                    self._check_wanted()
            is_alone = len(tasks) == 1 and (settings.step_timeout is None or first.is_applied)
            if not is_alone:
                yield from steps.in_parallel(self, tasks)
            elif not (first.is_applied and first.is_done):
                try:
                    yield from perform(self, first, True)
                except BaseException as error:
                    steps.stopped(self, first, error)
                    raise
            may_pause = True
            if self._finish(tasks, is_alone) or settings.pause_after:
                _pause_at(settings.pause_after, tasks)

    def _check_wanted(self) -> None:
        if self.is_cancelled:
            raise Cancelled
        if self.parent is not None:
            self.parent.check()

    def _before_step(self, tasks: list[Task]) -> None:
        if self.settings.control.drain_reason is not None:
            raise GraphDrained(self.settings.control.drain_reason)
        for control in self.controls:
            control.step_starting(self, tasks)

    def _finish(self, tasks: list[Task], is_alone: bool) -> bool:
        """Turn a step whose tasks are done into a checkpoint. Say whether a node asked to pause."""
        ordered, pauses = tasks if is_alone else in_write_order(tasks), False
        for task in ordered:
            outcome = task.outcome
            assert outcome is not None
            if outcome.pauses:
                pauses = True
            if outcome.parent:
                raise steps.to_parent(self, ordered)
            if not self.has_output:
                self.has_output = steps.writes_any(outcome, self.output_keys)
        if not is_alone:
            steps.apply_together(self, ordered)
        events = self.events
        staged = 0 if events is None else events.step_ending(tasks)
        try:
            if self.controls:
                for control in self.controls:
                    control.step_finished(self, ordered)
            if self.log is None:
                self.frontier.advance(ordered)
                self.step += 1
            else:
                steps.commit(self, self.log, ordered)
        except Exception as error:
            steps.refuse(self, tasks, error)
            if events is not None:
                events.retract(staged)
            raise
        if events is not None:
            events.step_ended(tasks)
        return pauses

    def checkpoint(self, source: Any, nodes: list[str]) -> Checkpoint:
        """Begin the next record."""
        step = self.step
        self.step = step + 1
        return Checkpoint(FORMAT, step, time.time_ns() // 1000, "", "", 0, source, nodes)

    def _too_many_steps(self) -> GraphRecursionError:
        limit = self.settings.config.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        return GraphRecursionError(
            f"Recursion limit of {limit} reached without hitting a stop condition. Look for a loop "
            "that never ends, or raise `recursion_limit` in the config."
        )

    @property
    def checkpoint_id(self) -> str:
        log = self.log
        if log is not None and log.unsaved is None and log.head is not None:
            return log.head.checkpoint.id
        with FIRST_USE:
            # A subgraph that stores nothing starts over on resume, and must get the same ids again.
            is_derived = self.caller and log is None
            self._nonce = self._nonce or (
                derived_id(self.caller)[19:] if is_derived else new_nonce()
            )
        return records.checkpoint_id(self.step + 1, self._nonce)

    def task_id(self, task: Task) -> str:
        return task.id or records.task_id(self.checkpoint_id, task.index)

    def triggers(self, task: Task) -> tuple[str, ...]:
        if task.name == self.plan.entry:
            return (START,)
        return ("__pregel_push",) if task.send else self.plan.nodes[task.name].triggers

    @property
    def metadata(self) -> dict[str, Any]:
        config = self.settings.config
        given = config.get("configurable", {})
        shown = {
            key: given[key] for key in ("thread_id", "assistant_id", "graph_id") if key in given
        }
        if self.ns:
            shown["checkpoint_ns"] = self.ns
        return {**shown, **config.get("metadata", {})}

    def previous(self) -> Any:
        return self.state.export(["previous"]).get("previous") if self.plan.split else None


def _pause_at(names: Any, tasks: list[Task]) -> None:
    for task in tasks:
        is_named = task.name != START and (names == "*" or task.name in names)
        if is_named or (task.outcome is not None and task.outcome.pauses):
            raise GraphInterrupt(())
