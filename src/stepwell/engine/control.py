"""How a feature takes part in a run without the step loop knowing of it.

A control is told of each stage. What it must remember goes into the run's books: plain data that
is stored beside the state, under keys that begin with two underscores. A run with no controls
pays nothing for this.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepwell.engine.task import Destination, Outcome, Task, in_write_order

if TYPE_CHECKING:
    from stepwell.effects import Effect
    from stepwell.engine.run import Run
    from stepwell.engine.scope import Scope
    from stepwell.journal.reader import Head


class Control:
    is_inherited = False
    """It also takes part in the runs of subgraphs."""
    awaits_siblings = False
    """When a task fails, those beside it that have begun are not cancelled."""
    rank = 0
    """Controls are shown a loaded thread in this order, since one may need another's work."""

    def branching(self, run: Run, head: Head) -> Iterable[Effect]:
        """The run will leave the thread at this earlier checkpoint. Every keeper is told."""
        return ()

    def loaded(self, run: Run) -> None:
        """The thread has been read, with its pending tasks if the run goes on with them."""

    def new_input(self, run: Run, given: Any) -> None:
        """Input is about to be applied."""

    def started(self, run: Run) -> None:
        """The first step is about to begin."""

    def step_starting(self, run: Run, tasks: Sequence[Task]) -> None: ...

    def attempt_started(self, scope: Scope) -> None:
        """This and the next two are called on the thread or in the task that does the attempt."""

    def node_returned(self, scope: Scope, outcome: Outcome) -> None: ...

    def attempt_ended(self, scope: Scope, error: BaseException | None) -> None: ...

    def step_finished(self, run: Run, tasks: Sequence[Task]) -> None:
        """The updates are applied. The next tasks are not yet planned, and nothing is committed."""

    def stored(self, run: Run, began_ns: int) -> None:
        """A write to the store, begun at that `time.time_ns()`, has ended."""

    def recover(self, run: Run, error: Exception) -> bool:
        """The steps have raised. Return True, after `divert`, to have them go on."""
        return False

    def done(self, run: Run) -> None:
        """No task is left."""

    def ended(self, run: Run, status: str, error: BaseException | None) -> None:
        """A run that has started is over, and its last write is done."""


KEEPERS: dict[str, Control] = {}
"""For a book's key, the control that every run which finds that book must have."""


def engage(run: Run, control: Control) -> None:
    if control not in run.controls:
        run.controls += (control,)


def divert(run: Run, targets: Callable[[], Sequence[Destination]], why: str) -> None:
    """Commit a step that keeps what finished tasks wrote, drops the rest, and goes to `targets`."""
    state, frontier = run.state, run.frontier
    tasks = [task for task in in_write_order(frontier.tasks) if not task.is_applied]
    for task in tasks:
        if task.outcome is not None:
            # That may be the very failure that the run is being diverted for.
            with suppress(Exception):
                state.apply_or_rewind([task.outcome], ends_step=False)
    frontier.tasks, frontier.joins, frontier.deferred = [], {}, []
    frontier.add(targets())
    run.answers.clear()
    run.is_resuming = run.has_output = True
    record = run.checkpoint("loop", [])
    if run.log is not None:
        record.marks = {"why": [{"reason": why}]}
        run.log.commit(record, state.sync())
