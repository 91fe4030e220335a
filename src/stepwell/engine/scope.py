"""What one attempt of a node, a `@task` or a tool call can reach."""

from __future__ import annotations

import itertools
import sys
import time
import weakref
from contextvars import Context
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from stepwell.config import LANGCHAIN_CONFIG
from stepwell.current import CURRENT
from stepwell.engine import questions
from stepwell.engine.call import Cancelled
from stepwell.engine.plan import Node
from stepwell.engine.settings import join_callbacks
from stepwell.engine.task import Task
from stepwell.errors import NodeError
from stepwell.runtime import ExecutionInfo, Runtime
from stepwell.types import TimeoutPolicy

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepwell.engine.calls import Children
    from stepwell.engine.draft import Draft
    from stepwell.engine.nested import Contribution
    from stepwell.engine.run import Run

BY_NAMESPACE: weakref.WeakValueDictionary[str, Scope] = weakref.WeakValueDictionary()
"""Finds the scope for a config that a node has carried into a thread of its own."""


class Scope:
    """The class attributes are the usual case, so that making one costs little."""

    parent: Scope | None = None
    """For a call, the scope that made it."""
    key = ""
    """For a call, its path within the task. It is the same on every attempt."""
    slot: int | None = None
    """For a tool call, its place among its siblings."""
    is_alone = False
    """Its task is the only one of the step, so it works on the state itself."""
    attempt = 1
    began: float | None = None
    timeout: TimeoutPolicy | None = None
    failure: NodeError | None = None
    draft: Draft | None = None
    edited_tree: dict[str, Any] | None = None
    """The state with the node's edits in place, but not yet its update."""
    children: Children | None = None
    contributions: tuple[Contribution, ...] = ()
    callbacks: Any = None
    context: Context | None = None
    last_beat = 0.0
    is_abandoned = False

    def __init__(self, run: Run, task: Task, node: Node) -> None:
        self.run, self.task, self.node = run, task, node

    def enter(self) -> Context:
        """A context of its own for user code, in which this is the current scope."""
        context = (self.run.context if self.context is None else self.context).copy()
        context.run(CURRENT.set, self)
        if (module := sys.modules.get(LANGCHAIN_CONFIG)) is not None:
            context.run(module.var_child_runnable_config.set, self.config)
        return context

    def count(self, what: str) -> int:
        """How many times this attempt has done `what` before. Any thread may ask."""
        counts = vars(self).setdefault("_counts", {})
        return cast("int", next(counts.setdefault(what, itertools.count())))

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

    @cached_property
    def ns(self) -> str:
        if self.parent is not None and self.slot is not None:
            return self.parent.ns
        above = self.parent.ns if self.parent else self.run.ns
        return f"{above}|{self.node.name}:{self.id}" if above else f"{self.node.name}:{self.id}"

    @cached_property
    def metadata(self) -> dict[str, Any]:
        run, task = self.run, self.task
        is_call = self.parent is not None and self.slot is None
        return {
            **run.metadata,
            "langgraph_step": run.step,
            "langgraph_node": self.node.name,
            "langgraph_triggers": ("__pregel_push",) if is_call else run.triggers(task),
            "langgraph_path": task.path,
            "langgraph_checkpoint_ns": self.ns,
            **(self.node.metadata or {}),
        }

    @cached_property
    def _config(self) -> dict[str, Any]:
        run, above = self.run, self.parent
        given = run.settings.config if above is None else above.config
        config = {**given, "metadata": self.metadata}
        config["configurable"] = {
            **given.get("configurable", {}),
            "checkpoint_map": {**run.parents, run.ns: run.checkpoint_id},
            "checkpoint_id": None,
            "checkpoint_ns": self.ns,
        }
        if self.timeout and self.timeout.idle_timeout and self.timeout.refresh_on == "auto":
            from stepwell.engine.tracing import Pulse

            vars(self)["pulse"] = [Pulse(self.beat)]
        config.pop("run_name", None)
        config.pop("run_id", None)
        return config

    @property
    def config(self) -> RunnableConfig:
        config = self._config
        if self.callbacks is not None:
            config = {**config, "callbacks": self.callbacks}
        if pulse := vars(self).get("pulse"):
            config = {**config, "callbacks": join_callbacks(config.get("callbacks"), pulse)}
        return cast("RunnableConfig", config)

    def lend_config(self) -> RunnableConfig:
        BY_NAMESPACE[self.ns] = self
        return self.config

    @cached_property
    def runtime(self) -> Runtime[Any]:
        run, settings = self.run, self.run.settings
        run_id = settings.config.get("run_id")
        thread_id = settings.config.get("configurable", {}).get("thread_id")
        info = ExecutionInfo(
            run.checkpoint_id,
            self.ns,
            self.id,
            None if thread_id is None else str(thread_id),
            None if run_id is None else str(run_id),
            self.attempt,
            self.began or time.time(),
        )
        return Runtime(
            context=settings.context,
            store=settings.store,
            stream_writer=self.write,
            heartbeat=self.beat,
            previous=run.previous(),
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
        if self.run.events is not None and not self.is_abandoned:
            self.run.events.now("custom", chunk)

    def ask(self, value: Any, schema: Any) -> Any:
        return questions.ask(self, value, schema)
