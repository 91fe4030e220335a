"""pydantic's validators and JSON schemas for any class that a program declares."""

from __future__ import annotations

import functools
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import typing_extensions
from pydantic import ConfigDict, TypeAdapter, ValidationError


@functools.lru_cache(maxsize=256)
def adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(portable(hint, ()))


def checker(hint: Any, marks: list[Any]) -> Callable[[Any], str | None]:
    """A function that says what is wrong with a value, if anything. It does not quote the value."""
    limits = [
        mark for mark in marks if type(mark).__module__.startswith(("annotated_types", "pydantic"))
    ]
    hint = typing.Annotated[portable(hint), *limits] if limits else portable(hint)
    # In a tuple, since pydantic takes no config for a class that can have its own.
    checked = TypeAdapter(tuple[hint], config=ConfigDict(arbitrary_types_allowed=True))

    def problem(value: Any) -> str | None:
        try:
            checked.validate_python((value,), strict=True)
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"[{part!r}]" for part in first["loc"][1:])
            return f"{where} {first['msg']}, not {type(first['input']).__name__}".strip()
        return None

    return problem


def portable(hint: Any, within: tuple[Any, ...] = ()) -> Any:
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
    twins = tuple(portable(arg, within) for arg in args)
    if all(map(operator.is_, twins, args)):
        return hint
    origin = typing.Union if origin is types.UnionType else origin
    return origin[twins if len(twins) > 1 else twins[0]]
