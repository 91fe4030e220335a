"""The control that stands between a replay's tasks and their nodes.

Every task passes through `attempt_started`, which lets only a live node be called.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from msgspec import structs

from stepwell.backtest.comparing import Comparer
from stepwell.backtest.history import History, State
from stepwell.backtest.report import Backtest, Decision, Reuse
from stepwell.backtest.results import Inseparable, Whole, appended, names_of, rebased
from stepwell.backtest.sandbox import Halt
from stepwell.backtest.tape import Edit, Recorded, Tape, replayable, sent_to
from stepwell.constants import END, START
from stepwell.controls.edits import edited
from stepwell.engine.control import KEEPERS, Control, engage
from stepwell.engine.plan import Action, Router
from stepwell.engine.questions import record_answers
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.task import Outcome, Task
from stepwell.errors import GraphBubbleUp, GraphInterrupt
from stepwell.graph.compiled import CompiledStateGraph
from stepwell.journal.changes import equal
from stepwell.journal.codec import Tree, freeze, thaw
from stepwell.journal.records import EDITS, VERSION
from stepwell.journal.structure import clone
from stepwell.store.base import BaseStore
from stepwell.types import Interrupt


@dataclass(frozen=True)
class Changes:
    """What is different in a replay, by the path of each node."""

    nodes: Mapping[str, Action | None]
    """The nodes that run. None stands for the graph's own function."""
    routers: Mapping[str, Action]
    store: BaseStore | None


class Replay(Control):
    is_inherited = True

    def __init__(self, changes: Changes, history: History, result: Backtest) -> None:
        self.changes, self.history, self.result = changes, history, result
        self.tape = Tape(())
        self.inner: dict[str, Tape] = {}
        """For each subgraph node that is replayed node by node, by its task's id."""
        self.answers: dict[str, Tree] = {}
        """Found for questions that the run has just paused at."""
        self.unanswered: str | None = None
        self.edit: Edit | None = None
        """One that is due, or is being made."""
        self.reached: State = {}
        """The recorded state after the last step whose record was used."""
        self._comparers: dict[str, Comparer] = defaultdict(Comparer)
        """For the top-level graph and each subgraph, by its path."""

    def _tape_of(self, run: Run) -> Tape | None:
        """None for a graph that a live node calls, which is live too."""
        return self.tape if run.parent is None else self.inner.get(run.parent.id)

    def _stop(self, reason: str) -> NoReturn:
        self.result.stopped = self.result.stopped or reason
        raise Halt

    def loaded(self, run: Run) -> None:
        settings = run.settings
        settings.pause_before = settings.pause_after = ()
        settings.cache, settings.store = None, self.changes.store
        if run.parent is None:
            if self.answers:
                record_answers(run, self.answers)
            self.answers, self.unanswered = {}, None

    def started(self, run: Run) -> None:
        """A thread's first input may have been a `Command(goto=...)`."""
        first = self.tape.start if run.parent is None else None
        for task in run.frontier.tasks[:1]:
            if first is not None and task.name == START and task.outcome is not None:
                task.outcome.goto = first.step.goto(first.task)

    def step_starting(self, run: Run, tasks: Sequence[Task]) -> None:
        if (tape := self._tape_of(run)) is not None:
            if run.task_id(tasks[0]) not in tape.given and (edit := tape.edit_at(tasks)):
                self.edit = edit
                raise Halt
            tape.deal(run, tasks)

    def attempt_started(self, scope: Scope) -> None:
        run, task = scope.run, scope.task
        if (tape := self._tape_of(run)) is None:
            return
        path = tape.path + task.name
        if scope.failure is not None:
            self._stop(f"{path} failed with {scope.failure.error!r}")
        if path in self.changes.routers:
            _reroute(scope, self.changes.routers[path])
        if task.name == START and self.edit is None:
            tape.deal(run, [task])
        if task.outcome is not None:
            return
        recorded = tape.given.get(scope.id)
        if recorded is not None:
            old, new = (one.get(VERSION, 1) for one in (recorded.step.before, run.state.books))
            if old != new:
                self._stop(f"version {old} of the graph recorded {path}, and this is version {new}")
        if path in self.changes.nodes:
            if (action := self.changes.nodes[path]) is not None:
                scope.node = structs.replace(scope.node, action=action)
        elif not self._descends(scope, recorded, f"{path}/"):
            task.outcome = self._recorded_outcome(scope, recorded, path, self._comparers[tape.path])

    def _descends(self, scope: Scope, recorded: Recorded | None, path: str) -> bool:
        if scope.id in self.inner:
            return True
        action = scope.node.action
        if not isinstance(action.source, CompiledStateGraph) or action.source.plan.split:
            return False
        whole = self.history.line(f"{recorded.id}/0") if recorded else []
        line, _ = replayable(whole)
        tape = Tape(self.history.with_states(line), path)
        if recorded is None or recorded.task.is_handling or tape.edits or len(line) < len(whole):
            tape = Tape((), path)
        if tape.start is None:
            if not any(n.startswith(path) for n in (*self.changes.nodes, *self.changes.routers)):
                return False
            tape = Tape((), path)
        self.inner[scope.id] = tape
        return True

    def _recorded_outcome(
        self, scope: Scope, recorded: Recorded | None, path: str, comparer: Comparer
    ) -> Outcome:
        run = scope.run
        if recorded is None:
            self._stop(f"{path} has no recorded result")
        try:
            found = recorded.step.outcome(run.plan, recorded.task)
        except Inseparable as error:
            self._stop(f"the record does not tell what {path} did to {error} from what others did")
        if found is None:
            # The recorded run got no further either.
            raise Halt
        if unknown := {*dict(found.writes), *found.edits} - run.plan.fields.keys():
            self._stop(f"{path} wrote {min(unknown)!r}, which this graph's state does not have")
        if changed := _changed_input(scope, recorded, comparer):
            self.result.stale.append(Reuse(path, tuple(changed)))
        outcome = _on_this_state(scope, found, recorded.step.before, comparer)
        outcome.goto, outcome.parent = list(found.goto), found.parent
        if found.is_handled:
            outcome.is_handled, outcome.routes = True, ()
        if entries := found.marks.get("edit"):
            engage(run, KEEPERS[EDITS])
            scope.plan = edited(run.plan, [*run.state.books.get(EDITS, ()), *entries])
            outcome.marks = {"edit": entries}
            if path in self.changes.routers:
                _reroute(scope, self.changes.routers[path])
        plan = scope.plan or run.plan
        if missing := names_of(outcome.goto) - plan.targets:
            self._stop(f"{path} went to {min(missing)!r}, which this graph does not have")
        return outcome

    def step_finished(self, run: Run, tasks: Sequence[Task]) -> None:
        """An input with no router after it makes no attempt."""
        is_input = run.parent is None and self.edit is None and tasks[0].name == START
        if is_input and (first := self.tape.start) is not None and first.step.end is not None:
            self.reached = first.step.end.tree

    def node_returned(self, scope: Scope, outcome: Outcome) -> None:
        outcome.pauses = False

    def attempt_ended(self, scope: Scope, error: BaseException | None) -> None:
        if (tape := self._tape_of(scope.run)) is None:
            return
        path, recorded = tape.path + scope.task.name, tape.given.get(scope.id)
        if isinstance(error, GraphInterrupt):
            if scope.id not in self.inner or scope.task.outcome is not None:
                for question in error.interrupts:
                    self._answer(path, recorded, question)
        elif error is None and self.edit is not None:
            self._compare(scope, path, set(self.edit.routes), set(self.edit.routes))
        elif error is None and recorded and (routes := recorded.step.routes(recorded.task)):
            goto, end = names_of(recorded.step.goto(recorded.task)), recorded.step.end
            self._compare(scope, path, routes[0] | goto, routes[1] | goto)
            if scope.run.parent is None and end is not None:
                self.reached = end.tree

    def _answer(self, path: str, recorded: Recorded | None, question: Interrupt) -> None:
        """With the recorded answer to the same question, or else to the node's next one."""
        left, value = list(recorded.questions.values()) if recorded else [], freeze(question.value)
        found = next((one for one in left if equal(one.value, value)), left[0] if left else None)
        if recorded is not None and found is not None and found.id in self.history.answers:
            del recorded.questions[found.id]
            self.answers[question.id] = self.history.answers[found.id]
            if not equal(found.value, value):
                self.result.stale.append(Reuse(path, ("its question",)))
        elif found is None or (recorded is not None and recorded.step.end is not None):
            self.unanswered = f"{path} asks a question that has no recorded answer"

    def _compare(self, scope: Scope, path: str, least: set[str], most: set[str]) -> None:
        outcome, always = scope.task.outcome, set(scope.node.successors)
        assert outcome is not None
        chosen = names_of([*outcome.goto, *(outcome.routes or ())])
        if not least - always <= chosen - always <= most:
            why = tuple(thaw(outcome.marks.get("why", [])))
            old, new = (tuple(sorted(names | always)) for names in (most, chosen))
            self.result.decisions.append(Decision(path, old, new, why))

    def recover(self, run: Run, error: Exception) -> bool:
        """Raising here keeps the error from the control that would begin to undo."""
        if run.parent is None and not isinstance(error, GraphBubbleUp):
            raise error
        return False


def _reroute(scope: Scope, action: Action) -> None:
    plan, name = scope.plan or scope.run.plan, scope.node.name
    old = plan.nodes[name].routers[0]
    direct: dict[Any, tuple[str, ...]] = {END: (), **{node: (node,) for node in plan.targets}}
    # It may answer as the old router did, or name any node.
    ends = {**{node: node for node in direct}, **(old.path_map or {})}
    routers = (Router(action, old.shape, ends, {**direct, **old.shortcuts}),)
    scope.node = structs.replace(scope.node, routers=routers)
    if scope.plan is not None:
        scope.plan = replace(plan, nodes=plan.nodes | {name: scope.node})


def _changed_input(scope: Scope, recorded: Recorded, comparer: Comparer) -> list[str]:
    run, shape, send = scope.run, scope.node.shape, recorded.task.send
    if send is not None:
        old, new = freeze(send.arg), freeze(sent_to(run, scope.task))
        is_keyed = type(old) is type(new) is dict and "$" not in old | new
        return Comparer().differing(*((old, new) if is_keyed else ({"Send": old}, {"Send": new})))
    seen = set(shape.names) - shape.hidden
    trees = recorded.step.before, run.state.tree or {}
    return comparer.differing(*({n: tree[n] for n in seen & tree.keys()} for tree in trees))


def _on_this_state(scope: Scope, found: Outcome, before: State, comparer: Comparer) -> Outcome:
    """A copy of what a task wrote and edited when the state was `before`."""
    values, now = scope.run.state.values, scope.run.state.tree or {}

    def carried(name: str, value: Any, is_edit: bool) -> Any:
        if isinstance(value, Whole):
            new = appended(before.get(name), value.tree) if type(now.get(name)) is list else None
            if new is not None and (is_edit or comparer.alike(name, before[name], now[name])):
                return [*values[name], *thaw(new)]
        value = thaw(value.tree) if isinstance(value, Whole) else clone(value)
        return rebased(before, values, name, value) if is_edit else value

    writes = [(n, carried(n, v, False)) for n, v in _without_echoes(scope, found, before)]
    return Outcome(writes, writes, {n: carried(n, v, True) for n, v in found.edits.items()})


def _without_echoes(scope: Scope, found: Outcome, before: State) -> list[tuple[str, Any]]:
    """A node that returned the whole state must not put back the values that it was given."""
    plan, shape = scope.run.plan, scope.node.shape
    given = (set(shape.names) - shape.hidden - plan.reducers.keys()) & before.keys()
    if not scope.node.action.is_graph and not given <= dict(found.writes).keys():
        return found.writes
    return [
        (name, value)
        for name, value in found.writes
        if name not in given
        or not equal(value.tree if isinstance(value, Whole) else freeze(value), before[name])
    ]
