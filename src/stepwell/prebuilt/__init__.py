"""Ready-made nodes and agents."""

from stepwell.prebuilt.chat_agent_executor import create_react_agent
from stepwell.prebuilt.injection import InjectedState, InjectedStore, ToolRuntime
from stepwell.prebuilt.tool_node import ToolNode, tools_condition

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolNode",
    "ToolRuntime",
    "create_react_agent",
    "tools_condition",
]
