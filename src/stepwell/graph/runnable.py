"""A compiled graph as a LangChain runnable. Loaded when one of that interface's methods is used."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from inspect import ismethod
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable, RunnableConfig

from stepwell.controls.secrets import Mask, secrets_of
from stepwell.engine.adapters import adapter
from stepwell.graph import described
from stepwell.graph.compiled import CompiledStateGraph
from stepwell.graph.streaming import closing_with
from stepwell.graph.threads import as_edited

if TYPE_CHECKING:
    from pydantic import BaseModel

    from stepwell.graph.compiled import AnyGraph
    from stepwell.graph.drawing.picture import Picture

Runnable.register(CompiledStateGraph)


class GraphRunnable(Runnable[Any, Any]):
    def __init__(self, graph: AnyGraph) -> None:
        self.graph, self.name = graph, graph.name
        self._runs: list[Any] | None = None
        """Those behind one call of `astream_events`."""

    def __getattr__(self, name: str) -> Any:
        """LangChain's wrappers, such as that of `bind`, look here for `get_state` and the like."""
        if name == "graph" or name.startswith("_"):
            raise AttributeError(name)
        found = object.__getattribute__(self.graph, name)
        # `with_fallbacks` would resolve a method's annotations, which name what is not imported.
        return (lambda *args, **options: found(*args, **options)) if ismethod(found) else found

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
        if self._runs is None:
            return self.graph.astream(input, config, **options)
        return self.graph._astream(self._runs, input, config, options)  # type: ignore[arg-type]

    def astream_events(self, input: Any, *args: Any, **options: Any) -> Any:
        own = GraphRunnable(self.graph)
        own._runs = []
        events = Runnable.astream_events(own, input, *args, **options)
        shown = self._masked(events, input) if secrets_of(self.graph.plan) else events
        closing_with(shown, own._runs)
        return shown

    async def _masked(self, events: Any, given: Any) -> AsyncIterator[Any]:
        """LangChain puts the input into the first event itself, past the engine's mask."""
        mask = Mask(secrets_of(self.graph.plan))
        mask.learn_from(given)
        async with aclosing(events):
            async for event in events:
                if event["data"].get("input", mask) is given:
                    event = {**event, "data": {**event["data"], "input": mask.value(given)}}
                yield event

    def get_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Picture:
        """The nodes and edges, to draw. `xray` opens subgraphs: all, or so many levels."""
        from stepwell.graph.drawing.outline import outline

        return outline(as_edited(self.graph, config), xray)

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Picture:
        return self.get_graph(config, xray=xray)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self.graph), "image/svg+xml": self.get_graph().draw_svg()}

    @property
    def InputType(self) -> Any:
        return described.declared(self.graph.plan, self.graph.plan.input)

    @property
    def OutputType(self) -> Any:
        """None if the output is a dict of fields, which `get_output_schema` describes."""
        plan = self.graph.plan
        return described.declared(plan, plan.output) if plan.only_field else None

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return described.model(self.get_name("Input"), self.InputType)

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        name, plan = self.get_name("Output"), self.graph.plan
        if plan.only_field:
            return described.model(name, self.OutputType)
        return described.partial_model(name, plan.output.cls, plan.output.names)

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        plan = self.graph.plan
        return described.json_schema(self.get_name("Input"), plan, plan.input)

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        plan = self.graph.plan
        return described.json_schema(self.get_name("Output"), plan, plan.output)

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        schema = self.graph.context_schema
        return None if schema is None else adapter(schema).json_schema()
