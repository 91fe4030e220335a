"""The effect that calls one tool.

Most of what `BaseTool.invoke` costs is reading signatures again and telling callbacks. So a plain
tool that nobody is listening to is called directly, with the same result. Any tool that is out of
the ordinary goes through LangChain.
"""

from __future__ import annotations

import inspect
import typing
from collections import UserDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from types import FunctionType
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tracers.context import _tracing_v2_is_enabled
from msgspec import Struct
from pydantic import BaseModel, ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from stepwell.config import is_overheard
from stepwell.effects import Effect
from stepwell.journal import lookup
from stepwell.journal.codec import thaw
from stepwell.prebuilt.tool_results import is_block, msg_content_output

_SPECIAL_NAMES = frozenset({"args", "kwargs", "config", "run_manager", "callbacks", "root"})
_METHODS = ("invoke", "run", "_run", "ainvoke", "arun", "_arun")
_TOOL_MESSAGE = lookup.tag(ToolMessage)
_methods_of = attrgetter(*_METHODS)


class ToolConfig(UserDict[str, Any]):
    """The config of one call. Most tools never look at it, so it is made on demand."""

    def __init__(
        self,
        source: Callable[[], Any],
        has_callbacks: bool,
        call_id: str | None,
        may_be_traced: bool,
    ) -> None:
        """A run that is traced has callbacks. But other code may have begun a trace since."""
        self.may_be_traced = may_be_traced
        self.source, self.has_callbacks, self.call_id = source, has_callbacks, call_id

    @cached_property
    def data(self) -> Any:  # type: ignore[override]
        # In the tool's context LangChain would start from this very object.
        config = Context().run(ensure_config, self.source())
        config["metadata"]["lc_tool_call_id"] = self.call_id
        return config

    def copy(self) -> Any:
        return self.data.copy()


def is_async(tool: BaseTool) -> bool:
    """Say whether awaiting the tool does more than run it in a thread."""
    cls = type(tool)
    if cls is StructuredTool:
        return getattr(tool, "coroutine", None) is not None or "ainvoke" in vars(tool)
    return any(getattr(cls, name) is not getattr(BaseTool, name) for name in _METHODS[3:])


@dataclass(frozen=True, slots=True)
class Shortcut:
    """What LangChain would work out anew on each call of one function."""

    function: Callable[..., Any]
    schema: type[BaseModel]
    config_name: str | None
    call_id_names: Sequence[str]
    unvalidated: frozenset[str]
    """Injected arguments reach the function as they are, and not as validation's copies."""

    @classmethod
    def of(cls, tool: BaseTool, attribute: str) -> Shortcut | None:
        function, schema = getattr(tool, attribute, None), tool.args_schema
        if type(tool) is not StructuredTool or not inspect.isroutine(function):
            return None
        if not (isinstance(schema, type) and issubclass(schema, BaseModel) and _is_plain(schema)):
            return None
        with suppress(NameError, TypeError, ValueError):
            hints = typing.get_type_hints(function)
            parameters = inspect.signature(function).parameters
            injected, fields = tool._injected_args_keys, schema.model_fields
            ids = [name for name, field in fields.items() if any(map(_is_call_id, field.metadata))]
            if "callbacks" not in parameters and injected <= fields.keys():
                config_name = next((n for n, hint in hints.items() if hint is RunnableConfig), None)
                is_regular = "tool_call_id" not in injected or "tool_call_id" in ids
                return cls(function, schema, config_name, ids, injected) if is_regular else None
        return None

    def arguments(self, call: ToolCall, config: ToolConfig) -> dict[str, Any]:
        given = {**call["args"], **dict.fromkeys(self.call_id_names, call["id"])}
        arguments = {}
        if fields := self.schema.__pydantic_fields__:
            valid = self.schema.model_validate(given)
            arguments = {name: getattr(valid, name) for name in fields}
        for name in self.unvalidated & given.keys():
            arguments[name] = given[name]
        if self.config_name is not None:
            arguments[self.config_name] = config.copy()
        return arguments


def _is_plain(schema: type[BaseModel]) -> bool:
    """LangChain passes on the keys of the dumped model. Here those are just its fields."""
    config, hooks = schema.model_config, schema.__pydantic_decorators__
    return (
        schema.__pydantic_complete__
        and schema.model_dump is BaseModel.model_dump
        and not (config.get("extra") == "allow" or config.get("serialize_by_alias"))
        and not (hooks.computed_fields or hooks.model_serializers or hooks.field_serializers)
        and _SPECIAL_NAMES.isdisjoint(schema.model_fields)
        and not any(
            field.exclude or getattr(field, "exclude_if", None)
            for field in schema.model_fields.values()
        )
    )


def _is_call_id(mark: Any) -> bool:
    cls = mark if isinstance(mark, type) else type(mark)
    return any(base.__name__ == "InjectedToolCallId" for base in cls.__mro__)


def _is_watched(tool: BaseTool) -> bool:
    """Say whether anything but the config's callbacks would notice a call through LangChain."""
    if tool.callbacks or tool.verbose or is_overheard():
        return True
    # Mocks and instrumentation replace these methods, and expect them to be called.
    methods = (*_methods_of(StructuredTool), BaseCallbackManager.__init__)
    return not (tool.__dict__.keys().isdisjoint(_METHODS) and _are_langchains(methods))


@lru_cache(maxsize=1)
def _are_langchains(methods: tuple[Any, ...]) -> bool:
    return all(
        type(method) is FunctionType
        and method.__globals__.get("__name__", "").startswith("langchain_core.")
        for method in methods
    )


class Invoker:
    """Calls one tool."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self._shortcuts = {name: Shortcut.of(tool, name) for name in ("func", "coroutine")}

    def shortcut(self, attribute: str, call: ToolCall, config: ToolConfig) -> Shortcut | None:
        tool, found = self.tool, self._shortcuts[attribute]
        if (
            found is None
            or config.has_callbacks
            or call["id"] is None
            or (config.may_be_traced and _tracing_v2_is_enabled())
        ):
            return None
        is_same = found.function is getattr(tool, attribute) and found.schema is tool.args_schema
        return found if is_same and not _is_watched(tool) else None


class Invoke(Struct, Effect):
    invoker: Invoker
    call: ToolCall
    config: ToolConfig

    def run(self) -> Any:
        tool, call, config = self.invoker.tool, self.call, self.config
        if (shortcut := self.invoker.shortcut("func", call, config)) is None:
            return tool.invoke(call, config.data)
        context = copy_context()
        context.run(var_child_runnable_config.set, typing.cast("RunnableConfig", config))
        try:
            returned = context.run(shortcut.function, **shortcut.arguments(call, config))
        except (ValidationError, ValidationErrorV1, ToolException) as error:
            return self._failed(error)
        return self._returned(returned)

    async def arun(self) -> Any:
        tool, call, config = self.invoker.tool, self.call, self.config
        if (shortcut := self.invoker.shortcut("coroutine", call, config)) is None:
            return await tool.ainvoke(call, config.data)
        token = var_child_runnable_config.set(typing.cast("RunnableConfig", config))
        try:
            returned = await shortcut.function(**shortcut.arguments(call, config))
        except (ValidationError, ValidationErrorV1, ToolException) as error:
            return self._failed(error)
        finally:
            var_child_runnable_config.reset(token)
        return self._returned(returned)

    def _failed(self, error: Exception) -> Any:
        """Apply the tool's own `handle_tool_error` or `handle_validation_error`."""
        tool = self.invoker.tool
        handling: Any = tool.handle_validation_error
        content = "Tool input validation error"
        if isinstance(error, ToolException):
            handling = tool.handle_tool_error
            content = error.args[0] if error.args else "Tool execution error"
        if not handling:
            raise error
        if handling is not True:
            content = handling if isinstance(handling, str) else handling(error)
        return self._message(content, None, "error")

    def _returned(self, returned: Any) -> Any:
        if self.invoker.tool.response_format != "content_and_artifact":
            return self._message(returned, None, "success")
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise ValueError(
                "Since response_format='content_and_artifact' a two-tuple of the message content "
                "and raw tool output is expected. Instead, generated response is of type: "
                f"{type(returned)}."
            )
        return self._message(returned[0], returned[1], "success")

    def _message(self, content: Any, artifact: Any, status: str) -> Any:
        if not isinstance(content, str):
            parts = content if isinstance(content, list) and content else [content]
            if all(isinstance(part, ToolOutputMixin) for part in parts):
                return content
            is_listed = isinstance(content, Sequence) and all(
                isinstance(part, str) or is_block(part) for part in content
            )
            content = list(content) if is_listed else msg_content_output(content)
        name, call_id = self.invoker.tool.name, self.call["id"]
        if type(content) is type(call_id) is type(name) is str and artifact is None:
            # There is nothing to validate, and that would take as long as the rest of the call.
            return thaw(
                {
                    "$": _TOOL_MESSAGE,
                    "content": content,
                    "artifact": None,
                    "tool_call_id": call_id,
                    "name": name,
                    "status": status,
                }
            )
        return ToolMessage(
            content, artifact=artifact, tool_call_id=call_id, name=name, status=status
        )
