"""The effect that runs user code."""

from __future__ import annotations

import time
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from stepwell.effects import Interruptible, pool
from stepwell.engine.plan import Action
from stepwell.errors import NodeCancelledError, NodeTimeoutError
from stepwell.types import TimeoutPolicy

if TYPE_CHECKING:
    from stepwell.engine.scope import Scope
    from stepwell.engine.sink import Sink

SIBLING_FAILED = "another task of this step has failed"


class Cancelled(BaseException):
    """Unwinds a run whose caller has gone."""


def call_now(scope: Scope, action: Action, argument: Any) -> Any:
    """What the sync driver does with a `Call`. A step that calls this itself saves a round trip."""
    function = action.sync
    if function is None:
        raise TypeError(
            f'No synchronous function provided to "{action.name}". It is async, so run the graph '
            "with ainvoke or astream."
        )
    if action.wants:
        function = _bound(function, action, scope)
    return scope.enter().run(function, argument)


def _bound(function: Callable[..., Any], action: Action, scope: Scope) -> Callable[..., Any]:
    return partial(function, **{name: get(scope) for name, get in action.wants})


class Call(Struct, Interruptible, eq=False):
    scope: Scope
    action: Action
    argument: Any

    def run(self) -> Any:
        return call_now(self.scope, self.action, self.argument)

    async def arun(self) -> Any:
        scope, function = self.scope, self.action.coroutine
        try:
            if function is None:
                return await self._in_thread()
            if self.action.wants:
                function = _bound(function, self.action, scope)
            context = scope.enter()
            running = _within(context, context.run(function, self.argument), scope.run.gate)
            if scope.timeout is None or self.action is not scope.node.action:
                return await running
            return await _timed(scope, running, scope.timeout)
        except BaseException as error:
            import asyncio

            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and not task.cancelling():
                raise NodeCancelledError(scope.node.name) from error
            raise

    async def _in_thread(self) -> Any:
        """A thread cannot be stopped. If the run goes on without it, it is told at its next step.

        If only a sibling has failed it is waited for, so that its work is not done twice.
        """
        import asyncio

        future = asyncio.wrap_future(pool().submit(_no_stop_iteration, self.run))
        while True:
            try:
                result = await asyncio.shield(future)
            except asyncio.CancelledError as error:
                self.scope.is_abandoned = True
                if error.args != (SIBLING_FAILED,):
                    future.add_done_callback(lambda done: done.cancelled() or done.exception())
                    raise
            else:
                if isinstance(result, Coroutine):
                    return await _within(self.scope.enter(), result, self.scope.run.gate)
                return result


def _no_stop_iteration(function: Callable[[], Any]) -> Any:
    """An asyncio future refuses this one exception, and would never finish."""
    try:
        return function()
    except StopIteration as error:
        raise RuntimeError("A node raised StopIteration") from error


@types.coroutine
def _within(
    context: Context, coroutine: Coroutine[Any, Any, Any], gate: Sink | None
) -> Generator[Any, Any, Any]:
    """Await `coroutine` in `context`, which is far cheaper than a task of its own.

    A stream writer cannot block the event loop, so a node that is ahead of its reader is held
    here, at its next await.
    """
    step: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        try:
            awaited = context.run(step, value)
        except StopIteration as stop:
            return stop.value
        try:
            step, value = coroutine.send, (yield awaited)
            if gate is not None and gate.is_full:
                yield from gate.room().__await__()
        except BaseException as error:
            step, value = coroutine.throw, error


async def _timed(scope: Scope, running: Any, policy: TimeoutPolicy) -> Any:
    import asyncio

    async def attempt() -> Any:
        return await running

    limits: dict[str, Any] = {"run": policy.run_timeout, "idle": policy.idle_timeout}
    began = scope.last_beat = time.monotonic()
    task = asyncio.ensure_future(attempt())
    try:
        while not task.done():
            starts = {"run": began, "idle": scope.last_beat}
            due, kind = min((starts[k] + limit, k) for k, limit in limits.items() if limit)
            if (left := due - time.monotonic()) <= 0:
                raise NodeTimeoutError(
                    scope.node.name,
                    time.monotonic() - began,
                    kind="run" if kind == "run" else "idle",
                    run_timeout=limits["run"],
                    idle_timeout=limits["idle"],
                )
            await asyncio.wait([task], timeout=left)
        return task.result()
    finally:
        if not task.done():
            scope.is_abandoned = True
            task.cancel()
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
