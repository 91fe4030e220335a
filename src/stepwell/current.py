"""The task that the calling code runs in, as `interrupt()` and `get_config()` see it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepwell.runtime import Runtime


class TaskContext(Protocol):
    @property
    def config(self) -> RunnableConfig: ...

    @property
    def runtime(self) -> Runtime[Any]: ...

    def ask(self, value: Any, schema: Any, timeout: float | None, default: Any) -> Any: ...


CURRENT: ContextVar[TaskContext | None] = ContextVar("stepwell_task", default=None)


def current(caller: str) -> TaskContext:
    context = CURRENT.get()
    if context is None:
        raise RuntimeError(
            f"Called {caller} outside of a runnable context. It works only in a node, a task or "
            "an entrypoint; in a thread of your own, run it under contextvars.copy_context()."
        )
    return context
