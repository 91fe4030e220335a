"""The model of an agent: finding it, binding its tools, and asking it."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.tools import BaseTool

from stepwell.effects import Machine
from stepwell.engine.call import Call
from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope
from stepwell.graph.actions import to_action
from stepwell.prebuilt.reading import field_of

MODEL_INPUT = "llm_input_messages"
OUT_OF_STEPS = "Sorry, need more steps to process this request."


class AgentModel:
    """Its methods are the bodies of the agent's nodes."""

    def __init__(self, model: Any, tools: Sequence[Any], prompt: Any, name: str | None) -> None:
        self.name = name
        self.model = self.chooser = self.prompt = None
        self.system: list[SystemMessage] = []
        if isinstance(model, str | Runnable) or not callable(model):
            found = _by_name(model) if isinstance(model, str) else model
            self.model = _each_model(found, partial(_with_tools, tools))
        else:
            self.chooser = to_action(model, "model")
        if isinstance(prompt, str | SystemMessage):
            self.system = [SystemMessage(prompt) if isinstance(prompt, str) else prompt]
        elif isinstance(prompt, Runnable) or callable(prompt):
            self.prompt = to_action(prompt, "Prompt")
        elif prompt is not None:
            raise ValueError(
                f"Got unexpected type for `prompt`: {type(prompt)}. Give a text, a SystemMessage, "
                "a function of the state or a runnable."
            )

    def reply(self, scope: Scope, state: Any) -> Machine[dict[str, Any]]:
        if shown := field_of(state, MODEL_INPUT):
            state = _with_messages(state, shown)
        if (messages := field_of(state, "messages")) is None:
            raise ValueError(f"Expected input to the agent to have 'messages', but got {state}")
        check_history(messages)
        model = yield from self._choose(scope, state)
        if self.prompt is None:
            given = [*self.system, *messages]
        elif scope.run.watchers is None:
            given = yield Call(scope, self.prompt, state)
        else:
            given = yield from scope.run.watchers.call(scope, self.prompt, state)
        response = yield _ask(scope, model, given)
        remaining = field_of(state, "remaining_steps")
        if remaining is not None and remaining < 2 and getattr(response, "tool_calls", None):
            return {"messages": [AIMessage(OUT_OF_STEPS, id=response.id)]}
        if response.name != self.name:
            response = response.model_copy(update={"name": self.name})
        return {"messages": [response]}

    def structure(self, form: Any, scope: Scope, state: Any) -> Machine[dict[str, Any]]:
        """`form` is a schema, or a system prompt and a schema."""
        *system, schema = form if isinstance(form, tuple) else (form,)
        model = yield from self._choose(scope, state)
        model = _each_model(model, partial(_structured, schema))
        messages = [*map(SystemMessage, system), *field_of(state, "messages")]
        return {"structured_response": (yield _ask(scope, model, messages))}

    def _choose(self, scope: Scope, state: Any) -> Machine[Any]:
        if self.chooser is None:
            return self.model
        sync, coroutine = self.chooser.sync, self.chooser.coroutine
        if sync is None and scope.run.loop is None:
            raise RuntimeError(
                "Async model callable provided but agent invoked synchronously. Use "
                "agent.ainvoke() or agent.astream(), or provide a sync model callable."
            )
        action = Action("model", _spread(sync), _spread(coroutine))
        return (yield Call(scope, action, (state, scope.runtime)))


def _spread(function: Callable[..., Any] | None) -> Callable[..., Any] | None:
    return None if function is None else lambda arguments: function(*arguments)


def _ask(scope: Scope, model: Any, given: Any) -> Call:
    config = scope.config
    action = Action("model", lambda x: model.invoke(x, config), lambda x: model.ainvoke(x, config))
    return Call(scope, action, given)


def _with_messages(state: Any, messages: Any) -> Any:
    """A copy, since an assignment to the state itself would be kept."""
    if isinstance(state, dict):
        return {**state, "messages": messages}
    twin = copy.copy(state)
    object.__setattr__(twin, "messages", messages)
    return twin


def check_history(messages: Sequence[Any]) -> None:
    """Providers refuse a chat in which a tool call has no answer, with far vaguer words."""
    classes = set(map(type, messages))
    # By class, because `isinstance` on a pydantic model is slow and a chat is long.
    asking, answering = ({c for c in classes if base in c.__mro__} for base in _SIDES)
    answered = {one.tool_call_id for one in messages if type(one) in answering}
    calls = (call for one in messages if type(one) in asking for call in one.tool_calls)
    if unanswered := [call for call in calls if call["id"] not in answered]:
        raise ValueError(
            "Found AIMessages with tool_calls that do not have a corresponding ToolMessage. Here "
            f"are the first few of those tool calls: {unanswered[:3]}. Add a ToolMessage for each "
            "with update_state, or let the pending calls run with invoke(None, config)."
        )


_SIDES = (AIMessage, ToolMessage)


def _by_name(name: str) -> Any:
    """LangChain's own integration if it is installed, and otherwise one of our presets."""
    from stepwell.models import chat_model
    from stepwell.models.presets import PRESETS

    is_preset = name.partition(":")[0].strip().lower() in PRESETS
    if not (is_preset and re.search("@https?://|[,，]", name)):
        try:
            from langchain.chat_models import init_chat_model

            return init_chat_model(name)
        except (ImportError, ValueError) as error:
            if not is_preset:
                error.add_note(
                    f"Stepwell itself knows the providers {', '.join(PRESETS)}. Others need "
                    "`pip install langchain` and their own LangChain package."
                )
                raise
    return chat_model(name)


def _each_model(model: Any, change: Callable[[Any], Any]) -> Any:
    """Change a model and all its fallbacks. One that is no chat model is left as it is."""
    if not isinstance(model, RunnableWithFallbacks):
        return change(model)
    spares = [_each_model(s, change) if hasattr(s, "bind_tools") else s for s in model.fallbacks]
    first = _each_model(model.runnable, change)
    return model.model_copy(update={"runnable": first, "fallbacks": spares})


def _model_step(model: Any) -> Any:
    """The model itself, if it is one step of a chain."""
    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((s for s in steps if isinstance(s, RunnableBinding | BaseChatModel)), model)


def _with_tools(tools: Sequence[Any], model: Any) -> Any:
    step = _model_step(model)
    bound = step.kwargs.get("tools") if isinstance(step, RunnableBinding) else None
    if bound is None:
        return model.bind_tools(list(tools)) if tools else model
    if len(bound) != len(tools):
        raise ValueError(
            "Number of tools in the model.bind_tools() and tools passed to create_react_agent "
            f"must match. Got {len(tools)} tools, expected {len(bound)}."
        )
    names = {field_of(field_of(one, "function") or one, "name") for one in bound}
    if missing := {tool.name for tool in tools if isinstance(tool, BaseTool)} - names:
        raise ValueError(f"Missing tools '{missing}' in the model.bind_tools()")
    return model


def _structured(schema: Any, model: Any) -> Any:
    step = _model_step(model)
    bare = step.bound if isinstance(step, RunnableBinding) else step
    if not hasattr(bare, "with_structured_output"):
        raise TypeError(
            "Expected `model` to be a ChatModel or RunnableBinding (e.g. model.bind_tools(...)), "
            f"since response_format needs its with_structured_output. Got {type(model)}."
        )
    return bare.with_structured_output(schema)
