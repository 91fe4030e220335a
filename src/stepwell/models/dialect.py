"""Fitting a request written for OpenAI to what another provider accepts."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_function

from stepwell.models.presets import Preset

Json = dict[str, Any]


def schema_format(schema: Json | type, strict: bool | None = None) -> Json:
    """The `response_format` for a pydantic class, a TypedDict or a JSON schema."""
    if isinstance(schema, dict) and "name" not in schema and "function" not in schema:
        schema = {"title": "answer", **schema}
    function = convert_to_openai_function(schema, strict=strict)
    body = {"name": function["name"], "schema": function.pop("parameters", {}), **function}
    return {"type": "json_schema", "json_schema": body}


def adapt(payload: Json, messages: Sequence[BaseMessage], preset: Preset) -> None:
    """Edit `payload`, which was made from `messages`. Values nested in it may be the caller's."""
    if "max_completion_tokens" in payload:
        payload["max_tokens"] = payload.pop("max_completion_tokens")
    needs_reasoning = preset.needs_reasoning and "tools" in payload
    for sent, message in zip(payload["messages"], messages, strict=True):
        _flatten_text(sent)
        if sent["role"] == "assistant":
            reasoning = message.additional_kwargs.get("reasoning_content", "")
            # A turn that came from a fallback or a person has none, but must have the field.
            if reasoning or needs_reasoning:
                sent["reasoning_content"] = reasoning
            if "tool_calls" in sent:
                sent["tool_calls"] = [_with_valid_arguments(call) for call in sent["tool_calls"]]
    _adapt_tool_choice(payload, preset)
    _adapt_response_format(payload, preset)


def _flatten_text(message: Json) -> None:
    """Text-only models refuse content that is a list of blocks."""
    blocks = message.get("content")
    if isinstance(blocks, list) and all(
        isinstance(block, str) or block.keys() == {"type", "text"} for block in blocks
    ):
        texts = (block if isinstance(block, str) else block["text"] for block in blocks)
        message["content"] = "\n".join(texts)


def _with_valid_arguments(call: Json) -> Json:
    """Servers parse past calls, so one malformed call would fail every later turn of a thread."""
    arguments = call["function"]["arguments"]
    try:
        if isinstance(json.loads(arguments), dict):
            return call
    except (TypeError, ValueError):
        pass
    wrapped = json.dumps({"malformed_arguments": arguments}, ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": wrapped}}


def _adapt_tool_choice(payload: Json, preset: Preset) -> None:
    choice = payload.pop("tool_choice", None)
    if choice == "none" or not payload.get("tools"):
        payload.pop("tools", None)
        payload.pop("parallel_tool_calls", None)
        return
    if choice in (None, "auto"):
        return
    # Few servers heed a named choice; offering that tool alone comes to the same.
    if isinstance(choice, dict) and (name := choice.get("function", {}).get("name")):
        tools = [tool for tool in payload["tools"] if tool.get("function", {}).get("name") == name]
        if not tools:
            raise ValueError(f"tool_choice names {name!r}, which is not among the bound tools.")
        payload["tools"] = tools
    elif choice != "required":
        raise ValueError(f'tool_choice {choice!r} is not a bound tool, "auto", "any" or "none".')
    if preset.forces_tools:
        payload["tool_choice"] = "required"
    # Also where it can be forced: some servers accept the setting and then ignore it.
    _instruct(payload, "You must answer by calling one of the tools provided.")


def _adapt_response_format(payload: Json, preset: Preset) -> None:
    wanted = payload.pop("response_format", None)
    if wanted is None:
        return
    if isinstance(wanted, type):
        wanted = schema_format(wanted)
    if wanted["type"] == "json_schema":
        # Even a server that enforces the schema does not show it to the model.
        shape = wanted["json_schema"]
        about = f" {shape['description']}" if shape.get("description") else ""
        schema = json.dumps(shape["schema"], ensure_ascii=False)
        _instruct(payload, f"Answer with one JSON object only.{about} Its JSON schema:\n{schema}")
        if preset.json is None:
            return
        if preset.json == "json_object":
            wanted = {"type": "json_object"}
    payload["response_format"] = wanted


def _instruct(payload: Json, text: str) -> None:
    """Add to the end, which keeps the cached prefix, and never as a second user turn in a row."""
    messages = payload["messages"]
    if not messages or messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": text})
    elif isinstance(content := messages[-1]["content"], str):
        messages[-1]["content"] = f"{content}\n\n{text}"
    else:
        messages[-1]["content"] = [*content, {"type": "text", "text": text}]
