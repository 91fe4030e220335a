"""Counting tokens without a tokenizer, erring on the high side."""

import json
import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from langchain_core.messages import AIMessage, BaseMessage
from numpy.typing import NDArray

Counter = Callable[[str], int]

_FRAMING = 5  # A chat template's role and separators, for each message and each tool call.
_ATTACHMENT = 1500  # An image, sound or file: what it costs depends on the provider.
_ATTACHMENT_TYPES = {"image", "image_url", "audio", "input_audio", "video", "video_url", "file"}
# A word is about a token, a long one more, and mixed case or padding breaks into further pieces.
_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|\s{2,16}|[\t\n]| (?=\d)|(?<=[a-z\d])(?=[A-Z])")


def count_tokens(text: str) -> int:
    """An estimate that aims above what common tokenizers give, for Chinese too."""
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    characters: float = _costs().take(points, mode="clip").sum()
    return math.ceil(characters) + _PIECE.subn("", text)[1]


@cache
def _costs() -> NDArray[np.float64]:
    """Tokens for each code point, but for ASCII letters and spaces, which count as pieces."""
    costs = np.full(0x10001, 3.0)  # A rare character falls apart into its bytes.
    costs[:0x800] = 1
    costs[[code for code in range(128) if chr(code).isalpha() or chr(code).isspace()]] = 0
    costs[0x3040:0x3100] = costs[0xAC00:0xD7A4] = 1.5
    costs[0x4E00:0xA000] = 2.7
    # The first level of GB 2312 is the 3,755 Chinese characters in everyday use.
    everyday = bytes(b for row in range(0xB0, 0xD8) for c in range(0xA1, 0xFF) for b in (row, c))
    costs[[ord(character) for character in everyday[:7510].decode("gb2312")]] = 1.7
    costs[[ord(mark) for mark in "，。、；：？！（）《》「」【】“”‘’—–…"]] = 1
    return costs


def as_text(value: Any) -> str:
    """A value as a model should read it: text as it is, data as JSON with Chinese unescaped."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except TypeError:  # JSON has no spelling for keys such as tuples and dates.
        return str(value)


def message_tokens(message: BaseMessage, count: Counter) -> int:
    """What a message costs, with its tool calls and any reasoning that is sent back."""
    total = _FRAMING + (count(message.name) if message.name else 0)
    for block in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(block, str):
            total += count(block)
        elif block.get("type") in _ATTACHMENT_TYPES:
            total += _ATTACHMENT
        else:
            total += count(as_text(block.get("text", block)))
    if isinstance(message, AIMessage):
        for call in (*message.tool_calls, *message.invalid_tool_calls):
            total += _FRAMING + count(as_text([call["id"], call["name"], call["args"]]))
    extras = message.additional_kwargs.get("reasoning_content"), getattr(message, "tool_call_id", 0)
    return total + sum(count(as_text(extra)) for extra in extras if extra)
