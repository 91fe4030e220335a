"""Keeping a malformed tool call malformed when it arrives as a stream.

LangChain joins a call's pieces with a parser that completes unfinished JSON. That suits a preview,
but would run `refund({"order": "A17"})`, cut off at the token limit, for order "A1".
"""

import json
from collections.abc import Iterator

from langchain_core.messages import AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.utils.json import parse_partial_json


class ToolCallGuard:
    """Watches one stream."""

    def __init__(self) -> None:
        self._ids: dict[int, str] = {}
        self._arguments: dict[int, list[str]] = {}

    def feed(self, chunk: ChatGenerationChunk) -> Iterator[ChatGenerationChunk]:
        """The chunks to pass on in place of `chunk`."""
        for piece in getattr(chunk.message, "tool_call_chunks", ()):
            if (index := piece["index"]) is None:
                continue
            # Some servers number every call 0, and tell them apart by id.
            if piece["id"] and piece["id"] != self._ids.get(index):
                self._ids[index], self._arguments[index] = piece["id"], []
            self._arguments.setdefault(index, []).append(piece["args"] or "")
        yield chunk
        if (chunk.generation_info or {}).get("finish_reason"):
            endings = [
                tool_call_chunk(index=index, args=ending)
                for index, pieces in self._arguments.items()
                if (ending := _spoiler("".join(pieces)))
            ]
            self._arguments.clear()
            if endings:
                last = AIMessageChunk(content="", tool_call_chunks=endings)
                yield ChatGenerationChunk(message=last)


def _spoiler(arguments: str) -> str:
    """What to append to broken JSON so that it cannot be completed: one bracket too many."""
    try:
        json.loads(arguments or "{}", strict=False)
    except json.JSONDecodeError:
        brackets = "}" * (arguments.count("{") + 1)
        try:
            inside_string = parse_partial_json(arguments + brackets) is not None
        except json.JSONDecodeError:
            return ""
        return f' "{brackets}' if inside_string else brackets
    return ""
