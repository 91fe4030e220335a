"""From what tools return to the update of their node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import RemoveMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

from stepwell.graph.message import REMOVE_ALL_MESSAGES
from stepwell.types import Command, Overwrite, Send

_MESSAGE = frozenset({ToolMessage})


def msg_content_output(output: Any) -> Any:
    """Text and lists of content blocks stay as they are. All else becomes JSON if it can."""
    if isinstance(output, str) or (isinstance(output, list) and all(map(is_block, output))):
        return output
    try:
        return json.dumps(output, ensure_ascii=False)
    except Exception:
        return str(output)


def is_block(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in TOOL_MESSAGE_BLOCK_TYPES


def native(value: Any) -> Any:
    """`value` with our own classes in place of LangGraph's `Command` and `Send`."""
    cls = type(value)
    if cls is list:
        return list(map(native, value))
    if cls.__module__ != "langgraph.types":
        return value
    if cls.__name__ == "Command":
        return Command(graph=value.graph, update=value.update, goto=native(value.goto))
    return Send(value.node, value.arg) if cls.__name__ == "Send" else value


def checked(returned: Any, call: ToolCall, key: str | None) -> Any:
    """See that a tool has answered its call. `key` is None if the state is a list of messages."""
    if isinstance(returned, ToolMessage):
        if type(returned.content) is not str:
            returned.content = msg_content_output(returned.content)
        return returned
    returned = native(returned)
    if isinstance(returned, Command):
        command, messages = _named(returned, call, key)
        is_excused = command.graph is not None or messages is None or _is_wipe(messages)
        if not is_excused and not any(_answers(one, call) for one in messages or ()):
            raise ValueError(
                f"Expected to have a matching ToolMessage in Command.update for tool "
                f"{call['name']!r}, got: {messages}. Every tool call must be answered: return "
                f'Command(update={{"{key}": [ToolMessage("Done", tool_call_id=tool_call_id)]}}).'
            )
        return command
    is_many = isinstance(returned, list) and returned
    if not (is_many and all(isinstance(one, Command | ToolMessage) for one in returned)):
        raise TypeError(f"Tool {call['name']} returned unexpected type: {type(returned)}")
    parts = [
        _named(one, call, key) if isinstance(one, Command) else (checked(one, call, key), [one])
        for one in returned
    ]
    count = sum(_answers(one, call) for _, messages in parts for one in messages or ())
    if count != 1:
        raise ValueError(
            f"Tool {call['name']} returned a list with {count} messages bound to tool_call_id "
            f"{call['id']!r}; expected exactly one terminating ToolMessage."
        )
    return [part for part, _ in parts]


def _named(command: Command[Any], call: ToolCall, key: str | None) -> tuple[Any, list[Any] | None]:
    """The command with the tool's name on its answer, and the messages that it writes."""
    update = command.update
    if not isinstance(update, dict | list):
        return command, None
    if isinstance(update, list) != (key is None):
        given, needed = ("a dict", "dict") if key is None else ("a list of messages", "list")
        raise ValueError(
            f"Tools can provide {given} in Command.update only when ToolNode's input is a "
            f"{needed} too, got: {update} for tool {call['name']!r}"
        )
    written = update if isinstance(update, list) else update.get(key, [])
    if not isinstance(written, list | tuple):
        bare = written.value if isinstance(written, Overwrite) else [written]
        return command, convert_to_messages(bare)
    named = [
        one.model_copy(update={"name": call["name"]}) if _answers(one, call) else one
        for one in written
    ]
    if named:
        command = replace(command, update={**update, key: named} if key else named)  # type: ignore[dict-item]
    return command, convert_to_messages(named)


def _answers(message: Any, call: ToolCall) -> bool:
    return isinstance(message, ToolMessage) and message.tool_call_id == call["id"]


def _is_wipe(messages: Sequence[Any]) -> bool:
    only = messages[0] if len(messages) == 1 else None
    return isinstance(only, RemoveMessage) and only.id == REMOVE_ALL_MESSAGES


def combined(results: Sequence[Any], key: str | None) -> Any:
    """One update of messages or, if any tool gave a command, a list of updates and commands."""
    flat = [*results]
    if not _MESSAGE.issuperset(map(type, flat)):
        flat = [one for result in flat for one in (result if type(result) is list else [result])]
        if any(isinstance(one, Command) for one in flat):
            return _with_commands(flat, key)
    return flat if key is None else {key: flat}


def _with_commands(flat: list[Any], key: str | None) -> list[Any]:
    updates: list[Any] = []
    sends: list[Send] = []
    for one in flat:
        if not isinstance(one, Command):
            updates.append([one] if key is None else {key: [one]})
        elif _only_sends_up(one):
            sends += one.goto  # type: ignore[arg-type]
        else:
            updates.append(one)
    return [*updates, Command(graph=Command.PARENT, goto=sends)] if sends else updates


def _only_sends_up(command: Command[Any]) -> bool:
    goto = command.goto
    if command.graph != Command.PARENT or command.update is not None or type(goto) is not list:
        return False
    return bool(goto) and all(isinstance(target, Send) for target in goto)
