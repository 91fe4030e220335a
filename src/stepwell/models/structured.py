"""Reading a reply as the structured value that was asked for."""

import json
import re
from typing import Any

from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ValidationError

# GLM reports its content filter as "sensitive".
_FILTERED = ("content_filter", "sensitive")
_FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)


def refusal(message: BaseMessage) -> str | None:
    if message.response_metadata.get("finish_reason") in _FILTERED:
        return "The provider's content filter stopped the reply."
    refusals = [message.additional_kwargs.get("refusal")]
    if isinstance(message.content, list):
        refusals += [block.get("refusal") for block in message.content if isinstance(block, dict)]
    return next(filter(None, refusals), None)


def parse(message: BaseMessage, schema: dict[str, Any] | type, required: list[str]) -> Any:
    """Unlike LangChain's JSON parser, never completes a reply that was cut short."""
    if reason := refusal(message):
        raise ModelRefusalError(reason, raw_message=message)
    text = str(message.text)

    def unusable(why: object) -> OutputParserException:
        return OutputParserException(f"The model's reply is unusable: {why}", llm_output=text)

    if message.response_metadata.get("finish_reason") == "length":
        raise unusable("it was cut off at the token limit; raise max_tokens")
    fenced = _FENCED.search(text)
    body = fenced[1] if fenced else text
    try:
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            return schema.model_validate_json(body)
        value = json.loads(body)
    except (ValidationError, json.JSONDecodeError) as error:
        raise unusable(error) from error
    if missing := [key for key in required if not isinstance(value, dict) or key not in value]:
        raise unusable(f"it lacks {', '.join(missing)}")
    return value
