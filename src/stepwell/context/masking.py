"""Swapping personal data for placeholders such as [PHONE_1], and back."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, TypeVar, cast

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from stepwell.context.personal import find

T = TypeVar("T")

# Models sometimes drop the brackets, escape them for Markdown or write them full-width.
_PLACEHOLDER = re.compile(
    r"(?:(\\\[)|([\[【［]))?(?<![A-Za-z_])(?P<name>(?:EMAIL|PHONE|CARD|ID)\\?_\d+)"
    r"(?(1)\\\]|(?(2)[\]】］]|(?!\w)))",
    re.ASCII,
)
_MESSAGE_FIELDS = (
    "content",
    "additional_kwargs",
    "tool_calls",
    "invalid_tool_calls",
    "tool_call_chunks",
)
# A message's own plumbing, which a provider must get back byte for byte.
_OPAQUE = {"id", "tool_use_id", "call_id", "file_id", "signature", "encrypted_content"}
_OPAQUE |= {"base64", "data", "url", "file_data"}
_PAYLOAD = {"args", "input", "json"}


def mask(value: T, mapping: Mapping[str, str] | None = None) -> tuple[T, dict[str, str]]:
    """A copy of `value` with personal data masked, and the mapping that `unmask` needs.

    `value` is text, a message, or any nesting of them in lists, dicts and models. The mapping is
    a plain dict from placeholder to original, fit to keep in state; pass it in again and the same
    data keeps the same placeholder.
    """
    originals = dict(mapping or {})
    taken = set(originals)
    kinds: dict[str, str] = {}
    seen: dict[str, list[tuple[int, int, str]]] = {}

    def learn(text: str) -> str:
        if text not in seen:
            seen[text] = list(find(text))
            for start, end, kind in seen[text]:
                kinds.setdefault(text[start:end], kind)
            taken.update(_key(match) for match in _PLACEHOLDER.finditer(text))
        return text

    _rewrite(value, learn, labels=True)
    placeholders = {original: placeholder for placeholder, original in originals.items()}
    numbers: Counter[str] = Counter()
    for original, kind in kinds.items():
        while original not in placeholders:
            numbers[kind] += 1
            if (placeholder := f"[{kind}_{numbers[kind]}]") not in taken:
                placeholders[original], originals[placeholder] = placeholder, original
    return _rewrite(value, _Hider(placeholders, seen)), originals


def unmask(value: T, mapping: Mapping[str, str]) -> T:
    """A copy of `value` with each placeholder of `mapping` restored, in tool arguments too."""

    def restore(text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: mapping.get(_key(match), match[0]), text)

    return _rewrite(value, restore) if mapping else value


def _key(match: re.Match[str]) -> str:
    return "[" + match["name"].replace("\\", "") + "]"


class _Hider:
    """Replaces what was found in a text, and any other mention of a known value.

    A number known by its label in one message may stand without the label in the next.
    """

    _OPENING = re.compile(r"(?<!\d)(?=([\dA-Z][\w -]{5}))")

    def __init__(
        self, placeholders: dict[str, str], found: dict[str, list[tuple[int, int, str]]]
    ) -> None:
        self._placeholders, self._found = placeholders, found
        self._lengths: dict[str, set[int]] = {}
        for original in placeholders:
            self._lengths.setdefault(original[:6], set()).add(len(original))

    def __call__(self, text: str) -> str:
        if not self._placeholders:
            return text
        spans = [(start, end) for start, end, _ in self._found[text]]
        for match in self._OPENING.finditer(text):
            for length in self._lengths.get(match[1], ()):
                start, end = match.start(), match.start() + length
                if text[start:end] in self._placeholders and not text[end : end + 1].isdigit():
                    spans.append((start, end))
        parts, done = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                parts += [text[done:start], self._placeholders[text[start:end]]]
                done = end
        return "".join(parts) + text[done:]


def _is_scalar(value: Any) -> bool:
    """Text, or an integer small enough to be a phone or card number."""
    return isinstance(value, str) or (isinstance(value, int) and value.bit_length() <= 64)


def _is_token(value: Any) -> bool:
    return isinstance(value, str) and value.isascii() and " " not in value


def _rewrite(value: T, change: Callable[[str], str], *, labels: bool = False) -> T:
    """A copy of `value` with `change` applied to each text in it.

    With `labels`, a field's text is given after its name, which may say what it is.
    """

    def field(name: Any, item: Any, plumbing: bool = False) -> Any:
        if plumbing and name in _OPAQUE and _is_token(item):
            return item
        if labels and not plumbing and _is_scalar(item):
            change(f"{name}: {item}")
        return walk(item, plumbing and name not in _PAYLOAD)

    def walk(item: Any, plumbing: bool = False) -> Any:
        if _is_scalar(item):
            text = item if isinstance(item, str) else str(item)
            changed = change(text)
            return item if changed == text else changed
        if isinstance(item, Mapping):
            return {walk(key): field(key, inner, plumbing) for key, inner in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            build = getattr(item, "_make", type(item))
            return build([walk(inner, plumbing) for inner in item])
        if isinstance(item, BaseMessage):
            fields = {name: getattr(item, name) for name in _MESSAGE_FIELDS if hasattr(item, name)}
            return item.model_copy(update=walk(fields, True))
        if isinstance(item, BaseModel):
            return item.model_copy(
                update={n: new for n, old in item if (new := field(n, old)) is not old}
            )
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            item = copy(item)
            for name in (declared.name for declared in dataclasses.fields(item)):
                object.__setattr__(item, name, field(name, getattr(item, name)))
        return item

    return cast(T, walk(value))
