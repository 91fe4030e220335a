"""A compiled graph as a LangChain runnable. Loaded when one of that interface's methods is used."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable, RunnableConfig

from stepwell.graph.compiled import CompiledStateGraph

if TYPE_CHECKING:
    from stepwell.graph.compiled import AnyGraph

Runnable.register(CompiledStateGraph)


class GraphRunnable(Runnable[Any, Any]):
    def __init__(self, graph: AnyGraph) -> None:
        self.graph, self.name = graph, graph.name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return self.graph.invoke(input, config, **options)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        return await self.graph.ainvoke(input, config, **options)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        return self.graph.stream(input, config, **options)

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        return self.graph.astream(input, config, **options)
