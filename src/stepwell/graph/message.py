"""A chat as a state field."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from itertools import compress, count
from operator import attrgetter, is_
from typing import Annotated, Any, Literal

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    BaseMessageChunk,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
    message_chunk_to_message,
)
from typing_extensions import TypedDict

from stepwell.journal import classes
from stepwell.journal.structure import same

__all__ = ["REMOVE_ALL_MESSAGES", "AnyMessage", "MessagesState", "add_messages"]

REMOVE_ALL_MESSAGES = "__remove_all__"
_MANY = 16
_id_of, _type_of = attrgetter("id"), attrgetter("type")


def add_messages(
    left: Any = None, right: Any = None, *, format: Literal["langchain-openai"] | None = None
) -> Any:
    """Append `right` to `left`. A message replaces one with its id; a `RemoveMessage` deletes it.

    Called with only `format`, it returns a reducer that converts to that format.
    """
    if left is None and right is None:
        return functools.partial(add_messages, format=format)
    if left is None or right is None:
        raise ValueError(
            "Must specify non-null arguments for both 'left' and 'right'. "
            f"Only received: {'left' if right is None else 'right'!r}."
        )
    if format not in (None, "langchain-openai"):
        raise ValueError(f"Unrecognized {format=}. Expected one of 'langchain-openai', None.")
    merged = _merge(left, as_messages(right))
    if format is None:
        return merged
    return convert_to_messages(convert_to_openai_messages(merged, include_id=True))


def appends(ids: set[Any] | None, writes: list[Any]) -> bool:
    """Say whether writes that have been through `coerce` only add to a chat with no other ids."""
    if ids is None or len(writes) > 1 or type(new := writes[0]) is not list:
        return False
    named = {None, *map(_id_of, new)}
    return _are_added(new, named) and named.isdisjoint(ids)


def _are_added(new: list[BaseMessage], named: set[Any]) -> bool:
    return len(named) > len(new) and "remove" not in map(_type_of, new)


def _merge(left: Any, new: list[BaseMessage]) -> list[BaseMessage]:
    named = {None, *map(_id_of, new)}
    if type(left) is list and _are_added(new, named):
        try:
            if named.isdisjoint(map(_id_of, left)):
                return left + new
        except AttributeError:
            pass
    for index in reversed(range(len(new))):
        if isinstance(new[index], RemoveMessage) and new[index].id == REMOVE_ALL_MESSAGES:
            return new[index + 1 :]
    if type(left) is not list or not (ids := _ready_ids(left)):
        # The state's own messages must not be edited, not even to give them an id.
        own = [m.model_copy() if getattr(m, "id", "") is None else m for m in _listed(left)]
        left = as_messages(own)
        ids = [*map(_id_of, left)]
    found = [(ids[place], place) for place in compress(count(), map(named.__contains__, ids))]
    merged, places, removed = list(left), dict(found), set()
    for message in new:
        if not isinstance(message, RemoveMessage):
            removed.discard(message.id)
            if (place := places.setdefault(message.id, len(merged))) == len(merged):
                found.append((message.id, place))
            merged[place : place + 1] = [message]
        elif message.id in places:
            removed.add(message.id)
        else:
            raise ValueError(
                f"Attempting to delete a message with an ID that doesn't exist ({message.id!r})"
            )
    is_kept = [True] * len(merged)
    for name, place in found:
        is_kept[place] = name not in removed
    return [*compress(merged, is_kept)] if removed else merged


def _ready_ids(given: list[Any]) -> list[Any] | None:
    """Their ids, if all are whole messages that have one."""
    are_messages = all(map(_is_final, {*map(type, given)}))
    return ids if are_messages and all(ids := [*map(_id_of, given)]) else None


@functools.cache
def _is_final(cls: type) -> bool:
    """Quicker than `isinstance`, which for a model goes through its metaclass."""
    return issubclass(cls, BaseMessage) and not issubclass(cls, BaseMessageChunk)


def _listed(messages: Any) -> list[Any]:
    return messages if isinstance(messages, list) else [messages]


def as_messages(given: Any) -> list[BaseMessage]:
    """Messages, each with an id, from any of the forms that LangChain accepts."""
    if type(given) is list and len(given) > _MANY and _ready_ids(given):
        return given.copy()
    messages = []
    for one in _listed(given):
        cls: type = type(one)
        if not _is_final(cls):
            one = message_chunk_to_message(convert_to_messages([one])[0])
        if one.id is None:
            one.id = str(uuid.uuid4())
        messages.append(one)
    return messages


def coerce(written: Any) -> tuple[list[BaseMessage], Any]:
    """Streams show a write in the form that it was made in, but with its ids."""
    messages = as_messages(written)
    if type(written) is list and all(map(is_, messages, written)):
        return written, written
    shown = [
        {**one, "id": message.id} if isinstance(one, dict) else message
        for one, message in zip(_listed(written), messages, strict=True)
    ]
    return messages, shown if isinstance(written, list) else shown[0]


def novel(old: Sequence[BaseMessage], whole: Any) -> list[BaseMessage]:
    known = {getattr(message, "id", None): message for message in old}
    return [m for m in as_messages(whole) if not same(m, known.get(m.id))]


@functools.cache
def prepare() -> None:
    """Work out how the usual messages are stored, which a first run would have to wait for."""
    for cls in HumanMessage, AIMessage, ToolMessage, SystemMessage:
        classes.register(cls)


class MessagesState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
