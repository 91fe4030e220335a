"""An entry in the book of what to undo: making one, and finding its function and its input."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from stepwell.controls.edits import maker_of, with_node
from stepwell.engine.control import KEEPERS, engage
from stepwell.engine.discovery import graphs_in
from stepwell.engine.draft import new_draft
from stepwell.engine.plan import Node, Plan
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.state import unwrap
from stepwell.engine.task import Destination, Outcome
from stepwell.errors import InvalidRouteError
from stepwell.journal.codec import Refused, freeze, thaw
from stepwell.journal.records import UNDO
from stepwell.journal.structure import clone, same
from stepwell.types import Send


def enter(scope: Scope, undo: Node, outcome: Outcome) -> None:
    run, root, own_id = scope.run, scope.run.root, scope.id
    engage(root, KEEPERS[UNDO])
    if own_id in map(itemgetter("id"), root.state.books.get(UNDO, ())):
        return
    wrote = {
        name: unwrap(value)[1] for name, value in outcome.writes if name not in run.plan.untracked
    }
    entry: dict[str, Any] = {"id": own_id, **place_of(scope)}
    if (send := scope.task.send) is not None:
        entry["input"] = send.arg | wrote if type(send.arg) is dict else send.arg
    elif run is not root:
        # The subgraph will be gone by then, so the state that its node left is kept.
        values, shape = run.state.preview([outcome]), undo.shape
        entry["input"] = new_draft(run.plan, shape, values, 0, shape.names).view
    else:
        # A later visit of the node may write over these, such as the id of a charge.
        entry["wrote"] = {
            name: value for name, value in wrote.items() if name not in run.plan.reducers
        }
    if root.log is None:
        entry = {**clone(entry), "node": undo}
    else:
        try:
            entry = freeze(entry)
        except Refused:
            # The step is about to fail for this value, and name it.
            entry = {"id": own_id, **place_of(scope), "wrote": {}}
    root.book(UNDO, [entry], appends=True)


def name_of(entry: dict[str, Any]) -> str:
    return f"undo {'/'.join(entry['path'])}"


def next_undo(run: Run) -> list[Destination]:
    if not (entries := run.state.books.get(UNDO)):
        return []
    name, entry = name_of(entries[-1]), entries[-1] if run.log is None else thaw(entries[-1])
    if "input" in entry:
        return [Send(name, entry["input"])]
    values = run.state.values
    if all(key in values and same(value, values[key]) for key, value in entry["wrote"].items()):
        return [name]
    shape = run.plan.nodes[name].shape
    return [Send(name, new_draft(run.plan, shape, values | entry["wrote"], 0, shape.names).view)]


def place_of(scope: Scope | None) -> dict[str, Any]:
    """The nodes from the top down to this one, and how each was made, if by an edit."""
    path: list[str] = []
    made: list[str | None] = []
    while scope is not None:
        path.insert(0, scope.task.name)
        made.insert(0, maker_of(scope.run, scope.task.name))
        scope = scope.run.parent
    return {"path": path, "made": made} if any(made) else {"path": path}


def undo_at(plan: Plan, place: dict[str, Any]) -> Node:
    found = next(_undos(plan, place["path"], place.get("made", [])), None)
    if found is None:
        raise InvalidRouteError(
            f"Cannot find the undo function of {'/'.join(place['path'])!r} from the top-level "
            "graph. The node must still have one, and a node that calls a subgraph must name it "
            "directly."
        )
    return found


def _undos(plan: Plan, path: list[str], made: list[str | None]) -> Iterator[Node]:
    if made and made[0]:
        plan = with_node(plan, made[0])
    node = plan.nodes.get(path[0])
    if node is not None and len(path) > 1:
        for graph in graphs_in(node.action.source):
            yield from _undos(graph.plan, path[1:], made[1:])
    elif node is not None and node.undo is not None:
        yield node.undo
