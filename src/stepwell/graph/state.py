"""The graph classes, where LangGraph programs look for them."""

from stepwell.constants import END, START
from stepwell.graph.builder import StateGraph
from stepwell.graph.compiled import CompiledStateGraph

__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]
