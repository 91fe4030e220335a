"""Doing one task: call its node, read what it returned, and run its routers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepwell.effects import Machine
from stepwell.engine import outcome as outcomes
from stepwell.engine import policies, stored
from stepwell.engine.call import Call
from stepwell.engine.draft import Draft
from stepwell.engine.plan import Node, Router
from stepwell.engine.scope import Scope
from stepwell.engine.state import changed_fields, impure_writes
from stepwell.engine.task import Destination, Outcome, Task
from stepwell.errors import (
    GraphBubbleUp,
    InvalidRouteError,
    InvalidUpdateError,
    NodeError,
    ParentCommand,
)
from stepwell.journal.codec import thaw
from stepwell.journal.structure import clone

if TYPE_CHECKING:
    from stepwell.engine.run import Run


def perform(run: Run, task: Task, is_alone: bool) -> Machine[None]:
    """Leave `task` done, or raise. A task that is alone is also applied to the state."""
    node = run.plan.nodes[task.name]
    if node.retries or node.handler is not None:
        return _guarded(run, task, node, is_alone)
    scope = Scope(run, task, node)
    scope.is_alone = is_alone
    return _attempt(scope)


def _guarded(run: Run, task: Task, node: Node, is_alone: bool) -> Machine[None]:
    def attempt(node: Node, failure: NodeError | None, number: int, began: float) -> Machine[None]:
        scope = Scope(run, task, node)
        scope.is_alone, scope.failure, scope.attempt, scope.began = is_alone, failure, number, began
        if number > 1:
            task.outcome, task.is_new, task.is_saved = None, False, False
        return _attempt(scope)

    if not (task.is_handling and node.handler):
        try:
            return (yield from policies.retrying(node, lambda *n: attempt(node, None, *n)))
        except Exception as error:
            if node.handler is None or isinstance(error, GraphBubbleUp):
                raise
            task.outcome, task.error, task.is_handling = None, error, True
        if run.log is not None:
            run.log.note(stored.failed(task, task.error))
            yield from run.log.flush()
    handler = node.handler
    assert handler is not None and task.error is not None
    failure, task.handler_name = NodeError(node.name, task.error), handler.name
    return (yield from policies.retrying(handler, lambda *n: attempt(handler, failure, *n)))


def _attempt(scope: Scope) -> Machine[None]:
    run, state = scope.run, scope.run.state
    if not scope.is_alone:
        return (yield from _call_and_route(scope))
    # A task that is alone edits the state itself, so an attempt that fails must be taken back.
    values = state.values.copy()
    tree = None if state.tracker is None else state.tracker.tree
    if tree is None and (scope.node.is_guarded or scope.failure):
        values = {k: v if k in run.plan.untracked else clone(v) for k, v in values.items()}
    try:
        yield from _call_and_route(scope)
    except BaseException:
        task = scope.task
        if not task.is_applied:
            edited = state.rewind(values, tree)
            if (outcome := task.outcome) is not None:
                if tree is not None and scope.edited_tree is not None:
                    edited = changed_fields(tree, scope.edited_tree)
                outcome.edits = {k: thaw(v) for k, v in edited.items()} | dict(outcome.edits)
        raise


def _call_and_route(scope: Scope) -> Machine[None]:
    run, task, node = scope.run, scope.task, scope.node
    span = None
    try:
        if task.outcome is None:
            argument = _argument(scope)
            if run.watchers is not None:
                span = yield from run.watchers.before(scope, argument)
            if node.cache is not None and run.settings.cache is not None:
                returned = yield from policies.cached_node(scope, argument, _outcome)
            else:
                returned = yield from _outcome(scope, argument)
        else:
            returned = None
        outcome = task.outcome
        assert outcome is not None
        if scope.is_alone and not task.is_applied:
            _apply_alone(scope, outcome)
        if outcome.routes is None:
            if node.routers and not outcome.parent:
                values = run.state.values if scope.is_alone else run.state.preview([outcome])
                outcome.routes = yield from route(scope, values)
            else:
                outcome.routes = ()
    except BaseException as error:
        if span is not None:
            yield span.fail(error)
        raise
    if span is not None:
        yield span.end(returned)


def _argument(scope: Scope) -> Any:
    run, task, node = scope.run, scope.task, scope.node
    state = run.state
    if (send := task.send) is not None:
        scope.timeout = send.timeout or node.timeout
        if task.planned is None or run.log is None:
            return clone(send.arg) if node.is_guarded else send.arg
        argument = stored.argument(task.planned, run.log.planned_tree)
        if run.plan.untracked and type(send.arg) is dict:
            argument |= {k: v for k, v in send.arg.items() if k in run.plan.untracked}
        return argument
    if node.timeout is not None:
        scope.timeout = node.timeout
    is_private = False
    if not node.action.only_reads:
        is_private = not scope.is_alone and (state.tracker is not None or node.is_guarded)
        state.is_exposed |= not is_private
    values = state.in_order() if scope.is_alone else state.values
    scope.draft = Draft(run.plan, node.shape, values, run.stop - run.step, is_private)
    return scope.draft.view


def _outcome(scope: Scope, argument: Any) -> Machine[Any]:
    """Call the node, set the task's outcome, and return what the node returned."""
    run, node, action, draft = scope.run, scope.node, scope.node.action, scope.draft
    try:
        if action.machine is None or scope.timeout is not None:
            returned = yield Call(scope, action, argument)
            if type(returned) is not dict and (inner := run.as_action(returned)) is not None:
                returned = yield Call(scope, inner, argument)
        else:
            returned = yield from action.machine(scope, argument)
    except BaseException as error:
        returned = yield from _unwound(scope, error)
    else:
        if scope.children is not None:
            yield from scope.children.join(None)
    plan = run.plan
    if run.watchers is not None:
        run.watchers.after(scope, returned)
    outcome = outcomes.read(plan, returned, node.name, action.is_graph)
    if plan.reducers:
        for contribution in scope.contributions:
            contribution.replace_in(outcome, returned)
        if draft is not None:
            owns_values = scope.is_alone or bool(draft.originals)
            outcomes.count_once(plan, outcome, draft, returned, owns_values)
        outcomes.coerce(plan, outcome)
    if draft is not None and ((assigned := draft.assigned()) or draft.originals):
        outcomes.keep_edits(plan, outcome, draft, assigned)
    if scope.failure is not None:
        outcome.is_handled = True
    scope.task.outcome = outcome
    return returned


def _unwound(scope: Scope, error: BaseException) -> Machine[Any]:
    """Raise what a node's exception comes to, unless it is a subgraph's command to this graph."""
    error = policies.signal_in(error)
    if scope.children is not None:
        yield from scope.children.join(error)
    if isinstance(error, ParentCommand):
        return error.args[0]
    raise error


def _apply_alone(scope: Scope, outcome: Outcome) -> None:
    state = scope.run.state
    if outcome.parent:
        return
    may_fail_later = scope.node.routers and state.tracker is not None and state.plan.reducers
    if may_fail_later and impure_writes(state.plan, [outcome]):
        # The reducer is about to mix its own edits with the node's, which may have to be kept.
        scope.edited_tree = state.sync()
    try:
        state.apply((outcome,))
    except BaseException:
        scope.task.outcome = None
        raise


def route(scope: Scope, values: dict[str, Any]) -> Machine[list[Destination]]:
    run, found = scope.run, []
    for router in scope.node.routers:
        draft = Draft(run.plan, router.shape, values, run.stop - run.step, False)
        if not router.action.only_reads:
            run.state.is_exposed = True
        if run.watchers is None:
            chosen = yield Call(scope, router.action, draft.view)
        else:
            chosen = yield from run.watchers.call(scope, router.action, draft.view)
        if assigned := draft.assigned():
            raise InvalidUpdateError(
                f"The router {router.action.name!r} after {scope.node.name!r} assigns to the state "
                f"({', '.join(map(repr, assigned))}), which only a node can. Do it in a node."
            )
        found += _chosen(scope, router, chosen)
    return found


def _chosen(scope: Scope, router: Router, chosen: Any) -> list[Destination]:
    plan, path_map = scope.run.plan, router.path_map
    if type(chosen) is str:
        name = chosen if path_map is None else path_map.get(chosen)
        if name in plan.targets:
            return [name]
    who = f"The router {router.action.name!r} after {scope.node.name!r}"
    choices = list(chosen) if isinstance(chosen, list | tuple) else [chosen]
    if path_map is not None:
        for index, choice in enumerate(choices):
            if type(choice).__name__ == "Send":
                continue
            if choice not in path_map:
                raise InvalidRouteError(
                    f"{who} returned {choice!r}, which is not among its paths: {list(path_map)}."
                )
            choices[index] = path_map[choice]
    return outcomes.destinations(plan, choices, who)
