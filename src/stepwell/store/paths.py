"""Picking the texts to embed out of a value, by paths such as `chapters[*].title`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

_STEP = r"\{(?:[^{}]|\{[^{}]*\})*\}|\[[^\]]*\]|[^.\[{]+"
_COMMA_OUTSIDE_BRACES = r",(?![^{]*\})"


def tokenize_path(path: str) -> list[str]:
    """Split a path into its steps: `name`, `*`, `[2]`, `[*]` and `{one,other.path}`."""
    return re.findall(_STEP, path)


@lru_cache(maxsize=256)
def _steps(path: str) -> Sequence[str]:
    return tokenize_path(path)


def get_text_at_path(obj: Any, path: str | list[str]) -> list[str]:
    """Return the text of everything at `path`. The path "$" is the whole value."""
    # The commonest path is the name of a field of text.
    if type(path) is str and path.isidentifier() and type(obj) is dict:
        text = obj.get(path)
        if type(text) is str:
            return [text]
    steps = _steps(path) if isinstance(path, str) else path
    return list(map(_text, _walk(obj, () if steps == ["$"] else steps)))


def _walk(value: Any, steps: Sequence[str]) -> list[Any]:
    found = [value]
    for step in steps:
        parents, found = found, []
        for parent in parents:
            found += _children(parent, step)
    return [one for one in found if one is not None]


def _children(value: Any, step: str) -> list[Any]:
    if step.startswith("{"):
        paths = re.split(_COMMA_OUTSIDE_BRACES, step[1:-1])
        return [found for path in paths for found in _walk(value, _steps(path.strip()))]
    if isinstance(value, dict):
        return list(value.values()) if step == "*" else [value.get(step)]
    if isinstance(value, list | tuple):
        if step in ("*", "[*]"):
            return list(value)
        if re.fullmatch(r"\[-?\d+\]", step) and -len(value) <= int(step[1:-1]) < len(value):
            return [value[int(step[1:-1])]]
    return []


def _text(value: Any) -> str:
    if not isinstance(value, (dict, list, tuple)):
        return str(value)
    import json

    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
