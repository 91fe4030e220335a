"""A graph called from a task of another."""

from __future__ import annotations

from itertools import islice
from typing import Any

from stepwell.constants import START
from stepwell.engine import handover, places
from stepwell.engine.contribution import Contribution, field_of, passed_on
from stepwell.engine.plan import Plan
from stepwell.engine.run import Run
from stepwell.engine.scope import FIRST_USE, Scope
from stepwell.engine.state import pick
from stepwell.journal.codec import ATOMS


def attach(run: Run, scope: Scope, given: Any) -> None:
    """Make `run` a subgraph of the task that `scope` belongs to."""
    scope.check()
    is_only_call = scope.node.action.is_graph and scope.parent is None
    passed = {} if scope.parent is not None or given is None else passed_on(run, scope, given)
    marks = None if is_only_call or scope.run.log is None else places.marks_of(given)
    if is_only_call:
        number = scope.count(places.GRAPH)
    else:
        # An edit of what it is passed is handed down. But a number can be the same by chance.
        shared = {name: "" for name, value in passed.items() if type(value) not in ATOMS}
        call = [
            run.plan.name,
            [*islice(run.plan.nodes, 8)],
            marks | shared if type(marks) is dict else marks,
        ]
        number = places.place(scope, places.GRAPH, call)
    suffix = f"{scope.slot}.{number}" if scope.slot is not None and number else scope.slot or number
    above, ns = scope.run, scope.ns
    if run.settings.is_persistent:
        ns = "|".join(part.partition(":")[0] for part in ns.split("|"))
    run.parent, run.gate, run.mask = scope, above.gate, above.mask
    run.controls += tuple(control for control in above.controls if control.is_inherited)
    run.ns = f"{ns}|{suffix}" if suffix else ns
    run.caller = f"{scope.id}/{number}"
    run.parents = {**above.parents, above.ns: above.checkpoint_id}
    if not is_only_call:
        with FIRST_USE:
            scope.subgraphs = [
                *(one for one in scope.subgraphs or () if one.is_running or one.interrupts),
                run,
            ]
    if scope.parent is None and given is not None:
        run.contribution = Contribution(run, scope, given, passed)
        run.controls += (run.contribution,)
    if marks is not None and (was := places.revised(scope.task, run.caller, marks)):
        was = pick(was, run.plan.input.names)
        built = was.keys() - passed
        values = {name: field_of(run, given, name) for name in built}
        run.revised = handover.Revised(was, values) if was else None


def copies_input(plan: Plan, above: Plan) -> bool:
    """Say whether a stored subgraph copies its input before any code could edit that."""
    is_checked = plan.state.check is not None or plan.input.check is not None
    if plan.entry != START or plan.edits_in_place or plan.untracked or is_checked:
        return False
    coerced = (name for name, field in plan.reducers.items() if field.coerce)
    return all(above.fields[name].coerce for name in coerced if name in above.fields)
