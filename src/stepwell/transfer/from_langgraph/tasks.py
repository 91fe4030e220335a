"""The tasks of each step, with the writes, `@task` calls and subgraphs that belong to each.

A step is live if a resumed run would go on from it: the thread's last, and the last of each
subgraph that a live step's unfinished task has called. All of a live step must be accounted for,
or work would be lost or done twice. In history, what cannot be placed is left out of the tasks'
results; the states are exact either way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from stepwell.constants import START
from stepwell.engine.plan import Plan
from stepwell.engine.questions import derived_id
from stepwell.journal.codec import Tree
from stepwell.transfer.arrival import Unmovable
from stepwell.transfer.from_langgraph import standin
from stepwell.transfer.from_langgraph.outline import (
    CALLER,
    ERROR,
    HANDLED,
    RETURNED,
    Outline,
    Space,
    Step,
    Writer,
)
from stepwell.transfer.from_langgraph.program import Program, needs_graph
from stepwell.transfer.from_langgraph.standin import Call, Cast
from stepwell.transfer.from_langgraph.tools import tool_key

Inputs = Callable[[Step], tuple[Tree, list[Tree]]]
"""Gives a step's state, and what each of its sends carries."""


@dataclass(eq=False)
class Work:
    """A task, or a `@task` call that one has made."""

    node: str
    source_id: str = ""
    is_sent: bool = False
    id: str = ""
    """What Stepwell knows it by. A task keeps the id that it had."""
    key: str = ""
    """The path of a call within its task. A task that waits in a tool has that call's."""
    scope: str = ""
    """What the ids of its questions and of its subgraphs' runs are made from."""
    writer: Writer = field(default_factory=Writer)
    handler: Work | None = None
    calls: list[Work] = field(default_factory=list)
    subgraphs: list[Step] = field(default_factory=list)

    @property
    def finisher(self) -> Work:
        return self.handler or self

    @property
    def is_done(self) -> bool:
        return self.finisher.writer.is_done

    @property
    def is_unrouted(self) -> bool:
        """Its node returned and its router failed. LangGraph would take that for the end."""
        writer = self.writer
        return writer.is_done and ERROR in writer.signals and not writer.targets

    def family(self) -> Iterator[Work]:
        """Itself, and its calls at any depth."""
        yield self
        for call in self.calls:
            yield from call.family()


class Tasks:
    def __init__(self, outline: Outline, program: Program, inputs: Inputs) -> None:
        self._outline, self._program, self._inputs = outline, program, inputs
        self._last = {step.ns: step for step in outline.steps}
        self.live = {outline.head}
        self.of: dict[Step, list[Work]] = {}
        """In Stepwell's order: the sent ones first."""
        self.callers: dict[Step, Work] = {}
        self._plans: dict[Space, list[Plan]] = {}
        for step in outline.steps:
            self.of[step] = self._resolve(step)

    def plan(self, step: Step) -> Plan | None:
        found = self._fitting(step.space)
        return found[0] if len(found) == 1 else None

    def _fitting(self, space: Space) -> list[Plan]:
        if space not in self._plans:
            self._plans[space] = self._program.plans(space.path, space.nodes)
        return self._plans[space]

    def _resolve(self, step: Step) -> list[Work]:
        is_live, called = step in self.live, self._outline.called.get(step, [])
        loose = {one.caller[1]: Writer() for one in called if one.caller[1]} | step.writers
        steering = loose.pop(CALLER, Writer())
        cast = self._cast(step, steering, loose)
        tasks = [Work(name, is_sent=True) for name in cast.sends]
        tasks += map(Work, [*filter(None, [cast.entry]), *cast.pulled])
        _identify(step, cast, tasks, loose, is_live)
        for index, task in enumerate(tasks):
            task.id = task.scope = task.source_id or derived_id(f"{step.id}/{index}")
        _match_handler(tasks, loose)
        if is_live:
            self._match_tools(step, tasks, called)
            if loose and tasks and (names := self._program.task_names):
                ids = [task.source_id for task in tasks]
                found = standin.find_calls(step, cast, ids, names, loose)
                for task in tasks:
                    _adopt_calls(task, task, found, loose)
            if loose:
                raise self._unplaceable(loose)
        self._match_subgraphs(called, tasks, is_live)
        return tasks

    def _cast(self, step: Step, steering: Writer, loose: dict[str, Writer]) -> Cast:
        plan, space = self.plan(step), step.space
        if step.has_input and space.entry is None:
            self._find_entry(step, loose)
        goto = {c.rpartition(":")[2] for c in steering.channels if c.startswith("branch:")}
        sent = Counter(steering.targets) - Counter(goto)
        sends = [*step.sends, *(name for name in steering.targets if name in sent)]
        entry = (space.entry or START) if step.has_input else None
        return Cast(entry, sends, sorted(step.pulled | goto), plan.joins if plan else space.joins)

    def _find_entry(self, step: Step, loose: dict[str, Writer]) -> None:
        """An entrypoint's name is not stored until its first run has ended."""
        space, plans = step.space, self._fitting(step.space)
        for entry in {START, *(plan.entry for plan in plans)}:
            if standin.task_ids(step, Cast(entry, (), (), ()))[0] in loose:
                space.entry = entry
        if space.entry is None and len(plans) == 1:
            space.entry = plans[0].entry
        if space.entry is not None:
            self._plans[space] = [plan for plan in plans if plan.entry == space.entry]
        elif step in self.live and (loose or not step.ns):
            raise needs_graph("its first run has not ended, so its entrypoint's name is not stored")

    def _match_tools(self, step: Step, tasks: list[Work], called: list[Step]) -> None:
        calling = {one.caller[0] for one in called}
        begun = [
            (index, task)
            for index, task in enumerate(tasks)
            if not task.is_done and (task.writer.signals.keys() - {ERROR} or task.node in calling)
        ]
        state, sent = self._inputs(step) if begun else ({}, [])
        for index, task in begun:
            given = sent[index] if index < len(sent) else state
            if key := tool_key(task.node, given, self.plan(step)):
                task.key, task.scope = key, derived_id(task.id + key)

    def _unplaceable(self, loose: dict[str, Writer]) -> Unmovable:
        what = f"its last step has {len(loose)} results that the source stores without a name"
        if not self._program.task_names:
            return needs_graph(f"{what}, such as those of @task calls")
        return Unmovable(
            f"{what}, and that fit no node or @task of the graphs given. Check that they have the "
            "names and the joins that they had, or resume it in LangGraph until it pauses or ends"
        )

    def _match_subgraphs(self, called: list[Step], tasks: list[Work], is_live: bool) -> None:
        by_id = {work.source_id: work for task in tasks for work in task.family()}
        by_name = {work.node: work for task in tasks for work in task.family()}
        open_work = {work for task in tasks if not task.is_done for work in task.family()}
        for step in called:
            name, task_id, _ = step.caller
            work = by_id.get(task_id) if task_id else by_name.get(name)
            if work is not None:
                work.subgraphs.append(step)
                self.callers[step] = work
                if is_live and work in open_work and self._last[step.ns] is step:
                    self.live.add(step)


def _identify(
    step: Step, cast: Cast, tasks: list[Work], loose: dict[str, Writer], is_live: bool
) -> None:
    """Give each task its id and its writes, and take those out of `loose`."""
    candidates = [key for key, writer in loose.items() if RETURNED not in writer.channels]
    candidates = [] if step.is_edited else candidates
    if len(tasks) == len(candidates) == 1 and not is_live:
        ids = candidates
    elif tasks and loose:
        ids = standin.task_ids(step, cast)
    else:
        return
    # An id depends on every join that leads to the node, and one that never fired is not stored.
    missing = [n for n, task in enumerate(tasks) if ids[n] not in loose and not task.is_sent]
    spare = set(candidates).difference(ids)
    has_handler = any(HANDLED in loose[key].signals for key in ids if key in loose)
    if len(missing) == len(spare) == 1 and not cast.entry and not has_handler:
        ids[missing[0]] = spare.pop()
    for task, task_id in zip(tasks, ids, strict=True):
        task.source_id, task.writer = task_id, loose.pop(task_id, task.writer)


def _match_handler(tasks: list[Work], loose: dict[str, Writer]) -> None:
    """An error handler runs as a task of its own."""
    failed = [task for task in tasks if HANDLED in task.writer.signals and not task.is_done]
    spare = [key for key, writer in loose.items() if RETURNED not in writer.channels]
    if len(failed) == len(spare) == 1:
        (task,) = failed
        task.handler = Work(task.node, spare[0], writer=loose.pop(spare[0]))


def _adopt_calls(
    task: Work, caller: Work, found: dict[str, dict[int, Call]], loose: dict[str, Writer]
) -> None:
    """Stepwell knows a call by its name, and by how many of that name came before it."""
    made = found[caller.source_id]
    if made and max(made) >= len(made) and not caller.is_done:
        raise Unmovable(
            f"it stopped in {caller.node!r} while a @task was running and later ones had finished. "
            "Resume it in LangGraph until it pauses or ends"
        )
    counts: Counter[str] = Counter()
    for _, (name, call_id) in sorted(made.items()):
        key = f"{caller.key}/{name}:{counts[name]}"
        counts[name] += 1
        scope = derived_id(task.id + key)
        caller.calls.append(
            call := Work(name, call_id, False, scope, key, scope, loose.pop(call_id))
        )
        _adopt_calls(task, call, found, loose)
