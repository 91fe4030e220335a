"""How LangGraph is asked to run its graph, and what Stepwell's functions mean inside it."""

from __future__ import annotations

import typing
import zlib
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph import config as their_config
from langgraph import types as their_types
from langgraph.channels import UntrackedValue
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore as TheirStore
from typing_extensions import TypedDict

from stepwell.engine.scope import Scope
from stepwell.store.base import BaseStore

# A tool that asks for LangGraph's store has its argument checked against that class.
TheirStore.register(BaseStore)  # type: ignore[type-abstract]

_CALL = "__stepwell_call"


class Guest:
    """A lone node, such as LangGraph's `ToolNode`, runs only in a graph, and so is given one."""

    def __init__(self, runnable: Any, name: str) -> None:
        self.is_graph = hasattr(runnable, "output_channels")
        self.graph = runnable if self.is_graph else _around(runnable)
        if self.graph.checkpointer is True:
            raise ValueError(
                f"The node {name!r} is a LangGraph graph with checkpointer=True, but cannot keep "
                "its state from one call to the next. Compile it without, and keep that state in "
                "the parent's fields; or build it with Stepwell."
            )
        schema = getattr(getattr(runnable, "builder", None), "input_schema", None)
        self.inputs = frozenset(typing.get_type_hints(schema) if isinstance(schema, type) else ())

    def stream_arguments(self, scope: Scope, given: Any) -> tuple[Any, dict[str, Any]]:
        """The input and the config for LangGraph."""
        config = dict(scope.config)
        theirs = {
            key: value
            for key, value in scope.config["configurable"].items()
            if key not in ("checkpoint_id", "checkpoint_map", "checkpoint_ns")
        }
        if self.is_graph:
            return given, {**config, "configurable": theirs}
        # The graph around a lone node stays out of traces.
        shown = {key: config.pop(key, None) for key in ("callbacks", "tags", "metadata")}
        return {}, {**config, "configurable": {**theirs, _CALL: (given, shown)}}

    def output(self, values: Any) -> Any:
        return values if self.is_graph else (values or {}).get("returned")


class _Returned(TypedDict, total=False):
    returned: Annotated[Any, UntrackedValue]


def _around(node: Any) -> Any:
    def arguments(config: RunnableConfig) -> tuple[Any, Any]:
        configurable = dict(config["configurable"])
        given, shown = configurable.pop(_CALL)
        shown = {key: value for key, value in shown.items() if value}
        own: Any = {**config, **shown, "configurable": configurable}
        # The node merges in the config of its context, and a RemoteGraph sends that on.
        var_child_runnable_config.set(own)
        return given, own

    def call(_: Any, config: RunnableConfig) -> _Returned:
        return {"returned": node.invoke(*arguments(config))}

    async def acall(_: Any, config: RunnableConfig) -> _Returned:
        return {"returned": await node.ainvoke(*arguments(config))}

    builder = StateGraph(_Returned).add_node("node", RunnableLambda(call, acall))
    return builder.add_edge(START, "node").compile()


class Inside(Scope):
    """The current scope while LangGraph runs: a moved program's tools call Stepwell's functions."""

    def ask(
        self, value: Any, schema: Any, timeout: float | None = None, default: Any = None
    ) -> Any:
        if timeout is not None:
            raise TypeError(
                "A question asked inside a LangGraph graph cannot have a timeout. Ask it from a "
                "Stepwell node."
            )
        return their_types.interrupt(value, response_schema=schema)

    def write(self, chunk: Any) -> None:
        their_config.get_stream_writer()(chunk)

    def count(self, what: str) -> int:
        """Count within LangGraph's task, since those that have finished do not run again."""
        task = their_config.get_config()["configurable"].get("checkpoint_ns", "")
        return zlib.crc32(task.encode()) << 32 | super().count(f"{task}/{what}")
