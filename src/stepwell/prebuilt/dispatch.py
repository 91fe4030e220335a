"""Running tool calls side by side: as a node, inside someone's node, or with no graph at all."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextvars import Context, copy_context
from hashlib import blake2b
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import run_in_executor

from stepwell.effects import Effect, Machine
from stepwell.engine import calls
from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope

Job = tuple[Action, ToolCall]


def as_node(scope: Scope, jobs: Sequence[Job]) -> Machine[list[Any]]:
    keyed = [(f"{call['name']}:{call['id']}", action, call) for action, call in jobs]
    return calls.each(scope, keyed, is_all=True)


def within_node(scope: Scope, jobs: Sequence[Job]) -> Machine[list[Any]]:
    """A node that runs again may make other calls, as when it asks a model for them.

    So questions go by a call's place, while a recorded result stands only for the very same call.
    """
    marks = [
        blake2b(ascii((call["id"], call["args"])).encode(), digest_size=12).hexdigest()
        for _, call in jobs
    ]
    results: dict[int, Any] = {}
    while slots := [slot for slot in range(len(jobs)) if slot not in results]:
        keyed = [(jobs[n][1]["name"], _marking(jobs[n][0], marks[n]), jobs[n][1]) for n in slots]
        found = yield from calls.each(scope, keyed)
        for slot, (mark, result) in zip(slots, found, strict=True):
            if mark == marks[slot]:
                results[slot] = result
    return [results[slot] for slot in range(len(jobs))]


def _marking(action: Action, mark: str) -> Action:
    def sync(call: ToolCall) -> list[Any]:
        assert action.sync is not None
        return [mark, action.sync(call)]

    async def coroutine(call: ToolCall) -> list[Any]:
        assert action.coroutine is not None
        return [mark, await action.coroutine(call)]

    return Action(action.name, sync, coroutine if action.coroutine else None)


def standalone(jobs: Sequence[Job], limit: int | None) -> Machine[list[Any]]:
    def one(action: Action, call: ToolCall, context: Context) -> Machine[Any]:
        return (yield _Unscoped(action, call, context))

    return calls.together([one(*job, copy_context()) for job in jobs], limit)


class _Unscoped(Effect):
    def __init__(self, action: Action, call: ToolCall, context: Context) -> None:
        self.action, self.call, self.context = action, call, context

    def run(self) -> Any:
        assert self.action.sync is not None
        return self.context.run(self.action.sync, self.call)

    async def arun(self) -> Any:
        if self.action.coroutine is None:
            return await run_in_executor(None, self.run)
        return await asyncio.create_task(self.action.coroutine(self.call), context=self.context)
