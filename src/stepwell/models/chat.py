"""langchain-openai's chat model, taught the providers' differences."""

import os
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from pydantic import SecretStr

from stepwell.extras import needs_extra
from stepwell.models import dialect, structured
from stepwell.models.caching import ResponseCache
from stepwell.models.dialect import Json
from stepwell.models.presets import PRESETS
from stepwell.models.streaming import ToolCallGuard

with needs_extra("models"):
    import openai
    from langchain_openai import ChatOpenAI


class ProviderChat(ChatOpenAI):
    """Made by `chat_model`."""

    provider: str

    @classmethod
    def is_lc_serializable(cls) -> bool:
        # Loaded as a plain ChatOpenAI, it would take OpenAI's key to this provider's address.
        return False

    @property
    def _identifying_params(self) -> dict[str, Any]:
        # Part of the cache's key: two servers may use one name for different models.
        place = {"provider": self.provider, "base_url": self.openai_api_base}
        return {**super()._identifying_params, **place}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": self.provider}

    def _get_request_payload(
        self, input_: LanguageModelInput, *, stop: list[str] | None = None, **kwargs: Any
    ) -> Json:
        messages = self._convert_input(input_).to_messages()
        payload = super()._get_request_payload(messages, stop=stop, **kwargs)
        if self.provider != "openai":
            dialect.adapt(payload, messages, PRESETS[self.provider])
            payload["extra_headers"] = {**self._own_headers(), **payload.get("extra_headers", {})}
        if isinstance(payload.get("response_format"), dict):
            # As a named argument, it makes the client demand strict tools and judge the reply.
            wanted = {"response_format": payload.pop("response_format")}
            payload["extra_body"] = {**payload.get("extra_body", {}), **wanted}
        return payload

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        guard = ToolCallGuard()
        for chunk in super()._stream(*args, **kwargs):
            yield from guard.feed(chunk)

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        guard = ToolCallGuard()
        async for chunk in super()._astream(*args, **kwargs):
            for each in guard.feed(chunk):
                yield each

    def _own_headers(self) -> Json:
        """Undo the headers that the client takes from the user's OpenAI account settings."""
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        names = ["OpenAI-Organization", "OpenAI-Project"]
        names += [line.partition(":")[0].strip() for line in custom if ":" in line]
        headers: Json = {name.lower(): openai.omit for name in names}
        if isinstance(self.openai_api_key, SecretStr):
            headers["authorization"] = f"Bearer {self.openai_api_key.get_secret_value()}"
        return headers | {name.lower(): v for name, v in (self.default_headers or {}).items()}

    def _create_chat_result(
        self, response: Json | openai.BaseModel, generation_info: Json | None = None
    ) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        if self.provider != "openai":
            body = response if isinstance(response, dict) else response.model_dump(warnings=False)
            for generation, choice in zip(result.generations, body["choices"], strict=True):
                _keep_reasoning(generation.message, choice["message"])
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: Json, default_chunk_class: type, base_generation_info: Json | None
    ) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        if generation is not None and chunk.get("choices"):
            delta = chunk["choices"][0]["delta"]
            _keep_reasoning(generation.message, delta)
            if delta.get("refusal"):
                generation.message.additional_kwargs["refusal"] = delta["refusal"]
        return generation

    def with_structured_output(
        self,
        schema: Json | type | None = None,
        *,
        method: str = "json_schema",
        include_raw: bool = False,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Answer with a value of `schema`: a pydantic class, a TypedDict or a JSON schema.

        The preset decides how the schema is sent, whatever `method` says, so that one call suits
        every model in a list of fallbacks.
        """
        wanted = dialect.schema_format(schema or {"type": "object"}, strict)
        required = wanted["json_schema"]["schema"].get("required", [])

        def parse(reply: BaseMessage) -> Any:
            try:
                return structured.parse(reply, schema or {}, required)
            except OutputParserException:
                if isinstance(self.cache, ResponseCache):
                    self.cache.forget(reply)
                raise

        def parse_with_raw(reply: BaseMessage) -> Json:
            try:
                return {"raw": reply, "parsed": parse(reply), "parsing_error": None}
            except (OutputParserException, ModelRefusalError) as error:
                return {"raw": reply, "parsed": None, "parsing_error": error}

        parser = RunnableLambda(parse_with_raw if include_raw else parse)
        return self.bind(response_format=wanted, **kwargs) | parser


def _keep_reasoning(message: BaseMessage, received: Json) -> None:
    # vLLM and Ollama use the shorter name.
    reasoning = received.get("reasoning_content") or received.get("reasoning")
    if isinstance(reasoning, str) and reasoning:
        message.additional_kwargs["reasoning_content"] = reasoning
