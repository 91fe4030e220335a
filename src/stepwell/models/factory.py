"""Building a model, with its fallbacks and cache, from names."""

import os
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableWithFallbacks
from pydantic import SecretStr

from stepwell.cache.base import BaseCache
from stepwell.models.caching import ResponseCache
from stepwell.models.presets import Endpoint, ModelConfigError, resolve

ChatModel: TypeAlias = BaseChatModel | RunnableWithFallbacks[LanguageModelInput, AIMessage]

# A wrong key or request is for a person to mend, and a refusal is an answer.
_OUTAGES = (
    exceptions.ModelRateLimitError,
    exceptions.ModelTimeoutError,
    exceptions.ModelConnectionError,
    exceptions.ModelAPIError,
    exceptions.IncompleteStreamError,
)


def chat_model(
    name: str | None = None,
    *,
    fallbacks: Sequence[str | ChatModel] = (),
    cache: BaseCache[bytes] | None = None,
    cache_ttl: float | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    timeout: float = 300,
    max_retries: int = 3,
    **settings: Any,
) -> ChatModel:
    """The chat model called `name`, or else the one named by the variable STEPWELL_MODEL.

    Args:
        name: "provider:model" or "provider:model@URL". Further names after commas are fallbacks.
        fallbacks: Names or models to try in turn while those before them are unavailable.
        cache: A back end from `stepwell.cache`, to answer a repeated request from.
        cache_ttl: Seconds for which a reply is kept; for ever by default.
        base_url: The first model's address, in place of its provider's.
        api_key: The first model's key, in place of the one in the environment.
        timeout: Seconds to wait for a reply, or for the next part of a streamed one.
        max_retries: Further attempts after a rate limit, a timeout or a server's fault.
        **settings: Passed to each named model's `ChatOpenAI`, such as `temperature`.
    """
    names = os.environ.get("STEPWELL_MODEL", "") if name is None else name
    listed = [each for each in re.split("[,，]", names) if each.strip()]
    if not listed:
        raise ModelConfigError(
            'No model is named. Set STEPWELL_MODEL, for example to "deepseek:deepseek-flash" or '
            '"compatible:my-model@http://localhost:8000/v1".'
        )

    def build(endpoint: Endpoint) -> BaseChatModel:
        from stepwell.models.chat import ProviderChat
        from stepwell.models.transport import PerLoopClient, timeouts

        defaults: dict[str, Any] = {
            "stream_usage": True,
            # The client has its own, and this one would cut its retries short.
            "stream_chunk_timeout": None,
            # Otherwise a stream that broke off would pass for a whole reply.
            "require_finish_signal": True,
            "use_responses_api": None if endpoint.provider == "openai" else False,
        }
        # ChatOpenAI takes a proxy setting of its own or a client, but not both.
        if not (settings.get("openai_proxy") or os.environ.get("OPENAI_PROXY")):
            defaults["http_async_client"] = PerLoopClient()
        return ProviderChat(
            provider=endpoint.provider,
            model=endpoint.model,
            base_url=endpoint.base_url,
            api_key=SecretStr(endpoint.api_key),
            timeout=timeouts(timeout),
            max_retries=max_retries,
            cache=None if cache is None else ResponseCache(cache, cache_ttl),
            **defaults | settings,
        )

    model = build(resolve(listed[0], base_url, api_key))
    others = [*listed[1:], *([fallbacks] if isinstance(fallbacks, str) else fallbacks)]
    if not others:
        return model
    spares = [build(resolve(each)) if isinstance(each, str) else each for each in others]
    return model.with_fallbacks(spares, exceptions_to_handle=_OUTAGES)
