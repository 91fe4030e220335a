"""What one attempt of a node, a `@task` or a tool call can reach."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections import UserDict
from collections.abc import Mapping
from contextvars import Context
from typing import TYPE_CHECKING, Any, cast

from msgspec import Struct

from stepwell.config import LANGCHAIN_CONFIG
from stepwell.current import CURRENT, current
from stepwell.engine import questions
from stepwell.engine.call import Cancelled
from stepwell.engine.plan import Node, Plan
from stepwell.engine.settings import join_callbacks
from stepwell.engine.task import NOTHING, Task
from stepwell.errors import NodeError
from stepwell.journal.codec import Tree
from stepwell.runtime import ExecutionInfo, Runtime
from stepwell.types import NO_ANSWER, TimeoutPolicy

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepwell.engine.calls import Children
    from stepwell.engine.contribution import Contribution
    from stepwell.engine.draft import Draft
    from stepwell.engine.run import Run

BY_NAMESPACE: weakref.WeakValueDictionary[str, Scope] = weakref.WeakValueDictionary()
"""Finds the scope for a config that a node has carried into a thread of its own."""

FIRST_USE = threading.Lock()
"""Held to make what a scope or a task makes only when needed, since calls run on many threads."""

_modules, _set_current = sys.modules, CURRENT.set


class Scope(Struct, eq=False, weakref=True):
    run: Run
    task: Task
    node: Node
    is_alone: bool = False
    """Its task is the only one of the step, so it works on the state itself."""
    parent: Scope | None = None
    """For a call, the scope that made it."""
    key: str = ""
    """For a call, its path within the task. It is the same on every attempt."""
    slot: int | None = None
    """For a tool call, its place among its siblings."""
    attempt: int = 1
    began: float | None = None
    timeout: TimeoutPolicy | None = None
    failure: NodeError | None = None
    draft: Draft | None = None
    uncopied: dict[str, Any] | None = None
    """The values that a retry would start from, while nothing can edit them."""
    children: Children | None = None
    contributions: tuple[Contribution, ...] = ()
    callbacks: Any = None
    context: Context | None = None
    last_beat: float = 0.0
    has_returned: bool = False
    is_abandoned: bool = False
    marks: Mapping[str, list[Tree]] = NOTHING
    plan: Plan | None = None
    """The graph as this attempt has edited it."""
    caller: int | None = None
    """The thread or asyncio task that made its first call."""
    subgraphs: list[Run] | None = None
    """The runs of the subgraphs that its code has called."""
    _counts: dict[str, int] | None = None
    _ns: str = ""
    _config: dict[str, Any] | None = None
    _runtime: Runtime[Any] | None = None
    _pulse: Any = None

    def __repr__(self) -> str:
        return f"<Scope of {self.node.name!r}>"

    def enter(self) -> Context:
        """A context of its own for user code, in which this is the current scope."""
        context = (self.run.context if self.context is None else self.context).copy()
        context.run(_set_current, self)
        if LANGCHAIN_CONFIG in _modules:
            variable = _modules[LANGCHAIN_CONFIG].var_child_runnable_config
            context.run(variable.set, _ConfigOf(self))
        return context

    def count(self, what: str) -> int:
        """How many times this attempt has done `what` before. Any thread may ask."""
        with FIRST_USE:
            counts = self._counts = self._counts or {}
            counts[what] = (before := counts.get(what, 0)) + 1
            return before

    def check(self) -> None:
        """Stop work whose result nobody waits for any more."""
        scope: Scope | None = self
        while scope is not None:
            if scope.is_abandoned or scope.run.is_cancelled:
                raise Cancelled
            scope = scope.parent or scope.run.parent

    @property
    def id(self) -> str:
        task_id = self.run.task_id(self.task)
        return questions.derived_id(task_id + self.key) if self.key else task_id

    @property
    def ns(self) -> str:
        if not self._ns:
            above = self.parent.ns if self.parent else self.run.ns
            name = (self.task.first_name if self.parent is None else "") or self.node.name
            own = f"{name}:{self.id}"
            self._ns = above if self.slot is not None else f"{above}|{own}" if above else own
        return self._ns

    @property
    def metadata(self) -> dict[str, Any]:
        return self.config["metadata"]

    @property
    def config(self) -> RunnableConfig:
        config = self._config = self._config or self._new_config()
        if self.callbacks is not None:
            config = {**config, "callbacks": self.callbacks}
        if self._pulse is not None:
            config = {**config, "callbacks": join_callbacks(config.get("callbacks"), [self._pulse])}
        if (guard := self.run.settings.guard) is not None and not self.node.action.is_graph:
            config = {**config, "callbacks": join_callbacks(config.get("callbacks"), [guard])}
        return cast("RunnableConfig", config)

    def _new_config(self) -> dict[str, Any]:
        run, task, above = self.run, self.task, self.parent
        given = run.settings.config if above is None else above.config
        config = {key: value for key, value in given.items() if key not in ("run_name", "run_id")}
        config.setdefault("callbacks", None)
        is_call = above is not None and self.slot is None
        config["metadata"] = {
            **run.metadata,
            "langgraph_step": run.step,
            "langgraph_node": self.node.name,
            "langgraph_triggers": ("__pregel_push",) if is_call else run.triggers(task),
            "langgraph_path": task.path,
            "langgraph_checkpoint_ns": self.ns,
            **(self.node.metadata or {}),
        }
        config["configurable"] = {
            **given.get("configurable", {}),
            "checkpoint_map": {**run.parents, run.ns: run.checkpoint_id},
            "checkpoint_id": None,
            "checkpoint_ns": self.ns,
        }
        if self.timeout and self.timeout.idle_timeout and self.timeout.refresh_on == "auto":
            from stepwell.engine.tracing import Pulse

            self._pulse = Pulse(self.beat)
        return config

    def lend_config(self) -> RunnableConfig:
        BY_NAMESPACE[self.ns] = self
        return self.config

    @property
    def runtime(self) -> Runtime[Any]:
        self._runtime = self._runtime or self._new_runtime()
        return self._runtime

    def _new_runtime(self) -> Runtime[Any]:
        run, settings = self.run, self.run.settings
        run_id = settings.config.get("run_id")
        thread_id = settings.config.get("configurable", {}).get("thread_id")
        info = ExecutionInfo(
            run.checkpoint_id,
            self.ns,
            self.id,
            thread_id,
            None if run_id is None else str(run_id),
            self.attempt,
            self.began or time.time(),
        )
        return Runtime(
            context=settings.context,
            store=settings.store,
            stream_writer=self.write,
            heartbeat=self.beat,
            previous=run.previous() if self.parent is None else self.top.runtime.previous,
            execution_info=info,
            control=settings.control,
        )

    def beat(self) -> None:
        self.last_beat = time.monotonic()

    def progress(self) -> None:
        if self.timeout is not None and self.timeout.refresh_on == "auto":
            self.beat()
        if self.parent is not None:
            self.parent.progress()

    def write(self, chunk: Any) -> None:
        self.progress()
        if self.run.events is not None:
            self.check()
            self.run.events.custom(chunk)

    def ask(
        self, value: Any, schema: Any, timeout: float | None = None, default: Any = NO_ANSWER
    ) -> Any:
        return questions.ask(self, value, schema, timeout, default)

    @property
    def top(self) -> Scope:
        """The scope of the node, from that of a call inside it."""
        return self if self.parent is None else self.parent.top

    def mark(self, kind: str, entry: Tree) -> None:
        """Note something that is stored with this step if the attempt succeeds."""
        with FIRST_USE:
            self.top.marks = {**self.top.marks, kind: [*self.marked(kind), entry]}

    def marked(self, kind: str) -> list[Tree]:
        return self.top.marks.get(kind, [])


def current_scope(caller: str) -> Scope:
    return cast("Scope", current(caller))


class _ConfigOf(UserDict[str, Any]):
    """A scope's config for LangChain to find. Most nodes never look, so it is made on demand."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    @property
    def data(self) -> Any:  # type: ignore[override]
        return self.scope.config

    def items(self) -> Any:
        return self.data.items()

    def copy(self) -> Any:
        return self.data.copy()
