"""Nodes and edges that a node adds for its own thread. An edit is data in the thread's books."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Self

from msgspec.json import decode, encode

from stepwell.engine.control import KEEPERS, Control, engage
from stepwell.engine.places import digest
from stepwell.engine.plan import Plan
from stepwell.engine.questions import ask
from stepwell.engine.run import Run
from stepwell.engine.scope import current_scope
from stepwell.engine.task import Task
from stepwell.errors import InvalidGraphError, InvalidRouteError
from stepwell.journal.codec import Tree, freeze_at
from stepwell.journal.records import EDITS


class GraphEdit:
    """Changes to a graph, made in order. They last until the next input, or for good."""

    def __init__(self, lasts: Literal["run", "thread"] = "thread") -> None:
        if lasts not in ("run", "thread"):
            raise ValueError(f"lasts must be 'run' or 'thread', not {lasts!r}.")
        self.lasts = lasts
        self.changes: list[dict[str, Any]] = []

    def add_node(self, name: str, factory: str, /, **arguments: Any) -> Self:
        """Add the node that a factory, registered with `add_factory`, makes from `arguments`."""
        return self._with(add_node=name, factory=factory, arguments=arguments)

    def add_edge(self, start: str | Sequence[str], end: str) -> Self:
        return self._with(add_edge=start if isinstance(start, str) else list(start), end=end)

    def remove_edge(self, start: str, end: str) -> Self:
        return self._with(remove_edge=start, end=end)

    def insert(self, name: str, between: tuple[str, str]) -> Self:
        """Make the edge or the route from one node to another pass through the node `name`."""
        return self._with(insert=name, between=list(between))

    def _with(self, **change: Any) -> Self:
        self.changes.append(change)
        return self


def edit_graph(edit: GraphEdit, *, needs_approval: bool = False) -> bool:
    """Change the graph for this thread, from the end of this step. Say whether it was changed.

    A mistake raises `InvalidGraphError`, as `compile()` would. With `needs_approval` the run first
    pauses to ask, and only the answer `True` lets the edit through.
    """
    scope = current_scope("edit_graph").top
    run = scope.run
    entry = freeze_at("a graph edit", {"lasts": edit.lasts, "changes": edit.changes})
    plan = edited(run.plan, [*run.state.books.get(EDITS, ()), *scope.marked("edit"), entry])
    if needs_approval:
        question = {"question": "Approve this change to the workflow?", "edit": edit.changes}
        if ask(current_scope("edit_graph"), question, bool, None, None, digest(entry)) is not True:
            return False
    engage(run, _EDITING)
    scope.plan = plan
    scope.mark("edit", entry)
    return True


def edited(plan: Plan, entries: Sequence[Tree]) -> Plan:
    if plan.with_edits is None:
        raise InvalidGraphError(["Only a StateGraph can be edited, not an entrypoint."])
    return plan.with_edits(entries)


def maker_of(run: Run, name: str) -> str | None:
    """The change that added a node, as JSON. It lets the node be made again after its edit ends."""
    for entry in reversed(run.state.books.get(EDITS, ())):
        for change in reversed(entry["changes"]):
            if change.get("add_node") == name:
                return encode(change).decode()
    return None


def with_node(plan: Plan, maker: str) -> Plan:
    return edited(plan, [{"changes": [decode(maker)]}])


class _Editing(Control):
    rank = -2

    def loaded(self, run: Run) -> None:
        self._take(run, run.state.books.get(EDITS, []))
        if _any_edits(tasks := run.frontier.tasks):
            # What they route to must be known before their step ends.
            run.replan(edited(run.plan, self._with_new(run, tasks)))

    def new_input(self, run: Run, given: Any) -> None:
        self._take(run, [e for e in run.state.books.get(EDITS, ()) if e["lasts"] == "thread"])

    def step_finished(self, run: Run, tasks: Sequence[Task]) -> None:
        if _any_edits(tasks):
            self._take(run, self._with_new(run, tasks))
        changes = [
            change for entry in run.state.books.get(EDITS, ()) for change in entry["changes"]
        ]
        guarded = {tuple(c["between"]): c["insert"] for c in changes if "insert" in c}
        for task in tasks if guarded else ():
            assert task.outcome is not None
            for to in (*task.outcome.goto, *(task.outcome.routes or ())):
                if (edge := (task.name, getattr(to, "node", to))) in guarded:
                    raise InvalidRouteError(
                        f"{edge[0]!r} goes to {edge[1]!r} by a Send or a Command, which would pass "
                        f"by {guarded[edge]!r}. Route to that node, or use an edge."
                    )

    def _with_new(self, run: Run, tasks: Sequence[Task]) -> list[Tree]:
        entries = list(run.state.books.get(EDITS, ()))
        for task in tasks:
            made = task.outcome.marks.get("edit", ()) if task.outcome else ()
            entries += [entry for entry in made if entry not in entries[-1:]]
        return entries

    def _take(self, run: Run, entries: list[Tree]) -> None:
        if entries or run.state.books.get(EDITS):
            run.replan(edited(run.plan, entries))
            run.state.books[EDITS] = entries


def _any_edits(tasks: Sequence[Task]) -> bool:
    return any(task.outcome and task.outcome.marks.get("edit") for task in tasks)


_EDITING = KEEPERS[EDITS] = KEEPERS["edit"] = _Editing()
