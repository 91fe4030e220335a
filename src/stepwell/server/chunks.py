"""A graph's stream as the named events of the protocol."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from stepwell.server.orders import Order
from stepwell.server.views import View, place


async def named_events(
    view: View, order: Order, config: Any, options: Any
) -> AsyncGenerator[tuple[str, Any], None]:
    graph, given, modes, subgraphs = (
        view.graph,
        order.given(view.graph),
        order.modes,
        order.subgraphs,
    )
    own = {"messages" if mode == "messages-tuple" else mode for mode in modes} - {"events"}
    options = {**options, "stream_mode": sorted(own) or ["updates"], "subgraphs": subgraphs}
    namer = _Namer(modes, subgraphs)
    if "events" not in modes:
        chunks: Any = graph.astream(given, config, **options)
        async with aclosing(chunks):
            async for chunk in chunks:
                for named in namer.name(chunk):
                    yield named
        return
    async with aclosing(graph.astream_events(given, config, version="v2", **options)) as events:
        async for event in events:
            if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                for named in namer.name(event["data"]["chunk"]):
                    yield named
            yield "events", event


class _Namer:
    def __init__(self, modes: list[str], subgraphs: bool) -> None:
        self._modes, self._subgraphs = modes, subgraphs
        self._so_far: dict[str, Any] = {}

    def name(self, chunk: Any) -> Iterator[tuple[str, Any]]:
        ns, (mode, data) = chunk[0] if self._subgraphs else (), chunk[-2:]
        if ("messages-tuple" if mode == "messages" else mode) in self._modes:
            yield "|".join((mode, *ns)), _with_places(data) if mode == "checkpoints" else data
        elif mode == "messages":
            yield from self._accumulated(*data)

    def _accumulated(self, message: Any, metadata: Any) -> Iterator[tuple[str, Any]]:
        """The mode "messages" sends each message again as it grows."""
        earlier = self._so_far.get(message.id)
        if earlier is None:
            yield "messages/metadata", {message.id: {"metadata": metadata}}
        if type(message).__name__.endswith("Chunk"):
            from langchain_core.messages import message_chunk_to_message

            whole = self._so_far[message.id] = message if earlier is None else earlier + message
            yield "messages/partial", [message_chunk_to_message(whole)]
        else:
            yield "messages/complete", [message]


def _with_places(data: dict[str, Any]) -> dict[str, Any]:
    parent = data["parent_config"]
    return {
        **data,
        "checkpoint": place(data["config"]),
        "parent_checkpoint": parent and place(parent),
    }
