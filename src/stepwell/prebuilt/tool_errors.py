"""Which failures of a tool the model is told about, and in what words."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable
from typing import Any, TypeAlias

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stepwell.engine.policies import signal_in
from stepwell.errors import is_invalid_resume

# Prompts are tuned to these words, so they are the ones that LangGraph's models see.
INVALID_TOOL_NAME_ERROR_TEMPLATE = (
    "Error: {requested_tool} is not a valid tool, try one of [{available_tools}]."
)
TOOL_CALL_ERROR_TEMPLATE = "Error: {error}\n Please fix your mistakes."
TOOL_INVOCATION_ERROR_TEMPLATE = (
    "Error invoking tool '{tool_name}' with kwargs {tool_kwargs} with error:\n {error}\n"
    " Please fix the error and try again."
)

ErrorHandling: TypeAlias = (
    bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]
)


class ToolInvocationError(ToolException):
    """The model gave a tool arguments that its schema rejects."""

    def __init__(
        self,
        tool_name: str,
        source: ValidationError,
        tool_kwargs: dict[str, Any],
        filtered_errors: list[ErrorDetails] | None = None,
    ) -> None:
        self.tool_name, self.source = tool_name, source
        self.tool_kwargs, self.filtered_errors = tool_kwargs, filtered_errors
        error = str(source) if filtered_errors is None else "\n".join(map(_line, filtered_errors))
        self.message = TOOL_INVOCATION_ERROR_TEMPLATE.format(
            tool_name=tool_name, tool_kwargs=tool_kwargs, error=error
        )
        super().__init__(self.message)


def _line(error: ErrorDetails) -> str:
    where = ".".join(map(str, error["loc"]))
    return f"{where}: {error['msg']}" if where else error["msg"]


def report_bad_arguments(error: ToolInvocationError) -> str:
    """The default handler: a model can mend its arguments, but not a tool that is broken."""
    return error.message


def error_message(call: ToolCall, content: Any) -> ToolMessage:
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="error")


def answer(handling: Any, error: Exception, call: ToolCall, any_type: bool = False) -> ToolMessage:
    """Return the message that stands for `error`, or raise it if it is not to be handled.

    With `any_type`, the exception types that the program named do not narrow what is handled.
    """
    if not handling or _is_control_flow(error):
        raise error
    if not (isinstance(handling, bool | str | tuple) or callable(handling)):
        raise ValueError(
            "Got unexpected type of `handle_tool_errors`. Expected a bool, a str, a function, an "
            f"exception type or a tuple of them. Received: {handling!r}"
        )
    is_narrow = not any_type or handling is report_bad_arguments
    if is_narrow and not isinstance(error, _handled_types(handling)):
        raise error
    if isinstance(handling, bool | tuple | type):
        return error_message(call, TOOL_CALL_ERROR_TEMPLATE.format(error=repr(error)))
    return error_message(call, handling if isinstance(handling, str) else handling(error))


def _is_control_flow(error: Exception) -> bool:
    """By name, so that the signals of a LangGraph graph inside a tool pass too."""
    names = (base.__name__ for base in type(signal_in(error)).__mro__)
    return is_invalid_resume(error) or "GraphBubbleUp" in names


def _handled_types(handling: Any) -> Any:
    if isinstance(handling, bool | str):
        return Exception
    if isinstance(handling, tuple | type):
        return handling
    first = next(iter(inspect.signature(handling).parameters.values()), None)
    if first is None or first.annotation is first.empty:
        return Exception
    hint = first.annotation
    if isinstance(hint, str):
        hint = typing.get_type_hints(handling)[first.name]
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    named = typing.get_args(hint) if is_union else (hint,)
    if not all(isinstance(one, type) and issubclass(one, Exception) for one in named):
        raise ValueError(
            "All types in the error handler's annotation must be Exception types, as in "
            f"`def handle(error: ValueError | TypeError)`. Got '{hint}' instead."
        )
    return named
