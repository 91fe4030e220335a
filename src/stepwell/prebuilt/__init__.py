"""Ready-made nodes and agents."""

from stepwell.prebuilt.asking import structured
from stepwell.prebuilt.chains import chain_node
from stepwell.prebuilt.chat_agent_executor import create_react_agent
from stepwell.prebuilt.injection import InjectedState, InjectedStore, ToolRuntime
from stepwell.prebuilt.routing import guarded_router, route_by_confidence
from stepwell.prebuilt.supervisor import create_supervisor, handoff
from stepwell.prebuilt.tool_guards import retry_malformed_calls, reviewed_tools
from stepwell.prebuilt.tool_node import ToolNode, tools_condition
from stepwell.prebuilt.writer_critic import create_writer_critic

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolNode",
    "ToolRuntime",
    "chain_node",
    "create_react_agent",
    "create_supervisor",
    "create_writer_critic",
    "guarded_router",
    "handoff",
    "retry_malformed_calls",
    "reviewed_tools",
    "route_by_confidence",
    "structured",
    "tools_condition",
]
