"""Between a model's tool calls and the tools: a person's review, and malformed arguments."""

import json
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, Literal, Self

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool
from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError, model_validator

from stepwell.prebuilt.asking import faults_of
from stepwell.prebuilt.reading import field_of
from stepwell.prebuilt.tool_errors import error_message
from stepwell.prebuilt.tool_node import ToolCallRequest, ToolNode
from stepwell.types import interrupt

_MOST_MALFORMED = 3


class Review(BaseModel):
    """A person's answer about one tool call."""

    # A misspelt key must not turn an edit into a plain approval.
    model_config = ConfigDict(extra="forbid")

    action: Literal["approve", "edit", "reject"]
    args: dict[str, Any] = {}
    reason: str = ""

    @model_validator(mode="after")
    def _args_go_with_an_edit(self) -> Self:
        if bool(self.args) != (self.action == "edit"):
            raise ValueError('Give args, the arguments to change, with the action "edit" only.')
        return self


def reviewed_tools(
    tools: Sequence[BaseTool | Callable[..., Any]],
    needs_review: Collection[str] | Callable[[Any], bool] | None = None,
    **options: Any,
) -> ToolNode:
    """A `ToolNode` that pauses before a call, for a person to approve, edit or reject it.

    `needs_review` is the names of the tools, or a function of the call; by default every call is
    reviewed. The answer is True, False, or a dict of `Review`'s fields. `options` are `ToolNode`'s.
    """

    def review(request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
        call = request.tool_call
        is_needed = needs_review(call) if callable(needs_review) else call["name"] in names
        return _reviewed(request) if is_needed and request.tool else request

    def wrap(request: ToolCallRequest, execute: Callable[..., Any]) -> Any:
        final = review(request)
        return final if isinstance(final, ToolMessage) else _noted(execute(final), request, final)

    async def awrap(request: ToolCallRequest, execute: Callable[..., Awaitable[Any]]) -> Any:
        final = review(request)
        if isinstance(final, ToolMessage):
            return final
        return _noted(await execute(final), request, final)

    node = ToolNode(tools, wrap_tool_call=wrap, awrap_tool_call=awrap, **options)
    names = set(node.tools_by_name)
    if needs_review is not None and not callable(needs_review):
        listed = {needs_review} if isinstance(needs_review, str) else set(needs_review)
        if unknown := listed - names:
            raise ValueError(f"needs_review has {unknown}, but the tools are {sorted(names)}.")
        names = listed
    return node


def _reviewed(request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
    call = request.tool_call
    if problem := _problem(request.tool, call["args"]):
        return error_message(call, f"The arguments are wrong: {problem}. Call the tool again.")
    question = {"question": "Run this tool call?", "tool": call["name"], "args": call["args"]}
    while True:
        answer = interrupt(question, response_schema=Review | StrictBool)  # type: ignore[arg-type]
        if isinstance(answer, bool):
            answer = Review(action="approve" if answer else "reject")
        if answer.action == "approve":
            return request
        if answer.action == "reject":
            told = f"A person rejected this call, so it was not run. {answer.reason}"
            return error_message(call, told.strip())
        args = call["args"] | answer.args
        unknown = answer.args.keys() - {*call["args"], *getattr(request.tool, "args", ())}
        problem = f"the tool has no {min(unknown)!r}" if unknown else _problem(request.tool, args)
        if not problem:
            return request.override(tool_call={**call, "args": args})
        question = question | {"problem": f"The edit cannot be used: {problem}."}


def _problem(tool: Any, args: dict[str, Any]) -> str | None:
    schema = tool.tool_call_schema
    try:
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            schema.model_validate(args, by_name=True)
    except ValidationError as error:
        return faults_of(error)
    return None


def _noted(result: Any, asked: ToolCallRequest, run: ToolCallRequest) -> Any:
    """The model would otherwise report the call as it made it."""
    if run is asked:
        return result
    args = json.dumps(run.tool_call["args"], ensure_ascii=False, default=str)
    note = f"A person changed the arguments to {args}.\n"
    update = getattr(result, "update", None)
    for message in update.get("messages", ()) if isinstance(update, dict) else [result]:
        if isinstance(message, ToolMessage) and message.tool_call_id == run.tool_call["id"]:
            content = message.content
            is_text = isinstance(content, str)
            message.content = f"{note}{content}" if is_text else [_text_block(note), *content]
    return result


def _text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def retry_malformed_calls(state: Any) -> dict[str, Any]:
    """A `post_model_hook` that has the model repeat a call whose arguments are not JSON.

    Unanswered, such a call ends the agent's turn with no reply, and providers refuse the chat from
    then on. After three such replies in a row the turn ends with an apology.
    """
    messages = field_of(state, "messages")
    answers: list[BaseMessage] = [
        ToolMessage(
            "The arguments were not valid JSON, so nothing was run. Call the tool again.",
            tool_call_id=call["id"] or "",
            status="error",
        )
        for call in getattr(messages[-1], "invalid_tool_calls", ())
    ]
    replies = (message for message in reversed(messages) if not isinstance(message, ToolMessage))
    latest = [next(replies, None) for _ in range(_MOST_MALFORMED)]
    if all(isinstance(m, AIMessage) and m.invalid_tool_calls and not m.tool_calls for m in latest):
        answers.append(AIMessage("Sorry, I could not use my tools for this request."))
    return {"messages": answers} if answers else {}
