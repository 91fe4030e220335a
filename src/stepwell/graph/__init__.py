"""Declaring a graph, and the compiled handle that runs it."""

from typing import TYPE_CHECKING, Any

from stepwell.constants import END, START
from stepwell.graph.builder import StateGraph

if TYPE_CHECKING:
    from stepwell.graph.message import MessagesState, add_messages

__all__ = ["END", "START", "MessagesState", "StateGraph", "add_messages"]


def __getattr__(name: str) -> Any:
    """These two load LangChain, which a graph without messages has no need of."""
    if name not in ("MessagesState", "add_messages"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stepwell.graph import message

    return getattr(message, name)
