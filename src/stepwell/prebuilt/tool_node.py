"""`ToolNode`: the node that carries out a model's tool calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool
from pydantic import ValidationError

from stepwell import effects
from stepwell.current import CURRENT
from stepwell.effects import Machine
from stepwell.engine.draft import new_draft
from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope
from stepwell.errors import is_invalid_resume
from stepwell.journal.structure import clone
from stepwell.prebuilt import dispatch, tool_errors, tool_results
from stepwell.prebuilt.injection import InjectedState, InjectedStore, Injection, ToolRuntime
from stepwell.prebuilt.invoking import Invoke, Invoker, ToolConfig, is_async
from stepwell.prebuilt.reading import latest_ai_message, messages_of
from stepwell.prebuilt.tool_errors import (
    INVALID_TOOL_NAME_ERROR_TEMPLATE,
    TOOL_CALL_ERROR_TEMPLATE,
    TOOL_INVOCATION_ERROR_TEMPLATE,
    ErrorHandling,
    ToolInvocationError,
)
from stepwell.prebuilt.tool_results import msg_content_output
from stepwell.runtime import Runtime, given_runtime
from stepwell.types import Command

__all__ = [
    "INVALID_TOOL_NAME_ERROR_TEMPLATE",
    "TOOL_CALL_ERROR_TEMPLATE",
    "TOOL_INVOCATION_ERROR_TEMPLATE",
    "AsyncToolCallWrapper",
    "InjectedState",
    "InjectedStore",
    "ToolCallRequest",
    "ToolCallWrapper",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "msg_content_output",
    "tools_condition",
]

SENT_CALL = "tool_call_with_context"
"""The `__type` of an input that is one call, and may bring a `state` of its own."""
_GRAPH_STATE: Any = object()


@dataclass
class ToolCallRequest:
    """What an interceptor is asked to carry out. `tool` is None for a name that is not known."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime[Any, Any]

    def override(self, **overrides: Any) -> ToolCallRequest:
        """Return a changed copy. A new `state` is the runtime's state too."""
        if "state" in overrides and self.runtime is not None:
            overrides.setdefault("runtime", replace(self.runtime, state=overrides["state"]))
        return replace(self, **overrides)


_Result: TypeAlias = ToolMessage | Command[Any]
ToolCallWrapper: TypeAlias = Callable[
    [ToolCallRequest, Callable[[ToolCallRequest], _Result]], _Result
]
AsyncToolCallWrapper: TypeAlias = Callable[
    [ToolCallRequest, Callable[[ToolCallRequest], Awaitable[_Result]]], Awaitable[_Result]
]


class ToolNode(Runnable[Any, Any]):
    """Runs the tool calls of the latest `AIMessage` side by side, and returns their messages.

    Its input is a state with messages, a list of messages, or a list of tool calls.

    Args:
        tools: LangChain tools, or functions with a docstring.
        handle_tool_errors: Which exceptions become an error message for the model. By default only
            arguments that fail validation do. True or a text to answer with takes all; exception
            types take those; a function that returns the text takes what its annotation names.
        messages_key: The field of the state that holds the messages.
        wrap_tool_call: Called as `(request, execute)` in place of each call.
        awrap_tool_call: The same for async runs, which otherwise use `wrap_tool_call`.
    """

    name: str = "tools"

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: ErrorHandling = tool_errors.report_bad_arguments,
        messages_key: str = "messages",
        wrap_tool_call: ToolCallWrapper | None = None,
        awrap_tool_call: AsyncToolCallWrapper | None = None,
    ) -> None:
        self.name, self.tags = name, tags
        self._handle_tool_errors, self._messages_key = handle_tool_errors, messages_key
        self._wrap, self._awrap = wrap_tool_call, awrap_tool_call
        made = [one if isinstance(one, BaseTool) else make_tool(one) for one in tools]
        self._tools_by_name = {tool.name: tool for tool in made}
        self._prepared = {tool.name: (Invoker(tool), Injection(tool)) for tool in made}

    @property
    def tools_by_name(self) -> dict[str, BaseTool]:
        return self._tools_by_name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return effects.run(self._called(input, config, options.get("runtime"), False))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        return await effects.arun(self._called(input, config, options.get("runtime"), True))

    def as_action(self, name: str) -> Action:
        def machine(scope: Scope, given: Any) -> Machine[Any]:
            batch = _Batch(self, given, scope, None, None)
            jobs = batch.jobs(scope.run.loop is not None)
            return tool_results.combined((yield from dispatch.as_node(scope, jobs)), batch.key)

        wants = (("config", Scope.lend_config),)
        action = Action(name, self.invoke, self.ainvoke, wants, source=self)
        if (type(self).invoke, type(self).ainvoke) == (ToolNode.invoke, ToolNode.ainvoke):
            action.machine, action.only_reads = machine, not self._hands_out_state()
        return action

    def _hands_out_state(self) -> bool:
        injections = (injection for _, injection in self._prepared.values())
        return bool(self._wrap or self._awrap) or any(i.state or i.runtimes for i in injections)

    def _called(
        self, given: Any, config: RunnableConfig | None, runtime: Any, is_awaited: bool
    ) -> Machine[Any]:
        current, config = CURRENT.get(), ensure_config(config)
        scope = current if isinstance(current, Scope) else None
        runtime = runtime or given_runtime(config)
        batch = _Batch(self, given, scope, config, runtime)
        jobs = batch.jobs(is_awaited)
        if scope is None:
            results = yield from dispatch.standalone(jobs, config.get("max_concurrency"))
        else:
            results = yield from dispatch.within_node(scope, jobs)
        return tool_results.combined(results, batch.key)

    def _prepare(self, tool: BaseTool) -> tuple[Invoker, Injection]:
        """An interceptor may bring a tool that the node was not made with."""
        known = self._prepared.get(tool.name)
        return known if known and known[0].tool is tool else (Invoker(tool), Injection(tool))


class _Batch:
    """The calls of one input."""

    def __init__(
        self, node: ToolNode, given: Any, scope: Scope | None, config: Any, runtime: Any
    ) -> None:
        self.node, self.scope, self.config, self.runtime = node, scope, config, runtime
        self.key: str | None = node._messages_key
        """The field that the results go to; None if the input is a list of messages."""
        self.calls: Sequence[ToolCall]
        self._state = given
        if isinstance(given, dict) and given.get("__type") == SENT_CALL:
            self.calls, self._state = [given["tool_call"]], given.get("state", _GRAPH_STATE)
            return
        messages = messages_of(given, node._messages_key, "No message found in input to ToolNode")
        last = messages[-1]
        if messages is given and isinstance(last, dict) and last.get("type") == "tool_call":
            self.calls, self._state = given, _GRAPH_STATE
            return
        if (asking := latest_ai_message(messages)) is None:
            raise ValueError("No AIMessage found in input to ToolNode, so there are no tool calls.")
        self.calls = asking.tool_calls
        if messages is given:
            self.key = None

    @cached_property
    def state(self) -> Any:
        """Calls that come without a state are given the graph's, as it was when they were sent."""
        if self._state is not _GRAPH_STATE:
            return self._state
        if self.scope is None:
            return {}
        run = self.scope.run
        run.state.expose(run.plan.keys)
        remaining = run.stop - run.step + (self.scope.task.send is not None)
        shape = self.scope.node.shape if self.config is None else run.plan.state
        return new_draft(run.plan, shape, run.state.values, remaining).view

    def jobs(self, is_awaited: bool) -> list[dispatch.Job]:
        """Work that would only wait for a thread is left to the engine, which sees it through."""
        node, jobs = self.node, []
        for call in self.calls:
            tool = node._tools_by_name.get(call["name"])
            awaits = is_awaited and (node._awrap or (not node._wrap and tool and is_async(tool)))
            jobs.append((Action(call["name"], self._run, self._arun if awaits else None), call))
        return jobs

    def _run(self, call: ToolCall) -> Any:
        if (wrap := self.node._wrap) is None:
            return effects.run(self._execute(call, None))
        request = self._request(call)
        try:
            return tool_results.native(wrap(request, lambda r: effects.run(self._requested(r))))
        except Exception as error:
            return tool_errors.answer(self.node._handle_tool_errors, error, call, any_type=True)

    async def _arun(self, call: ToolCall) -> Any:
        if (wrap := self.node._awrap) is None:
            return await effects.arun(self._execute(call, None))
        request = self._request(call)
        try:
            result = await wrap(request, lambda r: effects.arun(self._requested(r)))
        except Exception as error:
            return tool_errors.answer(self.node._handle_tool_errors, error, call, any_type=True)
        return tool_results.native(result)

    def _config_for(self, call: ToolCall) -> ToolConfig:
        scope, given = self.scope, self.config
        if given is None and scope is not None:
            has_callbacks = bool(scope.run.settings.config.get("callbacks"))
            is_wrapped = bool(self.node._wrap or self.node._awrap)
            return ToolConfig(lambda: scope.config, has_callbacks, call["id"], is_wrapped)
        return ToolConfig(lambda: given, bool(given["callbacks"]), call["id"], True)

    def _request(self, call: ToolCall) -> ToolCallRequest:
        tools = self.node._tools_by_name
        run = self.runtime or (self.scope.runtime if self.scope else Runtime())
        runtime: ToolRuntime[Any, Any] = ToolRuntime(
            self.state,
            run.context,
            self._config_for(call).data,
            run.stream_writer,
            call["id"],
            run.store,
            list(tools.values()),
            run.execution_info,
            run.server_info,
        )
        return ToolCallRequest(call, tools.get(call["name"]), self.state, runtime)

    def _requested(self, request: ToolCallRequest) -> Machine[Any]:
        return self._execute(request.tool_call, request)

    def _execute(self, call: ToolCall, request: ToolCallRequest | None) -> Machine[Any]:
        node = self.node
        tool = (request and request.tool) or node._tools_by_name.get(call["name"])
        if tool is None:
            text = INVALID_TOOL_NAME_ERROR_TEMPLATE.format(
                requested_tool=call["name"], available_tools=", ".join(node._tools_by_name)
            )
            return tool_errors.error_message(call, text)
        invoker, injection = node._prepare(tool)
        # A copy, so that a tool which edits its arguments does not edit the model's message.
        args = {k: clone(v) for k, v in call["args"].items() if k not in injection.hidden}
        if injection.filled:
            request = request or self._request(call)
            args |= injection.arguments(request.state, request.runtime, node._messages_key)
        config = self._config_for(call)
        try:
            try:
                returned = yield Invoke(
                    invoker, {**call, "args": args, "type": "tool_call"}, config
                )
            except ValidationError as error:
                if is_invalid_resume(error):
                    raise
                theirs = [e for e in error.errors() if injection.filled.isdisjoint(e["loc"][:1])]
                raise ToolInvocationError(call["name"], error, call["args"], theirs) from error
            return tool_results.checked(returned, call, self.key)
        except Exception as error:
            return tool_errors.answer(node._handle_tool_errors, error, call)


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """Route to the node "tools" if the last message has tool calls, and otherwise to the end."""
    last = messages_of(state, messages_key, "No messages found in input state to tool_edge")[-1]
    return "tools" if getattr(last, "tool_calls", None) else "__end__"


vars(tools_condition)["only_reads"] = True
