"""Doing one task: call its node, read what it returned, and run its routers."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from stepwell.effects import Machine, Sleep
from stepwell.engine import caching, policies, stored
from stepwell.engine import outcome as outcomes
from stepwell.engine.call import Call, call_now
from stepwell.engine.draft import new_draft, sent_draft, without
from stepwell.engine.plan import Action, Node, Router, Shape
from stepwell.engine.scope import Scope
from stepwell.engine.state import changed_fields, impure_writes, pick
from stepwell.engine.task import NOTHING, Destination, Task, joined_marks
from stepwell.errors import (
    GraphBubbleUp,
    GraphInterrupt,
    InvalidRouteError,
    InvalidUpdateError,
    NodeError,
    ParentCommand,
)
from stepwell.journal.codec import ATOMS, Tree, thaw
from stepwell.journal.structure import clone
from stepwell.types import Command, Send

if TYPE_CHECKING:
    from stepwell.engine.run import Run

_POLL_SECONDS = 0.002


def perform(run: Run, task: Task, is_alone: bool) -> Machine[None]:
    """Leave `task` done, or raise. A task that is alone is also applied to the state."""
    node = run.plan.nodes[task.name]
    if (node.retries or node.handler is not None) and not task.is_applied:
        return _guarded(run, task, node, is_alone)
    return _attempt(Scope(run, task, node, is_alone))


def _guarded(run: Run, task: Task, node: Node, is_alone: bool) -> Machine[None]:
    def attempt(node: Node, failure: NodeError | None, number: int, began: float) -> Machine[None]:
        scope = Scope(run, task, node, is_alone)
        scope.failure, scope.attempt, scope.began = failure, number, began
        if number > 1:
            task.outcome, task.is_new, task.is_saved = None, False, False
        # With no journal to go back to, only a copy can undo edits made in place.
        yield from _attempt(scope, keeps_copy=run.log is None)
        if number > 1 and task.outcome is not None:
            task.outcome.marks = joined_marks(
                task.outcome.marks, {"retries": [[node.name, number - 1]]}
            )

    if not (task.is_handling and node.handler):
        try:
            return (yield from policies.retrying(node, partial(attempt, node, None)))
        except Exception as error:
            if node.handler is None or isinstance(error, GraphBubbleUp):
                raise
            task.outcome, task.error, task.is_handling = None, error, True
        if run.log is not None:
            run.log.note(stored.failed(task, task.error))
            yield from run.log.flush()
    handler = node.handler
    assert handler is not None and task.error is not None
    failure, task.ran_as = NodeError(node.name, task.error), handler.name
    return (yield from policies.retrying(handler, partial(attempt, handler, failure)))


def _attempt(scope: Scope, keeps_copy: bool = False) -> Machine[None]:
    run, task, node = scope.run, scope.task, scope.node
    state = run.state
    start = span = returned = edited = None
    # A task that is alone works on the state itself, so an attempt that fails must be taken back.
    if scope.is_alone and not task.is_applied:
        start = _kept_copy(scope) if keeps_copy else state.values.copy()
    tree = None if state.tracker is None else state.tracker.tree
    try:
        for control in run.controls:
            control.attempt_started(scope)
        if task.outcome is None:
            argument = _argument(scope) if task.send is None else _sent_argument(scope, task.send)
            if run.watchers is not None:
                span = yield from run.watchers.before(scope, argument)
            if node.cache is None or run.settings.cache is None:
                returned = yield from _call_and_read(scope, argument)
            else:
                returned = yield from caching.cached_node(scope, argument, _call_and_read)
        outcome = task.outcome
        assert outcome is not None
        routes_on = node.routers and not outcome.parent
        if start is not None and not outcome.parent:
            if run.plan.edits_in_place and routes_on and tree is not None:
                # A reducer may mix its edits with the node's, which are kept if a router fails.
                edited = state.sync() if impure_writes(run.plan, [outcome]) else None
            task.outcome = None
            state.apply((outcome,))
            task.outcome = outcome
        if outcome.routes is None:
            if routes_on:
                values = state.values if scope.is_alone else state.preview([outcome])
                outcome.routes = yield from _route(scope, values)
            else:
                outcome.routes = ()
        if scope.marks is not NOTHING:
            outcome.marks = joined_marks(outcome.marks, scope.marks)
    except BaseException as error:
        yield from _failed(scope, error, span, start, tree, edited)
    for control in run.controls:
        control.attempt_ended(scope, None)
    if span is not None:
        yield span.end(returned)


def _kept_copy(scope: Scope) -> dict[str, Any]:
    """The values, copied if the node, a reducer or a router can get at any that can be edited.

    All are copied then, since without a journal two fields can hold one object.
    """
    run, node, values = scope.run, scope.node, scope.run.state.values
    names = {name for name, field in run.plan.reducers.items() if not field.is_pure}
    for action, shape in (node.action, node.shape), *((r.action, r.shape) for r in node.routers):
        if not action.only_reads or _is_seen(run, shape):
            names.update(_reached(run, action, shape))
    if any(type(values.get(name)) not in ATOMS for name in names):
        return run.state.copy()
    scope.uncopied = values.copy()
    return scope.uncopied


def _failed(
    scope: Scope, error: BaseException, span: Any, start: dict[str, Any] | None, *trees: Tree
) -> Machine[NoReturn]:
    run, scope.is_abandoned = scope.run, True
    if start is not None:
        _take_back(scope, error, start, *trees)
    if scope.task.outcome is not None and scope.marked("edit"):
        scope.task.outcome.marks = {"edit": scope.marked("edit")}
    if run.mask is not None:
        error = run.mask.error(error)
    for control in run.controls:
        control.attempt_ended(scope, error)
    if span is not None:
        yield span.fail(error)
    raise error


def _take_back(
    scope: Scope, error: BaseException, values: dict[str, Any], tree: Tree, edited: Tree
) -> None:
    """If only the routing failed, the node's edits in place move into its outcome."""
    edits = scope.run.state.rewind(values, tree, renews=not isinstance(error, GraphBubbleUp))
    if (outcome := scope.task.outcome) is not None:
        edits = edits if edited is None else changed_fields(tree, edited)
        outcome.edits = {name: thaw(branch) for name, branch in edits.items()} | dict(outcome.edits)


def _sent_argument(scope: Scope, send: Send) -> Any:
    run, task, node = scope.run, scope.task, scope.node
    if timeout := send.timeout or node.timeout:
        scope.timeout = timeout
    if task.planned is None or run.log is None:
        argument = clone(send.arg) if node.is_guarded or node.writes is not None else send.arg
    else:
        argument = stored.argument(task.planned, run.log.planned_tree)
        if run.plan.untracked and type(send.arg) is dict:
            argument |= pick(send.arg, run.plan.untracked)
    if type(argument) is not dict:
        return argument
    if node.shape.hidden:
        argument = without(argument, node.shape.hidden)
    if run.plan.reducers.keys().isdisjoint(argument):
        return argument
    tree, then = run.state.tree or {}, run.log.planned_tree if run.log else {}
    known = [n for n in task.planned.shared if tree.get(n) is then[n]] if task.planned else []
    scope.draft = sent_draft(run.plan, node.shape, run.state.values, argument, known)
    return scope.draft.view


def _argument(scope: Scope) -> Any:
    run, node = scope.run, scope.node
    state = run.state
    private: Collection[str] | None = None
    if node.timeout is not None:
        scope.timeout = node.timeout
    if not node.action.only_reads or node.cache is not None or _is_seen(run, node.shape):
        shares_step = not scope.is_alone and (state.tracker is not None or node.is_guarded)
        if node.cache is not None:
            private = node.shape.names
        elif shares_step or node.writes is not None:
            private = _reached(run, node.action, node.shape)
        elif state.tracker is not None and state.tracker.unwatched:
            state.expose(_reached(run, node.action, node.shape))
        else:
            state.is_exposed = True
    draft = scope.draft = new_draft(
        run.plan, node.shape, state.values, run.stop - run.step, private, state.tracker
    )
    if draft.remade:
        is_traced = run.watchers is not None and run.watchers.is_traced
        draft.keep_remade(node.shape.names if is_traced else node.action.reaches(node.shape))
    return draft.view


def _is_seen(run: Run, shape: Shape) -> bool:
    """Say whether other code gets the state too: that of its class, or a callback handler."""
    return shape.build is not None or (run.watchers is not None and run.watchers.is_traced)


def _reached(run: Run, action: Action, shape: Shape) -> Collection[str]:
    if _is_seen(run, shape):
        return shape.names
    if action.copies_input and run.log and shape.is_dict and action.copies_input(run.plan):
        return ()
    return action.reaches(shape)


def _call_and_read(scope: Scope, argument: Any) -> Machine[Any]:
    """Call the node, set the task's outcome, and return what the node returned."""
    action = scope.node.action
    try:
        if action.machine is None or scope.timeout is not None:
            if scope.run.loop is None:
                returned = call_now(scope, action, argument)
            else:
                returned = yield Call(scope, action, argument)
            if type(returned) is not dict and (inner := scope.run.plan.as_action(returned)):
                returned = yield _handed_on(scope, inner, argument)
        else:
            returned = yield from action.machine(scope, argument)
    except BaseException as error:
        returned = yield from _unwound(scope, error)
    else:
        if scope.children is not None:
            yield from scope.children.join(None)
    _read(scope, returned)
    if scope.node.looks_early and scope.is_alone and scope.run.watchers is None:
        scope.run.state.look()
    return returned


def _handed_on(scope: Scope, inner: Action, argument: Any) -> Call:
    """A runnable that a node returns gets the node's input, and may reach more of it."""
    run, draft = scope.run, scope.draft
    if draft is not None and draft.originals is not NOTHING and draft.shape.is_dict:
        draft.take_copies(run.plan, draft.shape.names, run.state.tracker)
    else:
        run.state.expose(run.plan.keys)
    if scope.uncopied is not None:
        scope.uncopied |= run.state.copy()
    if draft is not None and draft.remade:
        draft.keep_remade(draft.remade)
    return Call(scope, inner, argument)


def _read(scope: Scope, returned: Any) -> None:
    run, node, draft = scope.run, scope.node, scope.draft
    plan, filters = run.plan, node.action.is_graph
    scope.has_returned = True
    if run.watchers is not None:
        if run.mask is not None:
            run.mask.learn_from(returned)
        run.watchers.after(scope, returned)
    if scope.contributions:
        for contribution in scope.contributions:
            filters |= contribution.is_output(returned)
    outcome = outcomes.read(scope.plan or plan, returned, node.name, filters)
    if draft is not None and (plan.reducers or run.parent is not None):
        update = returned.update if type(returned) is Command else returned
        draft.is_returned = update is draft.view
    if plan.reducers:
        for contribution in scope.contributions:
            contribution.replace_in(outcome, returned)
        if draft is not None:
            owns_values = scope.is_alone or draft.is_sent or bool(draft.originals)
            outcomes.count_once(plan, node.action, outcome, draft, owns_values)
        if plan.coerces:
            outcomes.coerce(plan, outcome)
    if draft is not None and (
        (assigned := draft.assigned()) is not NOTHING or draft.originals is not NOTHING
    ):
        outcomes.keep_edits(plan, outcome, draft, assigned)
    if scope.failure is not None:
        outcome.is_handled = True
    if run.controls:
        for control in run.controls:
            control.node_returned(scope, outcome)
    scope.task.outcome = outcome


def _unwound(scope: Scope, error: BaseException) -> Machine[Any]:
    """Raise what a node's exception comes to, unless it is a subgraph's command to this graph."""
    error = policies.signal_in(error)
    if scope.subgraphs and isinstance(error, GraphInterrupt):
        # `gather` raises the first pause at once. The other subgraphs must not be cut off by it.
        while any(run.is_running for run in scope.subgraphs):
            yield Sleep(_POLL_SECONDS)
        asked = [q for run in scope.subgraphs for q in run.interrupts or ()]
        error = GraphInterrupt(tuple({q.id: q for q in (*error.interrupts, *asked)}.values()))
    if scope.children is not None:
        yield from scope.children.join(error)
    if isinstance(error, ParentCommand):
        return error.args[0]
    raise error


def _route(scope: Scope, values: dict[str, Any]) -> Machine[list[Destination]]:
    run = scope.run
    found: list[Destination] = []
    node = scope.node if scope.plan is None else scope.plan.nodes.get(scope.node.name, scope.node)
    for router in node.routers:
        action = router.action
        if not action.only_reads or _is_seen(run, router.shape):
            state = run.state
            state.is_exposed = True
            if state.tracker is not None and state.tracker.unwatched:
                state.expose(_reached(run, action, router.shape))
        draft = new_draft(run.plan, router.shape, values, run.stop - run.step)
        if run.watchers is not None:
            chosen = yield from run.watchers.call(scope, action, draft.view)
        elif run.loop is None:
            chosen = call_now(scope, action, draft.view)
        else:
            chosen = yield Call(scope, action, draft.view)
        if (assigned := draft.assigned()) is not NOTHING:
            raise InvalidUpdateError(
                f"The router {action.name!r} after {scope.node.name!r} assigns to the state "
                f"({', '.join(map(repr, assigned))}), which only a node can. Do it in a node."
            )
        if type(chosen) is str and chosen in router.shortcuts:
            found += router.shortcuts[chosen]
        else:
            found += _chosen(scope, router, chosen)
    return found


def _chosen(scope: Scope, router: Router, chosen: Any) -> list[Destination]:
    plan, path_map = scope.plan or scope.run.plan, router.path_map
    who = f"The router {router.action.name!r} after {scope.node.name!r}"
    choices = list(chosen) if isinstance(chosen, list | tuple) else [chosen]
    for index, choice in enumerate(choices if path_map is not None else ()):
        if path_map is not None and type(choice).__name__ != "Send":
            try:
                choices[index] = path_map[choice]
            except KeyError:
                raise InvalidRouteError(
                    f"{who} returned {choice!r}, which is not among its paths: {list(path_map)}."
                ) from None
    return outcomes.destinations(plan, choices, who)
