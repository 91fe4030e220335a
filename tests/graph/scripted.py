"""A chat model that follows a script, and helpers to compare runs whose ids differ."""

import asyncio
import dataclasses
import json
import re

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")


class Scripted(BaseChatModel):
    """Its reply is chosen by how many it has given, so it works alike in a new process.

    A reply is a text, or a list of (tool, arguments).
    """

    replies: list = ["你好 there"]

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _reply(self, messages):
        turn = sum(message.type == "ai" for message in messages)
        reply = self.replies[min(turn, len(self.replies) - 1)]
        if isinstance(reply, str):
            return reply, []
        return "", [{"name": n, "args": a, "id": f"{turn}.{i}"} for i, (n, a) in enumerate(reply)]

    def _generate(self, messages, stop=None, run_manager=None, **options):
        text, calls = self._reply(messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text, calls = self._reply(messages)
        pieces = [{**c, "args": json.dumps(c["args"]), "index": i} for i, c in enumerate(calls)]
        for word in re.split(r"(?= )", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word, tool_call_chunks=pieces))


def plain(value):
    """A value without what differs from run to run, or between the two libraries' classes."""
    if isinstance(value, BaseMessage):
        return f"{type(value).__name__}({value.content})"
    if type(value).__name__ == "Send":
        return "Send", value.node, plain(value.arg)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = ("value", "update", "goto")
        return type(value).__name__, [plain(getattr(value, n)) for n in names if hasattr(value, n)]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if not _is_task_path(key, value)}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, BaseException):
        return type(value).__name__
    return UUID.sub("ID", value) if isinstance(value, str) else value


def _is_task_path(key, metadata):
    """In the functional API this tells only of LangGraph's inner workings."""
    triggers = metadata.get("langgraph_triggers", ())
    return key == "langgraph_path" and not any(t.startswith("branch:") for t in triggers)


def invoke(runnable, is_async, *args, **options):
    if is_async:
        return asyncio.run(runnable.ainvoke(*args, **options))
    return runnable.invoke(*args, **options)


def collect(chunks):
    async def read():
        return [chunk async for chunk in chunks]

    return asyncio.run(read())


def stream(runnable, is_async, *args, **options):
    if is_async:
        return collect(runnable.astream(*args, **options))
    return list(runnable.stream(*args, **options))
