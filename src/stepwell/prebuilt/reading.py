"""Reading a state, whether it is a dict, an instance or a list of messages."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage


def field_of(state: Any, name: str) -> Any:
    return state.get(name) if isinstance(state, dict) else getattr(state, name, None)


def messages_of(state: Any, key: str, complaint: str) -> Sequence[Any]:
    messages = state if isinstance(state, list) else field_of(state, key)
    if not messages:
        kind = IndexError if isinstance(state, list) else ValueError
        raise kind(f"{complaint}: expected a list of messages, or one under {key!r}.")
    return messages


def latest_ai_message(messages: Sequence[Any]) -> AIMessage | None:
    for one in reversed(messages):
        if isinstance(one, AIMessage):
            return one
    return None
