"""A chat model that never sees personal data."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessageChunk, BaseMessage, BaseMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool

from stepwell.constants import TAG_NOSTREAM
from stepwell.context.masking import mask, unmask

# Callbacks see the wrapper's call; seeing the inner one too would double usage and streams.
_UNOBSERVED: RunnableConfig = {"callbacks": []}
_UNFINISHED = re.compile(r"(?:\\?[\[【［])?[\w\\]*\Z", re.ASCII)


def masked(model: Runnable[LanguageModelInput, Any]) -> BaseChatModel:
    """`model`, with personal data masked in what it reads and restored in what it writes.

    State and tools see only real values. The placeholders are worked out afresh from the messages
    of each call, so there is nothing to store, and a restart changes nothing.
    """
    # Caching is the inner model's affair: to a shared cache, all wrappers would look alike.
    return MaskedModel(inner=model, cache=False)


class MaskedModel(BaseChatModel):
    """See `masked`."""

    inner: Any

    @property
    def _llm_type(self) -> str:
        return "masked"

    def bind_tools(
        self, tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool], **kwargs: Any
    ) -> BaseChatModel:
        return masked(self.inner.bind_tools(tools, **kwargs))

    def with_structured_output(self, schema: Any, **kwargs: Any) -> Runnable[Any, Any]:
        # The inner model knows which way of asking for structure its provider supports.
        structured = self.inner.with_structured_output(schema, **kwargs)

        def prepare(given: LanguageModelInput) -> Runnable[Any, Any]:
            messages, mapping = mask(self._convert_input(given).to_messages())
            hide: Runnable[Any, Any] = RunnableLambda(lambda _: messages)
            restore: Runnable[Any, Any] = RunnableLambda(lambda out: unmask(out, mapping))
            return hide.pipe(structured.with_config(tags=[TAG_NOSTREAM]), restore)

        return RunnableLambda(prepare)

    def _apart(self, stop: Any, kwargs: dict[str, Any]) -> Runnable[Any, Any]:
        """A bound model adds the callbacks of its context to those given, so it gets its own."""
        return RunnableLambda(lambda _: self.inner.bind(stop=stop, **kwargs))

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        call = _Call(messages)
        return call.result(self._apart(stop, kwargs).invoke(call.messages, _UNOBSERVED))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        call = _Call(messages)
        reply = await self._apart(stop, kwargs).ainvoke(call.messages, _UNOBSERVED)
        return call.result(reply)

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        call = _Call(messages)
        for chunk in self._apart(stop, kwargs).stream(call.messages, _UNOBSERVED):
            yield call.feed(chunk)
        yield call.finish()

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        call = _Call(messages)
        async for chunk in self._apart(stop, kwargs).astream(call.messages, _UNOBSERVED):
            yield call.feed(chunk)
        yield call.finish()


class _Call:
    """One call's masked messages, and the restoring of its reply.

    A placeholder can be split between chunks. Plain text streams on with only its last word
    held back; tool calls and all else are gathered, and restored in the last chunk.
    """

    def __init__(self, messages: list[BaseMessage]) -> None:
        self.messages, self._mapping = mask(messages)
        self._held = ""
        self._chunks: list[BaseMessageChunk] = []
        self._id: str | None = None

    def result(self, reply: BaseMessage) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=unmask(reply, self._mapping))])

    def feed(self, chunk: BaseMessage) -> ChatGenerationChunk:
        if not isinstance(chunk, AIMessageChunk):  # A model that cannot stream gives its message.
            chunk = AIMessageChunk(**chunk.model_dump(exclude={"type"}))
        self._id = self._id or chunk.id
        if not self._mapping:
            return ChatGenerationChunk(message=chunk)
        ready = ""
        if isinstance(chunk.content, str):
            text = self._held + chunk.content
            unfinished = _UNFINISHED.search(text, max(len(text) - 20, 0))
            assert unfinished  # The pattern matches the empty end of any text.
            ready, self._held = text[: unfinished.start()], unfinished[0]
            chunk = chunk.model_copy(update={"content": ""})
        self._chunks.append(chunk)
        return ChatGenerationChunk(
            message=AIMessageChunk(content=unmask(ready, self._mapping), id=self._id)
        )

    def finish(self) -> ChatGenerationChunk:
        rest = AIMessageChunk(content=self._held, id=self._id, chunk_position="last") + self._chunks
        return ChatGenerationChunk(message=unmask(rest, self._mapping))
