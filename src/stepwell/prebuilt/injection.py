"""The arguments of a tool that come from the graph, and never from the model."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import _DirectlyInjectedToolArg, get_all_basemodel_annotations
from pydantic_core import CoreSchema, core_schema
from typing_extensions import TypeVar

from stepwell.constants import TAG_NOSTREAM
from stepwell.current import CURRENT
from stepwell.engine.scope import Scope
from stepwell.runtime import ExecutionInfo
from stepwell.types import StreamWriter

if typing.TYPE_CHECKING:
    from stepwell.store.base import BaseStore

ContextT = TypeVar("ContextT", default=None)
StateT = TypeVar("StateT", default=dict[str, Any])


class InjectedState(InjectedToolArg):
    """`Annotated[T, InjectedState]` is the graph's state, and `InjectedState("x")` one field."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore]` is the store that the graph was compiled with."""


@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[ContextT, StateT]):
    """Handed to a tool that has a parameter of this type."""

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: StreamWriter
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: Any = None

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this tool call."""
        if self.execution_info is None:
            raise RuntimeError("Only a tool that runs in a graph has an idempotency key.")
        return f"{self.execution_info.task_id}:{self.tool_call_id}"

    def emit_output_delta(self, delta: Any) -> None:
        """Send a part of the tool's output to the `tools` stream, if anyone reads that."""
        scope = CURRENT.get()
        if not isinstance(scope, Scope):
            return
        scope.progress()
        if scope.run.events is not None and TAG_NOSTREAM not in self.config.get("tags", ()):
            event = {"event": "tool-output-delta", "tool_call_id": self.tool_call_id}
            scope.run.events.now("tools", {**event, "delta": delta})

    def __class_getitem__(cls, parameters: Any) -> Any:
        """The parameters are for type checkers. On an alias pydantic ignores the hook below."""
        return cls

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        """LangChain validates and dumps a tool's arguments, which would walk the whole state."""
        unseen = core_schema.plain_serializer_function_ser_schema(lambda _: None)
        return core_schema.any_schema(serialization=unseen)


class Injection:
    """Which parameters of one tool are filled in, and with what."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool_name = tool.name
        self.state: dict[str, str | None] = {}
        """The field that each parameter takes; None for the whole state."""
        self.stores: list[str] = []
        self.runtimes: dict[str, type[ToolRuntime[Any, Any]]] = {}
        self.hidden: set[str] = set()
        """All that a model may not set, `InjectedToolArg` and `InjectedToolCallId` included."""
        self.optional: set[str] = set()
        for name, hint, is_optional in _parameters(tool):
            self._read(name, hint)
            if is_optional:
                self.optional.add(name)
        self.filled = {*self.state, *self.stores, *self.runtimes}
        self.hidden |= self.filled

    def _read(self, name: str, hint: Any) -> None:
        if name == "runtime" and hint in (Any, object, inspect.Parameter.empty):
            self.runtimes.setdefault(name, ToolRuntime)
        for mark in _marks(hint):
            cls: Any = mark if isinstance(mark, type) else type(mark)
            if not issubclass(cls, InjectedToolArg | _DirectlyInjectedToolArg):
                continue
            self.hidden.add(name)
            # By name, because tools written for LangChain's agents carry LangGraph's classes.
            kinds = {base.__name__ for base in cls.__mro__}
            if "InjectedState" in kinds:
                self.state[name] = getattr(mark, "field", None)
            elif "InjectedStore" in kinds:
                self.stores.append(name)
            elif "ToolRuntime" in kinds:
                self.runtimes[name] = cls if issubclass(cls, ToolRuntime) else _also_ours(cls)

    def arguments(self, state: Any, runtime: ToolRuntime[Any, Any], key: str) -> dict[str, Any]:
        """`key` is the field that a state which is only a list of messages stands for."""
        found: dict[str, Any] = {}
        if self.state and isinstance(state, list):
            if missing := [one for one in self.state.values() if one not in (None, key)]:
                raise ValueError(
                    f"Invalid input to ToolNode. Tool {self.tool_name} requires graph state dict "
                    f"as input. State should contain fields {', '.join(map(str, missing))}."
                )
            state = {key: state}
        read: Callable[[Any, str], Any] = dict.__getitem__ if isinstance(state, dict) else getattr
        for name, wanted in self.state.items():
            with suppress(*((KeyError, AttributeError) if name in self.optional else ())):
                found[name] = read(state, wanted) if wanted else state
        if self.stores and runtime.store is None:
            raise ValueError(
                "Cannot inject store into tools with InjectedStore annotations - please compile "
                "your graph with a store."
            )
        found |= dict.fromkeys(self.stores, runtime.store)
        for name, cls in self.runtimes.items():
            found[name] = runtime if isinstance(runtime, cls) else cls(**vars(runtime))
        return found


@functools.cache
def _also_ours(foreign: type) -> Any:
    """A class that passes the tool's validation of `foreign`, and behaves as our own."""
    return type(foreign.__name__, (ToolRuntime, foreign), {"__module__": __name__})


def _parameters(tool: BaseTool) -> Iterator[tuple[str, Any, bool]]:
    """Those of the schema and of the function: a schema written by hand may leave some out."""
    if not isinstance(tool.args_schema, dict):
        schema = tool.get_input_schema()
        declared = inspect.signature(schema).parameters
        for name, hint in get_all_basemodel_annotations(schema).items():
            yield name, hint, name in declared and _has_default(declared[name])
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some builtins have no signature.
        return
    for name, parameter in parameters.items():
        yield name, _resolved(parameter.annotation, function), _has_default(parameter)


def _has_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty


def _resolved(hint: Any, function: Any) -> Any:
    if not isinstance(hint, str):
        return hint
    names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        # The name may have been imported only for type checkers.
        return ToolRuntime if hint.startswith("ToolRuntime") else None


def _marks(hint: Any) -> Iterator[Any]:
    """The classes and the metadata of an annotation, through `Annotated` and unions."""
    origin = typing.get_origin(hint)
    if origin in (Annotated, typing.Union, types.UnionType):
        for part in typing.get_args(hint):
            yield from _marks(part)
    else:
        yield origin or hint
