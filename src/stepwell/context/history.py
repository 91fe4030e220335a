"""Where a conversation may be cut."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage


def preamble(messages: Sequence[BaseMessage]) -> int:
    """How many system messages the conversation opens with."""
    others = (at for at, message in enumerate(messages) if not isinstance(message, SystemMessage))
    return next(others, len(messages))


def last_question(messages: Sequence[BaseMessage]) -> int:
    """The place of the user's latest message, or -1."""
    places = reversed(range(len(messages)))
    return next((at for at in places if isinstance(messages[at], HumanMessage)), -1)


def cuts(messages: Sequence[BaseMessage]) -> list[int]:
    """The places from which the rest is still a conversation that providers accept.

    These are the start, each message of the user, and each step of the turn in progress (whose
    question the caller keeps). None lies between a tool call and its result.
    """
    question = last_question(messages)
    found = [0]
    called_at: dict[str, int] = {}
    for at, message in enumerate(messages):
        if isinstance(message, ToolMessage):
            while found[-1] > called_at.get(message.tool_call_id, at):
                found.pop()
        elif at and (at > question + 1 or isinstance(message, HumanMessage)):
            found.append(at)
        called_at.update((call["id"], at) for call in getattr(message, "tool_calls", ()))
    return found
