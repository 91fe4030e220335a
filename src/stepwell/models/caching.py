"""A LangChain response cache on any of Stepwell's cache back ends."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from langchain_core import caches
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, Generation

from stepwell.cache.base import BaseCache
from stepwell.models.structured import refusal

# The last part is the entries' format: another version's are never found.
_NAMESPACE = ("stepwell.models", "1")
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


class ResponseCache(caches.BaseCache):
    def __init__(self, backend: BaseCache[bytes], ttl: float | None) -> None:
        self._backend = backend
        self._ttl = ttl

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        key = (_NAMESPACE, _digest(prompt, llm_string))
        stored = self._backend.get([key]).get(key)
        if not stored:
            return None
        return [ChatGeneration(message=AIMessage(**fields)) for fields in json.loads(stored)]

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        replies = [each.message for each in return_val if isinstance(each, ChatGeneration)]
        if not all(map(_worth_keeping, replies)):
            return
        digest = _digest(prompt, llm_string)
        entries = []
        for reply in replies:
            reply.response_metadata["cache_key"] = digest
            # With its id, a repeated reply would replace the first one in a conversation.
            fields = reply.model_dump(mode="json", exclude={"id", "type"})
            fields["response_metadata"]["cached"] = True
            entries.append({**fields, "usage_metadata": _NO_TOKENS})
        self._backend.set({(_NAMESPACE, digest): (json.dumps(entries).encode(), self._ttl)})

    def forget(self, reply: BaseMessage) -> None:
        """Drop a reply that proved unusable, so that asking again reaches the model."""
        if digest := reply.response_metadata.get("cache_key"):
            self._backend.set({(_NAMESPACE, digest): (b"", 1)})

    def clear(self, **kwargs: Any) -> None:
        self._backend.clear([_NAMESPACE])


def _worth_keeping(reply: BaseMessage) -> bool:
    return (
        isinstance(reply, AIMessage)
        and bool(reply.content or reply.tool_calls)
        and not reply.invalid_tool_calls
        and not refusal(reply)
        and reply.response_metadata.get("finish_reason") in (None, "stop", "tool_calls")
    )


def _digest(prompt: str, llm_string: str) -> str:
    messages = json.loads(prompt)
    # The model never sees these, and they differ between a fresh turn and its cached copy.
    for message in messages:
        message["kwargs"].pop("response_metadata", None)
        message["kwargs"].pop("usage_metadata", None)
    return hashlib.sha256(json.dumps([messages, llm_string], sort_keys=True).encode()).hexdigest()
