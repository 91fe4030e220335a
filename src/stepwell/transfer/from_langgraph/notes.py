"""What the tasks of one LangGraph checkpoint have done, as Stepwell's notes and results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from stepwell.constants import START
from stepwell.engine import outcome as outcomes
from stepwell.engine import state as states
from stepwell.engine import stored
from stepwell.engine.plan import Plan
from stepwell.engine.task import Outcome
from stepwell.journal import records
from stepwell.journal.changes import SHORT_TEXT, equal
from stepwell.journal.codec import Tree, freeze, thaw
from stepwell.journal.records import FORMAT, Note, Planned, Result, Target, Written
from stepwell.journal.writes import pack
from stepwell.transfer.arrival import Unmovable
from stepwell.transfer.from_langgraph.asking import Asking
from stepwell.transfer.from_langgraph.outline import (
    ASKED,
    BRANCH,
    CALLER,
    ERROR,
    HANDLED,
    RETURNED,
    SENDS,
    Step,
    field_of,
)
from stepwell.transfer.from_langgraph.program import needs_graph
from stepwell.transfer.from_langgraph.source import Saved
from stepwell.transfer.from_langgraph.tasks import Tasks, Work
from stepwell.transfer.from_langgraph.tools import without_state
from stepwell.transfer.from_langgraph.values import Values
from stepwell.types import Send

State = dict[str, Tree]


class Progress:
    """One checkpoint with its values and its tasks' writes."""

    def __init__(self, step: Step, saved: Saved, tasks: Tasks, values: Values) -> None:
        self.step, self.saved, self.tasks = step, saved, tasks.of[step]
        self.plan, self.is_live = tasks.plan(step), step in tasks.live
        self.tree: State = {}
        self._values, self._asking = values, Asking(tasks, values)
        self._written: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        for task_id, channel, blob in saved.writes:
            self._written[task_id].append((channel, blob))

    @property
    def is_done(self) -> bool:
        return all(task.is_done for task in self.tasks)

    def _writes(self, task_id: str) -> list[tuple[str, Any]]:
        named = ((field_of(channel), blob) for channel, blob in self._written.get(task_id, ()))
        return [(name, self._values.value(blob)) for name, blob in named if name is not None]

    def _on(self, task_id: str, wanted: str) -> list[Any]:
        written = self._written.get(task_id, ())
        return [self._values.value(blob) for channel, blob in written if channel == wanted]

    def updates(self) -> list[tuple[str, Any]]:
        """The step's writes to the state, in the order in which they apply."""
        ordered = sorted((t for t in self.tasks if t.is_done), key=lambda task: task.is_sent)
        ids = [CALLER, *(task.finisher.source_id for task in ordered)]
        return [write for task_id in ids for write in self._writes(task_id)]

    def planned(self) -> list[Target]:
        """A task keeps its id only if something depends on that."""
        channels = self.saved.channel_values
        sends = iter([*self._values.value(channels.get(SENDS, ())), *self._on(CALLER, SENDS)])
        targets: list[Target] = []
        for task in self.tasks:
            if task.is_sent:
                target = _planned(next(sends), self.tree)
            elif self.step.has_input and task.node == self.step.space.entry != START:
                target = Planned(task.node, self._values.tree(channels[START]))
            else:
                target = Planned(task.node)
            if task.node != START and (task.writer.signals or task.calls or task.subgraphs):
                target.id = task.id
            targets.append(task.node if target == Planned(task.node) else target)
        return targets

    def results(self, state: State, with_routes: bool) -> list[Result]:
        """Told by reference to `state`. Routes matter only while the step is not committed."""
        found = []
        for index, task in enumerate(self.tasks):
            if task.is_done:
                task_id = task.finisher.source_id
                writes = [_written(name, value, state) for name, value in self._writes(task_id)]
                found.append(result := Result(index, [*writes], handled=task.handler is not None))
                if with_routes:
                    result.routes = None if task.is_unrouted else []
                    channels = task.finisher.writer.channels
                    nodes = sorted(c.removeprefix(BRANCH) for c in channels if c.startswith(BRANCH))
                    sends = [_planned(send, state) for send in self._on(task_id, SENDS)]
                    result.goto = [*nodes, *sends]
        return found

    def gotos(self, after: Progress, upcoming: list[Target]) -> Iterator[Tree]:
        """What neither an edge nor a router explains, as the checkpoint after it marks that."""
        for index, task in enumerate(self.tasks):
            node = self.plan.nodes.get(task.node) if self.plan else None
            if node is None or node.routers or not task.is_done:
                continue
            channels = sorted(c for c in task.finisher.writer.channels if c.startswith(BRANCH))
            names = [channel.removeprefix(BRANCH) for channel in channels]
            targets: list[Tree] = [name for name in names if name not in node.successors]
            if sends := self._on(task.finisher.source_id, SENDS):
                bare = [to if isinstance(to, str) else replace(to, id="") for to in upcoming]
                planned = (_planned(send, after.tree) for send in sends)
                targets += [bare.index(to) for to in planned if to in bare]
            if targets:
                yield [index, task.node, targets]

    def notes(self) -> Iterator[Note]:
        """All but the results of the tasks that have finished."""
        yield from self._steering()
        yield from self._unread_input()
        if not self.step.ns:
            answers = {k: v for t in self.tasks for k, v in self._asking.answers(t).items()}
            if answers:
                yield records.Answered(FORMAT, answers, self.step.at)
            ids = {old: one.id for t in self.tasks for old, one in self._asking.questions(t)}
            if ids or self.is_live:
                yield records.Booked(FORMAT, records.FORMER, ids)
        for index, task in enumerate(self.tasks):
            for call in () if task.is_done else task.family():
                for value in self._on(call.source_id, RETURNED):
                    yield records.Called(FORMAT, index, call.key, freeze(value))
            if HANDLED in task.writer.signals:
                yield self._failure(index, task, True)
            if (asked := self._asking.questions(task)) or ASKED in task.writer.signals:
                yield records.Asked(FORMAT, index, [one for _, one in asked])
            is_failed = ERROR in task.writer.signals and (task.is_unrouted or not task.is_done)
            if is_failed and HANDLED not in task.writer.signals:
                yield self._failure(index, task, False)

    def _failure(self, index: int, task: Work, is_handled: bool) -> records.Failed:
        """The source has only the error's `repr`."""
        text = str(self._values.value(task.writer.signals.get(ERROR)))
        return records.Failed(FORMAT, index, text, "", [text], is_handled)

    def _steering(self) -> Iterator[Note]:
        """In history, the next checkpoint shows what `Command(update=...)` did."""
        if self.is_live and (writes := self._writes(CALLER)):
            if self.plan is None:
                raise needs_graph("it has a Command(update=...) that its reducers have not applied")
            edited = reduced(self.plan, self.tree, writes)
            yield records.Steered(FORMAT, [pack(k, v, self.tree) for k, v in edited.items()], [])

    def _unread_input(self) -> Iterator[Note]:
        """The run stopped at its very start. A subgraph would be given its input again."""
        waits = any(task.node == START and not task.is_done for task in self.tasks)
        if self.is_live and waits and not self.step.ns:
            if self.plan is None:
                raise needs_graph("it stopped before its input was read")
            given = thaw(self._values.tree(self.saved.channel_values[START]))
            try:
                outcome = outcomes.read_input(self.plan, given, filters=True)
            except Exception as error:
                raise Unmovable(f"the graph does not take its last input: {error!r}") from None
            yield records.Finished(FORMAT, stored.result(self.plan, 0, outcome, self.tree))


def reduced(plan: Plan, state: State, writes: list[tuple[str, Any]]) -> State:
    """The fields that `writes` touch, after the user's reducers have taken them."""
    names = {name for name, _ in writes}
    values = {name: thaw(state[name]) for name in names & state.keys()}
    try:
        outcome = Outcome.of([(name, thaw(freeze(value))) for name, value in writes])
        outcomes.coerce(plan, outcome)
        states.apply(plan, values, [outcome])
        return {name: freeze(values[name]) for name in sorted(names)}
    except Exception as error:
        raise Unmovable(
            f"the graph cannot apply its writes to {sorted(names)}: {error!r}"
        ) from None


def _written(name: str, value: Any, state: State) -> Written:
    is_overwrite, bare = states.unwrap(value)
    return pack(name, freeze(bare), state, is_overwrite)


def _planned(send: Send, state: State) -> Planned:
    arg, shared = without_state(freeze(send.arg), state), []
    if type(arg) is dict and "$" not in arg:
        large = (k for k, v in arg.items() if type(v) in (list, dict) or len(str(v)) > SHORT_TEXT)
        shared = [key for key in large if key in state and equal(arg[key], state[key])]
    return Planned(
        send.node, arg | dict.fromkeys(shared) if shared else arg, shared, freeze(send.timeout)
    )
