"""Calls made inside a node, `@task`s and tools, each recorded so that it runs only once."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepwell.current import CURRENT
from stepwell.effects import Machine, is_running
from stepwell.engine import caching, places, policies
from stepwell.engine.call import Call
from stepwell.engine.fan import DRIVERS_LOOP, Fan, Stop, see_through
from stepwell.engine.plan import Action, Node
from stepwell.engine.scope import FIRST_USE, Scope
from stepwell.engine.task import Task
from stepwell.errors import GraphBubbleUp, GraphInterrupt
from stepwell.journal.codec import Refused, Tree, freeze, freeze_at, thaw
from stepwell.journal.records import FORMAT, Called

if TYPE_CHECKING:
    from stepwell.engine.run import Run

_RAISED = "raised"


class TaskFuture(Future[Any]):
    """What a `@task` returns in sync code."""

    is_seen = False

    def result(self, timeout: float | None = None) -> Any:
        self.is_seen = True
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.is_seen = True
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


class Children:
    """The `@task` calls of one attempt. The attempt is not over until they all are."""

    def __init__(self, scope: Scope) -> None:
        self.fan = Fan(scope.run.settings.config.get("max_concurrency"), scope.run.loop)
        self.errors: dict[int, tuple[Any, BaseException, str]] = {}
        self.run, self.task = scope.run, scope.task

    def join(self, error: BaseException | None) -> Machine[None]:
        """`error` is what the attempt itself raised. Raise instead what the calls add to it."""
        is_cancelled = error is not None and not isinstance(error, Exception | GraphBubbleUp)
        if is_cancelled:
            yield Stop(self.fan, error)
        elif not self.fan.is_idle:
            yield from see_through(self.fan)
        failures = [self.errors[number] for number in sorted(self.errors)]
        unseen = [raised for future, raised, _ in failures if not _is_seen(future)]
        if isinstance(error, GraphInterrupt) and not any(isinstance(e, Exception) for e in unseen):
            # The node caught these and chose its way by them, so it must meet them again on resume.
            for _, raised, key in failures:
                if isinstance(raised, Exception) and not isinstance(raised, GraphBubbleUp):
                    shown = raised if self.run.mask is None else self.run.mask.error(raised)
                    self._keep(key, shown)
        if error is None or isinstance(error, GraphInterrupt):
            paused = [raised for _, raised, _ in failures if isinstance(raised, GraphInterrupt)]
            raise_first([*([error] if error else []), *paused, *unseen])

    def _keep(self, key: str, error: BaseException) -> None:
        """Attributes may hold credentials. An error that has any is met by calling again."""
        if vars(error).keys() <= {"__notes__"}:
            with suppress(Refused):
                _record(self.run, self.task, key, {"$": _RAISED, "v": freeze(error)})


def _record(run: Run, task: Task, key: str, tree: Tree) -> None:
    if run.log is not None:
        with FIRST_USE:
            task.calls = task.calls or {}
            task.calls[key] = tree
        run.log.note(Called(FORMAT, task.index, key, tree))


def _is_seen(future: Any) -> bool:
    if isinstance(future, TaskFuture):
        return future.is_seen
    # asyncio keeps this flag for its "exception was never retrieved" warning.
    is_seen = not future._log_traceback
    future._log_traceback = False
    return is_seen


def raise_first(errors: Sequence[BaseException]) -> None:
    """Raise the first failure, or else one pause that asks every question."""
    for error in errors:
        if not isinstance(error, GraphInterrupt):
            raise error
    if errors:
        asked = {question.id: question for error in errors for question in error.args[0]}
        raise GraphInterrupt(tuple(asked.values()))


def start(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Begin a `@task`, and return its future: an asyncio one in async code."""
    parent = CURRENT.get()
    if not isinstance(parent, Scope):
        raise RuntimeError(
            f"The task {node.name!r} was called outside of a runnable context. Call it from an "
            "entrypoint, a node or another task."
        )
    parent.check()
    parent.progress()
    with FIRST_USE:
        children = parent.children = parent.children or Children(parent)
    loop = parent.run.loop
    future: Any = loop.create_future() if loop and is_running(loop) else TaskFuture()
    is_sync = type(future) is TaskFuture
    key = f"{parent.key}/{node.name}:{places.place(parent, node.name, [list(args), kwargs])}"
    number = parent.count("")
    machine = _recorded(parent, node, key, (args, kwargs), None, contextvars.copy_context())

    def settle() -> Machine[None]:
        if not (future.set_running_or_notify_cancel() if is_sync else not future.done()):
            return
        try:
            value = yield from (machine if is_sync else _cancellable(machine, future))
        except BaseException as error:
            if not future.cancelled():
                children.errors[number] = future, error, key
            if not future.done():
                future.set_exception(error)
        else:
            if not future.done():
                future.set_result(value)

    children.fan.add([settle()])
    return future


def _cancellable(machine: Machine[Any], future: Any) -> Machine[Any]:
    """Cancelling the future cancels the call, but not the worker, which has others to make."""
    import asyncio

    worker: Any = asyncio.current_task()
    is_over = has_cancelled = False

    def cancel(_: object) -> None:
        nonlocal has_cancelled
        try:
            future.cancelled() and future.result()
        except asyncio.CancelledError as error:
            has_cancelled = not is_over and worker.cancel(*error.args)

    future.add_done_callback(cancel)
    try:
        return (yield from machine)
    finally:
        is_over = True
        future.remove_done_callback(cancel)
        if has_cancelled:
            worker.uncancel()


def each(
    parent: Scope, calls: Sequence[tuple[str, Action, Any]], is_all: bool = False
) -> Machine[list[Any]]:
    """Run each (key, action, argument) side by side, and return their results.

    One that has returned is not run again when another fails or pauses, and each has its own
    questions. The keys must be the same every time that the node runs. `is_all` says that the
    node does nothing else, so that a lone call needs no record beside the node's own.
    """
    context = parent.context if is_all else contextvars.copy_context()
    run, above, batch, machines = parent.run, parent.node, parent.count("each"), []
    for slot, (key, action, argument) in enumerate(calls):
        node = Node(above.name, action, above.shape, metadata=above.metadata)
        path = f"{parent.key}/{batch}.{slot}:{key}"
        if is_all and len(calls) == 1:
            scope = Scope(run, parent.task, node, False, parent, path, slot, context=context)
            return [(yield from _attempt(scope, argument))]
        machines.append(_recorded(parent, node, path, argument, slot, context))
    return (yield from together(machines, run.settings.config.get("max_concurrency")))


def together(machines: Sequence[Machine[Any]], limit: int | None) -> Machine[list[Any]]:
    """Run them all to their ends, side by side, and return their results."""
    results: list[Any] = [None] * len(machines)
    errors: dict[int, BaseException] = {}

    def settle(slot: int) -> Machine[None]:
        try:
            results[slot] = yield from machines[slot]
        except BaseException as error:
            errors[slot] = error
            if is_serial and not isinstance(error, Exception | GraphBubbleUp):
                raise

    if is_serial := limit == 1 or len(machines) < 2:
        for slot in range(len(machines)):
            yield from settle(slot)
    else:
        fan = Fan(limit, (yield DRIVERS_LOOP))
        fan.add(map(settle, range(len(machines))))
        yield from see_through(fan)
    raise_first([errors[slot] for slot in sorted(errors)])
    return results


def _recorded(
    parent: Scope,
    node: Node,
    key: str,
    argument: Any,
    slot: int | None,
    context: contextvars.Context | None,
) -> Machine[Any]:
    run, task = parent.run, parent.task
    if task.calls is not None and key in task.calls:
        kept = task.calls[key]
        if type(kept) is not dict or kept.get("$") != _RAISED:
            return thaw(kept)
        if isinstance(raised := thaw(kept["v"]), Exception):
            raise raised

    def scope_for(number: int = 1, began: float | None = None) -> Scope:
        return Scope(
            run, task, node, False, parent, key, slot, number, began, node.timeout, context=context
        )

    def call() -> Machine[Any]:
        if not node.retries:
            return _attempt(scope_for(1, time.time()), argument)
        return policies.retrying(node, lambda *n: _attempt(scope_for(*n), argument))

    events, is_cached = run.events if slot is None else None, False
    where = f"the result of {node.action.name!r}"
    if events is not None:
        events.call_started(scope_for(), argument)
    try:
        if node.cache is not None and run.settings.cache is not None:
            args, kwargs = argument
            compute = _frozen(where, call)
            tree, is_cached = yield from caching.cached(scope_for(), args, kwargs, compute)
            value = thaw(tree)
        else:
            value = yield from call()
        if run.log is not None:
            tree = freeze_at(where, value)
            _record(run, task, key, tree)
            yield from run.log.flush()
            value = thaw(tree)
    except BaseException as error:
        if events is not None:
            events.call_ended(scope_for(), None, error)
        raise
    if events is not None:
        events.call_ended(scope_for(), value, None, is_cached)
    return value


def _frozen(where: str, call: Callable[[], Machine[Any]]) -> Callable[[], Machine[Tree]]:
    def compute() -> Machine[Tree]:
        return freeze_at(where, (yield from call()))

    return compute


def _attempt(scope: Scope, argument: Any) -> Machine[Any]:
    watchers = scope.run.watchers if scope.slot is None else None
    try:
        if watchers is None:
            value = yield Call(scope, scope.node.action, argument)
        else:
            value = yield from watchers.call(scope, scope.node.action, argument)
            watchers.after(scope, value)
    except BaseException as raised:
        error = policies.signal_in(raised)
        if scope.children is not None:
            yield from scope.children.join(error)
        raise error from error.__cause__
    if scope.children is not None:
        yield from scope.children.join(None)
    return value
