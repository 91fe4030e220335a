"""Finding a class by its stored name among those that the program has already loaded.

Nothing here imports a module that a record names, or runs a module's `__getattr__`.
"""

from __future__ import annotations

import functools
import operator
import sys
import types
import typing
import zlib
from collections.abc import Iterator
from typing import Any

from stepwell.journal.structure import is_model

MESSAGES = "langchain_core.messages."


def tag(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def is_global(cls: type) -> bool:
    return "[" in cls.__qualname__ or _at_path(cls.__module__, cls.__qualname__) is cls


def _at_path(module: str, path: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def shaped_tag(cls: Any) -> str:
    """Classes made at run time often share a name, so theirs also tells their fields."""
    if is_global(cls):
        return tag(cls)
    kinds = ("__pydantic_fields__", "__dataclass_fields__", "_fields", "__members__")
    names = next((getattr(cls, kind) for kind in kinds if hasattr(cls, kind)), ())
    return f"{tag(cls)}#{zlib.crc32(' '.join(names).encode()):08x}"


def find(name: str, args: list[Any] | None = None) -> type | None:
    shaped, name = name, name.partition("#")[0]
    module, _, path = name.partition(":")
    if module.startswith(MESSAGES):
        # LangChain loads its own classes lazily. Naming one here loads all that a chat can hold.
        from langchain_core.messages import convert_to_messages  # noqa: F401
    if module not in sys.modules:
        return None
    found = _at_path(module, path)
    if isinstance(found, type) and name == shaped:
        return found
    if args and (generic := find(name.partition("[")[0])) and is_model(generic):
        resolved = [_read_type(arg) for arg in args]
        if None not in resolved:
            return typing.cast("type", typing.cast("Any", generic)[tuple(resolved)])
    # A class made inside a function has no path from its module. The newest one wins.
    matches = [cls for cls in _subclasses(object) if cls.__qualname__ == path and tag(cls) == name]
    exact = [cls for cls in matches if shaped_tag(cls) == shaped]
    return (exact or matches)[-1] if matches else None


def _subclasses(cls: type) -> Iterator[type]:
    child: type
    for child in type.__subclasses__(cls):
        yield child
        yield from _subclasses(child)


def type_arguments(model: Any) -> list[Any]:
    """The arguments of a generic model such as `Page[int]`, which a new process may not have."""
    return [
        _write_type(arg)
        for arg in getattr(model, "__pydantic_generic_metadata__", {}).get("args", ())
    ]


def _write_type(hint: Any) -> Any:
    origin = typing.get_origin(hint)
    if origin is not None:
        name = "|" if origin in (typing.Union, types.UnionType) else _write_type(origin)
        return [name, *map(_write_type, typing.get_args(hint))]
    if isinstance(hint, type) and is_model(hint) and (args := type_arguments(hint)):
        return [tag(hint).partition("[")[0], *args]
    return tag(hint) if isinstance(hint, type) else "?"


def _read_type(stored: Any) -> Any:
    if isinstance(stored, str):
        return type(None) if stored == "builtins:NoneType" else find(stored)
    args = [_read_type(arg) for arg in stored[1:]]
    if None in args:
        return None
    if stored[0] == "|":
        return functools.reduce(operator.or_, args)
    origin: Any = find(stored[0])
    if origin is None:
        return None
    return origin[tuple(args)] if is_model(origin) else types.GenericAlias(origin, tuple(args))
