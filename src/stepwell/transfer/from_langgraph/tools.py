"""Tasks that wait inside a `ToolNode`.

In LangGraph a tool's questions are its node's. In Stepwell each tool call has its own, so the call
that asked must be found.
"""

from __future__ import annotations

from typing import Any

from stepwell.engine.plan import ROOT, Plan
from stepwell.journal.changes import equal
from stepwell.journal.codec import Tree
from stepwell.prebuilt.tool_node import SENT_CALL, ToolNode
from stepwell.transfer.arrival import Unmovable
from stepwell.transfer.from_langgraph.program import needs_graph


def tool_key(node: str, given: Tree, plan: Plan | None) -> str:
    """The key of the call that a task with this input waits in, or "" if it is in no tool."""
    calls, is_sent = _sent_calls(given), True
    source = plan.nodes[node].action.source if plan and node in plan.nodes else None
    if plan is not None and not isinstance(source, ToolNode):
        return ""
    if calls is None:
        calls, is_sent = _asked_calls(given, getattr(source, "_messages_key", "messages")), False
    if plan is None and not is_sent:
        # A node that has a person review the calls leaves the very same traces.
        if calls and "tool" in node.lower():
            raise needs_graph(f"it waits in {node!r}, which may or may not be a ToolNode")
        return ""
    if len(calls) > 1:
        raise Unmovable(
            f"it waits in one of the {len(calls)} tool calls of {node!r}, and the source does not "
            "say which. Resume it in LangGraph until it is past that node"
        )
    return "".join(f"/0.0:{call['name']}:{call['id']}" for call in calls)


def without_state(given: Tree, state: dict[str, Tree]) -> Tree:
    """LangGraph's agent sends the whole state with each call. A `ToolNode` here needs no copy."""
    if type(given) is not dict or given.get("__type") != SENT_CALL:
        return given
    sent = given.get("state")
    if type(sent) is dict and all(equal(sent.get(name), tree) for name, tree in state.items()):
        return {key: item for key, item in given.items() if key != "state"}
    return given


def _sent_calls(given: Tree) -> list[Any] | None:
    if type(given) is dict and given.get("__type") == SENT_CALL:
        return [given["tool_call"]]
    is_list = type(given) is list and given and type(given[-1]) is dict
    return given if is_list and given[-1].get("type") == "tool_call" else None


def _asked_calls(given: Tree, key: str) -> list[Any]:
    messages = given.get(ROOT, given.get(key)) if type(given) is dict else given
    for message in reversed(messages) if type(messages) is list else ():
        if type(message) is dict and ":AIMessage" in message.get("$", ""):
            return list(message.get("tool_calls", ()))
    return []
