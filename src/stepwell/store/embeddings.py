"""Giving every kind of embedder the methods of LangChain's `Embeddings`."""

import inspect
from collections.abc import Callable
from typing import Any


def ensure_embeddings(embed: Any) -> Any:
    """Accept `Embeddings`, a sync or async function of a list of texts, or "provider:model"."""
    if hasattr(embed, "embed_documents"):
        return embed
    if isinstance(embed, str):
        try:
            from langchain.embeddings import init_embeddings
        except ModuleNotFoundError as error:
            raise ValueError(
                f"To name the embeddings as {embed!r}, install the package langchain. "
                "Or pass an Embeddings object or a function."
            ) from error
        return init_embeddings(embed)
    if not callable(embed):
        raise ValueError(
            'The index needs "embed": LangChain Embeddings, a function from a list of texts to '
            f'their vectors, or "provider:model". Got {embed!r}.'
        )
    return FunctionEmbeddings(embed)


class FunctionEmbeddings:
    """A function, sync or async, that serves both sync and async callers."""

    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        self.function = function

    def embed_documents(self, texts: list[str]) -> Any:
        vectors = self.function(texts)
        if type(vectors) is list or not inspect.isawaitable(vectors):
            return vectors
        from stepwell.connections.loop import wait_for

        return wait_for(vectors)

    async def aembed_documents(self, texts: list[str]) -> Any:
        import asyncio

        if inspect.iscoroutinefunction(self.function):
            return await self.function(texts)
        vectors = await asyncio.to_thread(self.function, texts)
        return await vectors if inspect.isawaitable(vectors) else vectors

    def embed_query(self, text: str) -> Any:
        return self.embed_documents([text])[0]

    async def aembed_query(self, text: str) -> Any:
        return (await self.aembed_documents([text]))[0]
