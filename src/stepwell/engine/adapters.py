"""pydantic's validators and JSON schemas for any class that a program declares."""

from __future__ import annotations

import functools
import operator
import sys
import types
import typing
from typing import Any

import typing_extensions
from pydantic import ConfigDict, TypeAdapter


@functools.lru_cache(maxsize=256)
def adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(portable(hint, ()))


def portable(hint: Any, within: tuple[Any, ...]) -> Any:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, which most programs use."""
    if sys.version_info >= (3, 12):
        return hint
    if typing_extensions.is_typeddict(hint):
        if hint in within:
            return dict
        hints = typing.get_type_hints(hint, include_extras=True)
        fields = {name: portable(one, (*within, hint)) for name, one in hints.items()}
        for name in hint.__optional_keys__:
            if typing.get_origin(fields[name]) is not typing.NotRequired:
                fields[name] = typing.NotRequired[fields[name]]
        twin: Any = typing.cast("Any", typing_extensions.TypedDict)(hint.__name__, fields)
        twin.__doc__ = hint.__doc__
        twin.__pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)
        return twin
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    portable = tuple(portable(arg, within) for arg in args)
    if all(map(operator.is_, portable, args)):
        return hint
    origin = typing.Union if origin is types.UnionType else origin
    return origin[portable if len(portable) > 1 else portable[0]]
