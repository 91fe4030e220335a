"""`create_react_agent`: a model and its tools in a loop."""

import dataclasses
import types
import typing
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, TypeAlias

from langchain_core.messages import AnyMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from stepwell import effects
from stepwell.constants import END, START
from stepwell.current import current
from stepwell.effects import Machine
from stepwell.engine.plan import Action
from stepwell.graph.builder import StateGraph
from stepwell.graph.compiled import CompiledStateGraph
from stepwell.graph.message import add_messages
from stepwell.managed import RemainingSteps
from stepwell.prebuilt.agent_model import MODEL_INPUT, AgentModel
from stepwell.prebuilt.reading import field_of, latest_ai_message
from stepwell.prebuilt.tool_node import SENT_CALL, ToolNode
from stepwell.types import Checkpointer, Send

if typing.TYPE_CHECKING:
    from stepwell.store.base import BaseStore

StructuredResponse: TypeAlias = Any
"""Whatever the model's `with_structured_output` makes of the schema."""
StructuredResponseSchema: TypeAlias = dict[str, Any] | type

_STRUCTURE = "generate_structured_response"


class AgentState(TypedDict):
    """The least that an agent's state holds."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class AgentStatePydantic(BaseModel):
    """The least that an agent's state holds."""

    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: RemainingSteps = 25


class AgentStateWithStructuredResponse(AgentState):
    """The state of an agent that has a `response_format`."""

    structured_response: StructuredResponse


class AgentStateWithStructuredResponsePydantic(AgentStatePydantic):
    """The state of an agent that has a `response_format`."""

    structured_response: StructuredResponse


def create_react_agent(
    model: Any,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: Any = None,
    response_format: StructuredResponseSchema | tuple[str, StructuredResponseSchema] | None = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Checkpointer = None,
    store: "BaseStore | None" = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
    config_schema: type[Any] | None = None,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """A graph whose node "agent" asks the model, and "tools" runs its calls, until it makes none.

    Args:
        model: A chat model, its name, or a function `(state, runtime)` that returns one.
        tools: Tools or a `ToolNode`. A dict is a tool that the provider runs itself.
        prompt: A system text or message, or a function or runnable from state to model input.
        response_format: A schema or `(prompt, schema)`, for one more call that fills
            `structured_response` when the loop ends.
        pre_model_hook: A node before each model call. It may return `llm_input_messages`, which
            the model sees in place of `messages`.
        post_model_hook: A node after each model call. Calls that it answers are not run.
        state_schema: Must have `messages` and `remaining_steps`.
        version: In "v2" each tool call is a task of its own; in "v1" one task runs them all.
        config_schema: The former name of `context_schema`.
    """
    if version not in ("v1", "v2"):
        raise ValueError(f"Invalid version {version}. Supported versions are 'v1' and 'v2'.")
    is_structured = response_format is not None
    schema = state_schema or (AgentStateWithStructuredResponse if is_structured else AgentState)
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(schema, context_schema or config_schema)
    shape = graph.shapes[schema]
    needed = {"messages", "remaining_steps", *(["structured_response"] if is_structured else [])}
    if missing := needed - {*shape.names, *shape.managed}:
        raise ValueError(f"Missing required key(s) {missing} in state_schema")
    node, offered = _tools(tools)
    agent = AgentModel(model, offered, prompt, name)

    input_schema = schema if pre_model_hook is None else _with_model_input(schema)
    graph.add_node("agent", _Step(agent.reply), input_schema=input_schema)
    if node.tools_by_name:
        # Calls that are sent see the state as the node that sent them did.
        is_sent_by_agent = version == "v2" and post_model_hook is None
        graph.add_node("tools", node, input_schema=input_schema if is_sent_by_agent else schema)
    structure = _Step(partial(agent.structure, response_format)) if is_structured else None
    optional = {"pre_model_hook": pre_model_hook, "post_model_hook": post_model_hook}
    for label, action in {**optional, _STRUCTURE: structure}.items():
        if action is not None:
            graph.add_node(label, action)
    _connect(graph, node, version)
    pauses: dict[str, Any] = {
        "interrupt_before": interrupt_before,
        "interrupt_after": interrupt_after,
    }
    return graph.compile(checkpointer, store=store, debug=debug, name=name, **pauses)


def _tools(given: Any) -> tuple[ToolNode, list[Any]]:
    """The node that runs the tools, and all that the model is offered."""
    if isinstance(given, ToolNode):
        return given, list(given.tools_by_name.values())
    if hasattr(given, "tools_by_name"):
        raise TypeError(f"{type(given)} is not Stepwell's. Import ToolNode from stepwell.prebuilt.")
    listed = list(given)
    node = ToolNode([tool for tool in listed if not isinstance(tool, dict)])
    return node, [*node.tools_by_name.values(), *(t for t in listed if isinstance(t, dict))]


def _with_model_input(schema: Any) -> Any:
    name, hint = "CallModelInputSchema", list[AnyMessage]
    if issubclass(schema, BaseModel):
        fields: dict[str, Any] = {MODEL_INPUT: (hint | None, None)}
        return create_model(name, __base__=schema, **fields)
    if dataclasses.is_dataclass(schema):
        field = (MODEL_INPUT, hint, dataclasses.field(default=None, kw_only=True))
        is_frozen = vars(schema)["__dataclass_params__"].frozen
        return dataclasses.make_dataclass(name, [field], bases=(schema,), frozen=is_frozen)  # type: ignore[arg-type]
    body = {"__annotations__": {MODEL_INPUT: hint}, "__module__": schema.__module__}
    return types.new_class(name, (schema,), {}, lambda namespace: namespace.update(body))


class _Step:
    """A machine as a node."""

    def __init__(self, machine: Callable[[Any, Any], Machine[Any]]) -> None:
        self.machine = machine

    def invoke(self, state: Any) -> Any:
        return effects.run(self.machine(current("an agent's node"), state))

    async def ainvoke(self, state: Any) -> Any:
        return await effects.arun(self.machine(current("an agent's node"), state))

    def as_action(self, name: str) -> Action:
        return Action(name, self.invoke, self.ainvoke, machine=self.machine, source=self)


def _connect(graph: StateGraph[Any, Any, Any, Any], node: ToolNode, version: str) -> None:
    entry = "pre_model_hook" if "pre_model_hook" in graph.nodes else "agent"
    replied = "post_model_hook" if "post_model_hook" in graph.nodes else "agent"
    finish = _STRUCTURE if _STRUCTURE in graph.nodes else END
    direct = {name for name, tool in node.tools_by_name.items() if tool.return_direct}

    def should_continue(state: Any) -> Any:
        calls = getattr(field_of(state, "messages")[-1], "tool_calls", None)
        if not calls:
            return finish
        return "tools" if version == "v1" else _sends(calls)

    def post_model_hook_router(state: Any) -> Any:
        messages = field_of(state, "messages")
        if calls := _unanswered(messages):
            return _sends(calls)
        return entry if isinstance(messages[-1], ToolMessage) else finish

    def route_tool_responses(state: Any) -> str:
        return END if _returns_directly(field_of(state, "messages"), direct) else entry

    def route(source: str, router: Callable[[Any], Any], ends: list[str]) -> None:
        vars(router)["only_reads"] = True
        graph.add_conditional_edges(source, router, ends)

    for start, end in [(START, entry), (entry, "agent"), ("agent", replied)]:
        if start != end:
            graph.add_edge(start, end)
    if "tools" not in graph.nodes:
        if finish != END:
            graph.add_edge(replied, finish)
        return
    if replied == "agent":
        route(replied, should_continue, ["tools", finish])
    else:
        route(replied, post_model_hook_router, [entry, "tools", finish])
    if direct:
        route("tools", route_tool_responses, [entry, END])
    else:
        graph.add_edge("tools", entry)


def _sends(calls: Sequence[ToolCall]) -> list[Send]:
    """The state does not travel with a call: the whole chat would be stored again for each."""
    return [Send("tools", {"__type": SENT_CALL, "tool_call": call}) for call in calls]


def _unanswered(messages: Sequence[Any]) -> list[ToolCall]:
    """Only later messages answer a call, since some providers use the same ids in every turn."""
    asking, answered = latest_ai_message(messages), set()
    for message in reversed(messages):
        if asking is not None and message is asking:
            return [call for call in asking.tool_calls if call["id"] not in answered]
        answered.add(getattr(message, "tool_call_id", None))
    return []


def _returns_directly(messages: Sequence[Any], direct: Collection[str]) -> bool:
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            return any(call["name"] in direct for call in getattr(message, "tool_calls", ()))
        if message.name in direct:
            return True
    return False
